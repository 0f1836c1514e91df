//! The record of the run that made a model.

use crate::calls::raise;
use crate::rows::to_numpy;
use anyhow::Result;
use autoenc::internals::{self, SHAREABLE_RECORDS, StoredRun};
use autoenc::{Fit, Model};
use pyo3::prelude::*;

/// Files, each with its name.
type Files = Vec<(String, Vec<u8>)>;

enum Record {
    /// A fit that was done in this process. Its files are made only when they are asked for.
    Fitted(Box<Fit>),
    /// The files of a folder or of a pickle.
    Stored(StoredRun),
}

#[pyclass(frozen, module = "autoenc._native")]
pub struct Run(Record);

impl Run {
    pub fn of_fit(fit: Fit) -> Self {
        Self(Record::Fitted(Box::new(fit)))
    }

    /// Writes `model` with this record, and with the report that it allows.
    pub fn write(&self, model: &Model, destination: &internals::Destination) -> Result<()> {
        let files = match &self.0 {
            Record::Fitted(fit) => fit.files(None)?,
            Record::Stored(stored) => stored.files(model)?,
        };
        destination.write(model, &files)
    }
}

#[pymethods]
impl Run {
    #[new]
    pub fn of_files(files: Files) -> Self {
        Self(Record::Stored(StoredRun(files)))
    }

    /// The codes of the fitted rows, if the fit was done in this process.
    fn codes(&self, py: Python) -> PyResult<Option<Py<PyAny>>> {
        match &self.0 {
            Record::Fitted(fit) => to_numpy(py, fit.codes.clone()).map(Some),
            Record::Stored(_) => Ok(None),
        }
    }

    /// The settings, as `config.yaml` has them.
    fn config(&self) -> PyResult<Option<Vec<u8>>> {
        Ok(match &self.0 {
            Record::Fitted(fit) => Some(fit.settings.to_yaml().map_err(raise)?.into_bytes()),
            Record::Stored(stored) => stored.file("config.yaml").map(<[u8]>::to_vec),
        })
    }

    /// The same settings as JSON.
    fn settings(&self) -> PyResult<Option<String>> {
        self.config()?.as_deref().map(internals::config_as_json).transpose().map_err(raise)
    }

    /// The metrics as JSON.
    fn metrics(&self) -> PyResult<Vec<u8>> {
        match &self.0 {
            Record::Fitted(fit) => {
                serde_json::to_vec(&fit.metrics.as_file()).map_err(|why| raise(why.into()))
            }
            Record::Stored(stored) => Ok(stored.file("metrics.json").unwrap_or(b"{}").to_vec()),
        }
    }

    /// The metrics as the command prints them.
    fn summary(&self) -> PyResult<String> {
        Ok(match &self.0 {
            Record::Fitted(fit) => fit.metrics.to_string(),
            Record::Stored(stored) => {
                let metrics = stored.metrics().map_err(raise)?;
                metrics.map(|metrics| metrics.to_string()).unwrap_or_default()
            }
        })
    }

    /// For each epoch, the columns of `history.csv` with their names. An empty cell is NaN.
    fn history(&self) -> PyResult<Vec<Vec<(&'static str, f64)>>> {
        let history = match &self.0 {
            Record::Fitted(fit) => &fit.history,
            Record::Stored(stored) => &stored.history().map_err(raise)?,
        };
        let rows = history.iter().map(|epoch| {
            let mut columns = vec![
                ("epoch", epoch.epoch as f64),
                ("train_loss", epoch.train_loss),
                ("validation_error", epoch.validation_error.unwrap_or(f64::NAN)),
                ("seconds", epoch.seconds),
            ];
            columns.extend(epoch.validation_loss.map(|loss| ("validation_loss", loss)));
            columns
        });
        Ok(rows.collect())
    }

    /// The files that say nothing of any one row.
    fn shareable_files(&self) -> PyResult<Files> {
        let files: Files = match &self.0 {
            Record::Fitted(fit) => {
                let files = fit.shareable_files().map_err(raise)?;
                files.into_iter().map(|(name, bytes)| (name, bytes.into_owned())).collect()
            }
            // Choosing by name first spares a copy of the codes.
            Record::Stored(stored) => {
                let copy = |name: &str| Some((name.to_owned(), stored.file(name)?.to_vec()));
                SHAREABLE_RECORDS.into_iter().filter_map(copy).collect()
            }
        };
        let mut files = internals::shareable(files).map_err(raise)?;
        // They come in one order, however they were made.
        files.sort();
        Ok(files)
    }
}
