//! The second phase of a step: each thread sums the gradient of its share of the parameters over
//! all parts of the batch, and has the optimiser apply it.

use super::band::{Contraction, WeightBand, sum_rows};
use super::gram::Gram;
use super::part::BatchPart;
use super::zeros::{SparseOperand, SparsityPattern, SparsityPlan};
use crate::kernels::{self, Bf16, GradientSink, LINE, Matrix};
use crate::nn::chain::Chain;
use crate::train::optimizer::Update;
use pulp::Simd;

/// A stage that multiplies by some weight matrix. Tied weights have two.
#[derive(Clone, Copy)]
struct WeightUse {
    stage: usize,
    widens: bool,
}

/// How the gradient of a band is found.
#[derive(Clone)]
enum Gradient {
    /// A linear layer's weights: the outer product of its inputs and its deltas, in bf16 if given.
    Weights { uses: Vec<WeightUse>, bf16: Option<Bf16> },
    /// A linear layer's bias: the sum of its deltas.
    Bias { stage: usize },
    /// The weights and the bias of a last layer whose output is never formed. See [`Gram`].
    Gram,
    /// A convolution's filters: the sum of the gradients that each part has already computed.
    Filters { stages: Vec<usize> },
    /// A convolution's bias, which is summed as its filters are.
    FilterBias { stage: usize },
}

/// The bands that one thread updates.
pub struct ThreadShare<'a> {
    parts: &'a [BatchPart],
    sparsity: &'a SparsityPlan,
    gram: Option<&'a Gram>,
    /// The band of the last layer's bias that [`Gradient::Gram`] updates with the weights.
    gram_bias: Option<WeightBand<'a>>,
    bands: Vec<(Gradient, WeightBand<'a>)>,
}

/// Gives each of `threads` threads a band of every weight matrix. The last thread has the smallest
/// bands, so it also takes the biases.
///
/// `first` and `second` are the optimiser's moments. `contraction` holds the factors of the first
/// layer's [`Contraction`].
pub fn divide<'a>(
    chain: &'a mut Chain,
    [first, second]: &'a mut [Chain; 2],
    parts: &'a [BatchPart],
    (sparsity, gram): (&'a SparsityPlan, Option<&'a Gram>),
    contraction: Option<&'a Matrix>,
    update: &Update,
    threads: usize,
) -> Vec<ThreadShare<'a>> {
    let mut shares: Vec<_> = (0..threads)
        .map(|_| ThreadShare { parts, sparsity, gram, gram_bias: None, bands: Vec::new() })
        .collect();
    let is_gram = |stage: usize| sparsity.sparse[stage] == Some(SparseOperand::Target);
    // With `Gram`, a band of weight rows goes with the same cache lines of the bias.
    let band_size = |total: usize, stage| {
        total.div_ceil(threads).next_multiple_of(if is_gram(stage) { LINE } else { 2 })
    };

    let matrices = chain.matrices.iter_mut().zip(&mut first.matrices).zip(&mut second.matrices);
    // Last to first, since the last stage's buffers are the ones still in the cache.
    for (matrix, ((values, first), second)) in matrices.enumerate().rev() {
        let uses: Vec<_> = chain
            .stages
            .iter()
            .enumerate()
            .filter(|(_, stage)| stage.matrix == matrix)
            .map(|(index, stage)| WeightUse { stage: index, widens: stage.widens })
            .collect();
        let owner = uses[0];
        let contraction = contraction
            .filter(|_| matrix == 0)
            .map(|factors| Contraction { factors, units_are_columns: owner.widens });
        let gradient = if is_gram(owner.stage) {
            Gradient::Gram
        } else if chain.stages[owner.stage].convolution.is_some() {
            Gradient::Filters { stages: uses.iter().map(|user| user.stage).collect() }
        } else {
            Gradient::Weights { uses, bf16: values.bf16() }
        };
        let height = band_size(values.stored.rows(), owner.stage);
        let parameter = [values, first, second].map(|weight| &mut weight.stored);
        for (share, mut band) in shares.iter_mut().zip(WeightBand::split(parameter, update, height))
        {
            band.contraction = contraction;
            share.bands.push((gradient.clone(), band));
        }
    }

    let stages = chain.stages.iter_mut().zip(&mut first.stages).zip(&mut second.stages);
    for (index, ((stage, first), second)) in stages.enumerate() {
        if stage.link.no_bias {
            continue;
        }
        let gradient = match stage.convolution {
            Some(_) => Gradient::FilterBias { stage: index },
            None => Gradient::Bias { stage: index },
        };
        let bias = [&mut stage.bias, &mut first.bias, &mut second.bias];
        if is_gram(index) {
            let bands = WeightBand::split_row(bias, update, band_size(stage.widths[1], index));
            for (share, band) in shares.iter_mut().zip(bands) {
                share.gram_bias = Some(band);
            }
        } else {
            let bands = WeightBand::split(bias, update, 1).map(|band| (gradient.clone(), band));
            shares[threads - 1].bands.extend(bands);
        }
    }
    shares
}

impl pulp::WithSimd for ThreadShare<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut operands = Vec::with_capacity(self.parts.len());
        let mut sums = Vec::new();
        for (gradient, mut band) in self.bands {
            let rows = band.rows.clone();
            match gradient {
                Gradient::Weights { uses, bf16 } => {
                    // Each pair is `(narrow, wide)`, as the matrix is stored.
                    operands.clear();
                    for &WeightUse { stage, widens } in &uses {
                        for part in self.parts {
                            let [input, delta] = &part.workspaces[stage].scratch.pairs;
                            let (input, delta) = if bf16.is_some() {
                                (input, delta)
                            } else {
                                part.input_and_delta(stage)
                            };
                            operands.push(if widens { (input, delta) } else { (delta, input) });
                        }
                    }
                    if let Some(bf16) = bf16 {
                        bf16.outer(simd, &operands, rows, &mut band);
                        continue;
                    }
                    let stage = uses[0].stage;
                    let patterns = self.parts.iter().map(|part| &part.workspaces[stage].pattern);
                    let skips_zeros = self.sparsity.sparse[stage].is_some()
                        && uses.len() == 1
                        && !patterns.clone().any(SparsityPattern::is_dense);
                    if !skips_zeros {
                        kernels::outer(simd, &operands, rows, &mut band);
                        continue;
                    }
                    let columns: Vec<_> = patterns
                        .zip(&operands)
                        .map(|(pattern, &(narrow, wide))| pattern.columns(narrow, wide))
                        .collect();
                    // The first layer's sparse inputs leave out the background, whose share of the
                    // gradient is `backgroundᵀ · Σ deltas`.
                    let mut background = None;
                    if stage == 0 {
                        sum_deltas(simd, self.parts, 0, &mut sums);
                        background = Some((self.sparsity.background.row(0), &sums[..]));
                    }
                    kernels::outer_sparse(simd, &columns, background, rows, 0, &mut band);
                }
                Gradient::Bias { stage } => {
                    sum_deltas(simd, self.parts, stage, &mut sums);
                    band.take(simd, 0, 0, &sums);
                }
                Gradient::Gram => {
                    if let Some(gram) = self.gram {
                        let parts = self.parts.iter().map(BatchPart::gram_operands);
                        gram.update(simd, parts, &mut band, self.gram_bias.take());
                    }
                }
                Gradient::Filters { stages } => {
                    let gradients: Vec<_> = stages
                        .iter()
                        .flat_map(|&stage| {
                            self.parts.iter().map(move |part| &part.workspaces[stage])
                        })
                        .map(|workspace| &workspace.scratch.gradients.filters)
                        .collect();
                    for row in rows {
                        sum_rows(simd, gradients.iter().map(|part| part.padded(row)), &mut sums);
                        band.take(simd, row, 0, &sums);
                    }
                }
                Gradient::FilterBias { stage } => {
                    let gradients =
                        self.parts.iter().map(|part| &part.workspaces[stage].scratch.gradients);
                    sum_rows(simd, gradients.map(|part| part.bias.padded(0)), &mut sums);
                    band.take(simd, 0, 0, &sums);
                }
            }
        }
    }
}

/// Sums the gradient before a stage's activation over the whole batch.
#[inline(always)]
fn sum_deltas<S: Simd>(simd: S, parts: &[BatchPart], stage: usize, sums: &mut Vec<S::f32s>) {
    let deltas = parts.iter().map(|part| part.input_and_delta(stage).1);
    let rows = deltas.flat_map(|delta| (0..delta.rows()).map(|row| delta.padded(row)));
    sum_rows(simd, rows, sums);
}
