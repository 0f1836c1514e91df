//! Resolves the keys of `model` that LDA, LLE and Isomap take.

use super::resolver::Resolver;
use crate::data::Dataset;
use crate::methods::Shrinkage;
use crate::model::Method;
use crate::util::auto::Auto;
use crate::util::text::{counted, keyword, require};
use anyhow::Result;

const NEIGHBORS: usize = 10;
/// Up to this many rows, each is one of Isomap's landmarks.
const MAX_ROWS_AS_LANDMARKS: usize = 6000;
const LANDMARKS: usize = 2000;
/// Isomap holds a distance from each row to each landmark.
const MAX_DISTANCES: usize = 1 << 31;

/// The sizes of an LLE or an Isomap.
pub struct NeighborMapSpec {
    pub dim: usize,
    pub neighbors: usize,
    /// `None` for LLE.
    pub landmarks: Option<usize>,
}

impl Resolver<'_> {
    /// LDA's number of codes, and its shrinkage.
    pub fn lda(&mut self, classes: usize) -> Result<(usize, Shrinkage)> {
        let features = self.data.rows.features();
        let most = (classes - 1).min(features);
        let dim = self.record.model.dim.settle(|| most);
        require!(
            dim <= most,
            "{classes} classes and {features} features give at most {} under LDA, not {dim}",
            counted(most, "code")
        );
        let shrinkage = self.requested.model.shrinkage.get();
        Ok((dim, shrinkage.map_or(Shrinkage::LedoitWolf, Shrinkage::Fixed)))
    }

    /// Records the shrinkage that LDA has used, which it estimates as part of its fit.
    pub fn record_shrinkage(&mut self, shrinkage: f64) {
        if self.requested.model.shrinkage == Auto::Auto {
            let finding = format!("{shrinkage:.3}, by Ledoit and Wolf's rule");
            self.note("shrinkage", finding, "--set model.shrinkage=0");
            self.record.model.shrinkage = Auto::Is(shrinkage);
        }
    }

    /// One row of each set of copies, if there are copies and enough sets. A row's nearest
    /// neighbours would otherwise be its own copies, which say nothing of the surface.
    pub fn distinct_rows(&mut self) -> Result<Option<Dataset<'static>>> {
        let neighbors = self.requested.model.neighbors.get().unwrap_or(NEIGHBORS);
        let Some(copies) = self.copies().filter(|copies| copies.count() > neighbors) else {
            return Ok(None);
        };
        let distinct = self.data.select(&copies.first_rows())?;
        let rows = counted(distinct.rows.count(), "row");
        self.note("copies", format!("the map is of {rows} that differ"), "--group none");
        Ok(Some(distinct))
    }

    /// For a map of `rows` rows.
    pub fn neighbor_map(&mut self, rows: usize) -> Result<NeighborMapSpec> {
        let method = self.requested.method;
        let features = self.data.rows.features();
        let neighbors = self.record.model.neighbors.settle(|| NEIGHBORS.min(rows - 1));
        let dim = self.record.model.dim.settle(|| 2.min(features).min(rows - 1));
        require!(
            neighbors < rows,
            "model.neighbors is {neighbors}, and each of the {rows} rows has only {} others",
            rows - 1
        );
        require!(
            dim <= features && dim < rows,
            "{dim} codes are too many for {} on {rows} rows of {features} features; choose fewer",
            keyword(&method)
        );
        if self.requested.model.neighbors == Auto::Auto {
            self.note("neighbours", neighbors.to_string(), "--set model.neighbors=N");
        }
        let landmarks =
            (method == Method::Isomap).then(|| self.landmarks(rows, dim)).transpose()?;
        Ok(NeighborMapSpec { dim, neighbors, landmarks })
    }

    fn landmarks(&mut self, rows: usize, dim: usize) -> Result<usize> {
        let usual = if rows <= MAX_ROWS_AS_LANDMARKS { rows } else { LANDMARKS.max(10 * dim) };
        let landmarks = self.record.model.landmarks.settle(|| usual).min(rows);
        require!(
            landmarks > dim,
            "model.landmarks is {landmarks}; it must be more than the {dim} codes"
        );
        require!(
            rows * landmarks <= MAX_DISTANCES,
            "{rows} rows times {landmarks} landmarks are more than the limit of {MAX_DISTANCES} distances; lower model.landmarks"
        );
        if landmarks < rows {
            self.note("landmarks", landmarks.to_string(), "--set model.landmarks=N");
        }
        Ok(landmarks)
    }
}
