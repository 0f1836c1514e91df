//! What a run records of its epochs.

use serde::{Deserialize, Serialize};

/// A row of `history.csv`. Epoch 0 is the initial model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Epoch {
    pub epoch: usize,
    pub train_loss: f64,
    pub validation_error: Option<f64>,
    /// Of training alone.
    pub seconds: f64,
    /// The whole objective on the validation rows, where that is not the error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation_loss: Option<f64>,
}

impl Epoch {
    /// The loss that chooses among epochs.
    pub(super) fn monitored(&self) -> f64 {
        self.validation_loss.or(self.validation_error).unwrap_or(self.train_loss)
    }
}

/// Where a run is at the end of an epoch. With a `Snapshot` of the arrays, it is a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct TrainingState {
    pub history: Vec<Epoch>,
    pub best_epoch: usize,
    /// The steps that this run has taken.
    #[serde(rename = "taken")]
    pub steps: usize,
    /// The least monitored loss so far.
    pub least_loss: f64,
    /// A loss above this has diverged.
    pub ceiling: f64,
}
