//! The structure of a network, as plain data.

use super::Activation;
use crate::rng::Rng;
use anyhow::{Result, ensure};
use ndarray::ArrayD;
use serde::{Deserialize, Serialize};

const MAX_PARAMETERS: usize = 500_000_000;
const MAX_LAYERS: usize = 1000;

/// One module of an `nn.Sequential`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "layer", rename_all = "lowercase")]
pub enum Layer {
    Linear { inputs: usize, outputs: usize },
    Activation { function: Activation },
}

impl Layer {
    /// Linear layers through `widths`, with `between` after each but the last, which gets `last`.
    pub fn stack(widths: &[usize], between: Activation, last: Activation) -> Vec<Self> {
        let mut layers = Vec::new();
        for (at, pair) in widths.windows(2).enumerate() {
            layers.push(Self::Linear { inputs: pair[0], outputs: pair[1] });
            let function = if at + 2 == widths.len() { last } else { between };
            layers
                .extend((function != Activation::Linear).then_some(Self::Activation { function }));
        }
        layers
    }

    /// The names and shapes of its parameters, in PyTorch's order, and their fan-in.
    pub fn parameters(self) -> (Vec<(&'static str, Vec<usize>)>, usize) {
        match self {
            Self::Linear { inputs, outputs } => {
                (vec![("weight", vec![outputs, inputs]), ("bias", vec![outputs])], inputs)
            }
            Self::Activation { .. } => (Vec::new(), 0),
        }
    }
}

pub struct Parameter {
    /// Its key in the state dict.
    pub name: String,
    pub shape: Vec<usize>,
    fan_in: usize,
}

/// One array for each of [`Plan::parameters`], in that order.
pub type Weights = Vec<ArrayD<f32>>;

/// In a classifier, the decoder is the head that predicts the class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub inputs: usize,
    pub encoder: Vec<Layer>,
    pub decoder: Vec<Layer>,
}

impl Plan {
    /// Checks that the layers fit together, and the limits of size.
    pub fn new(inputs: usize, encoder: Vec<Layer>, decoder: Vec<Layer>) -> Result<Self> {
        let mut width = inputs;
        let mut parameters = 0_usize;
        for half in [&encoder, &decoder] {
            ensure!(
                half.len() <= MAX_LAYERS,
                "{} layers are more than the limit of {MAX_LAYERS}",
                half.len()
            );
            let mut after_linear = false;
            for &layer in half {
                after_linear = match layer {
                    Layer::Linear { inputs, outputs } => {
                        ensure!(
                            inputs == width && outputs > 0,
                            "a layer from {inputs} to {outputs} units cannot follow {width}"
                        );
                        parameters = parameters
                            .saturating_add(outputs.saturating_mul(inputs.saturating_add(1)));
                        width = outputs;
                        true
                    }
                    Layer::Activation { .. } => {
                        ensure!(after_linear, "an activation must follow a linear layer");
                        false
                    }
                };
            }
        }
        ensure!(
            parameters <= MAX_PARAMETERS,
            "{parameters} parameters are more than the limit of {MAX_PARAMETERS}"
        );
        Ok(Self { inputs, encoder, decoder })
    }

    pub fn halves(&self) -> [(&'static str, &[Layer]); 2] {
        [("encoder", &self.encoder), ("decoder", &self.decoder)]
    }

    pub fn layers(&self) -> Vec<Layer> {
        [&self.encoder[..], &self.decoder].concat()
    }

    /// The width of the input, and after each linear layer of `layers`.
    fn widths_of(&self, layers: &[Layer]) -> Vec<usize> {
        let width = |layer: &Layer| match *layer {
            Layer::Linear { outputs, .. } => Some(outputs),
            Layer::Activation { .. } => None,
        };
        std::iter::once(self.inputs).chain(layers.iter().filter_map(width)).collect()
    }

    /// `[784, 50, 784]`.
    pub fn widths(&self) -> Vec<usize> {
        self.widths_of(&self.layers())
    }

    pub fn dim(&self) -> usize {
        self.widths_of(&self.encoder).pop().unwrap_or(self.inputs)
    }

    pub fn outputs(&self) -> usize {
        self.widths().pop().unwrap_or(self.inputs)
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        let mut table = Vec::new();
        for (half, layers) in self.halves() {
            for (index, layer) in layers.iter().enumerate() {
                let (own, fan_in) = layer.parameters();
                let entry = |(name, shape)| Parameter {
                    name: format!("{half}.{index}.{name}"),
                    shape,
                    fan_in,
                };
                table.extend(own.into_iter().map(entry));
            }
        }
        table
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters().iter().map(|it| it.shape.iter().product::<usize>()).sum()
    }

    /// How many of the weights belong to the encoder.
    pub fn encoder_arrays(&self) -> usize {
        self.encoder.iter().map(|layer| layer.parameters().0.len()).sum()
    }

    /// PyTorch's initial weights: each from U(±1/√fan_in).
    pub fn draw(&self, rng: &mut Rng) -> Weights {
        let draw = |Parameter { shape, fan_in, .. }| {
            let bound = (1.0 / (fan_in as f64).sqrt()) as f32;
            ArrayD::from_shape_simple_fn(shape, || rng.symmetric(bound))
        };
        self.parameters().into_iter().map(draw).collect()
    }
}
