//! The tuned step for chains of linear layers and convolutions.
//!
//! A step has two parallel phases. First each *part* of the batch goes forward and backward on its
//! own. Then each *share* of the weights sums its gradient over all parts and is updated. Neither
//! split changes the order of any sum, so the result does not depend on the number of threads.
//!
//! Where the objective acts on the codes, the parts meet there on the way out and on the way back,
//! and autograd does that one stage for the whole batch.

mod band;
mod finish;
mod gram;
mod loss;
mod part;
mod share;
mod zeros;

use super::code::{self, CodeStage, Jacobian};
use super::{Engine, Examples, OptimizerState, Step, Update};
use crate::kernels::{self, Bf16, Matrix};
use crate::nn::chain::Chain;
use crate::nn::objective::NoiseDraw;
use crate::nn::torch::TorchThreads;
use crate::nn::{Activation, Plan, Weights};
use anyhow::Result;
use gram::Gram;
use loss::OutputLimits;
use part::{BatchPart, Pass, Phase, PhaseJob};
use pulp::Arch;
use rayon::prelude::*;
use tch::{Device, Tensor};
use zeros::{SparseOperand, SparsityPlan};

/// The most rows in a part, so that its activations stay in the cache.
const PART_ROWS: usize = 128;
/// The rows in a part where there are convolutions. Each part sums their gradients on its own, so
/// this must not depend on the threads.
const IMAGE_PART_ROWS: usize = 16;
/// A matrix with fewer rows stays in f32: its products are cheap, and a few codes need their digits.
const MIN_ROUNDED_ROWS: usize = 16;
/// Multiplications in a forward pass that make a further thread worth its hand-overs.
const WORK_PER_THREAD: usize = 1_000_000;
/// Gathering a feature and taking its loss, less passing it between cores, in multiplications.
const WORK_PER_FEATURE: usize = 12;

/// The step that computes gradients with our own CPU kernels.
pub struct DenseStep<'a> {
    examples: Examples<'a>,
    chain: Chain,
    moments: [Chain; 2],
    limits: OutputLimits,
    code: Option<CodeStage<'a>>,
    /// Our tensors are small, and libtorch's idle threads would spin beside ours.
    _threads: TorchThreads,
    /// The gradient of the contraction is the first layer's weights times this row, a value a unit.
    pull: Option<Matrix>,
    sparsity: SparsityPlan,
    gram: Option<Gram>,
    parts: Vec<BatchPart>,
    /// Of a row.
    work: usize,
    arch: Arch,
}

impl<'a> DenseStep<'a> {
    /// Whether it can train `plan` under this weight of the contraction.
    pub fn applies(plan: &Plan, contraction: f64) -> bool {
        Chain::takes(plan) && (contraction == 0.0 || code::is_shallow(plan))
    }

    /// It will train on `rows`, so many at a time.
    pub fn new(
        plan: &Plan,
        weights: &Weights,
        state: &OptimizerState,
        examples: Examples<'a>,
        (rows, batch_size): (&[usize], usize),
        (arch, bf16): (Arch, Option<Bf16>),
    ) -> Result<Self> {
        let sparsity = SparsityPlan::new(plan, &examples, rows, batch_size, bf16.is_some());
        let widens =
            |stage: usize| sparsity.sparse[stage].map(|operand| operand == SparseOperand::Input);
        let (mut chain, mut code) = (Chain::new(plan, weights, widens), None);
        let gram = (sparsity.sparse.last() == Some(&Some(SparseOperand::Target)))
            .then(|| Gram::new(chain.stages[chain.stages.len() - 2].activation));
        if examples.objective.settings.acts_on_codes() {
            code = Some(CodeStage::new(plan, examples.objective, state, Device::Cpu)?);
            chain.stages[chain.depth - 1].activation = Activation::Linear;
        }
        for (stage, sparse) in chain.stages.iter().zip(&sparsity.sparse) {
            let weight = &mut chain.matrices[stage.matrix];
            if let (Some(bf16), None, MIN_ROUNDED_ROWS..) = (bf16, sparse, weight.stored.rows()) {
                weight.round(bf16);
            }
        }
        Ok(Self {
            _threads: TorchThreads::set(1),
            examples,
            chain,
            moments: state.moments.each_ref().map(|moment| Chain::new(plan, moment, widens)),
            limits: OutputLimits::new(examples.preprocess),
            code,
            pull: None,
            gram,
            sparsity,
            parts: Vec::new(),
            work: plan.multiplications() + WORK_PER_FEATURE * plan.inputs,
            arch,
        })
    }

    fn threads(&self, rows: usize) -> usize {
        (rows * self.work / WORK_PER_THREAD).clamp(1, rayon::current_num_threads())
    }

    /// Sends `rows` through the network, and with an `update` back. Gives their summed loss, and
    /// the number of parts used.
    fn pass(
        &mut self,
        rows: &[usize],
        draw: NoiseDraw,
        update: Option<&Update>,
    ) -> Result<(f64, usize)> {
        let threads = self.threads(rows.len());
        let size = rows
            .len()
            .div_ceil(rows.len().div_ceil(PART_ROWS).next_multiple_of(threads))
            .next_multiple_of(2);
        let convolves = self.chain.stages.iter().any(|stage| stage.convolution.is_some());
        let size = if convolves { IMAGE_PART_ROWS } else { size };
        let count = rows.len().div_ceil(size);
        if self.parts.len() < count {
            self.parts.resize_with(count, || BatchPart::new(&self.chain, self.code.is_some()));
        }
        let (parts, arch) = (&mut self.parts[..count], self.arch);
        let gradient_scale = update.map(|_| 1.0 / rows.len() as f32);
        if let Some(gram) = &mut self.gram {
            gram.prepare(&self.chain, &self.sparsity.background, update.is_some(), (arch, threads));
        }
        let pass = &Pass {
            gram: self.gram.as_ref(),
            examples: &self.examples,
            chain: &self.chain,
            limits: &self.limits,
            sparsity: &self.sparsity,
            draw,
            gradient_scale,
        };
        let run = |parts: &mut [BatchPart], phase| {
            let work =
                parts.par_iter_mut().zip(rows.par_chunks(size)).with_min_len(count / threads);
            work.for_each(|(part, rows)| arch.dispatch(PhaseJob { pass, phase, part, rows }));
        };
        run(parts, Phase::Start);
        let mut total = 0.0;
        if let Some(code) = &mut self.code {
            let contracts = self.examples.objective.settings.contraction > 0.0;
            let sums = kernels::stacked(parts.iter().map(|part| part.segments[0].output()))
                .set_requires_grad(true);
            let norms = Tensor::from_slice(&if contracts {
                squared_norms(&self.chain)
            } else {
                Vec::new()
            })
            .set_requires_grad(true);
            let normal = code.normal_on_cpu(rows, draw);
            let (codes, penalty) =
                code.forward(&sums, Jacobian::Norms(&norms), normal.as_ref(), draw);
            parts
                .iter_mut()
                .zip(rows.chunks(size))
                .for_each(|(part, rows)| part.segments[1].input_mut().set_rows(rows.len()));
            kernels::unstack(
                &codes.detach(),
                parts.iter_mut().map(|part| part.segments[1].input_mut()),
            );
            run(parts, Phase::Finish);
            total = penalty.double_value(&[]);
            if let Some(update) = update {
                // The gradient of this sum in `sums` is that of the whole objective.
                let downstream =
                    kernels::stacked(parts.iter().map(|part| part.segments[1].input_gradient()));
                let proxy =
                    codes.reshape(-1).dot(&downstream.view(-1)) + penalty / rows.len() as f64;
                let gradients = kernels::gradients(
                    &proxy,
                    &[&sums, &norms][..1 + usize::from(contracts)],
                    false,
                );
                kernels::unstack(
                    &gradients[0],
                    parts.iter_mut().map(|part| part.segments[0].output_mut()),
                );
                self.pull = gradients
                    .get(1)
                    .map(|gradient| Matrix::from_row(kernels::cells(&mut (gradient * 2.0))));
                code.descend_critic(
                    &mut code.critic_gradients(&codes, normal.as_ref()),
                    update,
                    None,
                )?;
                run(parts, Phase::Return);
            }
        }
        Ok((
            total + parts.iter().flat_map(|part| &part.losses).copied().map(f64::from).sum::<f64>(),
            count,
        ))
    }
}

/// Of each unit's weights in the first layer.
fn squared_norms(chain: &Chain) -> Vec<f32> {
    let stored = chain.matrices[0].stored.view();
    if !chain.stages[0].widens {
        return stored.rows().into_iter().map(|unit| unit.dot(&unit)).collect();
    }
    let (mut norms, stored) = (vec![0.0; stored.ncols()], &chain.matrices[0].stored);
    kernels::vectorised(
        #[inline(always)]
        || {
            for row in 0..stored.rows() {
                for (sum, weight) in norms.iter_mut().zip(stored.row(row)) {
                    *sum += weight * weight;
                }
            }
        },
    );
    norms
}

impl Step for DenseStep<'_> {
    fn train(&mut self, rows: &[usize], update: &Update) -> Result<Option<f64>> {
        let (loss, parts) = self.pass(rows, update.draw(), Some(update))?;
        let (threads, arch) = (self.threads(rows.len()), self.arch);
        let shares = share::divide(
            &mut self.chain,
            &mut self.moments,
            &self.parts[..parts],
            (&self.sparsity, self.gram.as_ref()),
            self.pull.as_ref(),
            update,
            threads,
        );
        shares.into_par_iter().for_each(|share| arch.dispatch(share));
        finish::finish(&mut self.chain, &self.moments[1], update, threads > 1);
        Ok(Some(loss))
    }

    fn evaluate(&mut self, rows: &[usize], draw: NoiseDraw) -> Result<f64> {
        Ok(self.pass(rows, draw, None)?.0)
    }

    fn engine(&self) -> Engine {
        Engine::Dense
    }

    fn weights(&self) -> Weights {
        self.chain.weights()
    }

    fn optimizer_state(&self, steps: usize) -> OptimizerState {
        let critic = self.code.as_ref().and_then(CodeStage::critic);
        OptimizerState { moments: self.moments.each_ref().map(Chain::weights), steps, critic }
    }
}
