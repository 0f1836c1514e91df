//! A plain multilayer perceptron as a list of widths and activations.

use crate::nn::chain::Chain;
use crate::nn::{Activation, Layer, LayerSizes, Plan};
use anyhow::{Result, bail, ensure};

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
    let widths =
        Vec::from_iter([plan.inputs].into_iter().chain(stages.iter().map(|stage| stage.0)));
    let depth = plan.encoder.iter().filter_map(|layer| layer.link()).count();
    let is_mirrored = widths.iter().eq(widths.iter().rev()) && stages.len() == 2 * depth;
    ensure!(
        is_mirrored && Chain::takes(plan),
        "it needs a decoder that mirrors the encoder, and at most one activation after each layer"
    );
    Ok(stages)
}
