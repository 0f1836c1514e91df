//! The step on libtorch's autograd, which runs every network and defines what is right.

use super::code::{self, CodeStage, Jacobian};
use super::device::{self, Resident};
use super::examples::Batch;
use super::learner::Learner;
use super::{Examples, Momentum, Step, Target, Update};
use crate::kernels::Matrix;
use crate::nn::objective::Draw;
use crate::nn::torch::TorchThreads;
use crate::nn::{Plan, Weights};
use anyhow::Result;
use tch::{Device, Kind, Reduction, Tensor};

pub struct AutogradStep<'a> {
    examples: Examples<'a>,
    learner: Learner,
    code: CodeStage<'a>,
    /// The encoder's layers before those of `code`.
    depth: usize,
    shallow: bool,
    /// Of the layers' arithmetic.
    kind: Kind,
    clamp: Option<[Tensor; 2]>,
    /// Inputs and targets.
    batch: [Matrix; 2],
    device: Device,
    resident: Option<Resident>,
    /// On a device, the losses that have not been read back.
    withheld: Option<Tensor>,
    _threads: TorchThreads,
}

impl<'a> AutogradStep<'a> {
    pub fn new(
        plan: &Plan,
        weights: &Weights,
        momentum: &Momentum,
        examples: Examples<'a>,
        rounded: bool,
        remote: Option<Device>,
    ) -> Result<Self> {
        let device = remote.unwrap_or(Device::Cpu);
        Ok(Self {
            device,
            resident: remote.and_then(|device| Resident::new(&examples, device)),
            withheld: remote.map(|device| Tensor::zeros([], (Kind::Double, device))),
            _threads: TorchThreads::set(rayon::current_num_threads()),
            examples,
            learner: Learner::new(plan, weights, &momentum.moments, remote),
            code: CodeStage::new(plan, examples.objective, momentum, remote)?,
            depth: plan.encoder.len() - usize::from(code::head(plan).is_some()),
            kind: if rounded { Kind::BFloat16 } else { Kind::Float },
            shallow: code::is_shallow(plan),
            clamp: examples
                .preprocess
                .clamp
                .as_ref()
                .map(|sides| sides.each_ref().map(|it| Tensor::from_slice(it).to(device))),
            batch: [(); 2].map(|()| Matrix::zeros(0, plan.inputs)),
        })
    }

    fn contracts(&self, draw: Draw) -> bool {
        self.examples.objective.settings.contraction > 0.0 && draw != Draw::Clean
    }

    /// Inputs, and targets where they differ.
    fn gather(&mut self, rows: &[usize], draw: Draw) -> (Tensor, Option<Tensor>, Batch) {
        if let Some(resident) = &self.resident {
            return resident.gather(rows);
        }
        let [inputs, targets] = &mut self.batch;
        let batch = self.examples.gather(rows, draw, inputs, targets);
        let send = |rows: &Matrix| device::send(&rows.to_tensor(), self.device);
        (send(inputs), batch.has_targets.then(|| send(targets)), batch)
    }

    /// The loss summed over `rows`, and their codes.
    fn total_loss(&mut self, rows: &[usize], draw: Draw) -> (Tensor, Tensor) {
        let (inputs, targets, batch) = self.gather(rows, draw);
        let (module, contracts) = (&self.learner.module, self.contracts(draw));
        let inputs = inputs.set_requires_grad(contracts && !self.shallow);
        let layers = module.to_kind(self.kind);
        let sums = layers.encode_until(self.depth, &inputs.to_kind(self.kind)).to_kind(Kind::Float);
        let norms = (contracts && self.shallow)
            .then(|| module.parameters[0].square().sum_dim_intlist(1, false, Kind::Float));
        let (codes, penalty) = self.code.forward(
            &sums,
            norms.as_ref().map_or(Jacobian::Inputs(&inputs), Jacobian::Norms),
            rows,
            draw,
        );
        let mut x = layers.decode(&codes.to_kind(self.kind)).to_kind(Kind::Float);
        let loss = match self.examples.target {
            Target::Classes(classes) => {
                let wanted = device::indices(rows.iter().map(|&row| classes[row]), self.device);
                x.cross_entropy_loss(&wanted, None::<Tensor>, Reduction::Sum, -100, 0.0)
            }
            Target::Input => {
                if let Some([low, high]) = &self.clamp {
                    x = x.detach().clamp_tensor(Some(low), Some(high)) + (&x - x.detach());
                }
                let targets = targets.unwrap_or_else(|| inputs.detach());
                let criterion = self.examples.objective.criterion(draw);
                criterion.over_present(&x, &targets, batch.has_gaps).sum(Kind::Float)
            }
        };
        (loss + penalty, codes)
    }
}

impl Step for AutogradStep<'_> {
    fn train(&mut self, rows: &[usize], update: &Update) -> f64 {
        let (loss, codes) = self.total_loss(rows, update.draw());
        self.learner.descend(&(&loss / rows.len() as f64), update);
        self.code.train_critic(&codes, rows, update);
        let Some(withheld) = &mut self.withheld else { return loss.double_value(&[]) };
        *withheld += loss.detach();
        0.0
    }

    fn withheld_loss(&mut self) -> f64 {
        self.withheld
            .as_mut()
            .map_or(0.0, |sum| std::mem::replace(sum, sum.zeros_like()).double_value(&[]))
    }

    fn evaluate(&mut self, rows: &[usize], draw: Draw) -> f64 {
        let _no_graph = (!self.contracts(draw)).then(tch::no_grad_guard);
        self.total_loss(rows, draw).0.double_value(&[])
    }

    fn weights(&self) -> Weights {
        self.learner.module.weights()
    }

    fn momentum(&self, steps: usize) -> Momentum {
        Momentum { moments: self.learner.moments(), steps, critic: self.code.critic() }
    }
}
