//! One run of training: what it is given, which step it takes, and what it gives.

use super::autograd::AutogradStep;
use super::checkpoint::CheckpointSlot;
use super::dense::DenseStep;
use super::device::Device;
use super::examples::Examples;
use super::gpu::{self, GpuStep};
use super::history::{Epoch, TrainingState};
use super::paired::PairedStep;
use super::settings::{Engine, Precision};
use super::spec::TrainSpec;
use super::state::{OptimizerState, Snapshot};
use super::step::Step;
use crate::kernels::{Bf16, cuda};
use crate::nn::objective::ObjectiveSpec;
use crate::nn::{Plan, Weights};
use crate::util::rng::Rng;
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::Result;

/// The result of a [`Training`].
pub struct Trained {
    /// Those of the best epoch.
    pub weights: Weights,
    pub history: Vec<Epoch>,
    pub best_epoch: usize,
    pub engine: Engine,
    /// The epoch in which the loss blew up, if it did.
    pub diverged: Option<usize>,
    /// At the end of the last epoch, for a run that goes on from this one.
    pub optimizer_state: Option<OptimizerState>,
}

/// One network to be trained on some rows.
pub struct Training<'a> {
    pub plan: &'a Plan,
    pub examples: Examples<'a>,
    pub train: &'a [usize],
    pub validation: &'a [usize],
    pub settings: &'a TrainSpec,
    /// That of an earlier run, which this one goes on from.
    pub optimizer_state: Option<&'a OptimizerState>,
    pub progress: &'a Progress,
    /// Where it saves its state. It goes on from a checkpoint that is already there.
    pub checkpoint: Option<CheckpointSlot<'a>>,
}

/// Refuses an engine that cannot train this network on this device.
pub fn check_engine(settings: &TrainSpec, plan: &Plan, objective: &ObjectiveSpec) -> Result<()> {
    require!(
        settings.engine != Some(Engine::Graph) || settings.device == Device::Cuda,
        "the engine graph needs <train.device=cuda>"
    );
    if settings.engine != Some(Engine::Dense) {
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
        let earlier_steps = self.optimizer_state.map_or(0, |state| state.steps);
        let checkpoint = self.checkpoint.map(|slot| slot.load::<TrainingState>()).transpose()?;
        let (resumed, snapshot) = match checkpoint.flatten() {
            Some((state, arrays)) => {
                let snapshot =
                    Snapshot::from_arrays(arrays, weights.len(), earlier_steps + state.steps);
                (Some(state), snapshot)
            }
            None => {
                let optimizer = self
                    .optimizer_state
                    .cloned()
                    .unwrap_or_else(|| OptimizerState::fresh(&weights));
                (None, Snapshot { best: weights.clone(), latest: weights, optimizer })
            }
        };
        let Snapshot { mut best, latest, optimizer } = snapshot;
        let mut step = self.step(&latest, &optimizer)?;
        drop((latest, optimizer));

        let step = &mut PairedStep { step: step.as_mut(), objective: self.examples.objective };
        let mut state = resumed.map_or_else(|| self.start(step), Ok)?;
        let diverged = self.run_epochs(step, &mut state, &mut best, rng, earlier_steps)?;
        Ok(Trained {
            weights: best,
            history: state.history,
            best_epoch: state.best_epoch,
            engine: step.engine(),
            diverged,
            optimizer_state: Some(step.optimizer_state(earlier_steps + state.steps)),
        })
    }

    fn batch_size(&self) -> usize {
        self.settings.batch_size.min(self.train.len())
    }

    /// The step that the settings ask for, or else the fastest one that can train this network.
    fn step(&self, weights: &Weights, state: &OptimizerState) -> Result<Box<dyn Step + 'a>> {
        let Self { examples, settings, .. } = *self;
        let takes_logits = examples.objective.takes_logits();
        let plan = if takes_logits { self.plan.giving_logits() } else { self.plan.clone() };
        check_engine(settings, self.plan, &examples.objective.settings)?;
        let engine = settings.engine;
        let bf16 = settings.precision == Precision::Bf16;
        if settings.device == Device::Cuda {
            settings.device.open()?;
            // Our CUDA kernels have not been run on a GPU, so they are used only where they are asked for.
            return Ok(match engine {
                None | Some(Engine::Autograd) => Box::new(AutogradStep::new(
                    &plan,
                    weights,
                    state,
                    examples,
                    bf16,
                    cuda::DEVICE,
                )?),
                Some(Engine::Dense | Engine::Graph) => Box::new(GpuStep::new(
                    &plan,
                    weights,
                    state,
                    examples,
                    settings,
                    self.batch_size(),
                )?),
            });
        }
        let can_be_dense = DenseStep::applies(self.plan, examples.objective.settings.contraction);
        if !can_be_dense || engine == Some(Engine::Autograd) {
            let step = AutogradStep::new(&plan, weights, state, examples, bf16, tch::Device::Cpu)?;
            return Ok(Box::new(step));
        }
        let batches = (self.train, self.batch_size());
        let arithmetic = (crate::kernels::arch(), bf16.then(Bf16::new));
        Ok(Box::new(DenseStep::new(&plan, weights, state, examples, batches, arithmetic)?))
    }
}
