//! The records of a run that was done earlier, as a model folder or a pickle holds them.

use super::fit_page::FitPage;
use super::page::Files;
use crate::data::{Dataset, array};
use crate::fit::Metrics;
use crate::model::Model;
use crate::train::Epoch;
use crate::util::files::Source;
use anyhow::{Context, Result};

/// Files by name. Any may be missing: an imported model has none, and a pickle has no codes.
pub struct StoredRun(pub Vec<(String, Vec<u8>)>);

impl StoredRun {
    /// The contents of the file of this name.
    pub fn file(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, bytes)| &bytes[..])
    }

    /// What `metrics.json` holds.
    pub fn metrics(&self) -> Result<Option<Metrics>> {
        self.file("metrics.json").map(Metrics::from_file).transpose().context("metrics.json")
    }

    /// What `history.csv` holds.
    pub fn history(&self) -> Result<Vec<Epoch>> {
        let mut reader = csv::Reader::from_reader(self.file("history.csv").unwrap_or_default());
        reader.deserialize().collect::<Result<_, _>>().context("history.csv")
    }

    /// The records as they are, and a report that is made anew where they allow one.
    pub fn files(&self, model: &Model) -> Result<Files> {
        let copy = |(name, bytes): &(String, Vec<u8>)| (name.clone(), bytes.clone().into());
        let mut files: Files = self.0.iter().map(copy).collect();
        let config: serde_yaml::Value =
            serde_yaml::from_slice(self.file("config.yaml").unwrap_or_default())?;
        if let (Some(metrics), Some(codes)) = (&self.metrics()?, self.file("codes.npy"))
            && config["report"] != false
        {
            let codes = &Dataset::from_array(array::read_npy(Source::new(codes, None)?)?)?;
            let history = &self.history()?;
            files.extend(FitPage { model, metrics, history, codes, data: None }.files()?);
        }
        Ok(files)
    }
}
