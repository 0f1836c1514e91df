//! The first layer of a fitted network, which skips the zeros of rows that are mostly zero.
//!
//! Preprocessing turns a row of zeros into the *background*, so a sparse row reaches the network as
//! the background plus a few differences. Whether a row takes the sparse product depends on that
//! row alone, so its code does not depend on the batch.

use super::Preprocess;
use super::chain::{Chain, StageScratch};
use crate::kernels::{self, CacheLine, Matrix, SparseRows, WORD};
use pulp::Simd;
use std::sync::OnceLock;

/// Narrower rows are not worth the masks.
const MIN_FEATURES: usize = 2 * WORD;
/// Subtracting a larger background and adding its product back would cost digits.
const MAX_BACKGROUND: f64 = 16.0;

/// What preprocessing makes of a row of zeros, `[1, features]`. Large values are left at zero.
pub fn background_of(preprocess: &Preprocess) -> Matrix {
    let zeros = preprocess.scaled(&vec![0.0; preprocess.schema.features()]);
    let background = |value: f64| if value.abs() <= MAX_BACKGROUND { value as f32 } else { 0.0 };
    Matrix::from_row(&Vec::from_iter(zeros.into_iter().map(background)))
}

/// What lets inference skip the zeros of a row in the first layer.
pub struct SparseFirstLayer {
    /// `[1, features]`.
    background: Matrix,
    /// Made when the first sparse row comes.
    tables: OnceLock<Tables>,
}

struct Tables {
    /// `[inputs, outputs]`, so that each input that is not zero adds one row.
    weights: Matrix,
    /// `background · weights`, from which each row's sum starts.
    background_product: Vec<f32>,
}

impl SparseFirstLayer {
    pub fn new(preprocess: &Preprocess) -> Self {
        Self { background: background_of(preprocess), tables: OnceLock::new() }
    }

    /// Runs the encoder as [`Chain::infer`] does, but may change its input, `values[0]`. `ahead` is
    /// memory to prefetch meanwhile.
    pub fn infer(&self, chain: &Chain, values: &mut [Matrix], ahead: &[u8]) {
        if chain.stages[0].convolution.is_some() {
            return chain.infer(0..chain.depth, values);
        }
        kernels::arch().dispatch(Inference { first_layer: self, chain, values, ahead });
    }

    fn tables(&self, chain: &Chain) -> &Tables {
        self.tables.get_or_init(|| {
            let weights = chain.weight(&chain.stages[0]).reversed_axes();
            let background_product = |unit: ndarray::ArrayView1<f32>| {
                unit.iter()
                    .zip(self.background.row(0))
                    .map(|(&weight, &background)| f64::from(weight) * f64::from(background))
                    .sum::<f64>() as f32
            };
            Tables {
                weights: Matrix::from_view(weights),
                background_product: weights.columns().into_iter().map(background_product).collect(),
            }
        })
    }

    /// Whether under half of `row` differs from the background. If so, appends a bit for each
    /// feature to `masks`, which is set where it differs.
    #[inline(always)]
    fn push_masks<S: Simd>(&self, simd: S, row: &[CacheLine], masks: &mut Vec<u64>) -> bool {
        const LINES: usize = WORD * size_of::<f32>() / size_of::<CacheLine>();
        let features = self.background.width();
        let background = self.background.padded(0);
        let middle = row.len() / 2;
        // If a whole word in the middle differs, the row counts as dense and the search ends early.
        if features < MIN_FEATURES
            || kernels::differing(simd, &row[middle..][..LINES], &background[middle..]) == u64::MAX
        {
            return false;
        }
        let start = masks.len();
        for (word, background) in row.chunks(LINES).zip(background.chunks(LINES)) {
            masks.push(kernels::differing(simd, word, background));
        }
        let differing: usize = masks[start..].iter().map(|mask| mask.count_ones() as usize).sum();
        let is_sparse = 2 * differing < features;
        if !is_sparse {
            masks.truncate(start);
        }
        is_sparse
    }
}

struct Inference<'a> {
    first_layer: &'a SparseFirstLayer,
    chain: &'a Chain,
    values: &'a mut [Matrix],
    ahead: &'a [u8],
}

impl pulp::WithSimd for Inference<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { first_layer, chain, values, mut ahead } = self;
        let ([first, ..], [inputs, sums, ..]) = (&chain.stages[..chain.depth], &mut *values) else {
            return;
        };
        let mut sparse_rows = Vec::new();
        let mut masks = Vec::new();
        for row in 0..inputs.rows() {
            if first_layer.push_masks(simd, inputs.padded(row), &mut masks) {
                sparse_rows.push(row);
            }
        }
        // The dense product takes all rows. The sparse one then overwrites its own.
        if sparse_rows.len() < inputs.rows() {
            let ahead = std::mem::take(&mut ahead);
            chain.multiply(simd, first, inputs, sums, &mut StageScratch::default(), ahead);
        }
        if !sparse_rows.is_empty() {
            let Tables { weights, background_product } = first_layer.tables(chain);
            sums.set_rows(inputs.rows());
            let background = first_layer.background.row(0);
            let has_background = background.iter().any(|&value| value != 0.0);
            for &row in &sparse_rows {
                sums.row_mut(row).copy_from_slice(background_product);
                if has_background {
                    for (value, background) in inputs.row_mut(row).iter_mut().zip(background) {
                        *value -= background;
                    }
                }
            }
            let differences = SparseRows { values: inputs, rows: &sparse_rows, masks: &masks };
            kernels::add_sparse(simd, &differences, weights, sums, ahead);
        }
        first.activate(simd, sums, None);
        chain.forward(simd, 1..chain.depth, &mut values[1..]);
    }
}
