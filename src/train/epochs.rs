//! The epoch loop.

use super::footprint::EVALUATED_ROWS;
use super::{Epoch, Pace, Step, Training, Update};
use crate::nn::Weights;
use crate::nn::objective::{Draw, Latent};
use crate::util::rng::Rng;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// A loss this many times the scale of the problem has diverged, even if it is still finite.
const DIVERGED: f64 = 1e6;

/// Where a run is at the end of an epoch. With the best weights, the latest ones and the
/// optimiser's state, it is a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    pub history: Vec<Epoch>,
    pub best_epoch: usize,
    /// Steps.
    pub taken: usize,
    least_loss: f64,
    ceiling: f64,
}

impl Epoch {
    /// The loss that chooses among epochs.
    fn monitored(&self) -> f64 {
        self.validation_loss.or(self.validation_error).unwrap_or(self.train_loss)
    }
}

impl Training<'_> {
    /// Epoch 0.
    pub(super) fn start(&self, step: &mut dyn Step) -> Result<Standing> {
        let initial = self.mean_loss(step, self.train, Draw::Fixed)?.unwrap_or(0.0);
        let (first, ceiling) =
            (self.validated(step, 0, initial, 0.0)?, DIVERGED * initial.max(self.problem_scale()));
        Ok(Standing {
            least_loss: first.monitored(),
            history: vec![first],
            best_epoch: 0,
            taken: 0,
            ceiling,
        })
    }

    /// Goes on from `run`, which follows the `earlier` steps of other runs. `rng` is as it was at
    /// epoch 0. Gives the epoch in which the loss blew up, if it did.
    pub(super) fn run_epochs(
        &self,
        step: &mut dyn Step,
        run: &mut Standing,
        best: &mut Weights,
        rng: &mut Rng,
        earlier: usize,
    ) -> Result<Option<usize>> {
        let keeps_last = self.validation.is_empty()
            || self.examples.objective.settings.latent == Latent::Adversarial;
        let patience = self.settings.patience.filter(|_| !keeps_last).unwrap_or(usize::MAX).max(1);
        let total = self.settings.total_steps(self.train.len());
        let (mut pace, mut diverged, mut stopped) = (Pace::new(self.checkpoint), None, false);
        self.progress.plan(total);
        // While a single layer is pretrained, there is no model yet that Ctrl-C could keep.
        if self.checkpoint.is_none_or(|slot| slot.layer == 0) {
            self.progress.begin_training();
        }
        self.progress.advance(run.taken)?;
        run.history[1..].iter().for_each(|_| _ = rng.epoch_order(&[]));
        while run.taken < total && run.history.len() - 1 - run.best_epoch < patience && !stopped {
            let (epoch, clock) = (run.history.len(), Instant::now());
            let (mut loss, mut seen) = (0.0, 0);
            for batch in
                rng.epoch_order(self.train).chunks(self.settings.batch_size).take(total - run.taken)
            {
                loss += step.train(batch, &Update::new(self.settings, run.taken, total, earlier));
                (seen, run.taken) = (seen + batch.len(), run.taken + 1);
                self.progress.advance(1)?;
                stopped = self.progress.is_stopped();
                if stopped || !loss.is_finite() {
                    break;
                }
            }
            let train_loss = (loss + step.withheld_loss()) / seen as f64;
            let record = self.validated(step, epoch, train_loss, clock.elapsed().as_secs_f64())?;
            // The last update comes after the last loss, so with no validation rows it is tried here.
            let (last, monitored) =
                (keeps_last && (run.taken == total || stopped), record.monitored());
            let tried = &self.train[..if last { self.train.len().min(256) } else { 0 }];
            let latest = self.mean_loss(step, tried, Draw::Fixed)?.unwrap_or(0.0);
            let sound = [train_loss, monitored, latest].iter().all(|&loss| loss <= run.ceiling);
            let is_best = last || monitored < run.least_loss;
            let wanted = (sound && is_best).then(|| step.weights());
            run.least_loss = run.least_loss.min(monitored);
            run.history.push(record);
            if !sound || wanted.iter().flatten().flatten().any(|value| !value.is_finite()) {
                diverged = Some(epoch);
                break;
            }
            if let Some(weights) = wanted {
                (*best, run.best_epoch) = (weights, epoch);
            }
            // An epoch that was cut short is no place to go on from.
            if !stopped {
                pace.offer(run, || {
                    let momentum = step.momentum(earlier + run.taken).into_arrays();
                    [best.clone(), step.weights(), momentum].into_iter().flatten().collect()
                });
            }
        }
        self.progress.advance(total - run.taken)?;
        Ok(diverged)
    }

    fn validated(
        &self,
        step: &mut dyn Step,
        epoch: usize,
        train_loss: f64,
        seconds: f64,
    ) -> Result<Epoch> {
        let other = if self.examples.objective.settings.is_plain() { &[] } else { self.validation };
        let validation_error = self.mean_loss(step, self.validation, Draw::Clean)?;
        Ok(Epoch {
            epoch,
            train_loss,
            validation_error,
            seconds,
            validation_loss: self.mean_loss(step, other, Draw::Fixed)?,
        })
    }

    /// `None` for no rows.
    fn mean_loss(&self, step: &mut dyn Step, rows: &[usize], draw: Draw) -> Result<Option<f64>> {
        let mut total = 0.0;
        for chunk in rows.chunks(EVALUATED_ROWS) {
            total += step.evaluate(chunk, draw);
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
