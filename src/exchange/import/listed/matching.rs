//! Finds the module of each listed layer, by the shapes of its tensors and then by order.

use super::keys::{is_counter, saved_key, unused, whole};
use crate::exchange::import::checkpoint::Checkpoint;
use crate::exchange::import::foreign_module::ForeignModule;
use crate::exchange::import::heads::{self, Heads};
use crate::exchange::import::names::{
    Side, contains_word, last_part, number_precedes, parent, side_of,
};
use crate::exchange::state::NamedTensor;
use crate::model::{ForeignKey, ForeignValues};
use crate::nn::{Layer, ParameterInfo, Plan};
use crate::util::text::listed;
use anyhow::{Context, Result, bail, ensure};
use std::collections::{HashMap, HashSet};

/// Ordering compares every module with every other.
const MAX_MODULES: usize = 2000;
/// Words in the names of the layers on a residual block's shortcut.
const SHORTCUT_WORDS: [&str; 6] =
    ["shortcut", "downsample", "skip", "proj", "projection", "identity"];

/// Where the tensors of a checkpoint belong.
pub struct MatchedModules {
    /// One for each tensor, in the file's order.
    pub keys: Vec<ForeignKey>,
    /// The path of each module, with the layer that it became.
    pub layers: Vec<(String, Layer)>,
}

/// A layer of the plan, which looks for its module.
struct Slot {
    layer: Layer,
    /// As `encoder.4.body.0`.
    path: String,
    tensors: Vec<ParameterInfo>,
    /// The index of the first of them among the plan's parameters.
    first: usize,
}

impl Slot {
    /// Whether `module` has its tensors, each with one in so many `parts` of their rows.
    fn is_filled_by(&self, module: &ForeignModule, parts: usize) -> bool {
        let has = |wanted: &ParameterInfo| {
            let found = module.shape(&wanted.name).and_then(<[_]>::split_first);
            found.is_some_and(|(rows, rest)| {
                rows.saturating_mul(parts) == wanted.shape[0] && rest == &wanted.shape[1..]
            })
        };
        self.tensors.iter().all(has)
    }

    fn fits(&self, module: &ForeignModule, parts: usize) -> bool {
        module.tensors.len() == self.tensors.len() && self.is_filled_by(module, parts)
    }
}

/// Whether the checkpoint has a matrix for each of the plan's. The heads may be two.
pub fn has_shapes(checkpoint: &Checkpoint, plan: &Plan) -> bool {
    let shapes: HashSet<_> = checkpoint.state.0.iter().map(|tensor| &tensor.shape[..]).collect();
    plan.parameters().iter().all(|parameter| match parameter.shape[..] {
        [rows, columns] => {
            shapes.contains(&[rows, columns][..])
                || (plan.is_variational() && shapes.contains(&[rows / 2, columns][..]))
        }
        _ => true,
    })
}

/// Every layer with tensors must find a module, and every module a layer.
pub fn match_modules(checkpoint: &Checkpoint, plan: &Plan) -> Result<MatchedModules> {
    let mut first = 0;
    let mut slots = Vec::new();
    for (layer, path) in plan.layers().into_iter().zip(plan.paths()) {
        let tensors = layer.parameters();
        let count = tensors.len();
        slots.push(Slot { layer, path, tensors, first });
        first += count;
    }
    let mut matcher = Matcher {
        free: modules_of(checkpoint)?,
        is_ordered: checkpoint.is_ordered,
        values: HashMap::new(),
        layers: Vec::new(),
        weights: HashMap::new(),
    };
    // The heads go first, since their names tell them from other layers of their shape.
    if plan.is_variational() {
        let head = &mut slots[plan.encoder.len() - 2];
        if matcher.place_heads(head)? {
            head.tensors.clear();
        }
    }
    for slot in &slots {
        match slot.layer.link().and_then(|link| link.tied) {
            Some(source) => matcher.place_tied(slot, slots[source].first)?,
            None if slot.tensors.is_empty() => {}
            None => {
                let module = matcher.take(slot, |module| slot.fits(module, 1))?;
                matcher.place(slot, module, 0, 1.0);
            }
        }
    }
    ensure!(
        matcher.free.is_empty(),
        "the listed layers have no place for {}",
        matcher.describe_free()
    );
    let key = |tensor: &NamedTensor| ForeignKey {
        key: saved_key(checkpoint, tensor),
        shape: tensor.shape.clone(),
        values: matcher.values.remove(&tensor.name).unwrap_or_else(|| unused(tensor)),
    };
    let keys = checkpoint.state.0.iter().map(key).collect();
    Ok(MatchedModules { keys, layers: matcher.layers })
}

/// The tensors by their module. A vector with a name of the user's own may be a tied layer's bias.
fn modules_of(checkpoint: &Checkpoint) -> Result<Vec<ForeignModule>> {
    let mut modules: Vec<ForeignModule> = Vec::new();
    for tensor in checkpoint.state.0.iter().filter(|tensor| !is_counter(tensor)) {
        let name = last_part(&tensor.name);
        let is_standard = matches!(name, "weight" | "bias" | "running_mean" | "running_var")
            || ["bias_ih_l", "bias_hh_l"].iter().any(|start| name.starts_with(start));
        let (path, name) = if is_standard || tensor.shape.len() != 1 {
            (parent(&tensor.name), name)
        } else {
            (tensor.name.as_str(), "bias")
        };
        let entry = (name.to_owned(), tensor.clone());
        match modules.iter_mut().find(|module| module.path == path) {
            Some(module) => module.tensors.push(entry),
            None => modules.push(ForeignModule {
                path: path.to_owned(),
                name: path.to_owned(),
                tensors: vec![entry],
                is_head: false,
            }),
        }
        ensure!(modules.len() <= MAX_MODULES, "it has more than {MAX_MODULES} layers");
    }
    Ok(modules)
}

/// Hands the modules out, layer by layer.
struct Matcher {
    /// Those without a layer yet, in the file's order.
    free: Vec<ForeignModule>,
    is_ordered: bool,
    /// Where each placed tensor is, by its name.
    values: HashMap<String, ForeignValues>,
    layers: Vec<(String, Layer)>,
    /// The weights that a later layer may be tied to, by their index among the parameters.
    weights: HashMap<usize, NamedTensor>,
}

impl Matcher {
    /// `part` is 1 for the second head, and otherwise 0.
    fn place(&mut self, slot: &Slot, module: ForeignModule, part: usize, factor: f32) {
        for (name, tensor) in module.tensors {
            let Some(index) = slot.tensors.iter().position(|it| it.name == name) else { continue };
            let parameter = slot.first + index;
            let offset = part * tensor.values.count();
            let values = ForeignValues::Own { parameter, offset, transposed: false, factor };
            self.values.insert(tensor.name.clone(), values);
            if name == "weight" {
                self.weights.insert(parameter, tensor);
            }
        }
        self.layers.push((module.path, slot.layer));
    }

    /// False if one module gives both the means and the log variances.
    fn place_heads(&mut self, slot: &Slot) -> Result<bool> {
        let halves = Vec::from_iter(self.free.iter().filter(|it| slot.fits(it, 2)).cloned());
        let has_whole = self.free.iter().any(|module| slot.fits(module, 1));
        let Heads { mean, spread, factor } = match heads::named(&halves)? {
            Some(named) => named,
            None if has_whole || halves.len() < 2 => return Ok(false),
            None => heads::in_series(&halves)?,
        };
        for (part, (head, factor)) in [(mean, 1.0), (spread, factor)].into_iter().enumerate() {
            self.free.retain(|module| module.path != halves[head].path);
            self.place(slot, halves[head].clone(), part, factor);
        }
        Ok(true)
    }

    /// Its module has only a bias, or also a copy of the weight `source`, or there is none.
    fn place_tied(&mut self, slot: &Slot, source: usize) -> Result<()> {
        let is_linear = matches!(slot.layer, Layer::Linear(_));
        let array = |tensor: &NamedTensor| tensor.clone().into_array().ok();
        let shared = self.weights.get(&source).and_then(array);
        // Whether it holds the copy transposed.
        let copy_in = |module: &ForeignModule| {
            let shared = shared.as_ref()?;
            let weight = module.tensor("weight").filter(|it| it.values.count() == shared.len())?;
            let weight = array(weight)?;
            if is_linear && weight.t() == shared {
                Some(true)
            } else {
                (weight == shared).then_some(false)
            }
        };
        let has_copy = |module: &ForeignModule| {
            module.tensors.len() == slot.tensors.len() + 1
                && slot.is_filled_by(module, 1)
                && copy_in(module).is_some()
        };
        let module = match self.free.iter().position(has_copy) {
            Some(index) => self.free.remove(index),
            None if slot.tensors.is_empty() => return Ok(()),
            None => self.take(slot, |module| slot.fits(module, 1))?,
        };
        if let Some((weight, transposed)) = module.tensor("weight").zip(copy_in(&module)) {
            let values =
                ForeignValues::Own { parameter: source, offset: 0, transposed, factor: 1.0 };
            self.values.insert(weight.name.clone(), values);
        }
        if let Some(bias) = module.tensor("bias") {
            self.values.insert(bias.name.clone(), whole(slot.first));
        }
        Ok(())
    }

    /// Takes the first of the free modules that `fits`.
    fn take(
        &mut self,
        slot: &Slot,
        fits: impl Fn(&ForeignModule) -> bool,
    ) -> Result<ForeignModule> {
        let mut fitting = Vec::from_iter((0..self.free.len()).filter(|&it| fits(&self.free[it])));
        if fitting.is_empty() {
            let wanted = slot.tensors.iter().map(|it| format!("{} {:?}", it.name, it.shape));
            bail!(
                "no module fits {} ({}), which has {}; without a layer are {}",
                slot.path,
                slot.layer,
                Vec::from_iter(wanted).join(", "),
                self.describe_free()
            );
        }
        let other_side =
            if slot.path.starts_with("encoder") { Side::Decoder } else { Side::Encoder };
        // A block may define its shortcut before its body.
        let is_in_body = slot.path.contains("body") && !slot.path.contains("shortcut");
        let preferences: [&dyn Fn(&str) -> bool; 2] =
            [&|path| side_of(path) != other_side, &|path| {
                !(is_in_body && contains_word(path, &SHORTCUT_WORDS))
            }];
        for is_preferred in preferences {
            if fitting.iter().any(|&it| is_preferred(&self.free[it].path)) {
                fitting.retain(|&it| is_preferred(&self.free[it].path));
            }
        }
        let is_first = |&a: &usize| fitting.iter().all(|&b| a == b || self.precedes(a, b));
        let first = fitting.iter().copied().find(is_first).with_context(|| {
            let reason = match self.is_ordered {
                true => "their numbers run against the order of their definition",
                false => "the file has lost their order",
            };
            format!(
                "{} all fit {} ({}), and {reason}; number them upwards in the order in which they run",
                listed(fitting.iter().map(|&it| &self.free[it].path)),
                slot.path,
                slot.layer
            )
        })?;
        Ok(self.free.remove(first))
    }

    fn precedes(&self, a: usize, b: usize) -> bool {
        let first = &self.free[a].path;
        let second = &self.free[b].path;
        match self.is_ordered {
            true => a < b && !number_precedes(second, first),
            false => number_precedes(first, second),
        }
    }

    fn describe_free(&self) -> String {
        let mut tensors = self.free.iter().flat_map(|module| &module.tensors);
        let shown = Vec::from_iter(tensors.by_ref().take(12).map(|(_, it)| it.describe()));
        match (shown.is_empty(), tensors.next()) {
            (true, _) => "none".into(),
            (false, None) => shown.join(", "),
            (false, Some(_)) => shown.join(", ") + ", ...",
        }
    }
}
