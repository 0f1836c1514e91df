//! A linear output under the squared error, trained without ever being formed, for rows that are
//! mostly zero (after Vincent, de Brébisson and Bouthillier 2015).
//!
//! With the rows' differences `S` from their rest, and the last layer's weights `V` and inputs `H`,
//! the residual is `R = S + L Vᵀ + o`. Here `L = c - H` and `o = rest - bias - V c`, for a constant
//! `c` that keeps large terms from cancelling. The gradients need only `R V` and `Rᵀ H`, which come
//! from sparse products with `S` and from the small matrices `VᵀV` and `LᵀH`.

use super::part::Part;
use super::share::{Band, sum_rows};
use super::zeros::Pattern;
use crate::kernels::{self, GradientSink, Lanes, Matrix, vectors, vectors_mut};
use crate::nn::Activation;
use crate::nn::chain::Chain;
use pulp::{Arch, Simd};
use rayon::prelude::*;
use std::ops::Range;

/// Rows of the weights that take their sparse product together, and then their dense one and their update.
const BLOCKS: [usize; 2] = [96, 6];

/// What follows from the last layer's weights.
#[derive(Default)]
pub struct Gram {
    /// `VᵀV`.
    products: Matrix,
    centre: f32,
    /// `o`, and `Vᵀo`.
    offsets: [Matrix; 2],
    /// `Vᵀ`, while it is up to date. A pass that only measures forms the output, to lose no digits.
    pub turned: Option<Matrix>,
}

/// One part's.
#[derive(Default)]
pub struct Factors {
    /// `L`.
    lack: Matrix,
    /// `H` and a column of ones, times the gradient's factor. The ones give the bias its gradient.
    pushes: Matrix,
    /// `L VᵀV`.
    spread: Matrix,
}

/// Stores the rows from the `first` on.
struct Rows<'a> {
    sums: &'a mut Matrix,
    first: usize,
}

impl<S: Simd> GradientSink<S> for Rows<'_> {
    #[inline(always)]
    fn expect(&self, _: usize, _: Range<usize>) {}

    #[inline(always)]
    fn take(&mut self, _: S, row: usize, column: usize, gradient: &[S::f32s]) {
        vectors_mut::<S>(self.sums.padded_mut(row - self.first))[column..][..gradient.len()]
            .copy_from_slice(gradient);
    }
}

/// Some rows of the upper triangle of `VᵀV`.
struct Products<'a>(&'a Matrix, Range<usize>);

impl pulp::WithSimd for Products<'_> {
    type Output = Matrix;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Matrix {
        let Self(weights, rows) = self;
        let mut sums = Matrix::zeros(rows.len(), weights.width());
        let sink = &mut Rows { sums: &mut sums, first: rows.start };
        kernels::upper_gram(simd, weights, rows, sink);
        sums
    }
}

/// From the weights, the centre, and the rest and the bias.
struct Offsets<'a>(&'a Matrix, f32, [&'a Matrix; 2]);

impl pulp::WithSimd for Offsets<'_> {
    type Output = [Matrix; 2];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> [Matrix; 2] {
        let Self(weights, centre, [rest, bias]) = self;
        let [mut offset, mut through] =
            [weights.rows(), weights.width()].map(|it| Matrix::zeros(1, it));
        kernels::contract(
            simd,
            &Matrix::from_row(&vec![centre; weights.width()]),
            weights,
            &mut offset,
            &[],
        );
        for ((offset, rest), bias) in offset.row_mut(0).iter_mut().zip(rest.row(0)).zip(bias.row(0))
        {
            *offset = rest - (bias + *offset);
        }
        kernels::expand(simd, &offset, weights, &mut through);
        [offset, through]
    }
}

impl Gram {
    /// `between` gives the last layer its inputs.
    pub fn new(between: Activation) -> Self {
        Self { centre: if between == Activation::Sigmoid { 0.5 } else { 0.0 }, ..Self::default() }
    }

    /// Before a pass, which `learns` or only measures.
    pub fn prepare(
        &mut self,
        chain: &Chain,
        rest: &Matrix,
        learns: bool,
        (arch, threads): (Arch, usize),
    ) {
        let stage = &chain.stages[chain.stages.len() - 1];
        let (weights, width) = (&chain.matrices[stage.matrix].stored, stage.widths[0]);
        if !learns {
            self.turned.get_or_insert_with(|| Matrix::from_view(weights.view().t()));
            return;
        }
        self.turned = None;
        // Equal parts of the triangle, but the first thread also has the offsets.
        let edge = |at: usize| {
            (width as f64 * (1.0 - (1.0 - at as f64 / threads as f64).powf(0.4))) as usize
        };
        let share = |at: usize| {
            let offsets = (at == 0)
                .then(|| arch.dispatch(Offsets(weights, self.centre, [rest, &stage.bias])));
            (offsets, arch.dispatch(Products(weights, edge(at)..edge(at + 1))))
        };
        let mut shares: Vec<_> = (0..threads).into_par_iter().map(share).collect();
        self.offsets = shares[0].0.take().unwrap_or_default();
        self.products.reshape(width, width);
        let lines = shares.iter().flat_map(|(_, band)| band.lines());
        self.products.lines_mut().iter_mut().zip(lines).for_each(|(to, from)| *to = *from);
        self.products.mirror_upper();
    }

    /// Gives the rows' `losses`, and the `gradient` at the last layer's `inputs`, times `scale`.
    #[inline(always)]
    pub fn backward<S: Simd>(
        &self,
        simd: S,
        (pattern, rows): (&Pattern, &Matrix),
        [weights, inputs]: [&Matrix; 2],
        scale: f32,
        Factors { lack, pushes, spread }: &mut Factors,
        (gradient, losses): (&mut Matrix, &mut Vec<f32>),
    ) {
        let ((count, width), factor) = ((inputs.rows(), inputs.width()), -2.0 * scale);
        lack.reshape(count, width);
        pushes.reshape(count, width + 1);
        spread.reshape(count, width);
        gradient.set_rows(count);
        for row in 0..count {
            let (own, (pushed, one)) = (inputs.row(row), pushes.row_mut(row).split_at_mut(width));
            for ((lack, push), &input) in lack.row_mut(row).iter_mut().zip(pushed).zip(own) {
                (*lack, *push) = (self.centre - input, factor * input);
            }
            one[0] = factor;
            gradient.padded_mut(row).copy_from_slice(self.offsets[1].padded(0));
        }
        let sparse = pattern.rows(rows);
        kernels::add_sparse(simd, &sparse, weights, gradient, &[]);
        kernels::expand(simd, lack, &self.products, spread);
        let offset = vectors::<S>(self.offsets[0].padded(0));
        for row in 0..count {
            // |R|² = |S + o|² + L (2 (S + o) V + L VᵀV)ᵀ
            let mut sums = [Lanes::splat(simd, 0.0); 4];
            for (&value, &offset) in vectors::<S>(sparse.values.padded(row)).iter().zip(offset) {
                let cell = Lanes(simd, value) + Lanes(simd, offset);
                sums = [sums[1], sums[2], sums[3], cell.mul_add(cell, sums[0])];
            }
            let terms = vectors::<S>(lack.padded(row)).iter().zip(vectors::<S>(spread.padded(row)));
            for (cell, (&lack, &spread)) in
                vectors_mut::<S>(gradient.padded_mut(row)).iter_mut().zip(terms)
            {
                let whole = Lanes(simd, *cell) + Lanes(simd, spread);
                sums[0] = Lanes(simd, lack).mul_add(whole + Lanes(simd, *cell), sums[0]);
                *cell = (whole * factor).1;
            }
            let loss = (sums[0] + sums[1] + (sums[2] + sums[3])).sum();
            losses.push(if loss < 0.0 { 0.0 } else { loss });
        }
    }

    /// Updates a band of the last layer's weights, and the same features' `bias`.
    #[inline(always)]
    pub fn update<S: Simd>(&self, simd: S, parts: &[Part], band: &mut Band, bias: Option<Band>) {
        let (width, span) = (self.products.width(), band.rows.clone());
        let pairs = Vec::from_iter(parts.iter().map(|it| (&it.factors.lack, &it.factors.pushes)));
        let (mut moments, mut sums) =
            (Matrix::zeros(width, width + 1), Matrix::zeros(BLOCKS[0], width + 1));
        kernels::outer(simd, &pairs, 0..width, &mut moments);
        let (mut total, mut of_bias) = (Vec::new(), Matrix::zeros(1, span.len()));
        sum_rows(
            simd,
            pairs.iter().flat_map(|(_, it)| (0..it.rows()).map(|row| it.padded(row))),
            &mut total,
        );
        let columns = parts
            .iter()
            .map(|it| it.memory[0].pattern.columns((it.operands(0).0, &it.factors.pushes)));
        let (columns, at_rest) =
            (Vec::from_iter(columns), Some((self.offsets[0].row(0), &total[..])));
        for first in span.clone().step_by(BLOCKS[0]) {
            let count = BLOCKS[0].min(span.end - first);
            kernels::outer_sparse(
                simd,
                &columns,
                at_rest,
                first..first + count,
                0,
                &mut Rows { sums: &mut sums, first },
            );
            for rows in (0..count).step_by(BLOCKS[1]).map(|at| at..count.min(at + BLOCKS[1])) {
                kernels::add_expanded(simd, band.values(first), &moments, &mut sums, rows.clone());
                for row in rows.clone() {
                    of_bias.row_mut(0)[first + row - span.start] =
                        std::mem::take(&mut sums.row_mut(row)[width]);
                }
                for row in rows {
                    band.take(
                        simd,
                        first + row,
                        0,
                        &vectors::<S>(sums.padded(row))[..width.div_ceil(S::F32_LANES)],
                    );
                }
            }
        }
        if let Some(mut bias) = bias {
            bias.take(simd, 0, 0, vectors::<S>(of_bias.padded(0)));
        }
    }
}
