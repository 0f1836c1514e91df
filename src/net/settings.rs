//! The `model` section of the settings.

use super::Activation;
use crate::auto::Auto;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    pub dim: Auto<usize>,
    /// The encoder's widths, mirrored in the decoder.
    pub hidden: Auto<Vec<usize>>,
    pub activation: Activation,
    pub code_activation: Activation,
    pub output: Auto<Output>,
    pub init: Auto<Init>,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            dim: Auto::Auto,
            hidden: Auto::Is(Vec::new()),
            activation: Activation::Relu,
            code_activation: Activation::Linear,
            output: Auto::Is(Output::Linear),
            init: Auto::Is(Init::Pytorch),
        }
    }
}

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Init {
    /// Starts at PCA's error, whatever the depth.
    Pca,
    /// The principal axes as they are, as in Bourlard and Kabil's experiment.
    PcaUnscaled,
    Pytorch,
}
