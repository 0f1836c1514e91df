//! The extreme eigenvectors of a matrix that is too large to decompose, by subspace iteration.

use super::spectrum::{Spectrum, fix_sign};
use crate::util::rng::Rng;
use anyhow::{Result, anyhow};
use faer::{Mat, MatRef, Side};

/// The result of one round on an orthonormal basis `Q`.
pub struct SubspaceRound {
    /// `Qᵀ M Q`.
    pub projected: Mat<f64>,
    /// A basis that leans further towards the wanted eigenvectors.
    pub next: Mat<f64>,
}

/// The settings of the iteration for a symmetric matrix `M`.
pub struct SubspaceIteration {
    /// The number of rows of `M`.
    pub size: usize,
    /// The number of eigenpairs that are wanted.
    pub count: usize,
    /// Further vectors in the basis, which speed it up.
    pub spare: usize,
    /// Eigenvalues have settled when a round moves them by less than a billionth plus this.
    pub tolerance: f64,
    pub max_rounds: usize,
}

impl SubspaceIteration {
    /// The `count` largest eigenvalues of `M` among vectors that sum to zero, and whether they
    /// settled. `iterate` also gets the last round's estimates of all the basis's eigenvalues.
    pub fn largest(
        &self,
        mut iterate: impl FnMut(MatRef<f64>, &[f64]) -> Result<SubspaceRound>,
    ) -> Result<(Spectrum, bool)> {
        let mut rng = Rng::new(0);
        let width = (self.count + self.spare).next_multiple_of(8).min(self.size - 1);
        let mut next = Mat::from_fn(self.size, width, |_, _| f64::from(rng.symmetric(1.0)));
        let mut values = Vec::new();
        for round in 1.. {
            // The constant vector goes first, and is dropped.
            let with_constant = Mat::from_fn(self.size, width + 1, |row, column| {
                if column == 0 { 1.0 } else { next[(row, column - 1)] }
            });
            let orthonormal = with_constant.qr().compute_thin_Q();
            let basis = orthonormal.subcols(1, width);
            let step = iterate(basis, &values)?;
            let eigen = step
                .projected
                .self_adjoint_eigen(Side::Lower)
                .map_err(|why| anyhow!("the eigensolver failed: {why:?}"))?;
            let largest_first: Vec<f64> = eigen.S().column_vector().iter().rev().copied().collect();
            let before = std::mem::replace(&mut values, largest_first);
            let is_still =
                |(old, new): (&f64, &f64)| (new - old).abs() <= 1e-9 * new.abs() + self.tolerance;
            let settled = width + 1 == self.size
                || (round > 1 && before.iter().zip(&values).take(self.count).all(is_still));
            if settled || round == self.max_rounds {
                let mut vectors = basis * eigen.U().reverse_cols().subcols(0, self.count);
                for axis in 0..self.count {
                    fix_sign(vectors.col_as_slice_mut(axis));
                }
                values.truncate(self.count);
                return Ok((Spectrum { values, vectors }, settled));
            }
            next = step.next;
        }
        unreachable!("the last round returns")
    }
}
