//! A fit's metrics in words: as the command prints them, and as the report's page sets them.

use crate::data::GroupedBy;
use crate::eval::{JudgedOn, Outcome, Verdict};
use crate::fit::{Errors, LikelihoodOn, Metrics, WordCounts};
use crate::model::Method;
use crate::util::text::{aligned, counted, figure, keyword, without_empty_columns};
use std::fmt;

/// With fewer independent rows than this behind it, a verdict says so.
const FEW_ROWS: usize = 100;

/// The parts of the summary, in the order in which they are printed.
pub struct Summary {
    /// The verdict, or else the first thing that there is to say.
    pub headline: String,
    /// Each side of the verdict, with its error. Empty if there is no verdict.
    pub contenders: Vec<(String, f64)>,
    pub sentences: Vec<String>,
    /// A header, the model's errors and PCA's, on each set of rows that there is.
    pub error_table: Option<Vec<Vec<String>>>,
    /// What the numbers in that table are.
    pub error_caption: Option<String>,
}

impl Summary {
    pub fn of(metrics: &Metrics) -> Self {
        let mut sentences = match (metrics.words, &metrics.verdict) {
            (Some(counts), _) => about_words(metrics, counts),
            (None, Some(verdict)) => {
                [about_verdict(metrics, verdict), about_model(metrics)].concat()
            }
            (None, None) => {
                why_no_verdict(metrics).into_iter().chain(about_model(metrics)).collect()
            }
        };
        let error_table = error_table(metrics);
        let units = if metrics.in_data_units { "the data's units" } else { "scaled units" };
        let caption =
            format!("Errors are squared, summed over a row and averaged over rows, in {units}.");
        Self {
            headline: sentences.remove(0),
            contenders: metrics.verdict.as_ref().map(contenders).unwrap_or_default(),
            sentences,
            error_caption: error_table.is_some().then_some(caption),
            error_table,
        }
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Summary { headline, contenders, sentences, error_table, error_caption } =
            Summary::of(self);
        writeln!(out, "{headline}")?;
        if !contenders.is_empty() {
            let rows = contenders.into_iter().map(|(name, error)| vec![name, figure(error)]);
            write_indented(out, rows.collect())?;
        }
        sentences.iter().try_for_each(|sentence| writeln!(out, "{sentence}"))?;
        if let Some((table, caption)) = error_table.zip(error_caption) {
            write_indented(out, table)?;
            writeln!(out, "{caption}")?;
        }
        Ok(())
    }
}

fn write_indented(out: &mut fmt::Formatter, mut table: Vec<Vec<String>>) -> fmt::Result {
    table.iter_mut().for_each(|row| row[0].insert_str(0, "  "));
    write!(out, "\n{}\n", aligned(&table))
}

fn contenders(verdict: &Verdict) -> Vec<(String, f64)> {
    let all = [
        ("autoencoder", Some(verdict.autoencoder)),
        ("PCA", Some(verdict.pca)),
        ("PCA, clamped", verdict.clamped_pca),
        ("column means", Some(verdict.column_means)),
    ];
    all.into_iter().filter_map(|(name, error)| Some((name.to_owned(), error?))).collect()
}

fn error_table(metrics: &Metrics) -> Option<Vec<Vec<String>>> {
    let row = |name: &str, errors: &Errors| {
        let cells = errors.all().map(|error| error.map(figure).unwrap_or_default());
        std::iter::once(name.to_owned()).chain(cells).collect()
    };
    Some(without_empty_columns(vec![
        ["error", "train", "validation", "held out", "test"].map(str::to_owned).to_vec(),
        row("model", metrics.error.as_ref()?),
        row("PCA", metrics.pca_error.as_ref()?),
    ]))
}

fn about_words(metrics: &Metrics, counts: WordCounts) -> Vec<String> {
    let method = keyword(&metrics.method);
    let codes = counted(metrics.dim, "code");
    let symbols = counted(counts.symbols, "symbol");
    let epochs = counted(metrics.epochs, "epoch");
    let tokens = counted(counts.tokens, "token");
    let loss = figure(counts.loss);
    vec![
        format!(
            "The model is {method} vectors of {codes} for {symbols}, from {epochs} over {tokens}."
        ),
        format!(
            "The last epoch's loss is {loss} a prediction. Word vectors have no error, and so no verdict."
        ),
    ]
}

fn why_no_verdict(metrics: &Metrics) -> Option<String> {
    let Metrics { dim, features, .. } = *metrics;
    let is_network = metrics.method == Method::Autoencoder;
    let reason = if is_network && (1..dim).contains(&features) {
        format!("{dim} codes for {features} features reduce nothing, and PCA would be exact.")
    } else if metrics.continued {
        "the earlier model may have seen these rows. Give unseen ones as --test.".into()
    } else if is_network {
        "it needs validation rows (data.validation).".into()
    } else {
        return None;
    };
    Some(format!("No verdict: {reason}"))
}

/// An amount of error, as a percentage of the better PCA's.
fn percent(verdict: &Verdict, error: f64) -> f64 {
    100.0 * error / verdict.rival()
}

fn verdict_line(metrics: &Metrics, verdict: &Verdict) -> String {
    let Verdict { gain, margin, .. } = *verdict;
    let codes = counted(metrics.dim, "code");
    let difference = format!(
        "{:.1}% ± {:.1}% {} {}",
        percent(verdict, gain.abs()),
        percent(verdict, margin),
        if gain >= 0.0 { "below" } else { "above" },
        if verdict.clamp_helps_pca() { "clamped PCA's" } else { "PCA's" },
    );
    if verdict.outcome == Outcome::Autoencoder {
        return format!(
            "Verdict: the autoencoder beats PCA at {codes}. Its error is {difference}."
        );
    }
    let reason = if verdict.pca_is_exact() {
        "It is exact but for rounding"
    } else if metrics.groups.drifts {
        "The series drifts, so no part of it can show that a network would do better later"
    } else if metrics.groups.too_few {
        "The series has too few independent stretches to tell whether a network is better"
    } else if metrics.best_epoch == 0 && percent(verdict, gain.abs() + margin) < 0.1 {
        "Training did not help: the autoencoder starts as PCA, and no epoch improved on that"
    } else if gain.abs() <= margin || percent(verdict, gain.abs()) < 0.05 {
        &format!("The autoencoder's error is {difference}: within the noise")
    } else if gain > 0.0 {
        &format!(
            "The autoencoder's error is {difference}: allowing for the noise, under the 1% that a network must gain"
        )
    } else {
        &format!("The autoencoder's error is {difference}")
    };
    format!("Verdict: use PCA at {codes}. {reason}.")
}

/// The verdict, and then what it rests on.
fn about_verdict(metrics: &Metrics, verdict: &Verdict) -> Vec<String> {
    let rows = match verdict.judged_on {
        JudgedOn::Holdout => {
            "held-out rows that played no part in training or in choosing the epoch"
        }
        JudgedOn::CrossValidation => "rows by cross-validation, each by a fit that never saw it",
        JudgedOn::Test => "test rows",
        JudgedOn::Validation => {
            "validation rows, which also chose the epoch and so favour the network"
        }
    };
    let mut sentences = vec![
        verdict_line(metrics, verdict),
        format!("Judged on {} {rows}; ± is a 95% interval.", verdict.rows),
    ];
    let measured = percent(verdict, verdict.rival() - verdict.autoencoder);
    let allowance = percent(verdict, verdict.gain) - measured;
    if measured > 0.0 && allowance >= 0.1 && !metrics.groups.too_few {
        sentences.push(format!(
            "The folds gained {measured:.1}%. The verdict allows for the saved network having more rows than theirs."
        ));
    }
    let is_grouped = (1..verdict.rows).contains(&verdict.groups);
    if is_grouped && verdict.judged_on != JudgedOn::Test {
        let groups = metrics.groups.by.describe(verdict.groups);
        sentences
            .push(format!("The interval counts {groups}, since related rows were kept together."));
    }
    if let Some((basis, count)) = &metrics.groups.covers_only {
        let groups = basis.describe(*count);
        let remedy =
            if let GroupedBy::Column(_) = basis { "; --group judges on new ones" } else { "" };
        sentences.push(format!("The verdict covers only new rows of these {groups}{remedy}."));
    }
    if verdict.rows < FEW_ROWS || (is_grouped && verdict.groups < FEW_ROWS / 4) {
        sentences.push(
            "That is very little to rest on: only a large gain can show in so few rows.".into(),
        );
    }
    sentences
}

fn model_line(metrics: &Metrics) -> String {
    let codes = counted(metrics.dim, "code");
    let rows = counted(metrics.training_rows, "row");
    match metrics.method {
        _ if metrics.judged => format!("The network is as it was, and PCA was fitted on {rows}."),
        Method::Autoencoder => format!(
            "The model is the autoencoder of epoch {} of {}, trained on {rows}.",
            metrics.best_epoch, metrics.epochs
        ),
        Method::Pca => {
            let explained = 100.0 * metrics.pca.explained_variance_ratio.iter().sum::<f64>();
            format!(
                "The model is PCA with {codes}, explaining {explained:.1}% of the variance of {rows}."
            )
        }
        method => format!(
            "The model is {} with {codes}, fitted on {rows}. `compare` judges it against the other methods.",
            method.name()
        ),
    }
}

/// What was kept, and what else was measured of it.
fn about_model(metrics: &Metrics) -> Vec<String> {
    let mut sentences = vec![model_line(metrics)];
    let has_lost = metrics.verdict.as_ref().is_some_and(|it| it.outcome != Outcome::Autoencoder);
    if metrics.method == Method::Autoencoder && has_lost && !metrics.judged {
        let reason = match metrics.other_objective {
            true => "the verdict is on error alone, and it was trained for more",
            false => "verdict.fallback is off",
        };
        sentences.push(format!("It was kept because {reason}; --method pca gives PCA."));
    }
    if let Some(threshold) = metrics.threshold.filter(|it| it.held_out_groups < it.held_out_rows) {
        sentences.push(format!("The anomaly threshold has {threshold}."));
    }
    if let Some(LikelihoodOn { on, figures }) = &metrics.likelihood {
        sentences.push(format!(
            "On {} {on} rows the ELBO is {} nats, and the log-likelihood {} by {} importance samples.",
            figures.rows,
            figure(figures.elbo),
            figure(figures.log_likelihood),
            figures.samples
        ));
        if !figures.normalized {
            sentences.push(
                "Values between 0 and 1 make those no true likelihood; objective.binarize gives one.".into(),
            );
        }
    }
    sentences.extend(metrics.split_graph().map(|remark| format!("Note: {remark}.")));
    sentences
}
