//! A fitted model, and what it does with rows.

use crate::anomaly::{self, Culprit, Detector, Scores, Threshold};
use crate::data::{Column, DataSettings, Dataset, Precision, Schema, Values};
use crate::net::Network;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    #[default]
    Autoencoder,
    Pca,
}

/// Takes and gives the data's own units. Results keep the rows' order, ids and labels.
#[derive(Clone)]
pub struct Model {
    /// What the weights are. A fit that keeps PCA gives [`Method::Pca`].
    pub method: Method,
    pub network: Network,
    /// An imported model has none.
    pub detector: Option<Detector>,
}

impl Model {
    pub fn schema(&self) -> &Schema {
        &self.network.preprocess().schema
    }

    /// The number of codes a row.
    pub fn dim(&self) -> usize {
        self.network.plan().dim()
    }

    /// Codes are the columns `code_1`, `code_2`, ...
    pub fn code_schema(&self) -> Schema {
        let column = |at| Column::of_numbers(format!("code_{at}"));
        let Schema { ids, label, .. } = self.schema().clone();
        let columns = (1..=self.dim()).map(column).collect();
        Schema { columns, ids, label, ..Schema::of_array(vec![self.dim()], Precision::Float32) }
    }

    /// Reads rows for this model. A table's columns are found by name.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Dataset<'static>> {
        Dataset::load_for(path, &DataSettings::default(), self.schema())
    }

    /// Rows to codes.
    pub fn encode(&self, data: &Dataset) -> Result<Dataset<'static>> {
        let codes = self.network.encode(data, &data.rows.all())?;
        data.derive(Values::F32(codes.into()), self.code_schema())
    }

    /// Codes to rows, in the fitted shape.
    pub fn decode(&self, codes: &Dataset) -> Result<Dataset<'static>> {
        codes.derive(self.network.decode(codes)?, self.schema().clone())
    }

    /// Rows through their codes, in the shape that they were given in. Fills missing cells.
    pub fn reconstruct(&self, data: &Dataset) -> Result<Dataset<'static>> {
        let windows = |rows: &[usize]| self.network.rebuild(self.network.encode(data, rows)?);
        if let Some(series) = data.merge_windows(windows)? {
            return Ok(series);
        }
        let mut rebuilt = self.decode(&self.encode(data)?)?;
        rebuilt.schema.framing = None;
        rebuilt.schema.shape.clone_from(&data.schema.shape);
        Ok(rebuilt)
    }

    /// The squared error, summed over a row and averaged over the rows.
    pub fn error(&self, data: &Dataset) -> Result<f64> {
        Ok(self.network.errors(data, &data.rows.all())?.iter().sum::<f64>()
            / data.rows.count() as f64)
    }

    /// How anomalous each row is. `false_alarm` overrides the rate that the model was fitted with.
    pub fn score(&self, data: &Dataset, false_alarm: Option<f64>) -> Result<Scores> {
        self.fitted_detector()?.judge(&self.network, data, false_alarm)
    }

    /// For each of `rows`, the columns that most raise its score.
    pub fn blame(&self, data: &Dataset, rows: &[usize]) -> Result<Vec<Vec<Culprit>>> {
        anomaly::blame(self.fitted_detector()?, &self.network, data, rows)
    }

    /// At the model's own false-alarm rate. `None` if no unseen rows have set one.
    pub fn threshold(&self) -> Option<Threshold> {
        self.detector.as_ref()?.threshold(None)
    }

    fn fitted_detector(&self) -> Result<&Detector> {
        let advice = "an imported model has not seen normal rows; fit --from it first, with --set train.epochs=0 to keep its weights, and unseen rows as --test";
        self.detector.as_ref().context(advice)
    }
}
