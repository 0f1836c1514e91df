//! What modules that were pickled whole do, step by step, as far as their classes tell.
//!
//! torch's own classes are known. The `forward` of any other class is not in the file.

use super::names::{contains_word, describe_path, index, last_part};
use super::saved::{Attribute, PickledModule, RECORD_WORDS};
use crate::nn::Activation;
use crate::util::text::quoted;
use anyhow::{Result, bail, ensure};

/// Classes of torch that pass their input on, one child after another.
const SEQUENCES: [&str; 4] =
    ["Sequential", "DataParallel", "DistributedDataParallel", "OptimizedModule"];
const LAYERS: [&str; 5] = ["Linear", "Conv2d", "ConvTranspose2d", "LSTM", "Embedding"];
/// Classes that only move values: those of our `model.py`, and those that people write for a
/// `view`.
const RESHAPES: [&str; 7] =
    ["flatten", "unflatten", "reshape", "view", "laststep", "repeat", "gaussianmean"];

/// One thing that happens to the data on its way through the saved modules.
#[derive(Clone, Copy)]
pub enum ForwardStep<'a> {
    /// A module with weights.
    Layer(&'a PickledModule),
    /// With the module that is the activation, or that holds the function as an attribute.
    Activation(Activation, &'a PickledModule),
    Unflatten(&'a PickledModule),
    /// Code that the file does not hold may run here.
    Unseen,
}

/// The steps of the modules `roots`, in order. Refuses any that needs a list of layers.
pub fn steps(roots: &[PickledModule]) -> Result<Vec<ForwardStep<'_>>> {
    let mut steps = Vec::new();
    for (position, root) in roots.iter().enumerate() {
        if position > 0 {
            steps.push(ForwardStep::Unseen);
        }
        add(root, &mut steps)?;
    }
    Ok(steps)
}

/// The module's path and class, for a message.
pub fn describe_module(module: &PickledModule) -> String {
    format!("{} ({})", describe_path(&module.path), module.class_name().escape_debug())
}

pub fn check_no_hooks(roots: &[PickledModule]) -> Result<()> {
    for module in roots.iter().flat_map(PickledModule::with_descendants) {
        ensure!(
            !module.is_hooked,
            "{} has a forward hook, which may change what it gives; remove it before saving",
            describe_module(module)
        );
    }
    Ok(())
}

fn add<'a>(module: &'a PickledModule, steps: &mut Vec<ForwardStep<'a>>) -> Result<()> {
    let class = module.class_name();
    if module.is_from_torch() && SEQUENCES.contains(&class) {
        return module.children.iter().try_for_each(|child| add(child, steps));
    }
    let is_container = if module.is_from_torch() {
        matches!(class, "Module" | "ModuleList" | "ModuleDict")
    } else {
        module.children.iter().any(PickledModule::has_weights)
    };
    if is_container {
        return add_container(module, steps);
    }
    let step = if module.is_from_torch() { torch_step(module)? } else { custom_step(module)? };
    steps.extend(step);
    Ok(())
}

/// A module whose children are called by a `forward` that we cannot see.
fn add_container<'a>(module: &'a PickledModule, steps: &mut Vec<ForwardStep<'a>>) -> Result<()> {
    // A list that has layers with activations between them is there to be run in order.
    let is_run_in_order = module.children.iter().all(|child| index(&child.path).is_some())
        && module.children.iter().any(PickledModule::has_weights)
        && !module.children.iter().all(PickledModule::has_weights);
    steps.push(ForwardStep::Unseen);
    for child in &module.children {
        add(child, steps)?;
        if !is_run_in_order {
            steps.push(ForwardStep::Unseen);
        }
    }
    steps.push(ForwardStep::Unseen);
    for (name, attribute) in &module.attributes {
        let holder = format!("{} of {}", quoted(name), describe_module(module));
        match attribute {
            // One value for each feature is a scaling or a mask. A batch is only a cached result.
            Attribute::Tensor(shape) if !contains_word(name, &RECORD_WORDS) => ensure!(
                shape.iter().filter(|&&size| size > 1).count() != 1,
                "the tensor {holder} may take part in its forward, and we have no place for it"
            ),
            Attribute::Function(function) if is_torch_function(function) => {
                let Some(activation) = activation_named(last_part(function)) else {
                    bail!(
                        "{holder} is the function {}, which the short settings have no layer for",
                        quoted(function)
                    );
                };
                steps.extend([ForwardStep::Activation(activation, module), ForwardStep::Unseen]);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether it is a function on tensors other than a loss, and so may be applied between layers.
fn is_torch_function(name: &str) -> bool {
    let function = last_part(name);
    let homes = ["torch.nn.functional.", "torch._C._nn.", "torch._VariableFunctionsClass."];
    homes.iter().any(|home| name.starts_with(home))
        && !["loss", "entropy", "kl_div", "dropout"].iter().any(|word| function.contains(word))
}

/// By the name of a class or of a function.
fn activation_named(name: &str) -> Option<Activation> {
    Some(match name.to_lowercase().replace('_', "").as_str() {
        "sigmoid" => Activation::Sigmoid,
        "tanh" => Activation::Tanh,
        "relu" => Activation::Relu,
        "leakyrelu" => Activation::LeakyRelu,
        "elu" => Activation::Elu,
        "silu" | "swish" => Activation::Silu,
        "gelu" => Activation::Gelu,
        "sin" | "sine" | "sinusoid" => Activation::Sinusoid,
        "square" | "quadratic" => Activation::Quadratic,
        _ => return None,
    })
}

/// `None` for a module that changes no value once the model is in `eval()` mode.
fn torch_step(module: &PickledModule) -> Result<Option<ForwardStep<'_>>> {
    let class = module.class_name();
    for (name, wanted, shown) in fixed_attributes(class) {
        if let Some(found) = module.attribute(name).filter(|&found| *found != wanted) {
            bail!(
                "{} has {name}={found}, and the short settings have only {shown}",
                describe_module(module)
            );
        }
    }
    if LAYERS.contains(&class) {
        return Ok(Some(ForwardStep::Layer(module)));
    }
    if let Some(activation) = activation_named(class) {
        return Ok(Some(ForwardStep::Activation(activation, module)));
    }
    match class {
        "Unflatten" => Ok(Some(ForwardStep::Unflatten(module))),
        "Identity" | "Flatten" => Ok(None),
        _ if class.contains("Dropout") => Ok(None),
        _ => {
            bail!("it has {}, which the short settings have no layer for", describe_module(module))
        }
    }
}

/// The arguments of a torch class that our layer has only one value for.
fn fixed_attributes(class: &str) -> Vec<(&'static str, Attribute, &'static str)> {
    match class {
        "LeakyReLU" => vec![("negative_slope", Attribute::Number(0.01), "0.01")],
        "ELU" => vec![("alpha", Attribute::Number(1.0), "1")],
        "GELU" => vec![("approximate", Attribute::Text("none".into()), "\"none\"")],
        "Flatten" => vec![("start_dim", Attribute::Number(1.0), "1")],
        "Conv2d" | "ConvTranspose2d" => vec![
            ("dilation", Attribute::Sizes(vec![1, 1]), "1"),
            ("groups", Attribute::Number(1.0), "1"),
            ("padding_mode", Attribute::Text("zeros".into()), "\"zeros\""),
        ],
        _ => Vec::new(),
    }
}

/// A class of the user's that has no layers in it. Only a name that means one thing can vouch for
/// it.
fn custom_step(module: &PickledModule) -> Result<Option<ForwardStep<'_>>> {
    let class = module.class_name();
    // A tied layer has only a bias. Our `model.py` also wraps the LSTM.
    if module.tensors == ["bias"] || (class == "LSTM" && module.has_weights()) {
        return Ok(Some(ForwardStep::Layer(module)));
    }
    if module.tensors.is_empty() && module.children.is_empty() {
        if RESHAPES.contains(&class.to_lowercase().as_str()) || class.starts_with("Tied") {
            return Ok(None);
        }
        // An attribute would be a frequency or a slope.
        if let Some(activation) = activation_named(class).filter(|_| module.attributes.is_empty()) {
            return Ok(Some(ForwardStep::Activation(activation, module)));
        }
    }
    bail!(
        "{} is not a class of torch.nn, and the file does not hold its forward",
        describe_module(module)
    )
}
