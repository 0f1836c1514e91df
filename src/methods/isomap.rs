//! Isomap (Tenenbaum et al. 2000): classical scaling of the distances along the neighbour graph.
//!
//! Only the distances to the *landmarks* are used (de Silva and Tenenbaum 2003). Where every row is
//! one, that is Isomap itself.

use super::subspace::{Advance, Subspace};
use crate::kernels::Matrix;
use crate::util::memory;
use crate::util::neighbors::{Graph, Neighbor, SOURCES};
use crate::util::workers::{self, Progress};
use anyhow::Result;
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use ndarray::{Array1, Array2, aview_mut1};
use rayon::prelude::*;
use std::sync::OnceLock;

pub struct Isomap {
    pub graph: Graph,
    pub landmarks: Vec<u32>,
    /// `[dim, landmarks]`. A row's code is this times its squared distances, less `offset`.
    pub projection: Array2<f64>,
    pub offset: Array1<f64>,
    /// From each row to each run of landmarks. It is not saved, since it is large and soon found again.
    distances: OnceLock<Vec<Matrix>>,
}

impl Isomap {
    pub fn new(
        graph: Graph,
        landmarks: Vec<u32>,
        projection: Array2<f64>,
        offset: Array1<f64>,
    ) -> Self {
        Self { graph, landmarks, projection, offset, distances: OnceLock::new() }
    }

    /// `graph` must be connected.
    pub fn fit(graph: Graph, landmarks: Vec<u32>, dim: usize, progress: &Progress) -> Result<Self> {
        let (size, distances) = (landmarks.len(), distances(&graph, &landmarks, progress)?);
        // The landmarks' squared distances from each other, times `basis`.
        let times = |basis: MatRef<f64>| {
            let part = |squares: &mut Vec<f64>, table: &Matrix| {
                squares.clear();
                landmarks.iter().for_each(|&row| {
                    squares.extend(
                        table.row(row as usize).iter().map(|&it| f64::from(it) * f64::from(it)),
                    )
                });
                let mut rows = Mat::zeros(table.width(), basis.ncols());
                matmul(
                    &mut rows,
                    Accum::Replace,
                    MatRef::from_column_major_slice(squares, table.width(), size),
                    basis,
                    1.0,
                    Par::Seq,
                );
                rows
            };
            let parts: Vec<_> = distances.par_iter().map_init(Vec::new, part).collect();
            Mat::from_fn(size, basis.ncols(), |row, column| {
                parts[row / SOURCES][(row % SOURCES, column)]
            })
        };
        let mean_squares = times(Mat::full(size, 1, (size as f64).recip()).as_ref());
        // The iteration also finds negative eigenvalues, about as many, and they need room.
        let subspace = Subspace {
            size,
            count: dim,
            spare: 2 * dim + 8,
            floor: 1e-12 * mean_squares.sum(),
            max_rounds: 200,
        };
        let (spectrum, settled) = subspace.largest(|basis, _| {
            progress.advance(0)?;
            let next = times(basis) * -0.5;
            Ok(Advance { projected: basis.transpose() * &next, next })
        })?;
        if !settled {
            workers::warn(format!(
                "the last of Isomap's {dim} codes have not settled, and may be inexact"
            ));
        }
        // Distances along a graph need not fit a flat space, and then some eigenvalues are negative.
        let gain = |axis: usize| {
            if spectrum.values[axis] > 1e-12 * spectrum.values[0].abs() {
                -0.5 / spectrum.values[axis].sqrt()
            } else {
                0.0
            }
        };
        let projection = Array2::from_shape_fn((dim, size), |(axis, at)| {
            spectrum.vectors[(at, axis)] * gain(axis)
        });
        let offset = projection.dot(&ndarray::aview1(mean_squares.col_as_slice(0)));
        Ok(Self { graph, landmarks, projection, offset, distances: distances.into() })
    }

    /// Call it before [`Self::place`], and not from several threads of one pool.
    pub fn prepare(&self) -> Result<()> {
        if self.distances.get().is_none() {
            self.distances.set(distances(&self.graph, &self.landmarks, &Progress::default())?).ok();
        }
        Ok(())
    }

    /// The code of a row that joins the graph at `neighbors`.
    pub fn place(&self, neighbors: &[Neighbor], code: &mut [f32]) {
        let mut reach = vec![f32::INFINITY; self.landmarks.len()];
        for neighbor in neighbors {
            for (own, table) in
                reach.chunks_mut(SOURCES).zip(self.distances.get().into_iter().flatten())
            {
                let step = neighbor.square.sqrt();
                for (own, theirs) in own.iter_mut().zip(table.row(neighbor.point as usize)) {
                    *own = if theirs + step < *own { theirs + step } else { *own };
                }
            }
        }
        let squares: Array1<f64> =
            reach.into_iter().map(|it| f64::from(it) * f64::from(it)).collect();
        aview_mut1(code)
            .assign(&(self.projection.dot(&squares) - &self.offset).mapv(|it| it as f32));
    }
}

fn distances(graph: &Graph, landmarks: &[u32], progress: &Progress) -> Result<Vec<Matrix>> {
    let job = format!("Isomap with {} landmarks", landmarks.len());
    let bytes = size_of::<f32>() * graph.size() * landmarks.len();
    memory::check(&job, bytes, "fit it with fewer model.landmarks")?;
    progress.plan(landmarks.len().div_ceil(SOURCES));
    landmarks
        .par_chunks(SOURCES)
        .map(|sources| progress.advance(1).map(|()| graph.distances(sources)))
        .collect()
}
