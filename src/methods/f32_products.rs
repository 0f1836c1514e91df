//! Products of 32-bit rows in 32 bits, which is at least twice as fast.
//!
//! Rows are centred in f64 before they are narrowed, and only a block of terms is summed in f32. So
//! each entry keeps about seven digits, whatever the rows' offset.

use super::centred::{CentredMatrix, add_outer};
use crate::kernels::{self, Matrix, SparseColumns, WORD};
use anyhow::Result;
use faer::{Mat, MatRef, Par};
use pulp::Simd;
use rayon::prelude::*;
use std::ops::Range;

/// Terms that are summed in f32.
const BLOCK: usize = 2048;
/// Rows that stay in the cache during a sparse product.
const SPARSE_BLOCK: usize = 128;
/// The most entries in all threads' sums together.
const MAX_CELLS: usize = 1 << 26;

/// Sums a `[size, size]` matrix over `0..count`. `add` adds the lower triangle of one block to a
/// thread's total, and may keep its working memory in the `B`.
fn in_blocks<B: Default>(
    size: usize,
    count: usize,
    add: impl Fn(Range<usize>, &mut B, &mut Mat<f64>) -> Result<()> + Sync,
) -> Result<Mat<f64>> {
    let threads = rayon::current_num_threads().min(MAX_CELLS / size.pow(2)).max(1);
    let part = |thread: usize| {
        let mut total = Mat::zeros(size, size);
        let mut buffers = B::default();
        let start = thread * count / threads;
        let end = (thread + 1) * count / threads;
        for first in (start..end).step_by(BLOCK) {
            add(first..end.min(first + BLOCK), &mut buffers, &mut total)?;
        }
        Ok(total)
    };
    let parts: Vec<_> = (0..threads).into_par_iter().map(part).collect::<Result<_>>()?;
    Ok(parts.into_iter().reduce(|sum, part| sum + part).expect("there is a thread"))
}

/// `total += block blockᵀ`, where the product is taken in f32.
fn add_block(total: &mut Mat<f64>, block: MatRef<f32>) {
    let mut sum = Mat::zeros(total.nrows(), total.ncols());
    add_outer(&mut sum, block, Par::Seq);
    faer::zip!(total, &sum).for_each(|faer::unzip!(total, part)| *total += f64::from(*part));
}

impl CentredMatrix<'_> {
    /// Writes the row `index` to `out`. `row_in_f64` is working memory of the same length.
    fn read_as_f32(&self, index: usize, row_in_f64: &mut [f64], out: &mut [f32]) {
        (self.read)(index, row_in_f64);
        kernels::vectorised(
            #[inline(always)]
            || out.iter_mut().zip(&*row_in_f64).for_each(|(out, &value)| *out = value as f32),
        );
    }

    /// A copy of all the rows.
    pub(super) fn rows_in_f32(&self) -> Vec<f32> {
        let mut cells = kernels::on_huge_pages(vec![0.0; self.rows * self.features]);
        let rows = cells.par_chunks_mut(self.features).enumerate();
        rows.for_each_init(
            || vec![0.0; self.features],
            |row_in_f64, (index, row)| self.read_as_f32(index, row_in_f64, row),
        );
        cells
    }

    /// The lower triangle of `XXᵀ`.
    pub(super) fn gram_in_f32(&self, rows: MatRef<f32>) -> Result<Mat<f64>> {
        in_blocks(self.rows, self.features, |features, (): &mut (), total| {
            add_block(total, rows.get(.., features));
            self.progress.advance(0)
        })
    }

    /// The lower triangle of `XᵀX`.
    pub(super) fn scatter_in_f32(&self) -> Result<Mat<f64>> {
        if let Some(backgrounds) = self.prevailing_values() {
            return self.sparse_scatter(&backgrounds);
        }
        let features = self.features;
        in_blocks(features, self.rows, |rows, cells: &mut Vec<f32>, total| {
            let mut row_in_f64 = vec![0.0; features];
            cells.resize(rows.len() * features, 0.0);
            for (row, index) in cells.chunks_mut(features).zip(rows.clone()) {
                self.read_as_f32(index, &mut row_in_f64, row);
            }
            add_block(total, MatRef::from_column_major_slice(cells, features, rows.len()));
            self.progress.advance(0)
        })
    }

    /// The same, for rows that mostly equal their `backgrounds`, which also put the features in
    /// order. The products are taken of the differences. So an entry of the upper triangle has a
    /// term only where the rarer of its two features leaves its background.
    fn sparse_scatter(&self, backgrounds: &[(usize, f64)]) -> Result<Mat<f64>> {
        let features = self.features;
        let ordered =
            in_blocks(features, self.rows, |rows, [sum, block]: &mut [Matrix; 2], total| {
                let mut row_in_f64 = vec![0.0; features];
                sum.reset(features, features);
                for first in rows.clone().step_by(SPARSE_BLOCK) {
                    block.reshape(SPARSE_BLOCK.min(rows.end - first), features);
                    for offset in 0..block.rows() {
                        (self.read)(first + offset, &mut row_in_f64);
                        for (cell, &(feature, background)) in
                            block.row_mut(offset).iter_mut().zip(backgrounds)
                        {
                            *cell = (row_in_f64[feature] - background) as f32;
                        }
                    }
                    kernels::arch().dispatch(AddSparseGram { block, sum });
                }
                for position in 0..features {
                    let column = &mut total.col_as_slice_mut(position)[position..];
                    for (total, &part) in column.iter_mut().zip(&sum.row(position)[position..]) {
                        *total += f64::from(part);
                    }
                }
                self.progress.advance(0)
            })?;
        let mut scatter = Mat::zeros(features, features);
        for (column, &(a, background)) in backgrounds.iter().enumerate() {
            for (row, &(b, other)) in backgrounds.iter().enumerate().skip(column) {
                // The rows sum to zero, so Σ (x - r)(x - r)ᵀ = XᵀX + n r rᵀ.
                scatter[(a.max(b), a.min(b))] =
                    ordered[(row, column)] - background * other * self.rows as f64;
            }
        }
        Ok(scatter)
    }

    /// Each feature with its median in a sample, if most cells equal theirs, as the blank pixels of
    /// digits do. The features that differ from their median least often come first.
    fn prevailing_values(&self) -> Option<Vec<(usize, f64)>> {
        const SAMPLE: usize = 31;
        let mut sample = vec![vec![0.0; self.features]; SAMPLE];
        for (position, row) in sample.iter_mut().enumerate() {
            (self.read)(position * self.rows / SAMPLE, row);
        }
        let survey = |feature: usize| {
            let mut values: [f64; SAMPLE] = std::array::from_fn(|row| sample[row][feature]);
            values.sort_by(f64::total_cmp);
            let median = values[SAMPLE / 2];
            (values.iter().filter(|&&value| value != median).count(), (feature, median))
        };
        let mut surveyed: Vec<_> = (0..self.features).map(survey).collect();
        surveyed.sort_by_key(|&(departures, _)| departures);
        let (departures, backgrounds): (Vec<_>, _) = surveyed.into_iter().unzip();
        (2 * departures.iter().sum::<usize>() < SAMPLE * self.features).then_some(backgrounds)
    }
}

/// Adds `blockᵀ block` to the upper triangle of `sum`, and passes over the zeros.
struct AddSparseGram<'a> {
    block: &'a Matrix,
    sum: &'a mut Matrix,
}

impl pulp::WithSimd for AddSparseGram<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let block = self.block;
        let mut by_row = Vec::new();
        let mut by_column = Vec::new();
        kernels::find_masks(simd, block, &mut by_row, &mut by_column);
        let parts = [SparseColumns { values: block, masks: &by_column, wide: block }];
        for first in (0..block.width()).step_by(WORD) {
            let rows = first..block.width().min(first + WORD);
            kernels::outer_sparse(simd, &parts, None, rows, first / S::F32_LANES, self.sum);
        }
    }
}
