//! The engines `dense` and `graph` on a GPU. The host only queues work, and reads the loss back once an epoch.
//!
//! The first trains a small dense network in our own kernel (`fused`). The second replays any
//! network's autograd pass as a CUDA graph (`replayed`). Both take their batches from `batches`.

mod batches;
mod fused;
mod replayed;

use super::autograd::Autograd;
use super::{Engine, Examples, OptimizerState, Precision, Step, Target, TrainSpec, Update};
use crate::kernels::cuda::{self, Gpu};
use crate::nn::objective::{NoiseDraw, ObjectiveSpec};
use crate::nn::{Plan, Weights};
use anyhow::{Result, ensure};
use batches::BatchSource;
use fused::Fused;
use replayed::Replayed;

/// A pass that only measures the loss takes as many rows as have about so many activations.
const EVALUATED_ACTIVATIONS: usize = 1 << 25;

enum Trainer {
    Fused(Fused),
    Replayed(Replayed),
}

/// The step that trains on a GPU, with either trainer.
pub struct GpuStep<'a> {
    trainer: Trainer,
    /// It has the weights under either trainer, and measures the loss.
    autograd: Autograd<'a>,
    batches: BatchSource<'a>,
    evaluated_rows: usize,
    /// It comes last, so that the graphs and tensors above are dropped while the GPU is still ours.
    gpu: Gpu,
}

/// Whether the engine `dense` can train `plan` on a GPU.
pub fn can_fuse(plan: &Plan, objective: &ObjectiveSpec, settings: &TrainSpec) -> bool {
    fused::layers_of(plan, objective, settings).is_some()
}

impl<'a> GpuStep<'a> {
    pub fn new(
        plan: &Plan,
        weights: &Weights,
        state: &OptimizerState,
        examples: Examples<'a>,
        settings: &TrainSpec,
        batch_size: usize,
    ) -> Result<Self> {
        ensure!(matches!(examples.target, Target::Input), "a classifier trains on the CPU");
        let gpu = Gpu::acquire()?;
        let bf16 = settings.precision == Precision::Bf16;
        let mut autograd = Autograd::new(plan, weights, state, examples, bf16, cuda::DEVICE)?;
        let batches = BatchSource::new(&gpu, examples)?;
        let fuses = settings.engine == Some(Engine::Dense);
        let trainer = match fused::layers_of(plan, &examples.objective.settings, settings)
            .filter(|_| fuses)
        {
            Some(layers) => Trainer::Fused(Fused::new(
                &gpu,
                layers,
                &batches,
                &mut autograd.parameters,
                batch_size,
                bf16,
            )?),
            None => Trainer::Replayed(Replayed::new()),
        };
        let activations: usize = plan.shapes().iter().map(|it| it.iter().product::<usize>()).sum();
        // A term on the codes may depend on the other rows of its batch, which must be those of the CPU.
        let evaluated_rows = match examples.objective.settings.acts_on_codes() {
            true => super::footprint::EVALUATED_ROWS,
            false => (EVALUATED_ACTIVATIONS / activations).clamp(batch_size.min(256), 16_384),
        };
        Ok(Self { trainer, autograd, batches, evaluated_rows, gpu })
    }
}

impl Step for GpuStep<'_> {
    fn train(&mut self, rows: &[usize], update: &Update) -> Result<Option<f64>> {
        let Self { trainer, autograd, batches, gpu, .. } = self;
        match trainer {
            Trainer::Fused(fused) => fused.train(gpu, batches, rows, update)?,
            Trainer::Replayed(replayed) => replayed.train(gpu, batches, autograd, rows, update)?,
        }
        Ok(None)
    }

    fn finish_queued(&mut self) -> Result<f64> {
        match &mut self.trainer {
            Trainer::Fused(fused) => fused.finish(&mut self.gpu, &mut self.batches),
            Trainer::Replayed(replayed) => Ok(replayed.take_loss()),
        }
    }

    fn evaluate(&mut self, rows: &[usize], draw: NoiseDraw) -> Result<f64> {
        let batch = self.batches.allocate(rows.len(), self.autograd.noise_width(draw));
        self.batches.fill(&mut self.gpu, &batch, rows, draw)?;
        Ok(self.autograd.evaluate(&batch, draw))
    }

    fn evaluated_rows(&self) -> usize {
        self.evaluated_rows
    }

    fn engine(&self) -> Engine {
        match self.trainer {
            Trainer::Fused(_) => Engine::Dense,
            Trainer::Replayed(_) => Engine::Graph,
        }
    }

    fn weights(&self) -> Weights {
        self.autograd.parameters.module.weights()
    }

    fn optimizer_state(&self, steps: usize) -> OptimizerState {
        self.autograd.optimizer_state(steps)
    }
}
