//! The text, the table and the page of the command `compare`.

use super::chart::{self, Series};
use super::page::{Files, markup_file, page, table};
use super::pictures::ImageLayout;
use super::scatter::{PointCloud, ScatterPlot};
use crate::data::{Statistics, write};
use crate::model::Method;
use crate::nn::Layout;
use crate::study::{Comparison, MethodAdvice, MethodScores, Purpose};
use crate::util::text::{aligned, counted, figure, without_empty_columns};
use anyhow::Result;
use maud::{Html, html};
use std::fmt;

/// Every name that [`comparison_files`] may give.
pub const COMPARISON_FILES: [&str; 8] = [
    "report.html",
    "comparison.csv",
    "maps.svg",
    CHARTS[0].file,
    CHARTS[1].file,
    CHARTS[2].file,
    CHARTS[3].file,
    CHARTS[4].file,
];

/// A method's position here is its colour.
const METHODS: [Method; 5] =
    [Method::Autoencoder, Method::Pca, Method::Lda, Method::Lle, Method::Isomap];

/// One measure against the number of codes, with a line for each method.
struct MeasureChart {
    file: &'static str,
    axis: &'static str,
    value: fn(&MethodScores) -> Option<f64>,
}

const CHARTS: [MeasureChart; 5] = [
    MeasureChart { file: "error.svg", axis: "error", value: |it| it.error },
    MeasureChart {
        file: "trustworthiness.svg",
        axis: "trustworthiness",
        value: |it| it.trustworthiness,
    },
    MeasureChart { file: "continuity.svg", axis: "continuity", value: |it| it.continuity },
    MeasureChart {
        file: "nearest-neighbour.svg",
        axis: "nearest-neighbour accuracy, %",
        value: |it| it.neighbor_accuracy,
    },
    MeasureChart { file: "probe.svg", axis: "probe accuracy, %", value: |it| it.probe_accuracy },
];

impl MeasureChart {
    /// `None` unless some method has the measure at several numbers of codes.
    fn draw(&self, comparison: &Comparison) -> Option<Html> {
        let line = |(colour, method): (usize, Method)| {
            let own = comparison.fitted().filter(|scores| scores.method == method);
            let points = own.filter_map(|scores| Some([scores.dim as f64, (self.value)(scores)?]));
            Series { name: method.name().into(), points: points.collect(), colour, dashed: false }
        };
        let mut series: Vec<_> = METHODS.into_iter().enumerate().map(line).collect();
        series.retain(|series| !series.points.is_empty());
        let has_line = series.iter().any(|series| series.points.len() > 1);
        has_line.then(|| chart::lines(["codes", self.axis], &series))
    }
}

pub fn comparison_files(comparison: &Comparison) -> Result<Files> {
    let data = &comparison.held_out;
    let mut files: Files = vec![("comparison.csv".into(), to_csv(comparison)?.into())];
    let mut charts = Vec::new();
    for measure in &CHARTS {
        if let Some(chart) = measure.draw(comparison) {
            files.push(markup_file(measure.file, &chart));
            charts.push(chart);
        }
    }
    let plot = scatter_plot(comparison)?;
    files.push(markup_file("maps.svg", &plot.svg()));
    let range = Statistics::of(&data.rows, &data.rows.all()).extent(0..data.rows.features());
    let body = html! {
        (table(&scores_table(comparison)))
        @for note in footnotes(comparison) { p.faint { (note) } }
        h2 { "The held-out rows under each method" }
        p.faint { "More than three codes are shown along their principal axes. Point at a row to see which it is." }
        (plot.html(ImageLayout::of(&data.schema, Layout::Flat, range))?)
        @if !charts.is_empty() {
            h2 { "As the codes grow" }
            p.faint { "Trustworthiness falls where distant rows become neighbours, and continuity where neighbours part." }
            div.pair { @for chart in charts { (chart) } }
        }
    };
    files.push(page(&format!("{} · comparison", data.name), &comparison.recommendation(), body));
    Ok(files)
}

/// Shows each method at its fewest codes, but at two or more where it has them.
fn scatter_plot(comparison: &Comparison) -> Result<ScatterPlot<'_>> {
    let rows = comparison.held_out.rows.all();
    let mut clouds = Vec::new();
    for method in METHODS {
        let own = comparison.fitted().filter(|scores| scores.method == method);
        let shown = own.min_by_key(|scores| (scores.dim < 2, scores.dim));
        if let Some(MethodScores { dim, codes: Some(codes), .. }) = shown {
            let title = format!("{}, {}", method.name(), counted(*dim, "code"));
            clouds.push(PointCloud::new(&title, codes, &rows)?);
        }
    }
    Ok(ScatterPlot::new(clouds, Some(&comparison.held_out), rows)
        .numbered(comparison.positions.clone()))
}

fn to_csv(comparison: &Comparison) -> Result<Vec<u8>> {
    let mut out = csv::Writer::from_writer(Vec::new());
    for scores in &comparison.scores {
        let remark = scores.remark.as_ref().map(|remark| write::inert(remark).into());
        out.serialize(MethodScores { remark, ..scores.clone() })?;
    }
    Ok(out.into_inner()?)
}

/// A header, and a row for each method and number of codes that could be fitted.
fn scores_table(comparison: &Comparison) -> Vec<Vec<String>> {
    let header = [
        "codes",
        "method",
        "error",
        "trustworthiness",
        "continuity",
        "nearest neighbour %",
        "probe %",
        "seconds",
    ];
    let fixed = |value: Option<f64>, digits: usize| {
        value.map(|value| format!("{value:.digits$}")).unwrap_or_default()
    };
    let mut table = vec![header.map(str::to_owned).to_vec()];
    table.extend(comparison.fitted().map(|scores| {
        vec![
            scores.dim.to_string(),
            scores.method.name().into(),
            scores.error.map(figure).unwrap_or_default(),
            fixed(scores.trustworthiness, 3),
            fixed(scores.continuity, 3),
            fixed(scores.neighbor_accuracy, 1),
            fixed(scores.probe_accuracy, 1),
            fixed(scores.seconds, 2),
        ]
    }));
    without_empty_columns(table)
}

/// How the figures were measured, and each method's remark once.
fn footnotes(comparison: &Comparison) -> Vec<String> {
    let units = if comparison.in_data_units { "the data's units" } else { "scaled units" };
    let mut notes = vec![format!(
        "Fitted on {} and measured on {} others, with {} for trustworthiness and continuity. Errors are in {units}.",
        counted(comparison.training_rows, "row"),
        comparison.held_out.rows.count(),
        counted(comparison.neighbors, "neighbour")
    )];
    notes.extend(
        comparison.label_problem.iter().map(|why| format!("There are no accuracies: {why}.")),
    );
    for MethodScores { method, remark, .. } in &comparison.scores {
        let note = remark.as_ref().map(|remark| format!("{}: {remark}.", method.name()));
        notes.extend(note.filter(|note| !notes.contains(note)));
    }
    notes
}

/// Completes "use it to".
fn in_words(purposes: &[Purpose]) -> String {
    let phrase = |purpose: &Purpose| match purpose {
        Purpose::Reconstruction => "rebuild rows",
        Purpose::Neighborhoods => "keep neighbours together",
        Purpose::Classification => "tell the labels apart",
    };
    let phrases: Vec<_> = purposes.iter().map(phrase).collect();
    match &phrases[..] {
        [earlier @ .., last] if !earlier.is_empty() => format!("{} and {last}", earlier.join(", ")),
        _ => phrases.concat(),
    }
}

impl Comparison {
    /// The advice, in one sentence.
    pub fn recommendation(&self) -> String {
        let Some(MethodAdvice { dim, choices, ties }) = self.advice() else {
            return "No method could be fitted.".into();
        };
        let clause = |(method, purposes): &(Method, Vec<Purpose>)| {
            let article = if *method == Method::Autoencoder { "the " } else { "" };
            format!("{article}{} to {}", method.name(), in_words(purposes))
        };
        let codes = counted(dim, "code");
        let advised = choices.iter().map(clause).collect::<Vec<_>>().join(", and ");
        let tied = in_words(&ties);
        if ties.is_empty() {
            format!("At {codes}, use {advised}.")
        } else if choices.is_empty() {
            format!("At {codes}, use PCA to {tied}: no other method is clearly better.")
        } else {
            format!("At {codes}, use {advised}; to {tied}, nothing clearly beats PCA.")
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let table = aligned(&scores_table(self));
        writeln!(out, "{}\n\n{table}\n{}", self.recommendation(), footnotes(self).join("\n"))
    }
}
