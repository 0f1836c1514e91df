//! The report of an experiment.

use super::chart::{self, Series};
use super::{bars, page, table};
use crate::fit::Records;
use crate::study::{Results, Run};
use crate::util::text::{counted, figure};
use maud::{Html, html};

/// Every name that [`of_grid`] may give.
pub const GRID_FILES: [&str; 3] = ["report.html", "error.svg", "accuracy.svg"];

/// One case at one point of the grid.
struct Cell {
    /// The case, and then the value of each key.
    names: Vec<String>,
    /// Over its seeds: the error, the accuracy, PCA's error, and the ratio of the errors.
    means: [Option<f64>; 4],
}

pub fn of_grid(results: &Results, subject: &str) -> Records {
    let (keys, mut files) = (&results.grid.keys, Vec::new());
    let cell = |group: crate::study::Group| Cell {
        names: [std::slice::from_ref(&group.run.case), &group.run.values[..]].concat(),
        means: ["error", "accuracy", "pca_error", "error_over_pca"]
            .map(|name| group.values(name).mean()),
    };
    let cells: Vec<_> = results.groups().into_iter().map(cell).collect();
    // Without the key at `skip`.
    let name = |cell: &Cell, skip: Option<usize>| {
        let pairs =
            keys.iter().zip(&cell.names[1..]).enumerate().filter(|(at, _)| Some(*at) != skip);
        let values = pairs
            .map(|(_, (key, value))| format!("{} {value}", key.rsplit('.').next().unwrap_or(key)));
        std::iter::once(cell.names[0].clone())
            .filter(|case| !case.is_empty())
            .chain(values)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let number = |cell: &Cell, key: usize| cell.names[key + 1].parse::<f64>().ok();
    let numeric = (0..keys.len()).find(|&key| cells.iter().all(|cell| number(cell, key).is_some()));

    let (mut findings, mut figures): (Vec<String>, Vec<Html>) = Default::default();
    // Runs that scale the data differently have errors in different units.
    let scale = |run: &Run| run.settings.data.scale;
    let runs = &results.grid.runs;
    let in_one_unit = runs.iter().all(|run| scale(run) == scale(&runs[0]));
    let error = if in_one_unit { (0, "error", 1.0) } else { (3, "error / PCA's", 1.0) };
    for (file, (measure, axis, sign)) in
        GRID_FILES[1..].iter().zip([error, (1, "accuracy, %", -1.0)])
    {
        let measured: Vec<_> =
            cells.iter().filter_map(|cell| Some((cell, cell.means[measure]?))).collect();
        let Some(lead) = (0..measured.len())
            .min_by(|&a, &b| (sign * measured[a].1).total_cmp(&(sign * measured[b].1)))
        else {
            continue;
        };
        let (best, value) = measured[lead];
        let whose = Some(name(best, None))
            .filter(|name| !name.is_empty())
            .map_or(String::new(), |name| format!(", for {name}"));
        findings.push(match best.means[2].filter(|_| measure == 0) {
            Some(pca) => {
                let (least, pca) = (figure(value), figure(pca));
                let beside = if least == pca { "the same" } else { &pca };
                format!("The least error is {least}{whose}; PCA's is {beside}.")
            }
            None if measure == 3 => {
                format!("The least error is {value:.3} times PCA's in the same units{whose}.")
            }
            None => format!("The best accuracy is {value:.2}%{whose}."),
        });
        let Some(key) = numeric else {
            let values: Vec<_> =
                measured.iter().map(|&(cell, value)| (name(cell, None), value)).collect();
            figures.push(html! { div { p.faint { (axis) } (bars(&values, lead)) } });
            continue;
        };
        let mut series: Vec<Series> = Vec::new();
        for &(cell, value) in &measured {
            let (name, x) = (name(cell, numeric), number(cell, key).unwrap_or(0.0));
            match series.iter_mut().find(|it| it.name == name) {
                Some(own) => own.points.push([x, value]),
                None => series.push(Series {
                    name,
                    points: vec![[x, value]],
                    colour: series.len(),
                    dashed: false,
                }),
            }
        }
        series.iter_mut().for_each(|it| it.points.sort_by(|a, b| a[0].total_cmp(&b[0])));
        let chart = chart::lines([&keys[key], axis], &series);
        files.push((file.to_string(), chart.clone().into_string().into()));
        figures.push(chart);
    }
    let body = html! {
        div.pair { @for figure in figures { (figure) } }
        h2 { "Means over the seeds" }
        p.faint { "With standard deviations. results.csv has the " (counted(results.grid.runs.len(), "run")) ", each with its folder." }
        (table(&results.table()))
        @for failure in results.failures() { p { "Failed: " (failure) } }
    };
    let headline = if findings.is_empty() {
        "No run has an error or an accuracy.".into()
    } else {
        findings.join(" ")
    };
    files.push(page(subject, &headline, body));
    files
}
