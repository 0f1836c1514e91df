//! The `train` section of the settings.

use super::Device;
use crate::kernels::Bf16;
use crate::util::auto::Auto;
use serde::{Deserialize, Serialize};

/// The `train` section of the settings: the optimiser, and how long it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainSettings {
    pub optimizer: Optimizer,
    pub lr: Auto<f64>,
    pub weight_decay: f64,
    /// Of SGD.
    pub momentum: f64,
    /// The most rows of a matrix that Muon orthogonalises together.
    pub muon_block: usize,
    pub schedule: Schedule,
    /// The fraction of the steps over which the rate first rises.
    pub warmup: f64,
    pub batch_size: Auto<usize>,
    /// Overrides `steps`.
    pub epochs: Option<usize>,
    pub steps: Option<Auto<usize>>,
    /// Epochs without a better validation error after which training stops.
    pub patience: Option<usize>,
    pub engine: Auto<Engine>,
    pub precision: Auto<Precision>,
    pub device: Device,
    /// For each layer, under `model.init: greedy`.
    pub pretrain_epochs: usize,
}

impl Default for TrainSettings {
    fn default() -> Self {
        Self {
            optimizer: Optimizer::Adam,
            lr: Auto::Is(1e-3),
            weight_decay: 0.0,
            momentum: 0.0,
            muon_block: 128,
            schedule: Schedule::Constant,
            warmup: 0.0,
            batch_size: Auto::Is(100),
            epochs: None,
            steps: None,
            patience: None,
            engine: Auto::Auto,
            precision: Auto::Is(Precision::F32),
            device: Device::Cpu,
            pretrain_epochs: 2,
        }
    }
}

/// The values of `train.optimizer`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    Adam,
    Adamw,
    Sgd,
    /// For weight matrices, with AdamW for the rest.
    Muon,
}

/// The precision of the operands of matrix products. Weights, sums and the optimiser stay in f32.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
}

/// The values of `train.schedule`: how the learning rate falls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Constant,
    Linear,
    Cosine,
}

/// The values of `train.engine`: which step computes the gradients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// The tuned step on our own kernels.
    Dense,
    /// libtorch.
    Autograd,
    /// libtorch's pass on a GPU, recorded once and replayed as a CUDA graph.
    Graph,
}

impl TrainSettings {
    /// `auto` is the faster one on this device.
    pub fn precision(&self) -> Precision {
        let gains = self.device == Device::Cuda || Bf16::new().is_native();
        self.precision.get().unwrap_or(if gains { Precision::Bf16 } else { Precision::F32 })
    }
}
