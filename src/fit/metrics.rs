//! `metrics.json`, and the same figures as text.

use crate::data::{GroupSummary, GroupedBy};
use crate::eval::{JudgedOn, Likelihood, Outcome, Verdict};
use crate::methods::Variances;
use crate::model::Method;
use crate::model::anomaly::Threshold;
use crate::train::Engine;
use crate::util::text::{aligned, counted, figure, without_empty_columns};
use serde::{Deserialize, Serialize};
use std::fmt;

/// With fewer independent rows than this behind it, a verdict says so.
const FEW_ROWS: usize = 100;

/// The squared error, summed over a row and averaged over the rows of each set that there is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Errors {
    pub train: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<f64>,
    /// The holdout, or each row under the fold that left it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_out: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<f64>,
}

impl Errors {
    pub(crate) fn is_finite(&self) -> bool {
        [Some(self.train), self.validation, self.held_out, self.test]
            .into_iter()
            .flatten()
            .all(f64::is_finite)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LikelihoodOn {
    /// Which rows.
    pub on: String,
    #[serde(flatten)]
    pub figures: Likelihood,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Metrics {
    /// Of the saved model.
    pub method: Method,
    /// Whether training went on from an earlier model.
    pub continued: bool,
    pub dim: usize,
    /// The values that a row's error is summed over.
    #[serde(default)]
    pub features: usize,
    /// Of the saved model. LLE and Isomap cannot decode, and have neither this nor the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Errors>,
    /// Of plain PCA on the same rows and scaling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pca_error: Option<Errors>,
    /// The connected parts of the neighbour graph of LLE or Isomap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph_parts: Option<usize>,
    /// Whether errors are in the data's units, and not in scaled ones.
    pub in_data_units: bool,
    pub verdict: Option<Verdict>,
    /// Which rows were kept together in every split.
    #[serde(default)]
    pub groups: GroupSummary,
    /// Of the anomaly scores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<Threshold>,
    /// Whether the network was trained for more than a small error.
    #[serde(default)]
    pub other_objective: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub likelihood: Option<LikelihoodOn>,
    /// These four describe the network that was trained, whether or not it was kept.
    pub engine: Option<Engine>,
    pub epochs: usize,
    pub best_epoch: usize,
    pub diverged_in_epoch: Option<usize>,
    /// Whether training was stopped early, by Ctrl-C.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    pub training_rows: usize,
    #[serde(flatten)]
    pub pca: Variances,
    /// Of the whole fit.
    pub seconds: f64,
}

impl Metrics {
    pub(crate) fn bare(method: Method, dim: usize, features: usize, training_rows: usize) -> Self {
        Self { method, dim, features, training_rows, ..Self::default() }
    }

    /// A header, the model's errors and PCA's, on each set of rows that there is.
    pub fn error_table(&self) -> Option<Vec<Vec<String>>> {
        let line = |name: &str, errors: &Errors| {
            let cells = [Some(errors.train), errors.validation, errors.held_out, errors.test]
                .map(|it| it.map_or(String::new(), figure));
            std::iter::once(name.to_owned()).chain(cells).collect()
        };
        let header =
            ["error", "train", "validation", "held out", "test"].map(str::to_owned).to_vec();
        Some(without_empty_columns(vec![
            header,
            line("model", self.error.as_ref()?),
            line("PCA", self.pca_error.as_ref()?),
        ]))
    }

    /// What was done about a neighbour graph that is not connected.
    pub fn split_graph(&self) -> Option<String> {
        let remedy = if self.method == Method::Isomap {
            "which were bridged at their closest rows"
        } else {
            "and the first codes only tell them apart"
        };
        let parts = self.graph_parts.filter(|&parts| parts > 1)?;
        Some(format!(
            "the neighbour graph has {parts} parts, {remedy}; more model.neighbors would join them"
        ))
    }

    /// Why the fit failed although it has a model.
    pub fn failure(&self) -> Option<String> {
        let epoch = self.diverged_in_epoch?;
        let kept = if self.method == Method::Pca {
            "PCA".into()
        } else {
            format!("the weights of epoch {}", self.best_epoch)
        };
        Some(format!(
            "training diverged in epoch {epoch}, and kept {kept}; lower train.lr, or scale the data"
        ))
    }

    fn write_verdict(&self, out: &mut fmt::Formatter, verdict: &Verdict) -> fmt::Result {
        let Verdict { gain, margin, .. } = *verdict;
        let rival = verdict.rival();
        let against = if verdict.clamped_pca.is_some_and(|it| it < verdict.pca) {
            "clamped PCA's"
        } else {
            "PCA's"
        };
        let direction = if gain >= 0.0 { "below" } else { "above" };
        let (percent, codes) = (|error: f64| 100.0 * error / rival, counted(self.dim, "code"));
        let difference =
            format!("{:.1}% ± {:.1}% {direction} {against}", percent(gain.abs()), percent(margin));
        let caveat = match gain {
            _ if gain.abs() <= margin || percent(gain.abs()) < 0.05 => ": within the noise",
            _ if gain > 0.0 => ": allowing for the noise, under the 1% that a network must gain",
            _ => "",
        };
        match verdict.outcome {
            Outcome::Autoencoder => writeln!(
                out,
                "Verdict: the autoencoder beats PCA at {codes}. Its error is {difference}."
            )?,
            _ if rival <= 1e-7 * verdict.column_means => {
                writeln!(out, "Verdict: use PCA at {codes}. It is exact but for rounding.")?
            }
            _ if self.groups.drifts => writeln!(
                out,
                "Verdict: use PCA at {codes}. The series drifts, so no part of it can show that a network would do better later."
            )?,
            _ if self.groups.too_few => writeln!(
                out,
                "Verdict: use PCA at {codes}. The series has too few independent stretches to tell whether a network is better."
            )?,
            _ if self.best_epoch == 0 && percent(gain.abs() + margin) < 0.1 => writeln!(
                out,
                "Verdict: use PCA at {codes}. Training did not help: the autoencoder starts as PCA, and no epoch improved on that."
            )?,
            Outcome::Tie | Outcome::Pca => writeln!(
                out,
                "Verdict: use PCA at {codes}. The autoencoder's error is {difference}{caveat}."
            )?,
        }
        let rows: Vec<_> = verdict
            .errors()
            .map(|(name, error)| vec![format!("  {name}"), figure(error)])
            .collect();
        write!(out, "\n{}\n", aligned(&rows))?;
        let basis = match verdict.judged_on {
            JudgedOn::Holdout => {
                "held-out rows that played no part in training or in choosing the epoch"
            }
            JudgedOn::CrossValidation => {
                "rows by cross-validation, each by a fit that never saw it"
            }
            JudgedOn::Test => "test rows",
            JudgedOn::Validation => {
                "validation rows, which also chose the epoch and so favour the network"
            }
        };
        writeln!(out, "Judged on {} {basis}; ± is a 95% interval.", verdict.rows)?;
        let measured = percent(rival - verdict.autoencoder);
        if measured > 0.0 && percent(gain) - measured >= 0.1 && !self.groups.too_few {
            writeln!(
                out,
                "The folds gained {measured:.1}%. The verdict allows for the saved network having more rows than theirs."
            )?;
        }
        let is_grouped = (1..verdict.rows).contains(&verdict.groups);
        if is_grouped && verdict.judged_on != JudgedOn::Test {
            let groups = self.groups.by.describe(verdict.groups);
            writeln!(out, "The interval counts {groups}, since related rows were kept together.")?;
        }
        if let Some((basis, count)) = &self.groups.covers_only {
            let groups = basis.describe(*count);
            let remedy = match basis {
                GroupedBy::Column(_) => "; --group judges on new ones",
                _ => "",
            };
            writeln!(out, "The verdict covers only new rows of these {groups}{remedy}.")?;
        }
        if verdict.rows < FEW_ROWS || (is_grouped && verdict.groups < FEW_ROWS / 4) {
            writeln!(
                out,
                "That is very little to rest on: only a large gain can show in so few rows."
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.verdict, self.method) {
            (Some(verdict), _) => self.write_verdict(out, verdict)?,
            (None, Method::Autoencoder) if self.dim > self.features && self.features > 0 => {
                writeln!(
                    out,
                    "No verdict: {} codes for {} features reduce nothing, and PCA would be exact.",
                    self.dim, self.features
                )?
            }
            (None, _) if self.continued => writeln!(
                out,
                "No verdict: the earlier model may have seen these rows. Give unseen ones as --test."
            )?,
            (None, Method::Autoencoder) => {
                writeln!(out, "No verdict: it needs validation rows (data.validation).")?
            }
            (None, _) => {}
        }
        let (codes, rows) = (counted(self.dim, "code"), counted(self.training_rows, "row"));
        let explained = 100.0 * self.pca.explained_variance_ratio.iter().sum::<f64>();
        match self.method {
            Method::Autoencoder => writeln!(
                out,
                "The model is the autoencoder of epoch {} of {}, trained on {rows}.",
                self.best_epoch, self.epochs
            )?,
            method @ (Method::Lda
            | Method::Lle
            | Method::Isomap
            | Method::SkipGram
            | Method::Cbow) => writeln!(
                out,
                "The model is {} with {codes}, fitted on {rows}. `compare` judges it against the other methods.",
                method.name()
            )?,
            Method::Pca => writeln!(
                out,
                "The model is PCA with {codes}, explaining {explained:.1}% of the variance of {rows}."
            )?,
        }
        if self.method == Method::Autoencoder
            && self.verdict.as_ref().is_some_and(|it| it.outcome != Outcome::Autoencoder)
        {
            let why = if self.other_objective {
                "the verdict is on error alone, and it was trained for more"
            } else {
                "verdict.fallback is off"
            };
            writeln!(out, "It was kept because {why}; --method pca gives PCA.")?;
        }
        let is_grouped = |it: &Threshold| it.held_out_groups < it.held_out_rows;
        if let Some(threshold) = self.threshold.filter(is_grouped) {
            writeln!(out, "The anomaly threshold has {threshold}.")?;
        }
        if let Some(LikelihoodOn { on, figures: it }) = &self.likelihood {
            let (elbo, estimate) = (figure(it.elbo), figure(it.log_likelihood));
            writeln!(
                out,
                "On {} {on} rows the ELBO is {elbo} nats, and the log-likelihood {estimate} by {} importance samples.",
                it.rows, it.samples
            )?;
            if !it.normalized {
                writeln!(
                    out,
                    "Values between 0 and 1 make those no true likelihood; objective.binarize gives one."
                )?;
            }
        }
        if let Some(remark) = self.split_graph() {
            writeln!(out, "Note: {remark}.")?;
        }
        let Some(mut table) = self.error_table() else { return Ok(()) };
        table.iter_mut().for_each(|row| row[0].insert_str(0, "  "));
        write!(out, "\n{}\n", aligned(&table))?;
        let units = if self.in_data_units { "the data's units" } else { "scaled units" };
        writeln!(out, "Errors are squared, summed over a row and averaged over rows, in {units}.")
    }
}
