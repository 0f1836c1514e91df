//! Training: one epoch loop over either of two steps.

mod autograd;
mod checkpoint;
mod code;
mod companions;
mod dense;
mod device;
mod epochs;
mod examples;
mod footprint;
mod learner;
mod muon;
mod optimizer;
mod settings;
mod spec;
#[cfg(test)]
mod tests;

pub(crate) use checkpoint::Pace;
pub use checkpoint::{Checkpoints, Slot};
pub use device::Device;
pub use examples::{Examples, Target};
pub(crate) use footprint::Footprint;
pub use settings::{Engine, Optimizer, Precision, Schedule, TrainSettings};
pub use spec::{Length, TrainSpec};

use crate::kernels::Bf16;
use crate::nn::objective::Draw;
use crate::nn::{Plan, Weights};
use crate::util::rng::Rng;
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::Result;
use companions::{Accompanied, Companions};
use dense::DenseStep;
use epochs::Standing;
use optimizer::Update;
use serde::{Deserialize, Serialize};

/// Losses are summed over the rows.
trait Step {
    /// One update on a batch. The loss is that before the update.
    fn train(&mut self, rows: &[usize], update: &Update) -> f64;
    /// The losses that `train` has left on a device since the last call, and not given.
    fn withheld_loss(&mut self) -> f64 {
        0.0
    }
    fn evaluate(&mut self, rows: &[usize], draw: Draw) -> f64;
    fn weights(&self) -> Weights;
    /// After so many `steps`.
    fn momentum(&self, steps: usize) -> Momentum;
}

/// The optimiser's state, with which a later run can go on as if there had been no break.
#[derive(Clone)]
pub struct Momentum {
    moments: [Weights; 2],
    pub steps: usize,
    /// An adversarial model's critic: its weights and their moments.
    critic: Option<(Weights, [Weights; 2])>,
}

impl Momentum {
    fn none(weights: &Weights) -> Self {
        let zeros = || weights.iter().map(|array| ndarray::ArrayD::zeros(array.shape())).collect();
        Self { moments: [zeros(), zeros()], steps: 0, critic: None }
    }

    fn into_arrays(self) -> Weights {
        let critic =
            self.critic.into_iter().flat_map(|(own, [first, second])| [own, first, second]);
        self.moments.into_iter().chain(critic).flatten().collect()
    }

    /// The inverse, for a network of `count` arrays.
    fn from_arrays(mut arrays: Weights, count: usize, steps: usize) -> Self {
        let share = (arrays.len() - 2 * count) / 3;
        let [first, second, own, critic @ ..] =
            [count, count, share, share, share].map(|it| arrays.drain(..it).collect());
        Self { moments: [first, second], steps, critic: (share > 0).then_some((own, critic)) }
    }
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
    pub momentum: Option<Momentum>,
}

pub struct Training<'a> {
    pub plan: &'a Plan,
    pub examples: Examples<'a>,
    pub train: &'a [usize],
    pub validation: &'a [usize],
    pub settings: &'a TrainSpec,
    /// Of an earlier run.
    pub momentum: Option<&'a Momentum>,
    pub progress: &'a Progress,
    /// It goes on from what is there.
    pub checkpoint: Option<Slot<'a>>,
}

/// The engine that `settings` choose for `plan`.
pub fn engine(settings: &TrainSpec, plan: &Plan, contraction: f64) -> Result<Engine> {
    let applies = DenseStep::applies(plan, contraction) && settings.device == Device::Cpu;
    require!(
        applies || settings.engine != Some(Engine::Dense),
        "the engine dense runs on the CPU, and takes only linear layers and convolutions of up to 128 x 128 pixels, and a contraction only with no hidden layers; leave it at auto"
    );
    Ok(settings.engine.unwrap_or(if applies { Engine::Dense } else { Engine::Autograd }))
}

impl Training<'_> {
    /// Trains from `weights`, with batches drawn from `rng`. Keeps the epoch with the least
    /// validation loss; with no validation rows, or against a critic that keeps changing, the last.
    pub fn fit(&self, weights: Weights, rng: &mut Rng) -> Result<Trained> {
        let objective = self.examples.objective;
        let engine = engine(self.settings, self.plan, objective.settings.contraction)?;
        let mut plan = self.plan.clone();
        plan.decoder.pop_if(|_| objective.takes_logits());
        let mut momentum = self.momentum.cloned().unwrap_or_else(|| Momentum::none(&weights));
        let (earlier, mut best, mut current, mut standing) = (momentum.steps, weights, None, None);
        if let Some((stored, mut arrays)) =
            self.checkpoint.map(|it| it.load::<Standing>()).transpose()?.flatten()
        {
            let count = best.len();
            momentum =
                Momentum::from_arrays(arrays.split_off(2 * count), count, earlier + stored.taken);
            (current, best, standing) = (Some(arrays.split_off(count)), arrays, Some(stored));
        }
        let (weights, device) = (current.as_ref().unwrap_or(&best), self.settings.device.open()?);
        let rounds = self.settings.precision == Precision::Bf16;
        let step: &mut dyn Step = match engine {
            Engine::Dense => &mut DenseStep::new(
                &plan,
                weights,
                &momentum,
                self.examples,
                (self.train, self.settings.batch_size.min(self.train.len())),
                (crate::kernels::arch(), rounds.then(Bf16::new)),
            )?,
            Engine::Autograd => &mut autograd::AutogradStep::new(
                &plan,
                weights,
                &momentum,
                self.examples,
                rounds,
                device,
            )?,
        };
        let step = &mut Accompanied {
            step,
            companions: (objective.settings.neighborhood > 0.0)
                .then(|| {
                    Companions::find(&self.examples, [self.train, self.validation], self.progress)
                })
                .transpose()?,
            objective,
        };
        drop((momentum, current));
        let mut standing = standing.map_or_else(|| self.start(step), Ok)?;
        let diverged = self.run_epochs(step, &mut standing, &mut best, rng, earlier)?;
        let Standing { history, best_epoch, taken, .. } = standing;
        let momentum = Some(step.momentum(earlier + taken));
        Ok(Trained { weights: best, history, best_epoch, engine, diverged, momentum })
    }
}
