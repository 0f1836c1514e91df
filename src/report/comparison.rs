//! The report of `compare`, and the figure of `dim`.

use super::chart::{self, Series};
use super::map::{Cloud, Map};
use super::pictures::Picture;
use super::{page, table};
use crate::data::Statistics;
use crate::fit::Records;
use crate::model::Method;
use crate::nn::Layout;
use crate::study::{Comparison, Dimensions, Entry};
use crate::util::text::{counted, without_empty_columns};
use anyhow::Result;
use maud::html;

/// Every name that [`of_comparison`] may give.
pub const COMPARISON_FILES: [&str; 8] = [
    "report.html",
    "comparison.csv",
    "maps.svg",
    "error.svg",
    "trustworthiness.svg",
    "continuity.svg",
    "nearest-neighbour.svg",
    "probe.svg",
];

type Measure = (&'static str, fn(&Entry) -> Option<f64>);

/// In the order of their files.
const MEASURES: [Measure; 5] = [
    ("error", |it| it.error),
    ("trustworthiness", |it| it.trustworthiness),
    ("continuity", |it| it.continuity),
    ("nearest-neighbour accuracy, %", |it| it.neighbor_accuracy),
    ("probe accuracy, %", |it| it.probe_accuracy),
];

pub fn of_comparison(comparison: &Comparison) -> Result<Records> {
    let (data, mut files) =
        (&comparison.held_out, vec![("comparison.csv".to_owned(), comparison.to_csv()?.into())]);
    let fitted: Vec<_> = comparison
        .entries
        .iter()
        .filter_map(|entry| Some((entry, entry.codes.as_ref()?)))
        .collect();
    let methods = [Method::Autoencoder, Method::Pca, Method::Lda, Method::Lle, Method::Isomap];
    let of = |method: Method| fitted.iter().filter(move |(entry, _)| entry.method == method);

    let mut charts = Vec::new();
    for ((name, measure), file) in MEASURES.into_iter().zip(&COMPARISON_FILES[3..]) {
        let curve = |(colour, method): (usize, Method)| {
            let points = of(method)
                .filter_map(|(entry, _)| Some([entry.dim as f64, measure(entry)?]))
                .collect();
            Series { name: method.name().into(), points, colour, dashed: false }
        };
        let series: Vec<_> =
            methods.into_iter().enumerate().map(curve).filter(|it| !it.points.is_empty()).collect();
        if series.iter().any(|it| it.points.len() > 1) {
            charts.push(chart::lines(["codes", name], &series));
            files.extend(
                charts.last().map(|chart| (file.to_string(), chart.clone().into_string().into())),
            );
        }
    }

    // Each method's map is that of its fewest codes, but two or more where it has them.
    let rows = data.rows.all();
    let shown = methods
        .into_iter()
        .filter_map(|method| of(method).min_by_key(|(entry, _)| (entry.dim < 2, entry.dim)));
    let clouds = shown.map(|(entry, codes)| {
        Cloud::new(
            &format!("{}, {}", entry.method.name(), counted(entry.dim, "code")),
            codes,
            &rows,
        )
    });
    let map = Map::new(clouds.collect::<Result<_>>()?, Some(data), rows.clone())
        .numbered(comparison.places.clone());
    files.push(("maps.svg".into(), map.svg().into_string().into()));
    let picture = Picture::of(
        &data.schema,
        Layout::Flat,
        Statistics::of(&data.rows, &rows).extent(0..data.rows.features()),
    );

    let body = html! {
        (table(&without_empty_columns([vec![Comparison::HEADER.map(str::to_owned).to_vec()], comparison.table()].concat())))
        @for note in comparison.footnotes() { p.faint { (note) } }
        h2 { "The held-out rows under each method" }
        p.faint { "More than three codes are shown along their principal axes. Point at a row to see which it is." }
        (map.html(picture)?)
        @if !charts.is_empty() {
            h2 { "As the codes grow" }
            p.faint { "Trustworthiness falls where distant rows become neighbours, and continuity where neighbours part." }
            div.pair { @for chart in charts { (chart) } }
        }
    };
    files.push(page(&format!("{} · comparison", data.name), &comparison.recommendation(), body));
    Ok(files)
}

/// As SVG.
pub fn l_curve(Dimensions { l_curve, corner, .. }: &Dimensions) -> String {
    let points =
        l_curve.iter().enumerate().map(|(codes, left)| [codes as f64, 100.0 * left]).collect();
    let series = [
        Series { name: "PCA".into(), points, ..Series::default() },
        Series {
            name: format!("corner, at {corner}"),
            points: vec![[*corner as f64, 0.0], [*corner as f64, 100.0]],
            colour: 7,
            dashed: true,
        },
    ];
    chart::lines(["codes", "variance left, %"], &series).into_string()
}
