//! Queues the steps of a dense network, and runs them in our own kernel, many to a launch.

use super::batches::BatchSource;
use crate::kernels::cuda::{
    ActivationCode, CriterionCode, DenseLayer, DenseNetwork, Gpu, UpdateRule,
};
use crate::nn::objective::{Criterion, NoiseDraw, ObjectiveSpec};
use crate::nn::{Activation, Layer, Layout, Plan};
use crate::train::parameters::TorchParameters;
use crate::train::{Examples, Optimizer, TrainSpec, Update};
use anyhow::{Result, bail, ensure};

/// `None` for what the kernel cannot train: other layers, tied weights, terms on the codes, or Muon.
pub fn layers_of(
    plan: &Plan,
    objective: &ObjectiveSpec,
    settings: &TrainSpec,
) -> Option<Vec<DenseLayer>> {
    if plan.layout != Layout::Flat
        || objective.acts_on_codes()
        || settings.optimizer == Optimizer::Muon
    {
        return None;
    }
    let mut layers: Vec<DenseLayer> = Vec::new();
    for layer in plan.layers() {
        match (layer, layers.last_mut()) {
            (Layer::Linear(link), _) if link.tied.is_none() => layers.push(DenseLayer {
                inputs: link.inputs,
                outputs: link.outputs,
                has_bias: !link.no_bias,
                activation: ActivationCode::Linear,
            }),
            (
                Layer::Activation { function },
                Some(DenseLayer { activation: activation @ ActivationCode::Linear, .. }),
            ) => *activation = code_of(function)?,
            _ => return None,
        }
    }
    (layers.len() <= DenseNetwork::MAX_LAYERS).then_some(layers)
}

/// An activation that `dense.cu` lacks may give `None`. Its networks then take the autograd pass.
fn code_of(activation: Activation) -> Option<ActivationCode> {
    Some(match activation {
        Activation::Linear => ActivationCode::Linear,
        Activation::Sigmoid => ActivationCode::Sigmoid,
        Activation::Tanh => ActivationCode::Tanh,
        Activation::Relu => ActivationCode::Relu,
        Activation::LeakyRelu => ActivationCode::LeakyRelu,
        Activation::Elu => ActivationCode::Elu,
        Activation::Silu => ActivationCode::Silu,
        Activation::Gelu => ActivationCode::Gelu,
        Activation::Sinusoid => ActivationCode::Sinusoid,
        Activation::Quadratic => ActivationCode::Quadratic,
    })
}

/// Trains a small dense network in one kernel of ours.
pub struct Fused {
    network: DenseNetwork,
    /// The steps that wait for a launch. Their batches have one size, and their rows follow each other.
    rows: Vec<usize>,
    draws: Vec<NoiseDraw>,
    rules: Vec<UpdateRule>,
}

impl Fused {
    /// Moves `parameters` into the kernel's padded matrices, and leaves views of those in their place.
    pub fn new(
        gpu: &Gpu,
        layers: Vec<DenseLayer>,
        batches: &BatchSource,
        parameters: &mut TorchParameters,
        batch_size: usize,
        bf16: bool,
    ) -> Result<Self> {
        ensure!(DenseNetwork::runs_on(gpu)?, "the engine dense needs a GPU of Ampere or later");
        let Examples { objective, preprocess, .. } = batches.examples;
        let criterion = match objective.criterion(NoiseDraw::Fixed) {
            Criterion::Squared => CriterionCode::Squared,
            Criterion::CrossEntropy => CriterionCode::CrossEntropy,
            Criterion::Correntropy { bandwidth } => CriterionCode::Correntropy { bandwidth },
            Criterion::SquaredAfterSigmoid => bail!("that loss is only measured, never minimised"),
        };
        let clamp = preprocess.clamp.as_ref();
        let has_targets = batches.has_targets();
        let network =
            DenseNetwork::new(gpu, layers, criterion, clamp, batch_size, has_targets, bf16)?;
        parameters.move_into(network.parameters());
        Ok(Self { network, rows: Vec::new(), draws: Vec::new(), rules: Vec::new() })
    }

    pub fn train(
        &mut self,
        gpu: &mut Gpu,
        batches: &mut BatchSource,
        rows: &[usize],
        update: &Update,
    ) -> Result<()> {
        let queued = self.rules.len();
        if queued == self.network.steps_in_launch() || self.rows.len() != queued * rows.len() {
            self.launch(gpu, batches)?;
        }
        self.rows.extend_from_slice(rows);
        self.draws.push(update.draw());
        self.rules.push(update.without_muon().on_gpu());
        Ok(())
    }

    /// Runs what is queued, and gives the loss since the last call.
    pub fn finish(&mut self, gpu: &mut Gpu, batches: &mut BatchSource) -> Result<f64> {
        self.launch(gpu, batches)?;
        Ok(self.network.take_loss())
    }

    fn launch(&mut self, gpu: &mut Gpu, batches: &mut BatchSource) -> Result<()> {
        let Some(batch_size) = self.rows.len().checked_div(self.rules.len()) else { return Ok(()) };
        let steps: Vec<_> = self.rows.chunks(batch_size).zip(self.draws.drain(..)).collect();
        let (inputs, targets) = self.network.batches(steps.len(), batch_size);
        batches.fill_many(gpu, &steps, &inputs, targets.as_ref(), None)?;
        self.network.train(gpu, &self.rules, batch_size)?;
        self.rows.clear();
        self.rules.clear();
        Ok(())
    }
}
