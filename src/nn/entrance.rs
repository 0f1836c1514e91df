//! The first layer of a fitted network, which skips the zeros of rows that are mostly zero.
//!
//! Preprocessing turns a zero into that feature's *rest* value, so such a row is the rest plus a few
//! differences. Which way a row takes depends on that row alone, and so does its code.

use super::Preprocess;
use super::chain::{Chain, Scratch};
use crate::kernels::{self, Line, Matrix, SparseRows, WORD};
use pulp::Simd;
use std::sync::OnceLock;

/// Narrower rows are not worth the masks.
const MIN_FEATURES: usize = 2 * WORD;
/// Taking a larger rest value apart would cost digits.
const MAX_REST: f64 = 16.0;

/// What a row of zeros becomes.
pub fn rest_of(preprocess: &Preprocess) -> Matrix {
    let zeros = preprocess.scaled(&vec![0.0; preprocess.schema.features()]);
    Matrix::from_row(&Vec::from_iter(
        zeros.into_iter().map(|rest| if rest.abs() <= MAX_REST { rest as f32 } else { 0.0 }),
    ))
}

pub struct Entrance {
    /// One row.
    rest: Matrix,
    /// The weights as `[inputs, outputs]`, and their product with the rest. Made on first use.
    tables: OnceLock<(Matrix, Vec<f32>)>,
}

impl Entrance {
    pub fn new(preprocess: &Preprocess) -> Self {
        Self { rest: rest_of(preprocess), tables: OnceLock::new() }
    }

    /// As [`Chain::infer`] for the encoder, but it may change `values[0]`. `ahead` is fetched meanwhile.
    pub fn infer(&self, chain: &Chain, values: &mut [Matrix], ahead: &[u8]) {
        if chain.stages[0].convolution.is_some() {
            return chain.infer(0..chain.depth, values);
        }
        kernels::arch().dispatch(Inference { entrance: self, chain, values, ahead });
    }

    fn tables(&self, chain: &Chain) -> &(Matrix, Vec<f32>) {
        self.tables.get_or_init(|| {
            let weights = chain.weight(&chain.stages[0]).reversed_axes();
            let at_rest = |unit: ndarray::ArrayView1<f32>| {
                unit.iter()
                    .zip(self.rest.row(0))
                    .map(|(&weight, &rest)| f64::from(weight) * f64::from(rest))
                    .sum::<f64>() as f32
            };
            (Matrix::from_view(weights), weights.columns().into_iter().map(at_rest).collect())
        })
    }

    /// Adds the masks of `row`, if under half of it is away from the rest.
    #[inline(always)]
    fn push_masks<S: Simd>(&self, simd: S, row: &[Line], masks: &mut Vec<u64>) -> bool {
        const LINES: usize = WORD * size_of::<f32>() / size_of::<Line>();
        let (features, rest, middle) = (self.rest.width(), self.rest.padded(0), row.len() / 2);
        // A full word in the middle spares a dense row the rest of the search.
        if features < MIN_FEATURES
            || kernels::differing(simd, &row[middle..][..LINES], &rest[middle..]) == u64::MAX
        {
            return false;
        }
        let start = masks.len();
        for (word, rest) in row.chunks(LINES).zip(rest.chunks(LINES)) {
            masks.push(kernels::differing(simd, word, rest));
        }
        let sparse = masks[start..].iter().map(|mask| mask.count_ones() as usize).sum::<usize>()
            * 2
            < features;
        if !sparse {
            masks.truncate(start);
        }
        sparse
    }
}

struct Inference<'a> {
    entrance: &'a Entrance,
    chain: &'a Chain,
    values: &'a mut [Matrix],
    ahead: &'a [u8],
}

impl pulp::WithSimd for Inference<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { entrance, chain, values, mut ahead } = self;
        let ([first, ..], [inputs, sums, ..]) = (&chain.stages[..chain.depth], &mut *values) else {
            return;
        };
        let (mut rows, mut masks) = (Vec::new(), Vec::new());
        for row in 0..inputs.rows() {
            if entrance.push_masks(simd, inputs.padded(row), &mut masks) {
                rows.push(row);
            }
        }
        if rows.len() < inputs.rows() {
            chain.multiply(
                simd,
                first,
                (inputs, sums),
                &mut Scratch::default(),
                std::mem::take(&mut ahead),
            );
        }
        if !rows.is_empty() {
            let (table, at_rest) = entrance.tables(chain);
            sums.set_rows(inputs.rows());
            let rest = Some(entrance.rest.row(0)).filter(|rest| rest.iter().any(|&it| it != 0.0));
            for &row in &rows {
                sums.row_mut(row).copy_from_slice(at_rest);
                for (value, rest) in inputs.row_mut(row).iter_mut().zip(rest.unwrap_or_default()) {
                    *value -= rest;
                }
            }
            kernels::add_sparse(
                simd,
                &SparseRows { values: inputs, rows: &rows, masks: &masks },
                table,
                sums,
                ahead,
            );
        }
        first.activate(simd, sums, None);
        chain.forward(simd, 1..chain.depth, &mut values[1..]);
    }
}
