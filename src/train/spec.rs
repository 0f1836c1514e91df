//! How a network is trained: the `train` settings, with a value in place of each `auto`.

use super::device::Device;
use super::settings::{Engine, Optimizer, Precision, Schedule, TrainSettings};

/// Where the settings give neither epochs nor steps.
const DEFAULT_EPOCHS: usize = 10;

/// Each field means what it does in [`TrainSettings`].
#[derive(Clone, Debug)]
pub struct TrainSpec {
    pub optimizer: Optimizer,
    pub lr: f64,
    pub weight_decay: f64,
    pub momentum: f64,
    pub muon_block: usize,
    pub schedule: Schedule,
    pub warmup: f64,
    pub batch_size: usize,
    pub length: TrainingLength,
    pub patience: Option<usize>,
    /// An engine that the user insists on. With none, each network gets the fastest that can run it.
    pub engine: Option<Engine>,
    pub precision: Precision,
    pub device: Device,
    pub pretrain_epochs: usize,
}

/// How long training lasts.
#[derive(Clone, Copy, Debug)]
pub enum TrainingLength {
    Epochs(usize),
    Steps(usize),
}

impl Default for TrainSpec {
    /// That of the recipe `plain`.
    fn default() -> Self {
        Self::new(&TrainSettings::default(), 1e-3, 100, None)
    }
}

impl TrainSpec {
    /// `lr`, `batch_size` and `steps` are what those keys of `settings` were resolved to.
    pub fn new(settings: &TrainSettings, lr: f64, batch_size: usize, steps: Option<usize>) -> Self {
        let length = match (settings.epochs, steps) {
            (Some(epochs), _) => TrainingLength::Epochs(epochs),
            (None, Some(steps)) => TrainingLength::Steps(steps),
            (None, None) => TrainingLength::Epochs(DEFAULT_EPOCHS),
        };
        Self {
            optimizer: settings.optimizer,
            lr,
            weight_decay: settings.weight_decay,
            momentum: settings.momentum,
            muon_block: settings.muon_block,
            schedule: settings.schedule,
            warmup: settings.warmup,
            batch_size,
            length,
            patience: settings.patience,
            engine: settings.engine.get(),
            precision: settings.precision(),
            device: settings.device,
            pretrain_epochs: settings.pretrain_epochs,
        }
    }

    /// The length of a run on `rows` rows.
    pub fn total_steps(&self, rows: usize) -> usize {
        match self.length {
            TrainingLength::Epochs(epochs) => epochs.saturating_mul(rows.div_ceil(self.batch_size)),
            TrainingLength::Steps(steps) => steps,
        }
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
        self.lr * rise * decay
    }
}
