//! The extreme eigenvectors of a matrix that is too large to decompose, by subspace iteration.

use super::spectrum::{Spectrum, fix_sign};
use crate::util::rng::Rng;
use anyhow::{Result, anyhow};
use faer::{Mat, MatRef, Side};

/// What a solver does with an orthonormal basis `Q`.
pub struct Advance {
    /// `Qᵀ M Q`.
    pub projected: Mat<f64>,
    /// A basis that leans further towards the wanted eigenvectors.
    pub next: Mat<f64>,
}

pub struct Subspace {
    pub size: usize,
    pub count: usize,
    /// Further vectors in the basis, which speed it up.
    pub spare: usize,
    /// Eigenvalues have settled when a round moves them by less than a billionth plus this.
    pub floor: f64,
    pub max_rounds: usize,
}

impl Subspace {
    /// The `count` largest eigenvalues of `M` among vectors that sum to zero, and whether they
    /// settled. `advance` also gets the last round's estimates of all the basis's eigenvalues.
    pub fn largest(
        &self,
        mut advance: impl FnMut(MatRef<f64>, &[f64]) -> Result<Advance>,
    ) -> Result<(Spectrum, bool)> {
        let (mut rng, width) =
            (Rng::new(0), (self.count + self.spare).next_multiple_of(8).min(self.size - 1));
        let (mut next, mut values) =
            (Mat::from_fn(self.size, width, |_, _| f64::from(rng.symmetric(1.0))), Vec::new());
        for round in 1.. {
            // The constant vector goes first, and is dropped.
            let whole =
                Mat::from_fn(
                    self.size,
                    width + 1,
                    |row, at| if at == 0 { 1.0 } else { next[(row, at - 1)] },
                )
                .qr()
                .compute_thin_Q();
            let basis = whole.subcols(1, width);
            let step = advance(basis, &values)?;
            let eigen = step
                .projected
                .self_adjoint_eigen(Side::Lower)
                .map_err(|why| anyhow!("the eigensolver failed: {why:?}"))?;
            let before = std::mem::replace(
                &mut values,
                eigen.S().column_vector().iter().rev().copied().collect::<Vec<f64>>(),
            );
            let is_still =
                |(old, new): (&f64, &f64)| (new - old).abs() <= 1e-9 * new.abs() + self.floor;
            let settled = width + 1 == self.size
                || (round > 1 && before.iter().zip(&values).take(self.count).all(is_still));
            if settled || round == self.max_rounds {
                let mut vectors = basis * eigen.U().reverse_cols().subcols(0, self.count);
                (0..self.count).for_each(|at| _ = fix_sign(vectors.col_as_slice_mut(at)));
                values.truncate(self.count);
                return Ok((Spectrum { values, vectors }, settled));
            }
            next = step.next;
        }
        unreachable!("the last round returns")
    }
}
