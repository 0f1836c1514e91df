//! `results.csv`, and the table of means over seeds.

use super::Grid;
use super::grid::Run;
use super::runner::Record;
use crate::data::write;
use crate::fit::{Errors, Metrics};
use crate::util::text::{aligned, figure, keyword, without_empty_columns};
use anyhow::Result;
use ndarray::Array1;
use serde_json::{Map, Value, json};
use std::fmt;
use std::path::Path;

pub struct Results<'a> {
    pub grid: &'a Grid,
    pub(super) out: &'a Path,
    /// One for each run.
    pub(super) outcomes: Vec<Result<Record>>,
    /// Whether they are in `results.csv`.
    pub(super) is_written: bool,
}

/// The runs that differ only in their seeds.
pub struct Group<'a> {
    /// The first of them.
    pub run: &'a Run,
    rows: Vec<Map<String, Value>>,
}

impl Group<'_> {
    /// The numbers in a column of `results.csv`.
    pub fn values(&self, column: &str) -> Array1<f64> {
        self.rows.iter().filter_map(|row| row[column].as_f64()).collect()
    }
}

/// The test error, or else the most honest one that there is.
fn headline(errors: &Errors) -> f64 {
    errors.test.or(errors.held_out).or(errors.validation).unwrap_or(errors.train)
}

/// The error as a multiple of PCA's on the same rows and scaling, which no unit changes.
fn over_pca(metrics: &Metrics) -> Option<f64> {
    Some(headline(metrics.error.as_ref()?) / headline(metrics.pca_error.as_ref()?))
}

fn failure(outcome: &Result<Record>) -> Option<String> {
    outcome
        .as_ref()
        .map_or_else(|why| Some(format!("{why:#}")), |record| record.metrics.as_ref()?.failure())
}

impl Results<'_> {
    pub fn failures(&self) -> Vec<String> {
        let named = |(run, outcome): (&Run, _)| {
            Some(format!("{}: {}", run.folder.display(), failure(outcome)?))
        };
        self.grid.runs.iter().zip(&self.outcomes).filter_map(named).collect()
    }

    /// The rows of `results.csv`, each by its columns' names.
    pub fn rows(&self) -> Vec<Map<String, Value>> {
        let row = |(run, outcome): (&Run, &Result<Record>)| {
            let record = outcome.as_ref().ok();
            let metrics = record.and_then(|record| record.metrics.as_ref());
            let of = |value: fn(&Metrics) -> Value| metrics.map_or(Value::Null, value);
            let mut row = Map::from_iter([("case".to_owned(), json!(run.case))]);
            row.extend(
                self.grid.keys.iter().cloned().zip(run.values.iter().map(|value| json!(value))),
            );
            let cells = [
                ("seed", json!(run.settings.seed)),
                ("error", of(|it| json!(it.error.as_ref().map(headline)))),
                ("pca_error", of(|it| json!(it.pca_error.as_ref().map(headline)))),
                ("error_over_pca", of(|it| json!(over_pca(it)))),
                (
                    "error_per_value",
                    of(|it| {
                        json!(it.error.as_ref().map(|error| headline(error) / it.features as f64))
                    }),
                ),
                ("train_error", of(|it| json!(it.error.as_ref().map(|error| error.train)))),
                (
                    "validation_error",
                    of(|it| json!(it.error.as_ref().and_then(|error| error.validation))),
                ),
                ("test_error", of(|it| json!(it.error.as_ref().and_then(|error| error.test)))),
                ("accuracy", json!(record.and_then(|record| record.accuracy))),
                ("frozen_accuracy", json!(record.and_then(|record| record.frozen_accuracy))),
                ("kept", of(|it| json!(keyword(&it.method)))),
                ("epochs", of(|it| json!(it.epochs))),
                ("best_epoch", of(|it| json!(it.best_epoch))),
                ("seconds", json!(record.map(|record| record.seconds))),
                ("folder", json!(self.out.join(&run.folder).to_string_lossy())),
                ("failure", json!(failure(outcome))),
            ];
            row.extend(cells.map(|(name, value)| (name.to_owned(), value)));
            row
        };
        self.grid.runs.iter().zip(&self.outcomes).map(row).collect()
    }

    pub(super) fn to_csv(&self) -> Result<Vec<u8>> {
        let rows = self.rows();
        let spell = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => write::inert(text).into_owned(),
            other => other.to_string(),
        };
        let names: Vec<_> = rows[0].keys().cloned().collect();
        let mut out = Vec::new();
        write::csv(&mut out, &[], &names, rows.len(), |at, record| {
            record.extend(rows[at].values().map(spell))
        })?;
        Ok(out)
    }

    pub fn groups(&self) -> Vec<Group<'_>> {
        let runs: Vec<_> = self.grid.runs.iter().zip(self.rows()).collect();
        let groups = runs.chunk_by(|(a, _), (b, _)| (&a.case, &a.values) == (&b.case, &b.values));
        groups
            .map(|seeds| Group {
                run: seeds[0].0,
                rows: seeds.iter().map(|(_, row)| row.clone()).collect(),
            })
            .collect()
    }

    /// A header, and then the means over the seeds of each case and point of the grid.
    pub fn table(&self) -> Vec<Vec<String>> {
        let header = [
            "runs",
            "error",
            "paper",
            "PCA",
            "error / PCA",
            "frozen %",
            "accuracy %",
            "paper",
            "epochs",
            "seconds",
        ]
        .map(str::to_owned);
        let mut table = vec![[&["case".to_owned()], &self.grid.keys[..], &header].concat()];
        for group in self.groups() {
            let values = |name| group.values(name);
            let mean = |name, spell: &dyn Fn(f64) -> String| {
                values(name).mean().map_or(String::new(), spell)
            };
            // The deviation gets as many decimals as the mean.
            let spread = |name| {
                let (shown, values) = (mean(name, &figure), values(name));
                match shown.split_once('.').map_or(0, |(_, decimals)| decimals.len()) {
                    _ if values.len() < 2 => shown,
                    _ if shown.contains('e') => format!("{shown} ± {:.1e}", values.std(1.0)),
                    decimals => format!("{shown} ± {:.decimals$}", values.std(1.0)),
                }
            };
            let (run, published) =
                (group.run, |value: Option<f64>| value.map_or(String::new(), |it| it.to_string()));
            let cells = [
                values("seconds").len().to_string(),
                spread("error"),
                published(run.paper.error),
                mean("pca_error", &figure),
                mean("error_over_pca", &|ratio| format!("{ratio:.3}")),
                spread("frozen_accuracy"),
                spread("accuracy"),
                published(run.paper.accuracy),
                mean("epochs", &|epochs| format!("{epochs:.0}")),
                mean("seconds", &|seconds| format!("{seconds:.1}")),
            ];
            table.push([std::slice::from_ref(&run.case), &run.values[..], &cells].concat());
        }
        without_empty_columns(table)
    }
}

impl fmt::Display for Results<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if !self.is_written {
            return write!(out, "{}", aligned(&self.table()));
        }
        writeln!(
            out,
            "{}\nMean ± standard deviation over seeds. Each run is in {}.",
            aligned(&self.table()),
            self.out.join("results.csv").display()
        )
    }
}
