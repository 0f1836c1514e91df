//! LLE and Isomap as models: they keep the fitted rows, and place a new row by its neighbours there.

use super::{Isomap, lle};
use crate::data::Dataset;
use crate::kernels::Matrix;
use crate::nn::Preprocess;
use crate::util::memory;
use crate::util::neighbors::{Graph, Index, Neighbor};
use crate::util::rng::Rng;
use crate::util::workers::{self, Progress};
use anyhow::Result;
use ndarray::{Array2, aview_mut1};
use rayon::prelude::*;

pub enum Placement {
    /// The codes of the fitted rows.
    Lle(Array2<f32>),
    Isomap(Isomap),
}

pub struct NeighborMap {
    /// It always centres.
    pub preprocess: Preprocess,
    pub neighbors: usize,
    pub(crate) index: Index,
    pub placement: Placement,
}

/// A map to be fitted. There must be more rows than `neighbors`, and than `dim`.
pub struct Mapping<'a> {
    pub data: &'a Dataset<'a>,
    pub preprocess: Preprocess,
    pub neighbors: usize,
    pub dim: usize,
    /// For Isomap. `None` for LLE.
    pub landmarks: Option<usize>,
    pub seed: u64,
    pub progress: &'a Progress,
}

pub struct Mapped {
    pub map: NeighborMap,
    /// Of the fitted rows, row-major.
    pub codes: Vec<f32>,
    /// The connected parts of the neighbour graph.
    pub parts: usize,
}

impl Mapping<'_> {
    pub fn fit(self) -> Result<Mapped> {
        let Self { data, preprocess, neighbors: count, dim, landmarks, seed, progress } = self;
        // The index holds the rows twice. Each neighbour is held while it is sought, and as two edges.
        let rows = data.rows.count();
        let bytes = rows
            * (2 * size_of::<f32>() * data.rows.features() + 4 * size_of::<Neighbor>() * count);
        let job = format!("finding the neighbours of {rows} rows");
        memory::check(&job, bytes, "give fewer rows or columns, or lower model.neighbors")?;
        let index = Index::new(preprocess.points(data, &data.rows.all())?);
        let (points, neighbors) = (index.points(), index.nearest(None, count, progress)?);
        let mut graph = Graph::of_neighbors(&neighbors, count);
        let (placement, parts) = match landmarks {
            None => (
                Placement::Lle(lle::embed(points, &neighbors, count, dim, progress)?),
                graph.parts().len(),
            ),
            Some(landmarks) => {
                let (parts, mut chosen) = (
                    graph.bridge(points, progress)?,
                    Vec::from_iter((0..points.rows()).map(|at| at < landmarks)),
                );
                Rng::for_splits(seed).shuffle(&mut chosen);
                let landmarks =
                    index.order().into_iter().filter(|&row| chosen[row as usize]).collect();
                (Placement::Isomap(Isomap::fit(graph, landmarks, dim, progress)?), parts)
            }
        };
        let map = NeighborMap { preprocess, neighbors: count, index, placement };
        // A repeated row stands where its first copy does, which is what `encode` would find.
        let itself = |(row, own): (usize, &[Neighbor])| Neighbor {
            point: if own[0].square == 0.0 { own[0].point.min(row as u32) } else { row as u32 },
            square: 0.0,
        };
        let places: Vec<_> = neighbors.chunks(count).enumerate().map(itself).collect();
        Ok(Mapped { codes: map.place(map.index.points(), &places, 1)?, map, parts })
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
        codes
            .par_chunks_mut(self.dim())
            .zip(neighbors.par_chunks(count))
            .enumerate()
            .try_for_each(|(row, (code, own))| {
                workers::check_cancelled()?;
                let own = if own[0].square == 0.0 { &own[..1] } else { own };
                match &self.placement {
                    Placement::Isomap(isomap) => isomap.place(own, code),
                    Placement::Lle(fitted) => {
                        let weights = if own.len() == 1 {
                            vec![1.0]
                        } else {
                            lle::barycentre(queries.row(row), self.index.points(), own)
                        };
                        for (weight, neighbor) in weights.into_iter().zip(own) {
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
