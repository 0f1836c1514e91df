//! The leading eigenvectors of a covariance matrix, by the solver that suits the data's shape.

use crate::util::rng::Rng;
use crate::util::workers::Progress;
use anyhow::{Result, anyhow};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Mat, MatRef, Par, Side};
use rayon::prelude::*;

/// The largest symmetric matrix that is decomposed outright.
const MAX_DIRECT: usize = 3000;

/// The most features whose products are taken on one thread.
const MAX_NARROW: usize = 256;
/// Fewer cells are read by one thread, and stay in its cache.
const MIN_SHARED_CELLS: usize = 1 << 14;
/// The most cells that are copied, to multiply the rows with each other.
const MAX_COPIED: usize = 1 << 26;
/// From this many multiplications on, the products of 32-bit rows are taken in 32 bits.
const MIN_SINGLE_WORK: usize = 2_000_000_000;

/// A centred matrix `X`, of which a few rows are in memory at a time.
pub struct Centred<'a> {
    pub rows: usize,
    pub features: usize,
    /// Writes one row.
    pub read: &'a (dyn Fn(usize, &mut [f64]) + Sync),
    /// Whether the rows were 32-bit numbers before they were centred.
    pub single: bool,
    pub progress: &'a Progress,
}

/// Of `XᵀX`, largest first.
pub struct Spectrum {
    pub values: Vec<f64>,
    /// `[features, count]`. A column is zero where the rows span no more directions.
    pub vectors: Mat<f64>,
}

impl Centred<'_> {
    pub fn spectrum(&self, count: usize) -> Result<Spectrum> {
        let smaller = self.rows.min(self.features);
        let is_bulky = self.rows < self.features && self.rows * self.features > MAX_COPIED;
        let check_memory = |cells: usize| {
            let job = format!("decomposing {} rows of {} features", self.rows, self.features);
            crate::util::memory::check(
                &job,
                size_of::<f64>() * cells,
                "give fewer columns or codes",
            )
        };
        // An eigendecomposition holds its matrix, the vectors, and workspace as large as three more.
        if smaller > (4 * count).max(if is_bulky { 0 } else { MAX_DIRECT }) {
            check_memory(4 * self.features * (2 * count + 16))?;
            self.by_iteration(count)
        } else if self.features <= self.rows.max(256) {
            check_memory(5 * self.features.pow(2))?;
            self.by_covariance(count)
        } else {
            check_memory(5 * self.rows.pow(2) + self.features * (self.rows + count))?;
            self.by_gram(count)
        }
    }

    /// Calls `visit` with the transpose of each block of `size` rows, and the block's first row.
    fn blocks(&self, size: usize, mut visit: impl FnMut(MatRef<f64>, usize)) -> Result<()> {
        let size = size.min(self.rows);
        let mut buffer = vec![0.0; size * self.features];
        for first in (0..self.rows).step_by(size) {
            self.progress.advance(0)?;
            let count = size.min(self.rows - first);
            let block = &mut buffer[..count * self.features];
            let rows = block
                .par_chunks_mut(self.features)
                .with_min_len(MIN_SHARED_CELLS / self.features + 1);
            rows.enumerate().for_each(|(at, row)| (self.read)(first + at, row));
            visit(MatRef::from_column_major_slice(block, self.features, count), first);
        }
        Ok(())
    }

    fn block_size(&self) -> usize {
        ((1 << 19) / self.features).max(((1 << 24) / self.features).min(256))
    }

    /// The spectrum of a 32-bit `product` of `size`, where that saves time and its digits suffice.
    fn in_single(
        &self,
        size: usize,
        count: usize,
        product: impl FnOnce() -> Result<Mat<f64>>,
    ) -> Result<Option<Spectrum>> {
        if !self.single || self.rows * self.features * size < MIN_SINGLE_WORK {
            return Ok(None);
        }
        // Squares of values near the limit of 32 bits overflow, and tiny ones vanish.
        let Some(matrix) =
            Some(product()?).filter(|it| (1e-20..f64::INFINITY).contains(&it.norm_l1()))
        else {
            return Ok(None);
        };
        // With all the axes, none is chosen by its eigenvalue.
        let is_resolved =
            |it: &Spectrum| count == self.features || it.values[count - 1] > 1e-4 * it.values[0];
        Ok(Some(leading(matrix.as_ref(), count)?).filter(is_resolved))
    }

    fn by_covariance(&self, count: usize) -> Result<Spectrum> {
        if let Some(spectrum) = self.in_single(self.features, count, || self.single_scatter())? {
            return Ok(spectrum);
        }
        leading(self.scatter()?.as_ref(), count)
    }

    /// The lower triangle of `XᵀX`.
    pub fn scatter(&self) -> Result<Mat<f64>> {
        if self.features > MAX_NARROW {
            return self.scatter_by(self.block_size(), Par::rayon(0));
        }
        // A small product cannot be shared, so the rows are: in parts that the threads do not change.
        let size = self.rows.div_ceil(32).max(512);
        let part = |first: usize| {
            let read = &|at: usize, out: &mut [f64]| (self.read)(first + at, out);
            Centred { rows: size.min(self.rows - first), read, ..*self }
                .scatter_by(MIN_SHARED_CELLS / self.features, Par::Seq)
        };
        let parts: Vec<_> =
            (0..self.rows).into_par_iter().step_by(size).map(part).collect::<Result<_>>()?;
        Ok(parts.into_iter().fold(Mat::zeros(self.features, self.features), |sum, part| sum + part))
    }

    fn scatter_by(&self, block_size: usize, par: Par) -> Result<Mat<f64>> {
        let mut scatter = Mat::zeros(self.features, self.features);
        self.blocks(block_size, |block, _| add_outer(&mut scatter, block, par))?;
        Ok(scatter)
    }

    /// For fewer rows than features: `XXᵀ u = λu` gives the axis `Xᵀu / √λ`.
    fn by_gram(&self, count: usize) -> Result<Spectrum> {
        let mut cells = Vec::new();
        let gram = || {
            cells = self.single_rows();
            self.single_gram(MatRef::from_row_major_slice(&cells, self.rows, self.features))
        };
        if let Some(Spectrum { values, vectors }) =
            if count < self.rows { self.in_single(self.rows, count, gram)? } else { None }
        {
            let weights = Mat::from_fn(self.rows, count, |row, at| {
                (vectors[(row, at)] / values[at].sqrt()) as f32
            });
            let axes = MatRef::from_column_major_slice(&cells, self.features, self.rows) * weights;
            return Ok(Spectrum {
                values,
                vectors: Mat::from_fn(self.features, count, |row, at| axes[(row, at)].into()),
            });
        }
        drop(cells);
        let mut result = Err(anyhow!("no rows"));
        self.blocks(self.rows, |whole, _| {
            let mut gram = Mat::zeros(self.rows, self.rows);
            add_outer(&mut gram, whole.transpose(), Par::rayon(0));
            result = leading(gram.as_ref(), count).map(|Spectrum { values, vectors }| {
                let mut vectors = whole * vectors;
                for (axis, &value) in vectors.col_iter_mut().zip(&values) {
                    let factor = if value > 1e-13 * values[0] { value.sqrt().recip() } else { 0.0 };
                    axis.iter_mut().for_each(|entry| *entry *= factor);
                }
                Spectrum { values, vectors }
            });
        })?;
        result
    }

    /// Subspace iteration, until a pass gains under a millionth of the variance that it has found.
    fn by_iteration(&self, count: usize) -> Result<Spectrum> {
        const MAX_PASSES: usize = 40;
        let width = 2 * count + 16;
        let mut rng = Rng::new(0);
        let mut image = Mat::from_fn(self.features, width, |_, _| f64::from(rng.symmetric(1.0)));
        let mut found = 0.0;
        for pass in 1.. {
            let basis = image.qr().compute_thin_Q();
            image.fill(0.0);
            self.blocks(self.block_size(), |block, _| {
                let codes = block.transpose() * &basis;
                matmul(&mut image, Accum::Add, block, &codes, 1.0, Par::rayon(0));
            })?;
            let Spectrum { values, vectors } =
                leading((basis.transpose() * &image).as_ref(), count)?;
            let total: f64 = values.iter().sum();
            if total - found <= 1e-6 * total || pass == MAX_PASSES {
                return Ok(Spectrum { values, vectors: basis * vectors });
            }
            found = total;
        }
        unreachable!("the last pass returns")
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

/// Makes the largest entry positive, as scikit-learn does. Gives the factor.
pub fn fix_sign(axis: &mut [f64]) -> f64 {
    // Of entries that are equal but for rounding, the first decides.
    let largest = axis.iter().fold(0.0, |most: f64, entry| most.max(entry.abs()));
    let sign = axis
        .iter()
        .find(|entry| entry.abs() >= largest * (1.0 - 1e-9))
        .map_or(1.0, |entry| entry.signum());
    axis.iter_mut().for_each(|entry| *entry *= sign);
    sign
}

/// From the lower triangle. Past the matrix's size, values and vectors are zero.
pub fn leading(matrix: MatRef<f64>, count: usize) -> Result<Spectrum> {
    let eigen =
        matrix.self_adjoint_eigen(Side::Lower).map_err(|why| anyhow!("PCA failed: {why:?}"))?;
    let source = |at: usize| matrix.nrows().checked_sub(at + 1);
    let values = (0..count).map(|at| source(at).map_or(0.0, |at| eigen.S()[at].max(0.0))).collect();
    let vectors = Mat::from_fn(matrix.nrows(), count, |row, at| {
        source(at).map_or(0.0, |at| eigen.U()[(row, at)])
    });
    Ok(Spectrum { values, vectors })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_solvers_agree() {
        let mut rng = Rng::new(1);
        let data = Mat::from_fn(90, 70, |_, column| {
            f64::from(rng.symmetric(1.0)) * 0.8_f64.powi(column as i32)
        });
        let read = |row: usize, out: &mut [f64]| {
            out.iter_mut().zip(data.row(row).iter()).for_each(|(to, from)| *to = *from)
        };
        let centred = Centred {
            rows: 90,
            features: 70,
            read: &read,
            single: false,
            progress: &Progress::default(),
        };
        let exact = centred.by_covariance(4).unwrap();
        for other in [centred.by_gram(4).unwrap(), centred.by_iteration(4).unwrap()] {
            let overlap = exact.vectors.transpose() * &other.vectors;
            for at in 0..4 {
                assert!((other.values[at] / exact.values[at] - 1.0).abs() < 1e-8);
                assert!((overlap[(at, at)].abs() - 1.0).abs() < 1e-8);
            }
        }
    }
}
