//! A linear output under the squared error, trained without ever being formed, for rows that are
//! mostly zero (after Vincent, de Brébisson and Bouthillier 2015).
//!
//! Let `S` be the batch less its background, `[rows, features]`, which is sparse. Let `V` be the
//! last layer's weights, `[features, hidden]`, and `H` its inputs, `[rows, hidden]`. Then the
//! residual is
//!
//! ```text
//! R = S + L Vᵀ + o,   where L = c - H and o = background - bias - V c.
//! ```
//!
//! The constant `c` keeps large terms from cancelling. The gradients need only `R V` and `Rᵀ H`,
//! which come from sparse products with `S` and from the small matrices `VᵀV` and `LᵀH`.

use super::band::{WeightBand, sum_rows};
use super::zeros::SparsityPattern;
use crate::kernels::{self, GradientSink, Lanes, Matrix, vectors, vectors_mut};
use crate::nn::Activation;
use crate::nn::chain::Chain;
use pulp::{Arch, Simd};
use rayon::prelude::*;
use std::ops::Range;

/// The rows of `V` whose sparse product is taken together.
const SPARSE_BLOCK: usize = 96;
/// The rows of such a block that then take their dense product and their update together.
const DENSE_BLOCK: usize = 6;

/// The terms that depend on the last layer's weights alone. They are computed once a step.
#[derive(Default)]
pub struct Gram {
    /// `VᵀV`, `[hidden, hidden]`.
    matrix: Matrix,
    /// `c`, the middle of the range of `H`.
    centre: f32,
    offsets: Offsets,
    /// `Vᵀ`, while it is up to date. Validation forms the output with it, to lose no digits.
    pub transposed_weights: Option<Matrix>,
}

#[derive(Default)]
struct Offsets {
    /// `o`, `[1, features]`.
    output: Matrix,
    /// `o V`, `[1, hidden]`.
    hidden: Matrix,
}

/// The terms that depend on the rows of one part of the batch.
#[derive(Default)]
pub struct GramFactors {
    /// `L`, `[rows, hidden]`.
    centred: Matrix,
    /// `H` and a column of ones, times `-2 / batch size`. The ones give the bias its gradient.
    scaled_inputs: Matrix,
    /// `L VᵀV`, `[rows, hidden]`.
    centred_gram: Matrix,
}

/// What one part of the batch adds to the gradient of `V`.
pub struct GramOperands<'a> {
    pub factors: &'a GramFactors,
    /// The network's inputs, and where they differ from the background.
    pub inputs: &'a Matrix,
    pub pattern: &'a SparsityPattern,
}

/// Stores a product whose row `first` is row 0 of `sums`.
struct StoreRows<'a> {
    sums: &'a mut Matrix,
    first: usize,
}

impl<S: Simd> GradientSink<S> for StoreRows<'_> {
    #[inline(always)]
    fn expect(&self, _: usize, _: Range<usize>) {}

    #[inline(always)]
    fn take(&mut self, _: S, row: usize, column: usize, gradient: &[S::f32s]) {
        vectors_mut::<S>(self.sums.padded_mut(row - self.first))[column..][..gradient.len()]
            .copy_from_slice(gradient);
    }
}

/// Computes some rows of the upper triangle of `VᵀV`.
struct GramRows<'a> {
    weights: &'a Matrix,
    rows: Range<usize>,
}

impl pulp::WithSimd for GramRows<'_> {
    type Output = Matrix;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Matrix {
        let Self { weights, rows } = self;
        let mut sums = Matrix::zeros(rows.len(), weights.width());
        let sink = &mut StoreRows { sums: &mut sums, first: rows.start };
        kernels::upper_gram(simd, weights, rows, sink);
        sums
    }
}

struct ComputeOffsets<'a> {
    weights: &'a Matrix,
    bias: &'a Matrix,
    background: &'a Matrix,
    centre: f32,
}

impl pulp::WithSimd for ComputeOffsets<'_> {
    type Output = Offsets;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Offsets {
        let Self { weights, bias, background, centre } = self;
        let mut output = Matrix::zeros(1, weights.rows());
        let mut hidden = Matrix::zeros(1, weights.width());
        let centres = Matrix::from_row(&vec![centre; weights.width()]);
        kernels::contract(simd, &centres, weights, &mut output, &[]);
        let terms = background.row(0).iter().zip(bias.row(0));
        for (offset, (background, bias)) in output.row_mut(0).iter_mut().zip(terms) {
            *offset = background - (bias + *offset);
        }
        kernels::expand(simd, &output, weights, &mut hidden);
        Offsets { output, hidden }
    }
}

impl Gram {
    /// `activation` is the one that gives the last layer its inputs.
    pub fn new(activation: Activation) -> Self {
        let centre = if activation == Activation::Sigmoid { 0.5 } else { 0.0 };
        Self { centre, ..Self::default() }
    }

    /// Brings the terms up to date with the weights, before a pass that trains or only validates.
    pub fn prepare(
        &mut self,
        chain: &Chain,
        background: &Matrix,
        is_training: bool,
        (arch, threads): (Arch, usize),
    ) {
        let stage = &chain.stages[chain.stages.len() - 1];
        let weights = &chain.matrices[stage.matrix].stored;
        let width = stage.widths[0];
        if !is_training {
            self.transposed_weights.get_or_insert_with(|| Matrix::from_view(weights.view().t()));
            return;
        }
        self.transposed_weights = None;
        // The threads get about equal areas of the triangle. The first gets less, since it also
        // computes the offsets.
        let first_row = |thread: usize| {
            let later_threads = 1.0 - thread as f64 / threads as f64;
            (width as f64 * (1.0 - later_threads.powf(0.4))) as usize
        };
        let centre = self.centre;
        let share = |thread: usize| {
            let offsets = ComputeOffsets { weights, bias: &stage.bias, background, centre };
            let offsets = (thread == 0).then(|| arch.dispatch(offsets));
            let rows = first_row(thread)..first_row(thread + 1);
            (offsets, arch.dispatch(GramRows { weights, rows }))
        };
        let mut shares: Vec<_> = (0..threads).into_par_iter().map(share).collect();
        self.offsets = shares[0].0.take().unwrap_or_default();
        self.matrix.reshape(width, width);
        let lines = shares.iter().flat_map(|(_, band)| band.lines());
        self.matrix.lines_mut().iter_mut().zip(lines).for_each(|(to, from)| *to = *from);
        self.matrix.mirror_upper();
    }

    /// Appends each row's squared error to `losses`, and sets `gradient` to `-2 scale R V`, the
    /// gradient at the last layer's `inputs`. `pattern` tells where the network's input `rows`
    /// differ from the background.
    #[inline(always)]
    pub fn backward<S: Simd>(
        &self,
        simd: S,
        (pattern, rows): (&SparsityPattern, &Matrix),
        [weights, inputs]: [&Matrix; 2],
        scale: f32,
        GramFactors { centred, scaled_inputs, centred_gram }: &mut GramFactors,
        (gradient, losses): (&mut Matrix, &mut Vec<f32>),
    ) {
        let count = inputs.rows();
        let width = inputs.width();
        let factor = -2.0 * scale;
        centred.reshape(count, width);
        scaled_inputs.reshape(count, width + 1);
        centred_gram.reshape(count, width);
        gradient.set_rows(count);
        for row in 0..count {
            let (scaled, one) = scaled_inputs.row_mut(row).split_at_mut(width);
            let targets = centred.row_mut(row).iter_mut().zip(scaled);
            for ((centred, scaled), &input) in targets.zip(inputs.row(row)) {
                *centred = self.centre - input;
                *scaled = factor * input;
            }
            one[0] = factor;
            gradient.padded_mut(row).copy_from_slice(self.offsets.hidden.padded(0));
        }
        // After this, `gradient` holds `(S + o) V`.
        let sparse = pattern.rows(rows);
        kernels::add_sparse(simd, &sparse, weights, gradient, &[]);
        kernels::expand(simd, centred, &self.matrix, centred_gram);
        let offset = vectors::<S>(self.offsets.output.padded(0));
        for row in 0..count {
            // |R|² = |S + o|² + L (2 (S + o) V + L VᵀV)ᵀ
            // Four sums take turns, so that no addition waits for the one before it.
            let mut sums = [Lanes::splat(simd, 0.0); 4];
            for (&value, &offset) in vectors::<S>(sparse.values.padded(row)).iter().zip(offset) {
                let cell = Lanes(simd, value) + Lanes(simd, offset);
                sums = [sums[1], sums[2], sums[3], cell.mul_add(cell, sums[0])];
            }
            let terms = vectors::<S>(centred.padded(row))
                .iter()
                .zip(vectors::<S>(centred_gram.padded(row)));
            for (cell, (&centred, &centred_gram)) in
                vectors_mut::<S>(gradient.padded_mut(row)).iter_mut().zip(terms)
            {
                let residual_product = Lanes(simd, *cell) + Lanes(simd, centred_gram);
                sums[0] =
                    Lanes(simd, centred).mul_add(residual_product + Lanes(simd, *cell), sums[0]);
                *cell = (residual_product * factor).1;
            }
            let loss = (sums[0] + sums[1] + (sums[2] + sums[3])).sum();
            // Rounding can take a tiny loss below zero. Unlike `max`, this keeps a NaN.
            losses.push(if loss < 0.0 { 0.0 } else { loss });
        }
    }

    /// Updates a band of the last layer's weights, and the same features' `bias`. The gradient is
    /// `(S + o)ᵀ H + V LᵀH`, scaled.
    #[inline(always)]
    pub fn update<'a, S: Simd>(
        &self,
        simd: S,
        parts: impl Iterator<Item = GramOperands<'a>> + Clone,
        band: &mut WeightBand,
        bias: Option<WeightBand>,
    ) {
        let width = self.matrix.width();
        let features = band.rows.clone();
        let pairs: Vec<_> = parts
            .clone()
            .map(|part| (&part.factors.centred, &part.factors.scaled_inputs))
            .collect();
        // `LᵀH`.
        let mut cross = Matrix::zeros(width, width + 1);
        kernels::outer(simd, &pairs, 0..width, &mut cross);
        let scaled_rows =
            pairs.iter().flat_map(|(_, scaled)| (0..scaled.rows()).map(|row| scaled.padded(row)));
        let mut input_sums = Vec::new();
        sum_rows(simd, scaled_rows, &mut input_sums);
        let columns: Vec<_> = parts
            .map(|part| part.pattern.columns(part.inputs, &part.factors.scaled_inputs))
            .collect();
        let offset_term = Some((self.offsets.output.row(0), &input_sums[..]));

        // The gradient of one block. Its last column is that of the bias.
        let mut sums = Matrix::zeros(SPARSE_BLOCK, width + 1);
        let mut bias_gradient = Matrix::zeros(1, features.len());
        for first in features.clone().step_by(SPARSE_BLOCK) {
            let count = SPARSE_BLOCK.min(features.end - first);
            let sink = &mut StoreRows { sums: &mut sums, first };
            kernels::outer_sparse(simd, &columns, offset_term, first..first + count, 0, sink);
            for start in (0..count).step_by(DENSE_BLOCK) {
                let rows = start..count.min(start + DENSE_BLOCK);
                kernels::add_expanded(simd, band.values(first), &cross, &mut sums, rows.clone());
                for row in rows.clone() {
                    bias_gradient.row_mut(0)[first + row - features.start] =
                        std::mem::take(&mut sums.row_mut(row)[width]);
                }
                for row in rows {
                    let gradient = vectors::<S>(sums.padded(row));
                    band.take(simd, first + row, 0, &gradient[..width.div_ceil(S::F32_LANES)]);
                }
            }
        }
        if let Some(mut bias) = bias {
            bias.take(simd, 0, 0, vectors::<S>(bias_gradient.padded(0)));
        }
    }
}
