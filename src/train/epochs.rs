//! The epoch loop.

use super::history::{Epoch, TrainingState};
use super::state::Snapshot;
use super::{CheckpointTimer, Step, Training, Update};
use crate::nn::Weights;
use crate::nn::objective::{Latent, NoiseDraw};
use crate::util::rng::Rng;
use anyhow::Result;
use std::time::Instant;

/// A loss this many times the scale of the problem has diverged, even if it is still finite.
const DIVERGED: f64 = 1e6;
/// The training rows on which the very last update is tried.
const FINAL_CHECK_ROWS: usize = 256;

impl Training<'_> {
    /// Measures the initial weights, as epoch 0.
    pub(super) fn start(&self, step: &mut dyn Step) -> Result<TrainingState> {
        let initial_loss = self.mean_loss(step, self.train, NoiseDraw::Fixed)?.unwrap_or(0.0);
        let epoch = self.validated(step, 0, initial_loss, 0.0)?;
        Ok(TrainingState {
            least_loss: epoch.monitored(),
            history: vec![epoch],
            best_epoch: 0,
            steps: 0,
            ceiling: DIVERGED * initial_loss.max(self.problem_scale()),
        })
    }

    /// Goes on from `state`, which follows the `earlier_steps` of other runs. `rng` is as it was at
    /// epoch 0. Gives the epoch in which the loss blew up, if it did.
    pub(super) fn run_epochs(
        &self,
        step: &mut dyn Step,
        state: &mut TrainingState,
        best: &mut Weights,
        rng: &mut Rng,
        earlier_steps: usize,
    ) -> Result<Option<usize>> {
        let keeps_last = self.validation.is_empty()
            || self.examples.objective.settings.latent == Latent::Adversarial;
        let patience = self.settings.patience.filter(|_| !keeps_last).unwrap_or(usize::MAX).max(1);
        let total_steps = self.settings.total_steps(self.train.len());
        self.progress.plan(total_steps);
        // While a single layer is pretrained, there is no model yet that Ctrl-C could keep.
        if self.checkpoint.is_none_or(|slot| slot.layer == 0) {
            self.progress.begin_training();
        }
        self.progress.advance(state.steps)?;
        // A resumed run makes the draws of its earlier epochs again, so that it gets the same batches.
        for _ in 1..state.history.len() {
            rng.epoch_order(&[]);
        }

        let mut pace = CheckpointTimer::new(self.checkpoint);
        let mut diverged = None;
        while state.steps < total_steps && state.history.len() - 1 - state.best_epoch < patience {
            let number = state.history.len();
            let clock = Instant::now();
            let (train_loss, is_stopped) =
                self.run_epoch(step, &mut state.steps, rng, earlier_steps)?;
            let epoch = self.validated(step, number, train_loss, clock.elapsed().as_secs_f64())?;
            let monitored = epoch.monitored();
            state.history.push(epoch);

            // The last update comes after the last loss, so with no validation rows it is tried here.
            let is_kept_as_last = keeps_last && (state.steps == total_steps || is_stopped);
            let checked_rows =
                if is_kept_as_last { self.train.len().min(FINAL_CHECK_ROWS) } else { 0 };
            let final_loss = self.mean_loss(step, &self.train[..checked_rows], NoiseDraw::Fixed)?;
            let losses = [train_loss, monitored, final_loss.unwrap_or(0.0)];
            let is_sound = losses.iter().all(|&loss| loss <= state.ceiling);
            let is_best = is_kept_as_last || monitored < state.least_loss;
            state.least_loss = state.least_loss.min(monitored);
            let weights = (is_sound && is_best).then(|| step.weights());
            if !is_sound || weights.iter().flatten().flatten().any(|value| !value.is_finite()) {
                diverged = Some(number);
                break;
            }
            if let Some(weights) = weights {
                *best = weights;
                state.best_epoch = number;
            }
            // An epoch that was cut short is no place to go on from.
            if is_stopped {
                break;
            }
            pace.offer(state, || {
                let optimizer = step.optimizer_state(earlier_steps + state.steps);
                Snapshot { best: best.clone(), latest: step.weights(), optimizer }.into_arrays()
            });
        }
        self.progress.advance(total_steps - state.steps)?;
        Ok(diverged)
    }

    /// One pass over the training rows, which it adds to the count of `steps`. Gives their mean loss,
    /// and whether the user stopped it early.
    fn run_epoch(
        &self,
        step: &mut dyn Step,
        steps: &mut usize,
        rng: &mut Rng,
        earlier_steps: usize,
    ) -> Result<(f64, bool)> {
        let total_steps = self.settings.total_steps(self.train.len());
        let order = rng.epoch_order(self.train);
        let mut loss = 0.0;
        let mut rows = 0;
        let mut is_stopped = false;
        for batch in order.chunks(self.settings.batch_size).take(total_steps - *steps) {
            let update = Update::new(self.settings, *steps, total_steps, earlier_steps);
            loss += step.train(batch, &update)?.unwrap_or(0.0);
            rows += batch.len();
            *steps += 1;
            self.progress.advance(1)?;
            is_stopped = self.progress.is_stopped();
            if is_stopped || !loss.is_finite() {
                break;
            }
        }
        Ok(((loss + step.finish_queued()?) / rows as f64, is_stopped))
    }

    /// The record of an epoch, with the losses on the validation rows.
    fn validated(
        &self,
        step: &mut dyn Step,
        epoch: usize,
        train_loss: f64,
        seconds: f64,
    ) -> Result<Epoch> {
        let other = if self.examples.objective.settings.is_plain() { &[] } else { self.validation };
        let validation_error = self.mean_loss(step, self.validation, NoiseDraw::Clean)?;
        Ok(Epoch {
            epoch,
            train_loss,
            validation_error,
            seconds,
            validation_loss: self.mean_loss(step, other, NoiseDraw::Fixed)?,
        })
    }

    /// `None` for no rows.
    fn mean_loss(
        &self,
        step: &mut dyn Step,
        rows: &[usize],
        draw: NoiseDraw,
    ) -> Result<Option<f64>> {
        let mut total = 0.0;
        for chunk in rows.chunks(step.evaluated_rows()) {
            total += step.evaluate(chunk, draw)?;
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
