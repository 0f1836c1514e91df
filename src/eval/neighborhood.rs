//! Whether codes keep the rows' neighbours (Venna and Kaski 2001), and whether neighbours share labels.

use crate::data::{Dataset, Missing, Scale, Statistics};
use crate::kernels::Matrix;
use crate::nn::{Preprocess, Scaling};
use crate::util::neighbors::{Index, Neighbor};
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::{Result, ensure};

/// Rows, ready to be searched for neighbours.
pub struct NeighborSpace(Index);

impl NeighborSpace {
    /// Distances are in the data's own units.
    pub fn of(data: &Dataset) -> Result<Self> {
        data.check_cells(Missing::Refuse)?;
        Self::scaled(data, &centring(data))
    }

    /// Distances are in the units that `preprocess` gives.
    pub(crate) fn scaled(data: &Dataset, preprocess: &Preprocess) -> Result<Self> {
        Ok(Self(Index::new(preprocess.points(data, &data.rows.all())?)))
    }

    /// Each row's `count` nearest others.
    pub fn neighbors(&self, count: usize, progress: &Progress) -> Result<Vec<Neighbor>> {
        let rows = self.0.points().rows();
        require!(
            count > 0 && 2 * count < rows,
            "{count} neighbours are out of range for {rows} rows; they must be at least 1, and under half the rows"
        );
        self.0.nearest(None, count, progress)
    }

    /// From 0 to 1: how near, in this space, the rows are that are `neighbors` in another. For the
    /// neighbours among the codes that is trustworthiness, and the other way round it is continuity.
    pub fn agreement(
        &self,
        neighbors: &[Neighbor],
        count: usize,
        progress: &Progress,
    ) -> Result<f64> {
        let rows = self.0.points().rows();
        ensure!(
            neighbors.len() == rows * count,
            "one side has {rows} rows, and the other {}",
            neighbors.len() / count
        );
        let excess: u64 = self
            .0
            .ranks(neighbors, count, progress)?
            .into_iter()
            .map(|rank| u64::from(rank).saturating_sub(count as u64))
            .sum();
        let n = rows as f64;
        let k = count as f64;
        Ok(1.0 - 2.0 * excess as f64 / (n * k * (2.0 * n - 3.0 * k - 1.0)))
    }
}

fn centring(data: &Dataset) -> Preprocess {
    let scaling =
        Scaling::fit(Scale::Center, &Statistics::of(&data.rows, &data.rows.all()), &data.schema);
    Preprocess::new(data.schema.clone(), scaling)
}

/// For each row of `test` that has a label, whether the nearest labelled row of `train` has its label.
pub fn nearest_label_hits(
    train: &Dataset,
    test: &Dataset,
    progress: &Progress,
) -> Result<Vec<Option<bool>>> {
    let (train_labels, train_rows) = train.labelled(&train.rows.all())?;
    let (test_labels, test_rows) = test.labelled(&test.rows.all())?;
    let preprocess = centring(train);
    let queries: Matrix = preprocess.points(test, &test_rows)?;
    let nearest =
        Index::new(preprocess.points(train, &train_rows)?).nearest(Some(&queries), 1, progress)?;
    let mut hits = vec![None; test.rows.count()];
    for (found, row) in nearest.iter().zip(test_rows) {
        hits[row] = Some(train_labels[train_rows[found.point as usize]] == test_labels[row]);
    }
    Ok(hits)
}
