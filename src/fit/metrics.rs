//! What a fit has measured, which `metrics.json` holds. `report/summary.rs` puts it into words.

use crate::data::GroupSummary;
use crate::eval::{Likelihood, Verdict};
use crate::methods::Variances;
use crate::model::anomaly::Threshold;
use crate::model::{Method, Model};
use crate::train::Engine;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The squared error, summed over a row and averaged over the rows of each set that there is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Errors {
    /// On the rows that the model was fitted on.
    pub train: f64,
    /// On the rows that chose the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<f64>,
    /// On the holdout, or on each row under the fold that left it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_out: Option<f64>,
    /// On the test rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<f64>,
}

impl Errors {
    /// The error on the training, the validation, the held-out and the test rows.
    pub(crate) fn all(&self) -> [Option<f64>; 4] {
        [Some(self.train), self.validation, self.held_out, self.test]
    }

    pub(crate) fn is_finite(&self) -> bool {
        self.all().into_iter().flatten().all(f64::is_finite)
    }

    /// The test error, or else the most honest one that there is.
    pub(crate) fn most_honest(&self) -> f64 {
        self.test.or(self.held_out).or(self.validation).unwrap_or(self.train)
    }
}

/// A variational model's likelihood, with the name of the rows that it was measured on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LikelihoodOn {
    /// The name of the set of rows, such as `test`.
    pub on: String,
    #[serde(flatten)]
    pub figures: Likelihood,
}

/// What word vectors have in place of errors.
#[derive(Clone, Copy, Debug)]
pub struct WordCounts {
    pub symbols: usize,
    pub tokens: usize,
    /// The mean loss of a prediction in the last epoch, in nats.
    pub loss: f64,
}

/// What a fit has measured. It prints as the command shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The method of the model that was kept.
    pub method: Method,
    /// Whether training went on from an earlier model.
    pub continued: bool,
    /// Whether that model was only judged, and not trained.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub judged: bool,
    /// The number of codes a row.
    pub dim: usize,
    /// The values that a row's error is summed over.
    #[serde(default)]
    pub features: usize,
    /// The errors of the model that was kept. LLE and Isomap cannot decode, and have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Errors>,
    /// The errors of plain PCA on the same rows and scaling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pca_error: Option<Errors>,
    /// The connected parts of the neighbour graph of LLE or Isomap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph_parts: Option<usize>,
    /// Whether errors are in the data's units, and not in scaled ones.
    pub in_data_units: bool,
    /// Whether the network beats PCA, if there were rows to judge that on.
    pub verdict: Option<Verdict>,
    /// Which rows were kept together in every split.
    #[serde(default)]
    pub groups: GroupSummary,
    /// The threshold of the anomaly scores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<Threshold>,
    /// Whether the network was trained for more than a small error.
    #[serde(default)]
    pub other_objective: bool,
    /// The ELBO and the log-likelihood of a variational model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub likelihood: Option<LikelihoodOn>,
    /// What trained the network. This and the next three describe it whether or not it was kept.
    pub engine: Option<Engine>,
    /// The epochs that were trained.
    pub epochs: usize,
    /// The epoch whose weights the network has.
    pub best_epoch: usize,
    /// The epoch in which the loss blew up, if it did.
    pub diverged_in_epoch: Option<usize>,
    /// Whether training was stopped early, by Ctrl-C.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// The rows that the kept model was fitted on.
    pub training_rows: usize,
    /// The variance that each of PCA's components explains.
    #[serde(flatten)]
    pub pca: Variances,
    /// How long the whole fit took.
    pub seconds: f64,
    /// The size of the corpus and the last loss, for word vectors.
    #[serde(skip)]
    pub words: Option<WordCounts>,
}

/// The `metrics.json` of word vectors, which has none of the entries about errors.
#[derive(Serialize, Deserialize)]
struct WordMetricsFile {
    method: Method,
    dim: usize,
    symbols: usize,
    tokens: usize,
    epochs: usize,
    loss: f64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    interrupted: bool,
    seconds: f64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum MetricsFile<'a> {
    Rows(&'a Metrics),
    Words(WordMetricsFile),
}

impl Metrics {
    /// The entries that every model of rows has.
    pub(super) fn of(model: &Model, features: usize, training_rows: usize) -> Self {
        Self {
            method: model.method,
            dim: model.dim(),
            threshold: model.threshold(),
            features,
            training_rows,
            ..Self::default()
        }
    }

    /// In the form of `metrics.json`.
    #[doc(hidden)]
    pub fn as_file(&self) -> impl Serialize {
        let Self { method, dim, epochs, interrupted, seconds, .. } = *self;
        match self.words {
            Some(WordCounts { symbols, tokens, loss }) => MetricsFile::Words(WordMetricsFile {
                method,
                dim,
                symbols,
                tokens,
                epochs,
                loss,
                interrupted,
                seconds,
            }),
            None => MetricsFile::Rows(self),
        }
    }

    /// Reads a stored `metrics.json`.
    pub(crate) fn from_file(json: &[u8]) -> Result<Self> {
        let Ok(file) = serde_json::from_slice(json) else {
            return Ok(serde_json::from_slice(json)?);
        };
        let WordMetricsFile { method, dim, symbols, tokens, epochs, loss, interrupted, seconds } =
            file;
        let words = Some(WordCounts { symbols, tokens, loss });
        Ok(Self { method, dim, epochs, interrupted, seconds, words, ..Self::default() })
    }

    /// A warning about a neighbour graph that is not connected, which says what was done about it.
    pub fn split_graph(&self) -> Option<String> {
        let parts = self.graph_parts.filter(|&parts| parts > 1)?;
        let remedy = match self.method {
            Method::Isomap => "which were bridged at their closest rows",
            _ => "and the first codes only tell them apart",
        };
        Some(format!(
            "the neighbour graph has {parts} parts, {remedy}; more model.neighbors would join them"
        ))
    }

    /// Why the fit failed although it has a model.
    pub fn failure(&self) -> Option<String> {
        let epoch = self.diverged_in_epoch?;
        let kept = match self.method {
            Method::Pca => "PCA".into(),
            _ => format!("the weights of epoch {}", self.best_epoch),
        };
        Some(format!(
            "training diverged in epoch {epoch}, and kept {kept}; lower train.lr, or scale the data"
        ))
    }
}
