//! The tuned step for chains of dense layers.
//!
//! A step has two parallel phases. First each *part* of the batch goes forward and backward on its
//! own. Then each *share* of the weights sums its gradient over all parts and is updated. Neither
//! split changes the order of any sum, so the result does not depend on the number of threads.

mod loss;
mod part;
mod share;

use super::{Examples, Step, Update};
use crate::kernels::Matrix;
use crate::net::chain::Chain;
use crate::net::{Plan, Weights};
use part::{Part, Pass};
use pulp::Arch;
use rayon::prelude::*;
use share::Moments;

/// The most rows in a part, so that its activations stay in the cache.
const PART_ROWS: usize = 128;
/// Multiplications in a forward pass that make a further thread worth its hand-overs.
const WORK_PER_THREAD: usize = 1_500_000;

pub struct DenseStep<'a> {
    examples: Examples<'a>,
    chain: Chain,
    moments: Vec<Moments>,
    clamp: Option<[Matrix; 2]>,
    parts: Vec<Part>,
    parameters: usize,
    arch: Arch,
}

impl<'a> DenseStep<'a> {
    pub fn new(plan: &Plan, weights: &Weights, examples: Examples<'a>, arch: Arch) -> Self {
        let chain = Chain::new(plan.inputs, &plan.layers(), weights);
        Self {
            examples,
            moments: chain.stages.iter().map(Moments::zeros).collect(),
            clamp: examples
                .preprocess
                .clamp
                .as_ref()
                .map(|sides| sides.each_ref().map(|it| Matrix::from_row(it))),
            chain,
            parts: Vec::new(),
            parameters: plan.parameter_count(),
            arch,
        }
    }

    fn threads(&self, rows: usize) -> usize {
        (rows * self.parameters / WORK_PER_THREAD).clamp(1, rayon::current_num_threads())
    }

    /// Sends `rows` through the network. Gives their summed loss, and the number of parts used.
    fn pass(&mut self, rows: &[usize], backward: bool) -> (f64, usize) {
        let threads = self.threads(rows.len());
        let size = rows
            .len()
            .div_ceil(rows.len().div_ceil(PART_ROWS).next_multiple_of(threads))
            .next_multiple_of(2);
        let count = rows.len().div_ceil(size);
        if self.parts.len() < count {
            self.parts.resize_with(count, || Part::new(&self.chain));
        }
        let gradient_scale = backward.then_some(1.0 / rows.len() as f32);
        let run = |(part, rows): (&mut Part, &[usize])| {
            let (examples, stages, clamp) =
                (&self.examples, &self.chain.stages[..], self.clamp.as_ref());
            self.arch.dispatch(Pass { part, rows, examples, stages, clamp, gradient_scale });
        };
        self.parts
            .par_iter_mut()
            .zip(rows.par_chunks(size))
            .with_min_len(count / threads)
            .for_each(run);
        let losses = self.parts[..count].iter().flat_map(|part| &part.losses);
        (losses.copied().map(f64::from).sum(), count)
    }
}

impl Step for DenseStep<'_> {
    fn train(&mut self, rows: &[usize], update: &Update) -> f64 {
        let (loss, parts) = self.pass(rows, true);
        let threads = self.threads(rows.len());
        let shares = share::divide(
            &mut self.chain.stages,
            &mut self.moments,
            &self.parts[..parts],
            update,
            threads,
        );
        shares.into_par_iter().for_each(|share| self.arch.dispatch(share));
        loss
    }

    fn evaluate(&mut self, rows: &[usize]) -> f64 {
        self.pass(rows, false).0
    }

    fn weights(&self) -> Weights {
        self.chain.weights()
    }
}
