//! Checks a plan against modules that were pickled whole, which name their classes and arguments.

use super::names::{parent, relative, shown};
use super::saved::{Attribute, SavedModule};
use super::steps::{Step, described};
use crate::nn::{Activation, Filter, Layer, Plan};
use crate::util::text::keyword;
use anyhow::{Result, bail, ensure};

/// A plan, with the path of the module that each of its layers took its weights from.
pub struct Placed<'a> {
    pub plan: &'a Plan,
    pub layers: Vec<Layer>,
    pub paths: Vec<Option<String>>,
}

impl Placed<'_> {
    /// The positions of the layers that have weights, with their modules' paths.
    pub fn weighted(&self) -> Vec<(usize, &str)> {
        self.paths
            .iter()
            .enumerate()
            .filter_map(|(at, path)| Some((at, path.as_deref()?)))
            .collect()
    }

    pub fn activation_after(&self, at: usize) -> Option<Activation> {
        match self.layers.get(at + 1)? {
            Layer::Activation { function } => Some(*function),
            _ => None,
        }
    }

    /// The setting that decides what follows the layer at `at`.
    pub fn setting_after(&self, at: usize) -> &'static str {
        let is_last = |end: usize| self.layers[at + 1..end].iter().all(|it| it.link().is_none());
        let codes = self.plan.encoder.len();
        if at < codes && is_last(codes) {
            "model.code_activation"
        } else if is_last(self.layers.len()) {
            "model.output"
        } else {
            "model.activation"
        }
    }
}

/// The steps between a layer and its neighbour on one side, or the unseen code there.
struct Stretch<'a> {
    activations: Vec<(Activation, &'a SavedModule)>,
    /// `None` at either end of the model.
    end: Option<Step<'a>>,
}

impl<'a> Stretch<'a> {
    fn along(steps: impl Iterator<Item = Step<'a>>) -> Self {
        let mut activations = Vec::new();
        for step in steps {
            match step {
                Step::Activation(function, module) => activations.push((function, module)),
                Step::Unflatten(_) => {}
                Step::Layer(_) | Step::Unseen => return Self { activations, end: Some(step) },
            }
        }
        Self { activations, end: None }
    }
}

pub fn check(steps: &[Step], placed: &Placed) -> Result<()> {
    let weighted = placed.weighted();
    for (rank, &(at, path)) in weighted.iter().enumerate() {
        let Some((place, module)) = find(steps, path) else { continue };
        check_layer(module, placed.layers[at])?;
        let before = Stretch::along(steps[..place].iter().rev().copied());
        if let (0, Some((_, activation))) = (rank, before.activations.first()) {
            bail!(
                "{} comes before the first layer, where we can have nothing",
                described(activation)
            );
        }
        let next = weighted.get(rank + 1).map(|&(_, path)| path);
        // The levels of a stacked LSTM are one module.
        if next != Some(path) {
            check_activations(steps, placed, at, place, next)?;
        }
    }
    check_unflatten(steps, placed)?;
    check_loose_activations(steps, placed)
}

/// Warns of arguments that the plan takes for granted, as they are often changed and the file does
/// not show them.
pub fn warn_of_unseen_arguments(steps: &[Step], placed: &Placed, stride_is_given: bool) {
    let is_leaky =
        |layer: &Layer| matches!(layer, Layer::Activation { function: Activation::LeakyRelu });
    let shows_slope = steps.iter().any(|step| {
        matches!(step, Step::Activation(Activation::LeakyRelu, module) if module.is_torchs())
    });
    if placed.layers.iter().any(is_leaky) && !shows_slope {
        tracing::warn!(
            "the file does not show the slope of leaky_relu; the codes are right if it is 0.01"
        );
    }
    let has_convolution = placed.layers.iter().any(|layer| matches!(layer, Layer::Conv { .. }));
    if has_convolution && steps.is_empty() && !stride_is_given {
        tracing::warn!(
            "a state dict shows neither strides nor pooling; the codes are right if each convolution has a stride of 2 and there is no pooling, which model.stride=2 confirms"
        );
    }
}

fn find<'a>(steps: &[Step<'a>], path: &str) -> Option<(usize, &'a SavedModule)> {
    steps.iter().enumerate().find_map(|(place, step)| match *step {
        Step::Layer(module) if module.path == path => Some((place, module)),
        _ => None,
    })
}

fn check_layer(module: &SavedModule, layer: Layer) -> Result<()> {
    if !module.is_torchs() {
        return Ok(());
    }
    let geometry = |filter: Filter| vec![("stride", filter.stride), ("padding", filter.padding)];
    let (class, arguments) = match layer {
        Layer::Conv { filter, .. } => ("Conv2d", geometry(filter)),
        Layer::Deconv { filter, output_padding, .. } => (
            "ConvTranspose2d",
            [geometry(filter), vec![("output_padding", output_padding)]].concat(),
        ),
        Layer::Lstm { .. } => ("LSTM", Vec::new()),
        Layer::Embedding { .. } => ("Embedding", Vec::new()),
        _ => ("Linear", Vec::new()),
    };
    let module_name = described(module);
    ensure!(module.class_name() == class, "{module_name} stands where we can only have a {class}");
    for (name, wanted) in arguments {
        let found = module.attribute(name).unwrap_or(&Attribute::Other);
        // "same" is our padding for a kernel of odd sides, and "valid" is none.
        let is_odd = |sizes: &[usize]| sizes.iter().all(|size| size % 2 == 1);
        let agrees = match (found, module.attribute("kernel_size")) {
            (Attribute::Sizes(sizes), _) => sizes[..] == wanted,
            (Attribute::Text(text), Some(Attribute::Sizes(kernel))) if text == "same" => {
                is_odd(kernel)
            }
            (Attribute::Text(text), _) => text == "valid" && wanted == [0, 0],
            _ => false,
        };
        ensure!(
            agrees,
            "{module_name} has {name}={found}, and model.shape and model.stride give it {wanted:?}"
        );
    }
    Ok(())
}

/// Compares what follows the layer that is `at` in the plan and at `place` among the steps.
fn check_activations(
    steps: &[Step],
    placed: &Placed,
    at: usize,
    place: usize,
    next: Option<&str>,
) -> Result<()> {
    let path = placed.paths[at].as_deref().unwrap_or_default();
    let Stretch { activations: mut found, end } =
        Stretch::along(steps[place + 1..].iter().copied());
    if let Some(Step::Layer(follower)) = end {
        ensure!(
            next == Some(&follower.path),
            "{} follows {} in the file, which is not the order that the names and shapes give",
            shown(&follower.path),
            shown(path)
        );
    } else if let Some((next_place, _)) = next.and_then(|next| find(steps, next)) {
        found.extend(Stretch::along(steps[..next_place].iter().rev().copied()).activations);
    }
    // A tied layer without a bias has no module, so the activations on both its sides are found.
    let following =
        (at + 1..placed.layers.len()).take_while(|&later| placed.paths[later].is_none());
    let wanted: Vec<_> = following.filter_map(|later| placed.activation_after(later - 1)).collect();
    let setting = placed.setting_after(at);
    let given = keyword(&placed.activation_after(at).unwrap_or(Activation::Linear));
    if found.is_empty() {
        // A `forward` that we cannot see may apply the activation as a function.
        ensure!(
            wanted.is_empty() || matches!(end, Some(Step::Unseen)),
            "no activation follows {} in the file, and {setting} is {given}",
            shown(path)
        );
        // A sequence that has its other activations as modules would usually have this one too.
        if !wanted.is_empty() && matches!(steps[..place].last(), Some(Step::Activation(..))) {
            tracing::warn!(
                "no activation follows {} in the file, and {setting} is {given}; the results are right if forward applies it as a function",
                shown(path)
            );
        }
        return Ok(());
    }
    let names: Vec<_> = found.iter().map(|(_, module)| described(module)).collect();
    ensure!(
        found.iter().map(|&(function, _)| function).eq(wanted),
        "{} is followed by {} in the file, and {setting} is {given}",
        shown(path),
        names.join(" and ")
    );
    if let ("model.code_activation", Some(next)) = (setting, next) {
        let container = parent(&found[0].1.path);
        let opens_decoder =
            relative(next, container).is_some() && relative(path, container).is_none();
        ensure!(
            !opens_decoder,
            "the decoder begins with {}, and ours begin with a layer",
            names[0]
        );
    }
    Ok(())
}

fn check_unflatten(steps: &[Step], placed: &Placed) -> Result<()> {
    for (step, layer) in
        steps.iter().flat_map(|step| placed.layers.iter().map(move |it| (step, it)))
    {
        if let (Step::Unflatten(module), Layer::Unflatten { shape }) = (step, layer)
            && let Some(Attribute::Sizes(sizes)) = module.attribute("unflattened_size")
        {
            ensure!(
                sizes.len() != 3 || sizes[..] == shape[..],
                "{} gives the shape {sizes:?}, and model.shape and model.stride give {shape:?}",
                described(module)
            );
        }
    }
    Ok(())
}

/// An activation that is an attribute of a module has no known place. It must at least follow
/// one of that module's layers.
fn check_loose_activations(steps: &[Step], placed: &Placed) -> Result<()> {
    let weighted = placed.weighted();
    let runs = steps.split(|step| matches!(step, Step::Unseen));
    let loose = runs.filter(|run| !run.iter().any(|step| matches!(step, Step::Layer(_))));
    for step in loose.flatten() {
        let &Step::Activation(function, module) = step else { continue };
        let has_layers = |owner: &str| weighted.iter().any(|(_, it)| relative(it, owner).is_some());
        let mut owner = module.path.as_str();
        while !owner.is_empty() && !has_layers(owner) {
            owner = parent(owner);
        }
        // A tied layer may have no path, and then belongs to any module.
        let is_owned =
            |at: usize| placed.paths[at].as_ref().is_none_or(|it| relative(it, owner).is_some());
        let mut positions = 0..placed.layers.len();
        ensure!(
            positions.any(|at| is_owned(at) && placed.activation_after(at) == Some(function)),
            "{} applies {}, and the settings put that after no layer of {}",
            described(module),
            keyword(&function),
            shown(owner)
        );
    }
    Ok(())
}
