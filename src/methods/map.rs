//! LLE and Isomap as models: they keep the fitted rows, and place a new row by its neighbours
//! there.

use super::{Isomap, lle};
use crate::data::Dataset;
use crate::kernels::Matrix;
use crate::nn::Preprocess;
use crate::util::memory;
use crate::util::neighbors::{Graph, Index, Neighbor, SOURCES};
use crate::util::rng::Rng;
use crate::util::workers::{self, Progress};
use anyhow::Result;
use ndarray::{Array2, aview_mut1};
use rayon::prelude::*;

/// How a row's neighbours give its code.
pub enum Placement {
    /// The codes of the fitted rows.
    Lle(Array2<f32>),
    Isomap(Isomap),
}

/// A fitted LLE or Isomap.
pub struct NeighborMap {
    /// It always centres.
    pub preprocess: Preprocess,
    /// The number of neighbours by which a row is placed.
    pub neighbors: usize,
    pub(crate) index: Index,
    pub placement: Placement,
}

/// A map to be fitted. There must be more rows than `neighbors`, and than `dim`.
pub struct NeighborMapFitting<'a> {
    pub data: &'a Dataset<'a>,
    pub preprocess: Preprocess,
    pub neighbors: usize,
    pub dim: usize,
    /// The number of landmarks for Isomap. `None` chooses LLE.
    pub landmarks: Option<usize>,
    pub seed: u64,
    pub progress: &'a Progress,
}

/// The result of [`NeighborMapFitting::fit`].
pub struct NeighborMapFit {
    pub map: NeighborMap,
    /// The codes of the fitted rows, row-major.
    pub codes: Vec<f32>,
    /// The number of connected components in the neighbour graph.
    pub parts: usize,
}

impl NeighborMapFitting<'_> {
    pub fn fit(self) -> Result<NeighborMapFit> {
        let Self { data, preprocess, neighbors: count, dim, landmarks, seed, progress } = self;
        // The index holds the rows twice. Each neighbour is held while it is sought, and as two
        // edges.
        let rows = data.rows.count();
        let bytes = rows
            * (2 * size_of::<f32>() * data.rows.features() + 4 * size_of::<Neighbor>() * count);
        let job = format!("finding the neighbours of {rows} rows");
        memory::check(&job, bytes, "give fewer rows or columns, or lower model.neighbors")?;
        let index = Index::new(preprocess.points(data, &data.rows.all())?);
        let points = index.points();
        let neighbors = index.nearest(None, count, progress)?;
        let mut graph = Graph::of_neighbors(&neighbors, count);
        let (placement, parts) = match landmarks {
            None => (
                Placement::Lle(lle::embed(points, &neighbors, count, dim, progress)?),
                graph.parts().len(),
            ),
            Some(landmarks) => {
                let parts = graph.bridge(points, progress)?;
                let mut chosen = Vec::from_iter((0..points.rows()).map(|row| row < landmarks));
                Rng::for_splits(seed).shuffle(&mut chosen);
                // Landmarks that lie close together share a sweep, which then ends sooner.
                let landmarks =
                    index.order(SOURCES).into_iter().filter(|&row| chosen[row as usize]).collect();
                (Placement::Isomap(Isomap::fit(graph, landmarks, dim, progress)?), parts)
            }
        };
        let map = NeighborMap { preprocess, neighbors: count, index, placement };
        // A repeated row stands where its first copy does, which is what `encode` would find.
        let itself = |(row, nearest): (usize, &[Neighbor])| Neighbor {
            point: if nearest[0].squared_distance == 0.0 {
                nearest[0].point.min(row as u32)
            } else {
                row as u32
            },
            squared_distance: 0.0,
        };
        let places: Vec<_> = neighbors.chunks(count).enumerate().map(itself).collect();
        Ok(NeighborMapFit { codes: map.place(map.index.points(), &places, 1)?, map, parts })
    }
}

impl NeighborMap {
    pub fn dim(&self) -> usize {
        match &self.placement {
            Placement::Lle(codes) => codes.ncols(),
            Placement::Isomap(isomap) => isomap.offset.len(),
        }
    }

    /// The number of fitted rows.
    pub fn rows(&self) -> usize {
        self.index.points().rows()
    }

    /// `[rows, dim]`, row-major. A fitted row gets the code that the fit gave it.
    pub fn encode(&self, data: &Dataset) -> Result<Vec<f32>> {
        if let Placement::Isomap(isomap) = &self.placement {
            isomap.prepare()?;
        }
        let mut codes = Vec::new();
        for rows in data.rows.all().chunks((1 << 24) / self.index.points().width() + 1) {
            let queries = self.preprocess.points(data, rows)?;
            let neighbors =
                self.index.nearest(Some(&queries), self.neighbors, &Progress::default())?;
            codes.extend(self.place(&queries, &neighbors, self.neighbors)?);
        }
        Ok(codes)
    }

    /// `neighbors` has `count` for each query.
    fn place(&self, queries: &Matrix, neighbors: &[Neighbor], count: usize) -> Result<Vec<f32>> {
        let mut codes = vec![0.0; queries.rows() * self.dim()];
        let rows = codes.par_chunks_mut(self.dim()).zip(neighbors.par_chunks(count));
        rows.enumerate().try_for_each(|(row, (code, nearest))| {
            workers::check_cancelled()?;
            // A copy of a fitted row takes that row's code.
            let nearest = if nearest[0].squared_distance == 0.0 { &nearest[..1] } else { nearest };
            match &self.placement {
                Placement::Isomap(isomap) => isomap.place(nearest, code),
                Placement::Lle(fitted) => {
                    let weights = if nearest.len() == 1 {
                        vec![1.0]
                    } else {
                        lle::barycentre(queries.row(row), self.index.points(), nearest)
                    };
                    for (weight, neighbor) in weights.into_iter().zip(nearest) {
                        aview_mut1(code)
                            .scaled_add(weight as f32, &fitted.row(neighbor.point as usize));
                    }
                }
            }
            anyhow::Ok(())
        })?;
        Ok(codes)
    }
}
