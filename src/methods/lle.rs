//! Locally linear embedding (Roweis and Saul 2000), with scikit-learn's regularisation and scale.
//!
//! With `W` the weights that rebuild each row from its neighbours and `A = I - W`, the codes are
//! the least eigenvectors of `M = AᵀA`, after the constant one.

use super::spectrum::Spectrum;
use super::subspace::{SubspaceIteration, SubspaceRound};
use crate::kernels::{self, Matrix};
use crate::util::memory;
use crate::util::neighbors::Neighbor;
use crate::util::workers::Progress;
use anyhow::{Result, anyhow, ensure};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::solvers::Solve;
use faer::sparse::linalg::cholesky::{
    SymbolicCholesky, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::sparse::linalg::matmul::sparse_sparse_matmul;
use faer::sparse::{SparseColMat, Triplet};
use faer::{Col, Conj, Mat, MatRef, Par, Side};
use ndarray::Array2;
use rayon::prelude::*;
use std::collections::HashSet;

const REGULARIZATION: f64 = 1e-3;
/// With up to this many entries a row, `M`'s Cholesky factor is quicker than iterating.
const CHEAP_FILL: usize = 1300;
/// The most entries of a factor.
const MAX_FACTOR: usize = 200_000_000;

/// The size of an entry of a sparse matrix: its index and its value.
const ENTRY_BYTES: usize = size_of::<u32>() + size_of::<f64>();
const ADVICE: &str = "lower model.neighbors, or give fewer rows";

/// The weights, which sum to 1, with which `neighbors` among `points` best rebuild `row`.
pub fn barycentre(row: &[f32], points: &Matrix, neighbors: &[Neighbor]) -> Vec<f64> {
    struct Gram<'a>(&'a Matrix);
    impl pulp::WithSimd for Gram<'_> {
        type Output = Matrix;
        #[inline(always)]
        fn with_simd<S: pulp::Simd>(self, simd: S) -> Matrix {
            let mut products = Matrix::zeros(0, self.0.rows());
            kernels::contract(simd, self.0, self.0, &mut products, &[]);
            products
        }
    }
    let count = neighbors.len();
    let mut offsets = Matrix::zeros(neighbors.len(), row.len());
    for (position, neighbor) in neighbors.iter().enumerate() {
        let pairs = points.row(neighbor.point as usize).iter().zip(row);
        for (offset, (neighbor_value, value)) in offsets.row_mut(position).iter_mut().zip(pairs) {
            *offset = neighbor_value - value;
        }
    }
    let gram = kernels::arch().dispatch(Gram(&offsets));
    let trace: f64 = (0..count).map(|index| f64::from(gram.row(index)[index])).sum();
    let ridge = REGULARIZATION * if trace > 0.0 { trace } else { 1.0 };
    let system = Mat::from_fn(count, count, |a, b| {
        f64::from(gram.row(a)[b]) + if a == b { ridge } else { 0.0 }
    });
    let ones = Col::<f64>::ones(count);
    let weights = system.llt(Side::Lower).map_or(ones.clone(), |factor| factor.solve(&ones));
    let total = weights.sum();
    weights.iter().map(|weight| weight / total).collect()
}

/// `[points, dim]`, with columns of length 1. `neighbors` has `count` for each point.
pub fn embed(
    points: &Matrix,
    neighbors: &[Neighbor],
    count: usize,
    dim: usize,
    progress: &Progress,
) -> Result<Array2<f32>> {
    let job = format!("LLE with {count} neighbours");
    // Each entry of `A` is held as a triplet, twice while those are sorted, and then in both
    // orders.
    let entry_bytes = 2 * size_of::<Triplet<u32, u32, f64>>() + 2 * ENTRY_BYTES;
    memory::check(&job, entry_bytes * points.rows() * (count + 1), ADVICE)?;
    let entries = |(row, nearest): (usize, &[Neighbor])| {
        let weights = barycentre(points.row(row), points, nearest).into_iter().zip(nearest);
        let others =
            weights.map(|(weight, neighbor)| Triplet::new(row as u32, neighbor.point, -weight));
        Vec::from_iter(others.chain([Triplet::new(row as u32, row as u32, 1.0)]))
    };
    let size = points.rows();
    let entries: Vec<_> = neighbors.par_chunks(count).enumerate().flat_map_iter(entries).collect();
    let residual = SparseColMat::<u32, f64>::try_new_from_triplets(size, size, &entries)?;
    let solver =
        Solver { transposed: residual.transpose().to_col_major()?, residual, dim, progress };
    memory::check(&job, ENTRY_BYTES * solver.estimated_entries(), ADVICE)?;
    let cost =
        sparse_sparse_matmul(solver.transposed.as_ref(), solver.residual.as_ref(), 1.0, Par::Seq)?;
    let pattern = factorize_symbolic_cholesky(
        cost.symbolic(),
        Side::Lower,
        SymmetricOrdering::Amd,
        Default::default(),
    );
    // Rows on a manifold of few dimensions have a sparse factor and tiny eigenvalues. In many
    // dimensions the factor fills up, but the eigenvalues are large enough to iterate towards.
    let pattern = pattern.ok().filter(|pattern| pattern.len_val() <= MAX_FACTOR);
    let spectrum = match pattern {
        Some(pattern) if pattern.len_val() <= CHEAP_FILL * size => {
            solver.by_inverse(cost, &pattern)?
        }
        // The factor is costly but possible, so iterating gets only a short try.
        Some(pattern) => match solver.by_filter(12)? {
            (spectrum, true) => spectrum,
            (_, false) => solver.by_inverse(cost, &pattern)?,
        },
        None => {
            let (spectrum, settled) = solver.by_filter(500)?;
            ensure!(
                settled,
                "LLE's eigenvectors did not settle; raise model.neighbors, or give fewer rows"
            );
            spectrum
        }
    };
    Ok(Array2::from_shape_fn((size, dim), |index| spectrum.vectors[index] as f32))
}

/// Finds the least eigenvectors of `M`, as the largest of `-M`.
struct Solver<'a> {
    /// `A`.
    residual: SparseColMat<u32, f64>,
    transposed: SparseColMat<u32, f64>,
    dim: usize,
    progress: &'a Progress,
}

/// Eight columns of a basis, which a sparse product takes as one vector.
type ColumnBlock = Vec<[f64; 8]>;

fn column_blocks(basis: MatRef<f64>) -> Vec<ColumnBlock> {
    let cell = |row, column| if column < basis.ncols() { basis[(row, column)] } else { 0.0 };
    let block = |first| {
        (0..basis.nrows()).map(|row| std::array::from_fn(|lane| cell(row, first + lane))).collect()
    };
    (0..basis.ncols()).step_by(8).map(block).collect()
}

fn joined(column_blocks: &[ColumnBlock], width: usize) -> Mat<f64> {
    Mat::from_fn(column_blocks[0].len(), width, |row, column| {
        column_blocks[column / 8][row][column % 8]
    })
}

/// Calls `store` with each row of `matrixᵀ block`, and that row of `out`.
#[inline(always)]
fn multiply(
    matrix: &SparseColMat<u32, f64>,
    block: &ColumnBlock,
    out: &mut ColumnBlock,
    store: impl Fn(usize, [f64; 8], &mut [f64; 8]),
) {
    crate::kernels::vectorised(
        #[inline(always)]
        || {
            for (column, out) in out.iter_mut().enumerate() {
                let mut sum = [0.0; 8];
                for (&row, value) in
                    matrix.row_idx_of_col_raw(column).iter().zip(matrix.val_of_col(column))
                {
                    sum = std::array::from_fn(|lane| sum[lane] + value * block[row as usize][lane]);
                }
                store(column, sum, out);
            }
        },
    );
}

impl Solver<'_> {
    /// The entries of `M`, from a sample of its columns. Two points have one if they share a row of
    /// `A`.
    fn estimated_entries(&self) -> usize {
        let size = self.residual.ncols();
        let entries = |&column: &usize| {
            let rows = self.residual.row_idx_of_col(column);
            let points = rows.flat_map(|row| self.transposed.row_idx_of_col(row));
            points.collect::<HashSet<_>>().len()
        };
        let sample = crate::data::spread(size, 64);
        sample.iter().map(entries).sum::<usize>() * size / sample.len()
    }

    /// `-Qᵀ M Q`, from `A Q`, which keeps the digits of tiny eigenvalues.
    fn projected(&self, basis: MatRef<f64>) -> Mat<f64> {
        let image = &self.residual * basis;
        -(image.transpose() * &image)
    }

    fn subspace(&self, max_rounds: usize) -> SubspaceIteration {
        SubspaceIteration {
            size: self.residual.nrows(),
            count: self.dim,
            spare: self.dim / 2 + 8,
            tolerance: 1e-22,
            max_rounds,
        }
    }

    /// Inverse iteration with the Cholesky factor of `cost`, which is `M`. `pattern` tells where
    /// the factor's entries are.
    fn by_inverse(
        &self,
        mut cost: SparseColMat<u32, f64>,
        pattern: &SymbolicCholesky<u32>,
    ) -> Result<Spectrum> {
        memory::check("LLE's Cholesky factor", size_of::<f64>() * pattern.len_val(), ADVICE)?;
        // M is singular, so it is shifted by a little more than its rounding.
        let shift = 1e-14 * cost.val().iter().copied().fold(0.0, f64::max);
        for index in 0..cost.nrows() {
            cost[(index, index)] += shift;
        }
        let mut values = vec![0.0; pattern.len_val()];
        let par = Par::rayon(0);
        let mut space =
            MemBuffer::new(pattern.factorize_numeric_llt_scratch::<f64>(par, Default::default()));
        let factor = pattern
            .factorize_numeric_llt(
                &mut values,
                cost.as_ref(),
                Side::Lower,
                Default::default(),
                par,
                MemStack::new(&mut space),
                Default::default(),
            )
            .map_err(|_| anyhow!("LLE's matrix is too near singular; raise model.neighbors"))?;
        let found = self.subspace(60).largest(|basis, _| {
            self.progress.advance(0)?;
            let mut next = basis.to_owned();
            let mut space =
                MemBuffer::new(pattern.solve_in_place_scratch::<f64>(basis.ncols(), Par::Seq));
            factor.solve_in_place_with_conj(
                Conj::No,
                next.as_mut(),
                Par::Seq,
                MemStack::new(&mut space),
            );
            Ok(SubspaceRound { projected: self.projected(basis), next })
        });
        // What has not settled by then is a tie among eigenvalues, where any choice is as good.
        Ok(found?.0)
    }

    /// Chebyshev filtering: a polynomial of `M` that stays within ±1 above the basis's eigenvalues,
    /// and grows quickly below.
    fn by_filter(&self, max_rounds: usize) -> Result<(Spectrum, bool)> {
        let top = 1.2 * self.largest_eigenvalue();
        SubspaceIteration { tolerance: 1e-14, ..self.subspace(max_rounds) }.largest(
            |basis, values| {
                self.progress.advance(0)?;
                // The polynomial damps the eigenvalues from `cut` to `top`.
                let cut = values
                    .last()
                    .map_or(0.01 * top, |least| (-least).clamp(1e-12 * top, 0.5 * top));
                let degree = (4.0 * (top / cut).sqrt()).min(400.0) as usize;
                let centre = (top + cut) / 2.0;
                let radius = (top - cut) / 2.0;
                let filter = |mut current: ColumnBlock| {
                    let mut previous = vec![[0.0; 8]; current.len()];
                    let mut residuals = current.clone();
                    // `T(k+1) = 2 x T(k) - T(k-1)`, with `x = (centre - M) / radius`.
                    for order in 0..degree {
                        let gain = if order == 0 { 1.0 } else { 2.0 } / radius;
                        multiply(&self.transposed, &current, &mut residuals, |_, sum, out| {
                            *out = sum
                        });
                        multiply(&self.residual, &residuals, &mut previous, |row, sum, out| {
                            *out = std::array::from_fn(|lane| {
                                gain * (centre * current[row][lane] - sum[lane]) - out[lane]
                            });
                        });
                        std::mem::swap(&mut previous, &mut current);
                    }
                    current
                };
                let filtered: Vec<_> = column_blocks(basis).into_par_iter().map(filter).collect();
                Ok(SubspaceRound {
                    projected: self.projected(basis),
                    next: joined(&filtered, basis.ncols()),
                })
            },
        )
    }

    /// The largest eigenvalue of `M`, by power iteration.
    fn largest_eigenvalue(&self) -> f64 {
        let mut rng = crate::util::rng::Rng::new(0);
        let mut vector =
            Mat::from_fn(self.residual.nrows(), 1, |_, _| f64::from(rng.symmetric(1.0)));
        let mut length = 1.0;
        for _ in 0..50 {
            vector = &self.transposed * (&self.residual * &vector) / length;
            length = vector.norm_l2();
        }
        length
    }
}
