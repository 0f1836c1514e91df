//! The `model` section of the settings.

use super::Activation;
use crate::util::auto::Auto;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The `model` section of the settings: the layers and their initialisation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// Layers with `torch.nn`'s names and arguments, in place of the keys that give sizes below.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub encoder: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decoder: Vec<Value>,
    pub architecture: Architecture,
    pub dim: Auto<usize>,
    /// The encoder's widths, mirrored in the decoder.
    pub hidden: Auto<Vec<usize>>,
    pub activation: Activation,
    pub code_activation: Activation,
    pub output: Auto<Output>,
    pub init: Auto<Init>,
    /// The decoder uses the encoder's weights, transposed.
    pub tied: bool,
    pub bias: bool,
    /// Makes `hidden: auto` one layer, this many times as wide as the features.
    pub expansion: Option<f64>,
    /// Makes `dim: auto` this many times the features.
    pub overcomplete: Option<f64>,
    /// Of a row, as convolutions or an LSTM see it.
    pub shape: Auto<Vec<usize>>,
    /// Of each convolution in the encoder.
    pub channels: Auto<Vec<usize>>,
    pub kernel: usize,
    pub stride: usize,
    /// Of LLE and Isomap.
    pub neighbors: Auto<usize>,
    /// Of Isomap.
    pub landmarks: Auto<usize>,
    /// How far LDA's covariance within the classes moves towards a sphere, from 0 to 1.
    pub shrinkage: Auto<f64>,
}

/// The values of `model.architecture`: the kind of the layers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Dense,
    Convolutional,
    Lstm,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            encoder: Vec::new(),
            decoder: Vec::new(),
            dim: Auto::Auto,
            hidden: Auto::Is(Vec::new()),
            activation: Activation::Relu,
            code_activation: Activation::Linear,
            output: Auto::Is(Output::Linear),
            init: Auto::Is(Init::Pytorch),
            architecture: Architecture::Dense,
            tied: false,
            bias: true,
            expansion: None,
            overcomplete: None,
            shape: Auto::Auto,
            channels: Auto::Auto,
            kernel: 4,
            stride: 2,
            neighbors: Auto::Auto,
            landmarks: Auto::Auto,
            shrinkage: Auto::Is(0.0),
        }
    }
}

/// The values of `model.output`: what follows the decoder's last layer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Output {
    Linear,
    Sigmoid,
    Tanh,
    Relu,
    /// Linear, and held within the data's bounds.
    Clamp,
}

impl Output {
    pub fn activation(self) -> Activation {
        match self {
            Self::Linear | Self::Clamp => Activation::Linear,
            Self::Sigmoid => Activation::Sigmoid,
            Self::Tanh => Activation::Tanh,
            Self::Relu => Activation::Relu,
        }
    }
}

/// The values of `model.init`: where the weights start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Init {
    /// Starts at PCA's error, whatever the depth.
    Pca,
    /// The principal axes as they are, as in Bourlard and Kabil's experiment.
    PcaUnscaled,
    /// That for each layer in turn, on the outputs of the one before (their section 8.2).
    HierarchicalPca,
    /// Trains each layer in turn as a shallow autoencoder.
    Greedy,
    Pytorch,
}
