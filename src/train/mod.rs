//! Training: one epoch loop over the dense step, the autograd step or the GPU's.

mod autograd;
mod checkpoint;
mod code;
mod companions;
mod dense;
mod device;
mod epochs;
mod examples;
mod footprint;
mod gpu;
mod muon;
mod optimizer;
mod parameters;
mod settings;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use checkpoint::Pace;
pub use checkpoint::{Checkpoints, Slot};
pub use device::Device;
pub use examples::{Examples, Target};
pub(crate) use footprint::Footprint;
pub use settings::{Engine, Optimizer, Precision, Schedule, TrainSettings};
pub use state::OptimizerState;

use crate::kernels::Bf16;
use crate::nn::objective::{Draw, ObjectiveSettings};
use crate::nn::{Plan, Weights};
use crate::util::memory::OutOfMemory;
use crate::util::panics;
use crate::util::rng::Rng;
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::{Result, bail};
use companions::{Accompanied, Companions};
use dense::DenseStep;
use epochs::TrainingState;
use gpu::GpuStep;
use optimizer::Update;
use serde::{Deserialize, Serialize};
use state::Snapshot;

/// One way to compute a network's updates and losses. Losses are summed over the rows.
trait Step {
    /// One update on a batch. Gives the loss before the update, or `None` if the update is only queued.
    fn train(&mut self, rows: &[usize], update: &Update) -> Result<Option<f64>>;
    /// Waits for the updates that are queued, and gives their loss. The methods below need that first.
    fn finish_queued(&mut self) -> Result<f64> {
        Ok(0.0)
    }
    fn evaluate(&mut self, rows: &[usize], draw: Draw) -> Result<f64>;
    /// The rows that [`Self::evaluate`] should get at once.
    fn evaluated_rows(&self) -> usize {
        footprint::EVALUATED_ROWS
    }
    fn engine(&self) -> Engine;
    fn weights(&self) -> Weights;
    /// After so many `steps`.
    fn optimizer_state(&self, steps: usize) -> OptimizerState;
}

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

pub struct Trained {
    pub weights: Weights,
    pub history: Vec<Epoch>,
    pub best_epoch: usize,
    pub engine: Engine,
    /// The epoch in which the loss blew up, if it did.
    pub diverged: Option<usize>,
    /// At the end of the last epoch.
    pub momentum: Option<OptimizerState>,
}

pub struct Training<'a> {
    pub plan: &'a Plan,
    pub examples: Examples<'a>,
    pub train: &'a [usize],
    pub validation: &'a [usize],
    pub settings: &'a TrainSettings,
    /// Of an earlier run.
    pub momentum: Option<&'a OptimizerState>,
    pub progress: &'a Progress,
    /// It goes on from what is there.
    pub checkpoint: Option<Slot<'a>>,
}

/// Refuses the engine `dense` for a network that it cannot train.
pub fn check_engine(
    settings: &TrainSettings,
    plan: &Plan,
    objective: &ObjectiveSettings,
) -> Result<()> {
    if settings.engine.get() != Some(Engine::Dense) {
        return Ok(());
    }
    match settings.device {
        Device::Cpu => require!(
            DenseStep::applies(plan, objective.contraction),
            "the engine dense takes only linear layers and convolutions of up to 128 x 128 pixels, and a contraction only with no hidden layers; leave it at auto"
        ),
        Device::Cuda => require!(
            gpu::can_fuse(plan, objective, settings),
            "on a GPU the engine dense takes only linear layers that are not tied, with no term on the codes and no Muon; leave it at auto"
        ),
    }
    Ok(())
}

impl<'a> Training<'a> {
    /// Trains from `weights`, with batches drawn from `rng`. Keeps the epoch with the least
    /// validation loss; with no validation rows, or against a critic that keeps changing, the last.
    pub fn fit(&self, weights: Weights, rng: &mut Rng) -> Result<Trained> {
        if self.settings.device == Device::Cpu {
            return self.fit_on_device(weights, rng);
        }
        self.settings.device.open()?;
        // tch reports libtorch's errors by a panic.
        match panics::catch(|| self.fit_on_device(weights, rng)) {
            Ok(outcome) => outcome,
            Err(message)
                if message.contains("out of memory") || message.contains("ALLOC_FAILED") =>
            {
                bail!(OutOfMemory::on_gpu(self.plan.parameter_count(), self.batch_size()))
            }
            Err(message) => bail!("training on the GPU failed: {message}"),
        }
    }

    fn fit_on_device(&self, weights: Weights, rng: &mut Rng) -> Result<Trained> {
        let objective = self.examples.objective;
        let earlier_steps = self.momentum.map_or(0, |state| state.steps);
        let checkpoint = self.checkpoint.map(|slot| slot.load::<TrainingState>()).transpose()?;
        let (resumed, snapshot) = match checkpoint.flatten() {
            Some((state, arrays)) => {
                let snapshot =
                    Snapshot::from_arrays(arrays, weights.len(), earlier_steps + state.taken);
                (Some(state), snapshot)
            }
            None => {
                let optimizer =
                    self.momentum.cloned().unwrap_or_else(|| OptimizerState::fresh(&weights));
                (None, Snapshot { best: weights.clone(), latest: weights, optimizer })
            }
        };
        let Snapshot { mut best, latest, optimizer } = snapshot;
        // This search waits for other threads, which it must not do once it holds the GPU.
        let companions = (objective.settings.neighborhood > 0.0)
            .then(|| Companions::find(&self.examples, [self.train, self.validation], self.progress))
            .transpose()?;
        let mut step = self.step(&latest, &optimizer)?;
        drop((latest, optimizer));

        let step = &mut Accompanied { step: step.as_mut(), companions, objective };
        let mut state = resumed.map_or_else(|| self.start(step), Ok)?;
        let diverged = self.run_epochs(step, &mut state, &mut best, rng, earlier_steps)?;
        Ok(Trained {
            weights: best,
            history: state.history,
            best_epoch: state.best_epoch,
            engine: step.engine(),
            diverged,
            momentum: Some(step.optimizer_state(earlier_steps + state.taken)),
        })
    }

    fn batch_size(&self) -> usize {
        self.settings.batch().min(self.train.len())
    }

    /// The step that the settings ask for, or else the fastest one that can train this network.
    fn step(&self, weights: &Weights, state: &OptimizerState) -> Result<Box<dyn Step + 'a>> {
        let Self { examples, settings, .. } = *self;
        let mut plan = self.plan.clone();
        // The loss applies the output's sigmoid itself.
        plan.decoder.pop_if(|_| examples.objective.takes_logits());
        check_engine(settings, self.plan, &examples.objective.settings)?;
        let engine = settings.engine.get();
        if settings.device == Device::Cuda {
            let batch_size = self.batch_size();
            let step = GpuStep::new(&plan, weights, state, examples, settings, engine, batch_size)?;
            return Ok(Box::new(step));
        }
        let can_be_dense = DenseStep::applies(self.plan, examples.objective.settings.contraction);
        let bf16 = settings.precision() == Precision::Bf16;
        if !can_be_dense || engine == Some(Engine::Autograd) {
            return Ok(Box::new(autograd::AutogradStep::new(
                &plan, weights, state, examples, bf16,
            )?));
        }
        let batches = (self.train, self.batch_size());
        let arithmetic = (crate::kernels::arch(), bf16.then(Bf16::new));
        Ok(Box::new(DenseStep::new(&plan, weights, state, examples, batches, arithmetic)?))
    }
}
