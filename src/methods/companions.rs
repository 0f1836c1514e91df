//! Finds the companions that the objective's `neighborhood` term needs.

use super::TrainingRows;
use crate::data::{Dataset, Rows, Statistics};
use crate::kernels::Matrix;
use crate::nn::Preprocess;
use crate::nn::objective::{Companions, ObjectiveSpec};
use crate::util::neighbors::Index;
use crate::util::workers::Progress;
use anyhow::Result;
use ndarray::ArrayView2;

/// Distances are taken between this many principal codes, which is faster and leaves out noise.
const DIMENSIONS: usize = 50;
/// A larger set is dealt into pools, and each is searched alone, so that time grows as the rows do.
const POOL: usize = 100_000;

/// `None` if the `objective` has no such term. Training rows get training rows as their companions,
/// and validation rows get validation rows.
pub fn find_companions(
    objective: &ObjectiveSpec,
    rows: &Rows,
    preprocess: &Preprocess,
    [train, validation]: [&[usize]; 2],
    progress: &Progress,
) -> Result<Option<Companions>> {
    if objective.neighborhood == 0.0 {
        return Ok(None);
    }
    let dim = DIMENSIONS.min(rows.features()).min(train.len());
    let statistics = &Statistics::of(rows, train);
    let pca = TrainingRows { rows, which: train, statistics, preprocess, progress }
        .pca(dim)?
        .network()?;
    let data = Dataset::of_rows(rows.borrowed(), preprocess.schema.clone());
    let mut found = vec![Box::default(); rows.count()];
    for set in [train, validation].into_iter().filter(|set| set.len() > 1) {
        let pools = set.len().div_ceil(POOL);
        for first in 0..pools {
            let pool = Vec::from_iter(set[first..].iter().copied().step_by(pools));
            let codes = pca.encode(&data, &pool)?;
            let points = Matrix::from_view(ArrayView2::from_shape((pool.len(), dim), &codes)?);
            let count = objective.neighbors.min(pool.len() - 1);
            let neighbors = Index::new(points).nearest(None, count, progress)?;
            for (&row, nearest) in pool.iter().zip(neighbors.chunks(count)) {
                found[row] = nearest.iter().map(|near| pool[near.point as usize] as u32).collect();
            }
        }
    }
    Ok(Some(Companions(found)))
}
