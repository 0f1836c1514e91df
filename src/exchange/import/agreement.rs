//! Checks a plan against modules that were pickled whole, which name their classes and arguments.

use super::names::{describe_path, parent, relative};
use super::saved::{Attribute, PickledModule};
use super::steps::{ForwardStep, describe_module};
use crate::nn::{Activation, Filter, Layer, Plan};
use crate::util::text::keyword;
use anyhow::{Result, bail, ensure};

/// A plan, with the path of the module that each of its layers took its weights from.
pub struct MatchedPlan<'a> {
    pub plan: &'a Plan,
    /// The layers of the encoder, and then those of the decoder.
    pub layers: Vec<Layer>,
    /// One for each layer. `None` for a layer with no weights of its own.
    pub paths: Vec<Option<String>>,
}

impl MatchedPlan<'_> {
    /// The positions of the layers that have weights, with their modules' paths.
    pub fn weighted(&self) -> Vec<(usize, &str)> {
        self.paths
            .iter()
            .enumerate()
            .filter_map(|(position, path)| Some((position, path.as_deref()?)))
            .collect()
    }

    pub fn activation_after(&self, position: usize) -> Option<Activation> {
        match self.layers.get(position + 1)? {
            Layer::Activation { function } => Some(*function),
            _ => None,
        }
    }

    /// The setting that decides what follows the layer at `position`.
    pub fn setting_after(&self, position: usize) -> &'static str {
        let is_last =
            |end: usize| self.layers[position + 1..end].iter().all(|layer| layer.link().is_none());
        let codes = self.plan.encoder.len();
        if position < codes && is_last(codes) {
            "model.code_activation"
        } else if is_last(self.layers.len()) {
            "model.output"
        } else {
            "model.activation"
        }
    }
}

/// What lies on one side of a layer: the activations, up to the next layer or to unseen code.
struct Neighborhood<'a> {
    activations: Vec<(Activation, &'a PickledModule)>,
    /// `None` at either end of the model.
    end: Option<ForwardStep<'a>>,
}

impl<'a> Neighborhood<'a> {
    /// Follows `steps`, which lead away from the layer, up to the first layer or unseen code.
    fn along(steps: impl Iterator<Item = ForwardStep<'a>>) -> Self {
        let mut activations = Vec::new();
        for step in steps {
            match step {
                ForwardStep::Activation(function, module) => activations.push((function, module)),
                ForwardStep::Unflatten(_) => {}
                ForwardStep::Layer(_) | ForwardStep::Unseen => {
                    return Self { activations, end: Some(step) };
                }
            }
        }
        Self { activations, end: None }
    }
}

/// Refuses a plan whose layers, arguments or activations differ from those of the `steps`.
pub fn check(steps: &[ForwardStep], matched: &MatchedPlan) -> Result<()> {
    let weighted = matched.weighted();
    for (rank, &(position, path)) in weighted.iter().enumerate() {
        let Some((step_index, module)) = find(steps, path) else { continue };
        check_layer(module, matched.layers[position])?;
        let before = Neighborhood::along(steps[..step_index].iter().rev().copied());
        if let (0, Some((_, activation))) = (rank, before.activations.first()) {
            bail!(
                "{} comes before the first layer, where we can have nothing",
                describe_module(activation)
            );
        }
        let next = weighted.get(rank + 1).map(|&(_, path)| path);
        // The levels of a stacked LSTM are one module.
        if next != Some(path) {
            check_activations(steps, matched, position, step_index, next)?;
        }
    }
    check_unflatten(steps, matched)?;
    check_loose_activations(steps, matched)
}

/// Warns of arguments that the plan takes for granted, as they are often changed and the file does
/// not show them.
pub fn warn_of_unseen_arguments(
    steps: &[ForwardStep],
    matched: &MatchedPlan,
    stride_is_given: bool,
) {
    let is_leaky =
        |layer: &Layer| matches!(layer, Layer::Activation { function: Activation::LeakyRelu });
    let shows_slope = steps.iter().any(|step| {
        matches!(step, ForwardStep::Activation(Activation::LeakyRelu, module) if module.is_from_torch())
    });
    if matched.layers.iter().any(is_leaky) && !shows_slope {
        tracing::warn!(
            "the file does not show the slope of leaky_relu; the codes are right if it is 0.01"
        );
    }
    let has_convolution = matched.layers.iter().any(|layer| matches!(layer, Layer::Conv { .. }));
    if has_convolution && steps.is_empty() && !stride_is_given {
        tracing::warn!(
            "a state dict shows neither strides nor pooling; the codes are right if each convolution has a stride of 2 and there is no pooling, which model.stride=2 confirms"
        );
    }
}

/// The index of the step that is the layer at `path`, and its module.
fn find<'a>(steps: &[ForwardStep<'a>], path: &str) -> Option<(usize, &'a PickledModule)> {
    steps.iter().enumerate().find_map(|(step_index, step)| match *step {
        ForwardStep::Layer(module) if module.path == path => Some((step_index, module)),
        _ => None,
    })
}

fn check_layer(module: &PickledModule, layer: Layer) -> Result<()> {
    if !module.is_from_torch() {
        return Ok(());
    }
    let geometry = |filter: Filter| vec![("stride", filter.stride), ("padding", filter.padding)];
    let (class, arguments) = match layer {
        Layer::Conv { filter, .. } => ("Conv2d", geometry(filter)),
        Layer::Deconv { filter, output_padding, .. } => (
            "ConvTranspose2d",
            [geometry(filter), vec![("output_padding", output_padding)]].concat(),
        ),
        Layer::Lstm(_) => ("LSTM", Vec::new()),
        Layer::Embedding { .. } => ("Embedding", Vec::new()),
        _ => ("Linear", Vec::new()),
    };
    let module_name = describe_module(module);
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

/// Compares the activations after one layer, which is at `position` in the plan and at `step_index`
/// among the steps. `next` is the path of the next layer with weights.
fn check_activations(
    steps: &[ForwardStep],
    matched: &MatchedPlan,
    position: usize,
    step_index: usize,
    next: Option<&str>,
) -> Result<()> {
    let path = matched.paths[position].as_deref().unwrap_or_default();
    let Neighborhood { activations: mut found, end } =
        Neighborhood::along(steps[step_index + 1..].iter().copied());
    if let Some(ForwardStep::Layer(follower)) = end {
        ensure!(
            next == Some(&follower.path),
            "{} follows {} in the file, which is not the order that the names and shapes give",
            describe_path(&follower.path),
            describe_path(path)
        );
    } else if let Some((next_step_index, _)) = next.and_then(|next| find(steps, next)) {
        found.extend(
            Neighborhood::along(steps[..next_step_index].iter().rev().copied()).activations,
        );
    }
    // A tied layer without a bias has no module, so the activations on both its sides are found.
    let following =
        (position + 1..matched.layers.len()).take_while(|&later| matched.paths[later].is_none());
    let wanted: Vec<_> =
        following.filter_map(|later| matched.activation_after(later - 1)).collect();
    let setting = matched.setting_after(position);
    let given = keyword(&matched.activation_after(position).unwrap_or(Activation::Linear));
    if found.is_empty() {
        // A `forward` that we cannot see may apply the activation as a function.
        ensure!(
            wanted.is_empty() || matches!(end, Some(ForwardStep::Unseen)),
            "no activation follows {} in the file, and {setting} is {given}",
            describe_path(path)
        );
        // A sequence that has its other activations as modules would usually have this one too.
        if !wanted.is_empty()
            && matches!(steps[..step_index].last(), Some(ForwardStep::Activation(..)))
        {
            tracing::warn!(
                "no activation follows {} in the file, and {setting} is {given}; the results are right if forward applies it as a function",
                describe_path(path)
            );
        }
        return Ok(());
    }
    let names: Vec<_> = found.iter().map(|(_, module)| describe_module(module)).collect();
    ensure!(
        found.iter().map(|&(function, _)| function).eq(wanted),
        "{} is followed by {} in the file, and {setting} is {given}",
        describe_path(path),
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

fn check_unflatten(steps: &[ForwardStep], matched: &MatchedPlan) -> Result<()> {
    for (step, layer) in
        steps.iter().flat_map(|step| matched.layers.iter().map(move |layer| (step, layer)))
    {
        if let (ForwardStep::Unflatten(module), Layer::Unflatten { shape }) = (step, layer)
            && let Some(Attribute::Sizes(sizes)) = module.attribute("unflattened_size")
        {
            ensure!(
                sizes.len() != 3 || sizes[..] == shape[..],
                "{} gives the shape {sizes:?}, and model.shape and model.stride give {shape:?}",
                describe_module(module)
            );
        }
    }
    Ok(())
}

/// An activation that is an attribute of a module has no known place. It must at least follow
/// one of that module's layers.
fn check_loose_activations(steps: &[ForwardStep], matched: &MatchedPlan) -> Result<()> {
    let weighted = matched.weighted();
    let runs = steps.split(|step| matches!(step, ForwardStep::Unseen));
    let loose = runs.filter(|run| !run.iter().any(|step| matches!(step, ForwardStep::Layer(_))));
    for step in loose.flatten() {
        let &ForwardStep::Activation(function, module) = step else { continue };
        let has_layers =
            |owner: &str| weighted.iter().any(|(_, path)| relative(path, owner).is_some());
        let mut owner = module.path.as_str();
        while !owner.is_empty() && !has_layers(owner) {
            owner = parent(owner);
        }
        // A tied layer may have no path, and then belongs to any module.
        let is_owned = |position: usize| {
            matched.paths[position].as_ref().is_none_or(|path| relative(path, owner).is_some())
        };
        let mut positions = 0..matched.layers.len();
        ensure!(
            positions.any(|position| is_owned(position)
                && matched.activation_after(position) == Some(function)),
            "{} applies {}, and the settings put that after no layer of {}",
            describe_module(module),
            keyword(&function),
            describe_path(owner)
        );
    }
    Ok(())
}
