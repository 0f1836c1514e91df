//! Products of 32-bit rows in 32 bits, which is at least twice as fast.
//!
//! Rows are centred in f64 before they are narrowed, and only a block of terms is summed in f32. So
//! each entry keeps about seven digits, whatever the rows' offset.

use super::spectrum::{Centred, add_outer};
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

/// The sum in f64 of the lower triangles that `add` makes of each block of `0..count`.
fn in_blocks<B: Default>(
    size: usize,
    count: usize,
    add: impl Fn(Range<usize>, &mut B, &mut Mat<f64>) -> Result<()> + Sync,
) -> Result<Mat<f64>> {
    let threads = rayon::current_num_threads().min(MAX_CELLS / size.pow(2)).max(1);
    let part = |thread: usize| {
        let (mut total, mut buffers, end) =
            (Mat::zeros(size, size), B::default(), (thread + 1) * count / threads);
        let mut firsts = (thread * count / threads..end).step_by(BLOCK);
        firsts
            .try_for_each(|first| add(first..end.min(first + BLOCK), &mut buffers, &mut total))
            .map(|()| total)
    };
    let parts: Vec<_> = (0..threads).into_par_iter().map(part).collect::<Result<_>>()?;
    Ok(parts.into_iter().reduce(|sum, part| sum + part).expect("there is a thread"))
}

fn add_block(total: &mut Mat<f64>, block: MatRef<f32>) {
    let mut sum = Mat::zeros(total.nrows(), total.ncols());
    add_outer(&mut sum, block, Par::Seq);
    faer::zip!(total, &sum).for_each(|faer::unzip!(total, part)| *total += f64::from(*part));
}

impl Centred<'_> {
    /// Writes row `at`. `wide` is as long as a row.
    fn narrowed(&self, at: usize, wide: &mut [f64], out: &mut [f32]) {
        (self.read)(at, wide);
        kernels::vectorised(
            #[inline(always)]
            || out.iter_mut().zip(&*wide).for_each(|(out, &value)| *out = value as f32),
        );
    }

    /// All the rows.
    pub(super) fn single_rows(&self) -> Vec<f32> {
        let mut cells = kernels::on_huge_pages(vec![0.0; self.rows * self.features]);
        let rows = cells.par_chunks_mut(self.features).enumerate();
        rows.for_each_init(
            || vec![0.0; self.features],
            |wide, (at, row)| self.narrowed(at, wide, row),
        );
        cells
    }

    /// The lower triangle of `XXᵀ`.
    pub(super) fn single_gram(&self, rows: MatRef<f32>) -> Result<Mat<f64>> {
        in_blocks(self.rows, self.features, |features, (): &mut (), total| {
            add_block(total, rows.get(.., features));
            self.progress.advance(0)
        })
    }

    /// The lower triangle of `XᵀX`.
    pub(super) fn single_scatter(&self) -> Result<Mat<f64>> {
        if let Some(rests) = self.prevailing_values() {
            return self.sparse_scatter(&rests);
        }
        let features = self.features;
        in_blocks(features, self.rows, |rows, cells: &mut Vec<f32>, total| {
            let mut wide = vec![0.0; features];
            cells.resize(rows.len() * features, 0.0);
            cells
                .chunks_mut(features)
                .zip(rows.clone())
                .for_each(|(row, at)| self.narrowed(at, &mut wide, row));
            add_block(total, MatRef::from_column_major_slice(cells, features, rows.len()));
            self.progress.advance(0)
        })
    }

    /// The same from the differences to `rests`, with the features in that order. An entry of the
    /// upper triangle then has a term only where the rarer of its two features is not at rest.
    fn sparse_scatter(&self, rests: &[(usize, f64)]) -> Result<Mat<f64>> {
        let features = self.features;
        let ordered =
            in_blocks(features, self.rows, |rows, [sum, block]: &mut [Matrix; 2], total| {
                let mut wide = vec![0.0; features];
                sum.reset(features, features);
                for first in rows.clone().step_by(SPARSE_BLOCK) {
                    block.reshape(SPARSE_BLOCK.min(rows.end - first), features);
                    for at in 0..block.rows() {
                        (self.read)(first + at, &mut wide);
                        for (cell, &(feature, rest)) in block.row_mut(at).iter_mut().zip(rests) {
                            *cell = (wide[feature] - rest) as f32;
                        }
                    }
                    kernels::arch().dispatch(Upper { block, sum });
                }
                for at in 0..features {
                    let column = total.col_as_slice_mut(at)[at..].iter_mut();
                    column
                        .zip(&sum.row(at)[at..])
                        .for_each(|(total, &part)| *total += f64::from(part));
                }
                self.progress.advance(0)
            })?;
        let mut scatter = Mat::zeros(features, features);
        for (column, &(a, rest)) in rests.iter().enumerate() {
            for (row, &(b, other)) in rests.iter().enumerate().skip(column) {
                // The rows sum to zero, so Σ (x - r)(x - r)ᵀ = XᵀX + n r rᵀ.
                scatter[(a.max(b), a.min(b))] =
                    ordered[(row, column)] - rest * other * self.rows as f64;
            }
        }
        Ok(scatter)
    }

    /// Each feature with its median in a sample, if most cells equal theirs, as the blank pixels of
    /// digits do. Those that leave it least often come first.
    fn prevailing_values(&self) -> Option<Vec<(usize, f64)>> {
        const SAMPLE: usize = 31;
        let mut sample = vec![vec![0.0; self.features]; SAMPLE];
        sample
            .iter_mut()
            .enumerate()
            .for_each(|(at, row)| (self.read)(at * self.rows / SAMPLE, row));
        let survey = |feature: usize| {
            let mut values: [f64; SAMPLE] = std::array::from_fn(|at| sample[at][feature]);
            values.sort_by(f64::total_cmp);
            let median = values[SAMPLE / 2];
            (values.iter().filter(|&&value| value != median).count(), (feature, median))
        };
        let mut surveyed: Vec<_> = (0..self.features).map(survey).collect();
        surveyed.sort_by_key(|it| it.0);
        let (departures, rests): (Vec<_>, _) = surveyed.into_iter().unzip();
        (2 * departures.iter().sum::<usize>() < SAMPLE * self.features).then_some(rests)
    }
}

/// Adds `blockᵀ block` to the upper triangle of `sum`, and passes over the zeros.
struct Upper<'a> {
    block: &'a Matrix,
    sum: &'a mut Matrix,
}

impl pulp::WithSimd for Upper<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (block, mut by_row, mut by_column) = (self.block, Vec::new(), Vec::new());
        kernels::find_masks(simd, block, &mut by_row, &mut by_column);
        let parts = [SparseColumns { values: block, masks: &by_column, wide: block }];
        for first in (0..block.width()).step_by(WORD) {
            kernels::outer_sparse(
                simd,
                &parts,
                None,
                first..block.width().min(first + WORD),
                first / S::F32_LANES,
                self.sum,
            );
        }
    }
}
