//! A centred data matrix that is read a block of rows at a time, and its scatter matrix.

use crate::util::workers::Progress;
use anyhow::Result;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

/// The most features whose products are taken on one thread.
const MAX_NARROW: usize = 256;
/// Fewer cells are read by one thread, and stay in its cache.
const MIN_SHARED_CELLS: usize = 1 << 14;

/// A matrix `X`, `[rows, features]`, whose columns have the mean zero. Only a few of its rows are
/// in memory at a time.
pub struct CentredMatrix<'a> {
    pub rows: usize,
    pub features: usize,
    /// Writes the row with this index.
    pub read: &'a (dyn Fn(usize, &mut [f64]) + Sync),
    /// Whether the rows were 32-bit numbers before they were centred.
    pub is_f32: bool,
    pub progress: &'a Progress,
}

impl CentredMatrix<'_> {
    /// Calls `visit` with each block of `size` rows, as `[features, rows]`.
    pub fn for_each_block(&self, size: usize, mut visit: impl FnMut(MatRef<f64>)) -> Result<()> {
        let size = size.min(self.rows);
        let mut buffer = vec![0.0; size * self.features];
        for first in (0..self.rows).step_by(size) {
            self.progress.advance(0)?;
            let count = size.min(self.rows - first);
            let block = &mut buffer[..count * self.features];
            let rows = block
                .par_chunks_mut(self.features)
                .with_min_len(MIN_SHARED_CELLS / self.features + 1);
            rows.enumerate().for_each(|(offset, row)| (self.read)(first + offset, row));
            visit(MatRef::from_column_major_slice(block, self.features, count));
        }
        Ok(())
    }

    /// The rows in a block: 4 MiB of them, but at least 256 unless those exceed 128 MiB.
    pub fn block_size(&self) -> usize {
        ((1 << 19) / self.features).max(((1 << 24) / self.features).min(256))
    }

    /// The lower triangle of `XᵀX`.
    pub fn scatter(&self) -> Result<Mat<f64>> {
        if self.features > MAX_NARROW {
            return self.scatter_in_blocks(self.block_size(), Par::rayon(0));
        }
        // A small product is not worth sharing among threads, so the rows are split instead. The
        // parts do not depend on the number of threads, and so neither does the sum.
        let size = self.rows.div_ceil(32).max(512);
        let part = |first: usize| {
            let read = &|offset: usize, out: &mut [f64]| (self.read)(first + offset, out);
            CentredMatrix { rows: size.min(self.rows - first), read, ..*self }
                .scatter_in_blocks(MIN_SHARED_CELLS / self.features, Par::Seq)
        };
        let parts: Vec<_> =
            (0..self.rows).into_par_iter().step_by(size).map(part).collect::<Result<_>>()?;
        Ok(parts.into_iter().fold(Mat::zeros(self.features, self.features), |sum, part| sum + part))
    }

    fn scatter_in_blocks(&self, block_size: usize, par: Par) -> Result<Mat<f64>> {
        let mut scatter = Mat::zeros(self.features, self.features);
        self.for_each_block(block_size, |block| add_outer(&mut scatter, block, par))?;
        Ok(scatter)
    }
}

/// `sum += block blockᵀ`, in the lower triangle.
pub(super) fn add_outer<T: faer::traits::ComplexField>(
    sum: &mut Mat<T>,
    block: MatRef<T>,
    par: Par,
) {
    use BlockStructure::{Rectangular, TriangularLower};
    triangular::matmul(
        sum,
        TriangularLower,
        Accum::Add,
        block,
        Rectangular,
        block.transpose(),
        Rectangular,
        T::one_impl(),
        par,
    );
}
