//! A plain multilayer perceptron as a list of widths and activations.

use crate::nn::{Activation, Layer, LayerSizes, Plan};
use anyhow::{Result, bail};

/// Each linear layer's width, and the activation after it. Fails for any other kind of network.
pub fn stages(plan: &Plan) -> Result<Vec<(usize, Activation)>> {
    let mut stages = Vec::new();
    for layer in plan.layers() {
        match layer {
            Layer::Linear(LayerSizes { outputs, no_bias: false, tied: None, .. }) => {
                stages.push((outputs, Activation::Linear))
            }
            Layer::Activation { function } => {
                if let Some((_, activation)) = stages.last_mut() {
                    *activation = function;
                }
            }
            other => bail!("it needs plain linear layers, and there is \"{other}\""),
        }
    }
    Ok(stages)
}
