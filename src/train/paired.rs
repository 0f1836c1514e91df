//! Batches in which each row brings a companion, for the objective's `neighborhood` term.

use super::{Engine, OptimizerState, Step, Update};
use crate::nn::Weights;
use crate::nn::objective::{NoiseDraw, NoisePurpose, Objective};
use anyhow::Result;

/// Wraps a step, and adds the companions if the objective has any. A row's loss is then the mean of
/// its own and its companion's.
pub struct PairedStep<'a> {
    pub step: &'a mut dyn Step,
    pub objective: &'a Objective,
}

impl PairedStep<'_> {
    /// `rows` with their companions, if this pass takes any.
    fn joined(&self, rows: &[usize], draw: NoiseDraw) -> Option<Vec<usize>> {
        let noise = self.objective.noise(NoisePurpose::Companion, draw)?;
        Some(self.objective.companions.as_ref()?.join(rows, noise))
    }
}

impl Step for PairedStep<'_> {
    fn train(&mut self, rows: &[usize], update: &Update) -> Result<Option<f64>> {
        match self.joined(rows, update.draw()) {
            Some(pairs) => Ok(self.step.train(&pairs, update)?.map(|loss| loss / 2.0)),
            None => self.step.train(rows, update),
        }
    }

    fn finish_queued(&mut self) -> Result<f64> {
        Ok(self.step.finish_queued()? / if self.objective.companions.is_some() { 2.0 } else { 1.0 })
    }

    fn evaluate(&mut self, rows: &[usize], draw: NoiseDraw) -> Result<f64> {
        match self.joined(rows, draw) {
            Some(pairs) => Ok(self.step.evaluate(&pairs, draw)? / 2.0),
            None => self.step.evaluate(rows, draw),
        }
    }

    fn evaluated_rows(&self) -> usize {
        self.step.evaluated_rows()
    }

    fn engine(&self) -> Engine {
        self.step.engine()
    }

    fn weights(&self) -> Weights {
        self.step.weights()
    }

    fn optimizer_state(&self, steps: usize) -> OptimizerState {
        self.step.optimizer_state(steps)
    }
}
