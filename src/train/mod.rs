//! Training: one epoch loop over either of two steps.

mod autograd;
mod dense;
mod examples;
mod optimizer;
mod settings;
#[cfg(test)]
mod tests;

pub use examples::{Examples, Target};
pub use settings::{Engine, Optimizer, Schedule, TrainSettings};

use crate::net::{Plan, Weights};
use crate::rng::Rng;
use crate::workers::Progress;
use anyhow::Result;
use optimizer::Update;
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// A loss this many times the scale of the problem has diverged, even if it is still finite.
const DIVERGED: f64 = 1e6;

/// Losses are summed over the rows.
trait Step {
    /// One update on a batch. The loss is that before the update.
    fn train(&mut self, rows: &[usize], update: &Update) -> f64;
    fn evaluate(&mut self, rows: &[usize]) -> f64;
    fn weights(&self) -> Weights;
}

/// A row of `history.csv`. Epoch 0 is the initial model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Epoch {
    pub epoch: usize,
    pub train_loss: f64,
    pub validation_error: Option<f64>,
    /// Of training alone.
    pub seconds: f64,
}

pub struct Trained {
    pub weights: Weights,
    pub history: Vec<Epoch>,
    pub best_epoch: usize,
    pub engine: Engine,
    /// The epoch in which the loss blew up, if it did.
    pub diverged: Option<usize>,
}

pub struct Training<'a> {
    pub plan: &'a Plan,
    pub examples: Examples<'a>,
    pub train: &'a [usize],
    pub validation: &'a [usize],
    pub settings: &'a TrainSettings,
    pub progress: &'a Progress,
}

impl Training<'_> {
    /// Trains from `weights`, with batches drawn from `rng`. Keeps the epoch with the least
    /// validation loss, or with no validation rows the last.
    pub fn fit(&self, weights: Weights, rng: &mut Rng) -> Result<Trained> {
        let engine = self.settings.engine.get().unwrap_or(Engine::Dense);
        let step: &mut dyn Step = match engine {
            Engine::Dense => {
                &mut dense::DenseStep::new(self.plan, &weights, self.examples, pulp::Arch::new())
            }
            Engine::Autograd => {
                &mut autograd::AutogradStep::new(self.plan, &weights, self.examples)
            }
        };
        let total = self.settings.total_steps(self.train.len());
        self.progress.plan(total);
        let initial = self.mean_loss(step, self.train)?.unwrap_or(0.0);
        let ceiling = DIVERGED * initial.max(self.problem_scale());
        let first = Epoch {
            epoch: 0,
            train_loss: initial,
            validation_error: self.mean_loss(step, self.validation)?,
            seconds: 0.0,
        };
        let monitored = |epoch: &Epoch| epoch.validation_error.unwrap_or(epoch.train_loss);
        let mut least = monitored(&first);
        let mut run =
            Trained { weights, history: vec![first], best_epoch: 0, engine, diverged: None };
        let mut taken = 0;
        while taken < total {
            let (epoch, clock) = (run.history.len(), Instant::now());
            let (mut loss, mut seen) = (0.0, 0);
            for batch in
                rng.epoch_order(self.train).chunks(self.settings.batch()).take(total - taken)
            {
                loss += step.train(batch, &Update::new(self.settings, taken, total));
                (seen, taken) = (seen + batch.len(), taken + 1);
                self.progress.advance(1)?;
                if !loss.is_finite() {
                    break;
                }
            }
            let (train_loss, seconds) = (loss / seen as f64, clock.elapsed().as_secs_f64());
            let record = Epoch {
                epoch,
                train_loss,
                validation_error: self.mean_loss(step, self.validation)?,
                seconds,
            };
            // The last update comes after the last loss, so with no validation rows it is tried here.
            let last = self.validation.is_empty() && taken == total;
            let latest = if last {
                self.mean_loss(step, &self.train[..self.train.len().min(256)])?
            } else {
                None
            };
            let sound = [train_loss, monitored(&record), latest.unwrap_or(0.0)]
                .iter()
                .all(|&loss| loss <= ceiling);
            let wanted = (sound && (monitored(&record) < least || last)).then(|| step.weights());
            least = least.min(monitored(&record));
            run.history.push(record);
            if !sound || wanted.iter().flatten().flatten().any(|value| !value.is_finite()) {
                run.diverged = Some(epoch);
                break;
            }
            if let Some(weights) = wanted {
                (run.weights, run.best_epoch) = (weights, epoch);
            }
            let patience = self.settings.patience.filter(|_| !self.validation.is_empty());
            if patience.is_some_and(|patience| epoch - run.best_epoch >= patience.max(1)) {
                break;
            }
        }
        self.progress.advance(total - taken)?;
        Ok(run)
    }

    /// `None` for no rows.
    fn mean_loss(&self, step: &mut dyn Step, rows: &[usize]) -> Result<Option<f64>> {
        let mut total = 0.0;
        for chunk in rows.chunks(1024) {
            total += step.evaluate(chunk);
            self.progress.advance(0)?;
        }
        Ok((!rows.is_empty()).then(|| total / rows.len() as f64))
    }

    /// The size of a loss that has learnt nothing, since an exact start may begin at zero.
    fn problem_scale(&self) -> f64 {
        let mut row = vec![0.0_f64; self.plan.inputs];
        self.examples.preprocess.target(self.examples.rows, self.train[0], &mut row);
        row.iter().filter(|value| !value.is_nan()).map(|value| value * value).sum::<f64>().max(1.0)
    }
}
