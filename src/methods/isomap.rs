//! Isomap (Tenenbaum et al. 2000): classical scaling of the distances along the neighbour graph.
//!
//! Only the distances to the *landmarks* are used (de Silva and Tenenbaum 2003). Where every row is
//! one, that is Isomap itself.

use super::subspace::{SubspaceIteration, SubspaceRound};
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

/// What a fitted Isomap needs to place new rows.
pub struct Isomap {
    pub graph: Graph,
    pub landmarks: Vec<u32>,
    /// `[dim, landmarks]`. A row's code is this times its squared distances, less `offset`.
    pub projection: Array2<f64>,
    pub offset: Array1<f64>,
    /// `[rows, SOURCES]` for each run of landmarks: the distances along the graph. They are not
    /// saved, since they are large and soon found again.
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
        let size = landmarks.len();
        let distances = distances(&graph, &landmarks, progress)?;
        // The landmarks' squared distances from each other, times `basis`.
        let squared_distances_times = |basis: MatRef<f64>| {
            let part = |squares: &mut Vec<f64>, table: &Matrix| {
                squares.clear();
                for &row in &landmarks {
                    let distances = table.row(row as usize).iter();
                    squares.extend(
                        distances.map(|&distance| f64::from(distance) * f64::from(distance)),
                    );
                }
                let mut rows = Mat::zeros(table.width(), basis.ncols());
                let squares = MatRef::from_column_major_slice(squares, table.width(), size);
                matmul(&mut rows, Accum::Replace, squares, basis, 1.0, Par::Seq);
                rows
            };
            let parts: Vec<_> = distances.par_iter().map_init(Vec::new, part).collect();
            Mat::from_fn(size, basis.ncols(), |row, column| {
                parts[row / SOURCES][(row % SOURCES, column)]
            })
        };
        let mean_squares =
            squared_distances_times(Mat::full(size, 1, (size as f64).recip()).as_ref());
        // The iteration also finds negative eigenvalues, about as many, and they need room.
        let subspace = SubspaceIteration {
            size,
            count: dim,
            spare: 2 * dim + 8,
            tolerance: 1e-12 * mean_squares.sum(),
            max_rounds: 200,
        };
        let (spectrum, settled) = subspace.largest(|basis, _| {
            progress.advance(0)?;
            // The basis is centred, so this is the doubly centred matrix of classical scaling.
            let next = squared_distances_times(basis) * -0.5;
            Ok(SubspaceRound { projected: basis.transpose() * &next, next })
        })?;
        if !settled {
            workers::warn(format!(
                "the last of Isomap's {dim} codes have not settled, and may be inexact"
            ));
        }
        // Distances along a graph need not fit a flat space, and then some eigenvalues are
        // negative.
        let gain = |axis: usize| {
            if spectrum.values[axis] > 1e-12 * spectrum.values[0].abs() {
                -0.5 / spectrum.values[axis].sqrt()
            } else {
                0.0
            }
        };
        let projection = Array2::from_shape_fn((dim, size), |(axis, landmark)| {
            spectrum.vectors[(landmark, axis)] * gain(axis)
        });
        let offset = projection.dot(&ndarray::aview1(mean_squares.col_as_slice(0)));
        Ok(Self { graph, landmarks, projection, offset, distances: distances.into() })
    }

    /// Finds the distances that [`Self::place`] needs. Do not call it from several threads of one
    /// pool at once.
    pub fn prepare(&self) -> Result<()> {
        if self.distances.get().is_none() {
            self.distances.set(distances(&self.graph, &self.landmarks, &Progress::default())?).ok();
        }
        Ok(())
    }

    /// The code of a row that joins the graph at `neighbors`.
    pub fn place(&self, neighbors: &[Neighbor], code: &mut [f32]) {
        // The shortest way to each landmark, through any of the neighbours.
        let mut shortest = vec![f32::INFINITY; self.landmarks.len()];
        for neighbor in neighbors {
            let first_edge = neighbor.squared_distance.sqrt();
            let tables = self.distances.get().into_iter().flatten();
            for (shortest, table) in shortest.chunks_mut(SOURCES).zip(tables) {
                for (shortest, onward) in
                    shortest.iter_mut().zip(table.row(neighbor.point as usize))
                {
                    let length = onward + first_edge;
                    *shortest = if length < *shortest { length } else { *shortest };
                }
            }
        }
        let squares: Array1<f64> =
            shortest.into_iter().map(|length| f64::from(length) * f64::from(length)).collect();
        let precise = self.projection.dot(&squares) - &self.offset;
        aview_mut1(code).assign(&precise.mapv(|value| value as f32));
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
