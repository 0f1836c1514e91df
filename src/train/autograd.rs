//! The step on libtorch's autograd, which runs every network and defines what is right.

use super::code::{self, CodeStage, Jacobian};
use super::parameters::TorchParameters;
use super::{Engine, Examples, OptimizerState, Step, Target, Update};
use crate::kernels::Matrix;
use crate::kernels::cuda::{self, DeterministicCudnn, Gpu};
use crate::nn::objective::{NoiseDraw, NoisePurpose, Objective};
use crate::nn::torch::TorchThreads;
use crate::nn::{Plan, Weights};
use anyhow::Result;
use tch::{Device, Kind, Reduction, Tensor};

/// One batch, on the device that trains.
pub struct TensorBatch {
    /// `[rows, features]`.
    pub inputs: Tensor,
    /// `None` where they are the inputs. For a classifier, the index of each row's class.
    pub targets: Option<Tensor>,
    /// Whether a target may be NaN.
    pub has_gaps: bool,
    /// `[rows, codes]` of standard normal values, where [`code::noise`] asks for them.
    pub normal: Option<Tensor>,
    /// Those of [`Autograd::dropout_masks`].
    pub masks: Vec<Tensor>,
}

/// The gradients of a batch's mean loss, one for each parameter.
pub struct Gradients {
    network: Vec<Tensor>,
    /// Empty if there is no critic.
    critic: Vec<Tensor>,
}

/// A network and its objective on libtorch. It makes no batches and reads nothing back while it
/// computes gradients, so a GPU can record that as a graph.
pub struct Autograd<'a> {
    pub parameters: TorchParameters,
    objective: &'a Objective,
    classifies: bool,
    code: CodeStage<'a>,
    /// The encoder's layers before those of `code`.
    depth: usize,
    is_shallow: bool,
    /// Those of [`Plan::dropouts`].
    dropouts: Vec<(usize, f64)>,
    /// Of the layers' arithmetic.
    kind: Kind,
    clamp: Option<[Tensor; 2]>,
}

impl<'a> Autograd<'a> {
    pub fn new(
        plan: &Plan,
        weights: &Weights,
        state: &OptimizerState,
        examples: Examples<'a>,
        bf16: bool,
        device: Device,
    ) -> Result<Self> {
        let on_device = |bound: &Vec<f32>| Tensor::from_slice(bound).to(device);
        Ok(Self {
            parameters: TorchParameters::new(plan, weights, &state.moments, device),
            objective: examples.objective,
            classifies: matches!(examples.target, Target::Classes(_)),
            code: CodeStage::new(plan, examples.objective, state, device)?,
            depth: plan.encoder.len() - usize::from(code::head(plan).is_some()),
            is_shallow: code::is_shallow(plan),
            dropouts: plan.dropouts(),
            kind: if bf16 { Kind::BFloat16 } else { Kind::Float },
            clamp: examples.preprocess.clamp.as_ref().map(|it| it.each_ref().map(on_device)),
        })
    }

    /// The normal values that a row needs under this `draw`, if it needs any.
    pub fn noise_width(&self, draw: NoiseDraw) -> Option<usize> {
        code::noise(self.objective, draw).map(|_| self.code.dim)
    }

    /// `[rows, values]` for each dropout, on the CPU. There are none outside a training step.
    pub fn dropout_masks(&self, rows: &[usize], draw: NoiseDraw) -> Vec<Tensor> {
        let noise = self.objective.noise(NoisePurpose::Dropout, draw);
        let Some(noise) = noise.filter(|_| draw != NoiseDraw::Fixed) else { return Vec::new() };
        let mask = |(index, &(width, probability))| {
            noise.child(index).dropout_rows(rows, width, probability).to_tensor()
        };
        (0..).zip(&self.dropouts).map(mask).collect()
    }

    fn contracts(&self, draw: NoiseDraw) -> bool {
        self.objective.settings.contraction > 0.0 && draw != NoiseDraw::Clean
    }

    /// The loss summed over the rows, and their codes.
    fn forward(&self, batch: &TensorBatch, draw: NoiseDraw) -> (Tensor, Tensor) {
        let module = &self.parameters.module;
        let contracts = self.contracts(draw);
        let inputs = batch.inputs.detach().set_requires_grad(contracts && !self.is_shallow);
        let layers = match draw {
            NoiseDraw::Step(_) => module.to_kind(self.kind).training(&batch.masks),
            NoiseDraw::Fixed | NoiseDraw::Clean => module.to_kind(self.kind),
        };
        let sums = layers.encode_until(self.depth, &inputs.to_kind(self.kind)).to_kind(Kind::Float);
        let norms = (contracts && self.is_shallow)
            .then(|| module.parameters[0].square().sum_dim_intlist(1, false, Kind::Float));
        let jacobian = norms.as_ref().map_or(Jacobian::Inputs(&inputs), Jacobian::Norms);
        let (codes, penalty) = self.code.forward(&sums, jacobian, batch.normal.as_ref(), draw);
        let mut outputs = layers.decode(&codes.to_kind(self.kind)).to_kind(Kind::Float);

        let targets = batch.targets.as_ref().unwrap_or(&batch.inputs);
        let loss = if self.classifies {
            outputs.cross_entropy_loss(targets, None::<Tensor>, Reduction::Sum, -100, 0.0)
        } else {
            if let Some([low, high]) = &self.clamp {
                // The value is clamped, and the gradient passes straight through.
                let clamped = outputs.detach().clamp_tensor(Some(low), Some(high));
                outputs = clamped + (&outputs - outputs.detach());
            }
            let criterion = self.objective.criterion(draw);
            criterion.over_present(&outputs, targets, batch.has_gaps).sum(Kind::Float)
        };
        (loss + penalty, codes)
    }

    /// The loss summed over the rows, and the gradients of its mean.
    pub fn gradients(&self, batch: &TensorBatch, draw: NoiseDraw) -> (Tensor, Gradients) {
        let (loss, codes) = self.forward(batch, draw);
        let rows = batch.inputs.size()[0] as f64;
        let gradients = Gradients {
            network: self.parameters.gradients(&(&loss / rows)),
            critic: self.code.critic_gradients(&codes, batch.normal.as_ref()),
        };
        (loss.detach(), gradients)
    }

    /// One update, by our kernel on the `gpu` if that is given.
    pub fn descend(
        &mut self,
        gradients: &mut Gradients,
        update: &Update,
        mut gpu: Option<&mut Gpu>,
    ) -> Result<()> {
        self.parameters.descend(&mut gradients.network, update, gpu.as_deref_mut())?;
        self.code.descend_critic(&mut gradients.critic, update, gpu)
    }

    /// The loss summed over the rows.
    pub fn evaluate(&self, batch: &TensorBatch, draw: NoiseDraw) -> f64 {
        // The contraction is itself a gradient.
        let _no_graph = (!self.contracts(draw)).then(tch::no_grad_guard);
        self.forward(batch, draw).0.double_value(&[])
    }

    pub fn optimizer_state(&self, steps: usize) -> OptimizerState {
        OptimizerState { moments: self.parameters.moments(), steps, critic: self.code.critic() }
    }
}

/// [`Autograd`], one operation at a time, on batches that the CPU makes.
pub struct AutogradStep<'a> {
    autograd: Autograd<'a>,
    examples: Examples<'a>,
    /// Inputs and targets.
    staging: [Matrix; 2],
    device: Device,
    /// On a GPU, that of the steps since it was last read. Reading it waits for them.
    queued_loss: Tensor,
    _threads: TorchThreads,
    _deterministic: Option<DeterministicCudnn>,
}

impl<'a> AutogradStep<'a> {
    pub fn new(
        plan: &Plan,
        weights: &Weights,
        state: &OptimizerState,
        examples: Examples<'a>,
        bf16: bool,
        device: Device,
    ) -> Result<Self> {
        Ok(Self {
            device,
            queued_loss: Tensor::zeros([], (Kind::Double, device)),
            _deterministic: device.is_cuda().then(DeterministicCudnn::set).transpose()?,
            _threads: TorchThreads::set(rayon::current_num_threads()),
            autograd: Autograd::new(plan, weights, state, examples, bf16, device)?,
            examples,
            staging: [(); 2].map(|()| Matrix::zeros(0, plan.inputs)),
        })
    }

    fn batch(&mut self, rows: &[usize], draw: NoiseDraw) -> TensorBatch {
        let [inputs, targets] = &mut self.staging;
        let batch = self.examples.gather(rows, draw, inputs, targets);
        let targets = match self.examples.target {
            Target::Input => batch.has_targets.then(|| targets.to_tensor()),
            Target::Classes(classes) => Some(Tensor::from_slice(&Vec::from_iter(
                rows.iter().map(|&row| classes[row] as i64),
            ))),
        };
        let send = |tensor: Tensor| cuda::send(&tensor, self.device);
        TensorBatch {
            inputs: send(inputs.to_tensor()),
            targets: targets.map(send),
            has_gaps: batch.has_gaps,
            normal: self.autograd.code.normal_on_cpu(rows, draw).map(send),
            masks: self.autograd.dropout_masks(rows, draw).into_iter().map(send).collect(),
        }
    }
}

impl Step for AutogradStep<'_> {
    fn train(&mut self, rows: &[usize], update: &Update) -> Result<Option<f64>> {
        let batch = self.batch(rows, update.draw());
        let (loss, mut gradients) = self.autograd.gradients(&batch, update.draw());
        self.autograd.descend(&mut gradients, update, None)?;
        if self.device.is_cuda() {
            self.queued_loss += loss;
            return Ok(None);
        }
        Ok(Some(loss.double_value(&[])))
    }

    fn finish_queued(&mut self) -> Result<f64> {
        let loss = self.queued_loss.double_value(&[]);
        _ = self.queued_loss.zero_();
        Ok(loss)
    }

    fn evaluate(&mut self, rows: &[usize], draw: NoiseDraw) -> Result<f64> {
        let batch = self.batch(rows, draw);
        Ok(self.autograd.evaluate(&batch, draw))
    }

    fn engine(&self) -> Engine {
        Engine::Autograd
    }

    fn weights(&self) -> Weights {
        self.autograd.parameters.module.weights()
    }

    fn optimizer_state(&self, steps: usize) -> OptimizerState {
        self.autograd.optimizer_state(steps)
    }
}
