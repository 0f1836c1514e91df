//! What the epoch loop asks of each way to train.

use super::footprint;
use super::optimizer::Update;
use super::settings::Engine;
use super::state::OptimizerState;
use crate::nn::Weights;
use crate::nn::objective::NoiseDraw;
use anyhow::Result;

/// One way to compute a network's updates and losses. Losses are summed over the rows.
pub trait Step {
    /// One update on a batch. Gives the loss before the update, or `None` if the update is only queued.
    fn train(&mut self, rows: &[usize], update: &Update) -> Result<Option<f64>>;
    /// Waits for the updates that are queued, and gives their loss. The methods below need that first.
    fn finish_queued(&mut self) -> Result<f64> {
        Ok(0.0)
    }
    fn evaluate(&mut self, rows: &[usize], draw: NoiseDraw) -> Result<f64>;
    /// The rows that [`Self::evaluate`] should get at once.
    fn evaluated_rows(&self) -> usize {
        footprint::EVALUATED_ROWS
    }
    fn engine(&self) -> Engine;
    fn weights(&self) -> Weights;
    /// After so many `steps`.
    fn optimizer_state(&self, steps: usize) -> OptimizerState;
}
