//! What the runs of a grid gave.

use super::grid::{Grid, Run};
use crate::fit::{Errors, Metrics};
use crate::model::Method;
use crate::util::wording::FrontEnd;
use anyhow::Result;
use ndarray::Array1;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::path::Path;

/// A run's `run.json`, which is written last and so marks it as finished.
#[derive(Serialize, Deserialize)]
pub struct RunRecord {
    /// A hash of the data, the settings and our version. A run with another one is stale.
    pub fingerprint: String,
    pub metrics: Option<Metrics>,
    pub accuracy: Option<f64>,
    pub frozen_accuracy: Option<f64>,
    pub seconds: f64,
}

/// The columns of `results.csv` that follow the case and the grid's keys.
#[derive(Default, Serialize)]
pub struct ResultRow {
    pub seed: u64,
    /// On the test rows, or else on the most honest ones that there are.
    pub error: Option<f64>,
    pub pca_error: Option<f64>,
    /// The ratio of those two, which no unit changes.
    pub error_over_pca: Option<f64>,
    pub error_per_value: Option<f64>,
    pub train_error: Option<f64>,
    pub validation_error: Option<f64>,
    pub test_error: Option<f64>,
    pub accuracy: Option<f64>,
    pub frozen_accuracy: Option<f64>,
    pub kept: Option<Method>,
    pub epochs: Option<usize>,
    pub best_epoch: Option<usize>,
    pub seconds: Option<f64>,
    pub folder: String,
    pub failure: Option<String>,
}

impl ResultRow {
    fn new(run: &Run, outcome: Result<RunRecord>, out: &Path) -> Self {
        let folder = out.join(&run.folder).to_string_lossy().into_owned();
        let mut row = Self { seed: run.settings.seed, folder, ..Self::default() };
        match outcome {
            Ok(record) => {
                row.accuracy = record.accuracy;
                row.frozen_accuracy = record.frozen_accuracy;
                row.seconds = Some(record.seconds);
                record.metrics.iter().for_each(|metrics| row.add_fit(metrics));
            }
            Err(why) => row.failure = Some(format!("{why:#}")),
        }
        row
    }

    fn add_fit(&mut self, metrics: &Metrics) {
        let errors = metrics.error.as_ref();
        self.error = errors.map(Errors::most_honest);
        self.pca_error = metrics.pca_error.as_ref().map(Errors::most_honest);
        self.error_over_pca = self.error.zip(self.pca_error).map(|(error, pca)| error / pca);
        self.error_per_value = self.error.map(|error| error / metrics.features as f64);
        self.train_error = errors.map(|errors| errors.train);
        self.validation_error = errors.and_then(|errors| errors.validation);
        self.test_error = errors.and_then(|errors| errors.test);
        self.kept = Some(metrics.method);
        self.epochs = Some(metrics.epochs);
        self.best_epoch = Some(metrics.best_epoch);
        self.failure = metrics.failure();
    }
}

/// The outcome of each run of a grid.
pub struct GridResults<'a> {
    pub(crate) grid: &'a Grid,
    /// One for each run, in their order.
    rows: Vec<ResultRow>,
}

/// The runs that differ only in their seeds.
pub struct SeedGroup<'a> {
    /// The first of them.
    pub run: &'a Run,
    rows: &'a [ResultRow],
}

impl SeedGroup<'_> {
    /// The finite numbers that the seeds have in a `column`.
    pub fn values(&self, column: impl Fn(&ResultRow) -> Option<f64>) -> Array1<f64> {
        self.rows.iter().filter_map(column).filter(|value| value.is_finite()).collect()
    }
}

impl<'a> GridResults<'a> {
    pub(super) fn new(grid: &'a Grid, outcomes: Vec<Result<RunRecord>>, out: &Path) -> Self {
        let row = |(run, outcome)| ResultRow::new(run, outcome, out);
        Self { grid, rows: grid.runs.iter().zip(outcomes).map(row).collect() }
    }

    /// The rows of `results.csv`, each by its columns' names. Failures are worded for `front_end`.
    pub fn named_rows(&self, front_end: FrontEnd) -> Vec<Map<String, Value>> {
        let named = |(run, row): (&Run, &ResultRow)| {
            let mut columns = Map::new();
            columns.insert("case".into(), json!(run.case));
            for (key, value) in self.grid.keys.iter().zip(&run.values) {
                columns.insert(key.clone(), json!(value));
            }
            if let Value::Object(figures) = json!(row) {
                columns.extend(figures);
            }
            columns["failure"] = json!(row.failure.as_ref().map(|why| front_end.word(why)));
            columns
        };
        self.grid.runs.iter().zip(&self.rows).map(named).collect()
    }

    /// For each run that has failed, its name and the reason.
    pub(crate) fn failures(&self) -> Vec<String> {
        let named = |(run, row): (&Run, &ResultRow)| {
            Some(format!("{}: {}", run.folder.display(), row.failure.as_ref()?))
        };
        self.grid.runs.iter().zip(&self.rows).filter_map(named).collect()
    }

    pub(crate) fn seed_groups(&self) -> Vec<SeedGroup<'_>> {
        let mut groups = Vec::new();
        let mut rest = &self.rows[..];
        for runs in self.grid.runs.chunk_by(|a, b| a.case == b.case && a.values == b.values) {
            let (rows, later) = rest.split_at(runs.len());
            groups.push(SeedGroup { run: &runs[0], rows });
            rest = later;
        }
        groups
    }
}
