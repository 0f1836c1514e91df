//! The leading eigenvectors of a covariance matrix, by the solver that suits the data's shape.

use super::centred::{CentredMatrix, add_outer};
use crate::util::rng::Rng;
use anyhow::{Result, anyhow};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par, Side};

/// The largest symmetric matrix that is decomposed outright.
const MAX_DIRECT: usize = 3000;
/// The most cells that are copied, to multiply the rows with each other.
const MAX_COPIED: usize = 1 << 26;
/// From this many multiplications on, the products of 32-bit rows are taken in 32 bits.
const MIN_F32_WORK: usize = 2_000_000_000;

/// The leading eigenvalues of a symmetric matrix, largest first, and their eigenvectors.
pub struct Spectrum {
    pub values: Vec<f64>,
    /// `[features, count]`. A column is zero where the rows span no more directions.
    pub vectors: Mat<f64>,
}

impl CentredMatrix<'_> {
    /// The first `count` eigenpairs of `XᵀX`.
    pub fn spectrum(&self, count: usize) -> Result<Spectrum> {
        let shorter_side = self.rows.min(self.features);
        let is_too_large_to_copy =
            self.rows < self.features && self.rows * self.features > MAX_COPIED;
        let check_memory = |cells: usize| {
            let job = format!("decomposing {} rows of {} features", self.rows, self.features);
            crate::util::memory::check(
                &job,
                size_of::<f64>() * cells,
                "give fewer columns or codes",
            )
        };
        // An eigendecomposition holds its matrix, the vectors, and workspace as large as three
        // more.
        let max_direct = if is_too_large_to_copy { 0 } else { MAX_DIRECT };
        if shorter_side > (4 * count).max(max_direct) {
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

    /// The spectrum of `product`, a `[size, size]` matrix that is summed in f32. `None` where that
    /// saves no time, or where its digits do not suffice.
    fn try_in_f32(
        &self,
        size: usize,
        count: usize,
        product: impl FnOnce() -> Result<Mat<f64>>,
    ) -> Result<Option<Spectrum>> {
        if !self.is_f32 || self.rows * self.features * size < MIN_F32_WORK {
            return Ok(None);
        }
        let matrix = product()?;
        // Squares of values near the limit of 32 bits overflow, and tiny ones vanish.
        if !(1e-20..f64::INFINITY).contains(&matrix.norm_l1()) {
            return Ok(None);
        }
        let spectrum = leading(matrix.as_ref(), count)?;
        // The last axis must stand out from the rounding, unless all axes are taken anyway.
        let is_resolved =
            count == self.features || spectrum.values[count - 1] > 1e-4 * spectrum.values[0];
        Ok(is_resolved.then_some(spectrum))
    }

    /// For at least as many rows as features: decomposes `XᵀX` itself.
    fn by_covariance(&self, count: usize) -> Result<Spectrum> {
        if let Some(spectrum) = self.try_in_f32(self.features, count, || self.scatter_in_f32())? {
            return Ok(spectrum);
        }
        leading(self.scatter()?.as_ref(), count)
    }

    /// For fewer rows than features: `XXᵀ u = λu` gives the axis `Xᵀu / √λ`.
    fn by_gram(&self, count: usize) -> Result<Spectrum> {
        let mut cells = Vec::new();
        let gram = || {
            cells = self.rows_in_f32();
            self.gram_in_f32(MatRef::from_row_major_slice(&cells, self.rows, self.features))
        };
        if count < self.rows
            && let Some(Spectrum { values, vectors }) = self.try_in_f32(self.rows, count, gram)?
        {
            let weights = Mat::from_fn(self.rows, count, |row, axis| {
                (vectors[(row, axis)] / values[axis].sqrt()) as f32
            });
            let axes = MatRef::from_column_major_slice(&cells, self.features, self.rows) * weights;
            let vectors =
                Mat::from_fn(self.features, count, |feature, axis| axes[(feature, axis)].into());
            return Ok(Spectrum { values, vectors });
        }
        drop(cells);
        let mut result = Err(anyhow!("no rows"));
        // One block holds all rows.
        self.for_each_block(self.rows, |whole| {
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
        // `XᵀX` times the basis, which at first is random.
        let mut image = Mat::from_fn(self.features, width, |_, _| f64::from(rng.symmetric(1.0)));
        let mut found = 0.0;
        for pass in 1.. {
            let basis = image.qr().compute_thin_Q();
            image.fill(0.0);
            self.for_each_block(self.block_size(), |block| {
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

/// The first `count` eigenpairs of the symmetric matrix with this lower triangle. Past the matrix's
/// size, values and vectors are zero.
pub fn leading(matrix: MatRef<f64>, count: usize) -> Result<Spectrum> {
    let eigen =
        matrix.self_adjoint_eigen(Side::Lower).map_err(|why| anyhow!("PCA failed: {why:?}"))?;
    // faer gives the smallest first.
    let position = |axis: usize| matrix.nrows().checked_sub(axis + 1);
    let value = |axis| position(axis).map_or(0.0, |position| eigen.S()[position].max(0.0));
    let entry = |row, axis| position(axis).map_or(0.0, |position| eigen.U()[(row, position)]);
    let values = (0..count).map(value).collect();
    let vectors = Mat::from_fn(matrix.nrows(), count, entry);
    Ok(Spectrum { values, vectors })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::workers::Progress;

    #[test]
    fn the_three_solvers_agree() {
        let mut rng = Rng::new(1);
        let data = Mat::from_fn(90, 70, |_, column| {
            f64::from(rng.symmetric(1.0)) * 0.8_f64.powi(column as i32)
        });
        let read = |row: usize, out: &mut [f64]| {
            out.iter_mut().zip(data.row(row).iter()).for_each(|(to, from)| *to = *from)
        };
        let centred = CentredMatrix {
            rows: 90,
            features: 70,
            read: &read,
            is_f32: false,
            progress: &Progress::default(),
        };
        let exact = centred.by_covariance(4).unwrap();
        for other in [centred.by_gram(4).unwrap(), centred.by_iteration(4).unwrap()] {
            let overlap = exact.vectors.transpose() * &other.vectors;
            for axis in 0..4 {
                assert!((other.values[axis] / exact.values[axis] - 1.0).abs() < 1e-8);
                assert!((overlap[(axis, axis)].abs() - 1.0).abs() < 1e-8);
            }
        }
    }
}
