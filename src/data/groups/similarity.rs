//! How much pairs of rows resemble each other, judged on a sample.

use super::Partition;
use crate::data::{scattered, thinned};

const MAX_COLUMNS: usize = 48;
/// The most pairs behind one correlation.
pub const MAX_PAIRS: usize = 1000;
/// The rows that give the columns' means and deviations.
const SAMPLE: usize = 256;
/// Values are held within so many deviations, so that a long tail does not decide.
const MAX_Z_SCORE: f64 = 4.0;
/// The least mean correlation that shows that the rows of a group belong together.
const MIN_SIMILARITY: f64 = 0.05;

/// A table's value at a row and a column. NaN is a gap.
pub type CellReader<'a> = &'a (dyn Fn(usize, usize) -> f64 + Sync);

/// Some numeric columns of a table, as z-scores.
pub struct StandardizedColumns<'a> {
    cells: CellReader<'a>,
    columns: Vec<ZScore>,
}

struct ZScore {
    column: usize,
    mean: f64,
    deviation: f64,
}

impl<'a> StandardizedColumns<'a> {
    /// Takes those of `columns` that vary, or a spread of them if they are many.
    pub fn new(rows: usize, columns: &[usize], cells: CellReader<'a>) -> Self {
        let sample = scattered(rows, SAMPLE);
        let z_score = |column: usize| {
            let values = sample.iter().map(|&row| cells(row, column));
            let (mean, variance) = mean_and_variance(values);
            (variance > 0.0).then(|| ZScore { column, mean, deviation: variance.sqrt() })
        };
        let columns = Self::candidates(columns).into_iter().filter_map(z_score).collect();
        Self { cells, columns }
    }

    /// The columns that [`Self::new`] looks at.
    pub fn candidates(columns: &[usize]) -> Vec<usize> {
        thinned(columns, MAX_COLUMNS)
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// The z-score of a row in the column that is number `index` among those that were taken.
    pub fn value(&self, row: usize, index: usize) -> f64 {
        let ZScore { column, mean, deviation } = self.columns[index];
        (((self.cells)(row, column) - mean) / deviation).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
    }

    /// For each column, `1 - mean((a - b)²) / (2 var)` over the pairs: 1 for equal rows, and 0 for
    /// unrelated ones. It is NaN where the pairs do not vary.
    pub fn correlations(&self, pairs: &[(usize, usize)]) -> Vec<f64> {
        let correlation = |index: usize| {
            let values: Vec<_> = pairs
                .iter()
                .map(|&(a, b)| [self.value(a, index), self.value(b, index)])
                .filter(|[a, b]| !(a - b).is_nan())
                .collect();
            let (_, variance) = mean_and_variance(values.iter().flatten().copied());
            let squares: f64 = values.iter().map(|[a, b]| (a - b).powi(2)).sum();
            1.0 - squares / (2.0 * variance * values.len() as f64)
        };
        (0..self.width()).map(correlation).collect()
    }

    /// The mean of the columns' correlations.
    pub fn similarity(&self, pairs: &[(usize, usize)]) -> f64 {
        mean_and_variance(self.correlations(pairs)).0
    }

    /// The similarity that so many unrelated `pairs` reach only rarely. Columns may move together,
    /// so no more than four of them count as separate evidence.
    pub fn chance_similarity(&self, pairs: usize) -> f64 {
        3.0 / ((pairs * self.width().clamp(1, 4)) as f64).sqrt()
    }

    /// How much more a row resembles the next of its group than it does a row of another group that
    /// lies beside that one in the file. `None` if that is too little to mean anything.
    ///
    /// The second pair keeps the order of a sorted file, or of a log, from counting for the groups.
    pub fn similarity_within(&self, groups: &Partition) -> Option<f64> {
        let rows = groups.sorted_by_group(&Vec::from_iter(0..groups.rows()));
        let together = |a: usize, b: usize| groups.group_of(a) == groups.group_of(b);
        let within: Vec<_> = rows
            .windows(2)
            .map(|pair| (pair[0], pair[1]))
            .filter(|&(a, b)| together(a, b))
            .collect();
        let across: Vec<_> = within
            .iter()
            .map(|&(a, b)| (a, b + 1))
            .filter(|&(a, b)| b < groups.rows() && !together(a, b))
            .collect();
        let sampled = |pairs: &[(usize, usize)]| {
            Vec::from_iter(scattered(pairs.len(), MAX_PAIRS).into_iter().map(|index| pairs[index]))
        };
        let within = sampled(&within);
        let across = sampled(&across);
        let by_order = Some(self.similarity(&across))
            .filter(|&similarity| similarity > self.chance_similarity(across.len()));
        let excess = self.similarity(&within) - by_order.unwrap_or(0.0);
        (excess > MIN_SIMILARITY.max(self.chance_similarity(within.len()))).then_some(excess)
    }
}

/// The mean and the population variance of the values that are not NaN. Both are 0 if there are
/// none.
pub fn mean_and_variance(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let values: Vec<_> = values.into_iter().filter(|value| !value.is_nan()).collect();
    let Some(&first) = values.first() else { return (0.0, 0.0) };
    let count = values.len() as f64;
    // Summing from the first value gives a constant a variance of exactly zero.
    let mean = first + values.iter().map(|value| value - first).sum::<f64>() / count;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}
