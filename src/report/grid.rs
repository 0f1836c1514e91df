//! The files of an experiment: `results.csv`, the table of means over the seeds, and the page.

use super::chart::{self, Series};
use super::page::{Files, bars, markup_file, page, table};
use crate::data::write;
use crate::fit::Fit;
use crate::study::{GridResults, Reporter, ResultRow, Run, SeedGroup};
use crate::util::text::{counted, figure, without_empty_columns};
use crate::util::wording::FrontEnd;
use anyhow::Result;
use maud::{Html, html};
use ndarray::Array1;
use serde_json::Value;

/// Gives a grid's runs their usual files.
pub struct GridReporter;

impl Reporter for GridReporter {
    fn fit_files(&self, fit: &Fit) -> Result<Files> {
        fit.files(None)
    }

    fn grid_files(&self, results: &GridResults) -> Result<Files> {
        let mut files = page_files(results);
        files.push(("results.csv".into(), to_csv(results)?.into()));
        Ok(files)
    }

    fn grid_file_names(&self) -> &[&str] {
        &["results.csv", "report.html", "error.svg", "accuracy.svg"]
    }
}

fn to_csv(results: &GridResults) -> Result<Vec<u8>> {
    let rows = results.named_rows(FrontEnd::Command);
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => write::inert(text).into_owned(),
        other => other.to_string(),
    };
    let names: Vec<_> = rows[0].keys().cloned().collect();
    let mut out = Vec::new();
    write::csv(&mut out, &[], &names, rows.len(), |index, record| {
        record.extend(rows[index].values().map(cell));
    })?;
    Ok(out)
}

/// A header, and then the means over the seeds of each case and point of the grid.
pub fn means_table(results: &GridResults) -> Vec<Vec<String>> {
    let measures = [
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
    ];
    let mut header = vec!["case".to_owned()];
    header.extend(results.grid.keys.iter().cloned().chain(measures.map(str::to_owned)));
    let rows = results.seed_groups().into_iter().map(|group| means_row(&group));
    without_empty_columns(std::iter::once(header).chain(rows).collect())
}

fn means_row(group: &SeedGroup) -> Vec<String> {
    let fixed_mean = |values: Array1<f64>, digits: usize| {
        values.mean().map(|mean| format!("{mean:.digits$}")).unwrap_or_default()
    };
    let published = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    let mut row = vec![group.run.case.clone()];
    row.extend(group.run.values.iter().cloned());
    row.extend([
        group.values(|row| row.seconds).len().to_string(),
        mean_and_deviation(group.values(|row| row.error)),
        published(group.run.paper.error),
        group.values(|row| row.pca_error).mean().map(figure).unwrap_or_default(),
        fixed_mean(group.values(|row| row.error_over_pca), 3),
        mean_and_deviation(group.values(|row| row.frozen_accuracy)),
        mean_and_deviation(group.values(|row| row.accuracy)),
        published(group.run.paper.accuracy),
        fixed_mean(group.values(|row| Some(row.epochs? as f64)), 0),
        fixed_mean(group.values(|row| row.seconds), 1),
    ]);
    row
}

/// The standard deviation gets as many decimals as the mean.
fn mean_and_deviation(values: Array1<f64>) -> String {
    let mean = values.mean().map(figure).unwrap_or_default();
    if values.len() < 2 {
        return mean;
    }
    let deviation = values.std(1.0);
    if mean.contains('e') {
        return format!("{mean} ± {deviation:.1e}");
    }
    let decimals = mean.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    format!("{mean} ± {deviation:.decimals$}")
}

/// What a figure of the page shows.
#[derive(Clone, Copy, PartialEq)]
enum Quantity {
    Error,
    ErrorOverPca,
    Accuracy,
}

impl Quantity {
    fn of(self, row: &ResultRow) -> Option<f64> {
        match self {
            Self::Error => row.error,
            Self::ErrorOverPca => row.error_over_pca,
            Self::Accuracy => row.accuracy,
        }
    }

    fn axis(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::ErrorOverPca => "error / PCA's",
            Self::Accuracy => "accuracy, %",
        }
    }

    /// The index of the best among the `means`.
    fn best(self, means: &[(&SeedGroup, f64)]) -> Option<usize> {
        let badness =
            |index: usize| if self == Self::Accuracy { -means[index].1 } else { means[index].1 };
        (0..means.len()).min_by(|&a, &b| badness(a).total_cmp(&badness(b)))
    }

    /// A sentence on the best group, which has this `name` and `mean`.
    fn finding(self, group: &SeedGroup, name: &str, mean: f64) -> String {
        let whose = if name.is_empty() { String::new() } else { format!(", for {name}") };
        match self {
            Self::Error => {
                let least = figure(mean);
                let pca = group.values(|row| row.pca_error).mean().map(figure).unwrap_or_default();
                let beside = if least == pca { "the same" } else { &pca };
                format!("The least error is {least}{whose}; PCA's is {beside}.")
            }
            Self::ErrorOverPca => {
                format!("The least error is {mean:.3} times PCA's in the same units{whose}.")
            }
            Self::Accuracy => format!("The best accuracy is {mean:.2}%{whose}."),
        }
    }
}

/// The case of `run`, and its value for each of the grid's `keys` but the one at `skipped`.
fn label(run: &Run, keys: &[String], skipped: Option<usize>) -> String {
    let mut parts = Vec::from_iter((!run.case.is_empty()).then(|| run.case.clone()));
    for (index, (key, value)) in keys.iter().zip(&run.values).enumerate() {
        if Some(index) != skipped {
            parts.push(format!("{} {value}", key.rsplit('.').next().unwrap_or(key)));
        }
    }
    parts.join(", ")
}

/// The `means` against the key at the index `across`, with a line for each choice of the others.
fn line_chart(means: &[(&SeedGroup, f64)], keys: &[String], across: usize, axis: &str) -> Html {
    let mut lines: Vec<Series> = Vec::new();
    for &(group, mean) in means {
        let name = label(group.run, keys, Some(across));
        let point = [group.run.values[across].parse().unwrap_or(0.0), mean];
        match lines.iter_mut().find(|line| line.name == name) {
            Some(line) => line.points.push(point),
            None => {
                lines.push(Series { name, points: vec![point], colour: lines.len(), dashed: false })
            }
        }
    }
    lines.iter_mut().for_each(|line| line.points.sort_by(|a, b| a[0].total_cmp(&b[0])));
    chart::lines([&keys[across], axis], &lines)
}

/// The page and its charts. Where no key of the grid is a number, bars take the place of charts.
fn page_files(results: &GridResults) -> Files {
    let keys = &results.grid.keys;
    let runs = &results.grid.runs;
    let groups = results.seed_groups();
    let is_numeric = |&key: &usize| runs.iter().all(|run| run.values[key].parse::<f64>().is_ok());
    let numeric_key = (0..keys.len()).find(is_numeric);
    // Runs that scale the data differently have errors in different units.
    let share_units = runs.iter().all(|run| run.settings.data.scale == runs[0].settings.data.scale);
    let error = if share_units { Quantity::Error } else { Quantity::ErrorOverPca };

    let mut files = Files::new();
    let mut findings = Vec::new();
    let mut figures = Vec::new();
    for (file, quantity) in [("error.svg", error), ("accuracy.svg", Quantity::Accuracy)] {
        let means = groups
            .iter()
            .filter_map(|group| Some((group, group.values(|row| quantity.of(row)).mean()?)));
        let means: Vec<_> = means.collect();
        let Some(best) = quantity.best(&means) else { continue };
        let (best_group, best_mean) = means[best];
        findings.push(quantity.finding(best_group, &label(best_group.run, keys, None), best_mean));
        if let Some(across) = numeric_key {
            let chart = line_chart(&means, keys, across, quantity.axis());
            files.push(markup_file(file, &chart));
            figures.push(chart);
        } else {
            let named: Vec<_> =
                means.iter().map(|&(group, mean)| (label(group.run, keys, None), mean)).collect();
            figures.push(html! { div { p.faint { (quantity.axis()) } (bars(&named, best)) } });
        }
    }
    if findings.is_empty() {
        findings.push("No run has an error or an accuracy.".into());
    }
    let body = html! {
        div.pair { @for figure in figures { (figure) } }
        h2 { "Means over the seeds" }
        p.faint {
            "With standard deviations. results.csv has the " (counted(runs.len(), "run"))
            ", each with its folder."
        }
        (table(&means_table(results)))
        @for failure in results.failures() { p { "Failed: " (FrontEnd::Command.word(&failure)) } }
    };
    let subject = format!("{} · experiment", results.grid.files.train.display());
    files.push(page(&subject, &findings.join(" "), body));
    files
}
