//! The `train` section of the settings.

use super::Device;
use crate::kernels::Bf16;
use crate::util::auto::Auto;
use serde::{Deserialize, Serialize};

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

const DEFAULT_LR: f64 = 1e-3;
const DEFAULT_BATCH: usize = 100;
const DEFAULT_EPOCHS: usize = 10;

impl Default for TrainSettings {
    fn default() -> Self {
        Self {
            optimizer: Optimizer::Adam,
            lr: Auto::Is(DEFAULT_LR),
            weight_decay: 0.0,
            momentum: 0.0,
            muon_block: 128,
            schedule: Schedule::Constant,
            warmup: 0.0,
            batch_size: Auto::Is(DEFAULT_BATCH),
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Optimizer {
    Adam,
    Adamw,
    Sgd,
    /// For weight matrices, with AdamW for the rest.
    Muon,
}

/// Of the operands of matrix products. Weights, sums and the optimiser stay in f32.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    Bf16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// The tuned step on our own kernels.
    Dense,
    /// libtorch.
    Autograd,
}

impl TrainSettings {
    pub fn batch(&self) -> usize {
        self.batch_size.get().unwrap_or(DEFAULT_BATCH)
    }

    /// `auto` is the faster one on this device.
    pub fn precision(&self) -> Precision {
        let gains = self.device == Device::Cuda || Bf16::new().is_native();
        self.precision.get().unwrap_or(if gains { Precision::Bf16 } else { Precision::F32 })
    }

    /// The length of a run on `rows` rows.
    pub fn total_steps(&self, rows: usize) -> usize {
        let of_epochs = |epochs: usize| epochs.saturating_mul(rows.div_ceil(self.batch()));
        let budget = self.steps.and_then(|steps| steps.get());
        self.epochs.map(of_epochs).or(budget).unwrap_or(of_epochs(DEFAULT_EPOCHS))
    }

    /// The learning rate of `step`, counted from 0, in a run of `total`.
    pub fn rate(&self, step: usize, total: usize) -> f64 {
        let rise = ((step + 1) as f64 / (self.warmup * total as f64)).min(1.0);
        let done = step as f64 / total as f64;
        let decay = match self.schedule {
            Schedule::Constant => 1.0,
            Schedule::Linear => 1.0 - done,
            Schedule::Cosine => 0.5 + 0.5 * (std::f64::consts::PI * done).cos(),
        };
        self.lr.get().unwrap_or(DEFAULT_LR) * rise * decay
    }
}
