//! The report of one fit.

use super::chart::{self, Series};
use super::map::{Cloud, MAX_POINTS, Map};
use super::pictures::{self, Picture};
use super::rows::Exhibit;
use super::{bars, page, table};
use crate::data::{Dataset, array, spread};
use crate::eval::Outcome;
use crate::fit::{Metrics, Records};
use crate::model::Model;
use crate::nn::Layout;
use crate::train::Epoch;
use crate::util::files::Source;
use crate::util::text::counted;
use anyhow::Result;
use maud::{Html, html};

/// Of a map whose points have no labels or ids to show.
const BARE_POINTS: usize = 3000;

/// `report.html` and its figures, made from the `records` of a run. With the `data` that were fitted
/// it also shows rows. It is empty for a model that has no records, and if they set `report: false`.
pub fn of_fit(model: &Model, records: &Records, data: Option<&Dataset>) -> Result<Records> {
    let record =
        |name: &str| records.iter().find(|(own, _)| own == name).map(|(_, bytes)| &bytes[..]);
    let (Some(json), Some(codes)) = (record("metrics.json"), record("codes.npy")) else {
        return Ok(Vec::new());
    };
    let settings: serde_yaml::Value =
        serde_yaml::from_slice(record("config.yaml").unwrap_or_default())?;
    if settings["report"] == false {
        return Ok(Vec::new());
    }
    let (summary, metrics, mut files) =
        (crate::fit::summary(json)?, serde_json::from_slice::<Metrics>(json).ok(), Vec::new());
    // The summary's indented lines are tables, which are set below.
    let mut prose = summary.lines().filter(|line| !line.is_empty() && !line.starts_with(' '));
    let headline = prose.next().unwrap_or_default();

    let history: Vec<Epoch> = csv::Reader::from_reader(record("history.csv").unwrap_or_default())
        .deserialize()
        .collect::<Result<_, _>>()?;
    let curve = (history.len() > 1).then(|| learning_curve(&history, metrics.as_ref()));
    files.extend(
        curve.clone().map(|curve| ("learning-curve.svg".into(), curve.into_string().into())),
    );

    let network = model.codec().ok().map(|codec| &codec.network);
    let layout = network.map_or(Layout::Flat, |it| it.plan().layout);
    let picture =
        model.schema().ok().and_then(|schema| Picture::of(schema, layout, *schema.ranges.first()?));
    let codes = Dataset::from_array(array::read_npy(Source::new(codes, None)?)?)?;
    let rows = spread(codes.rows.count(), if data.is_some() { MAX_POINTS } else { BARE_POINTS });
    let map = Map::new(vec![Cloud::new("", &codes, &rows)?], data, rows.clone());
    files.push(("map.svg".into(), map.svg().into_string().into()));
    let weights = picture.zip(network).and_then(|(picture, network)| picture.weights(network));
    files.extend(
        weights
            .as_ref()
            .map(|it| pictures::png(&it.clone().into()))
            .transpose()?
            .map(|png| ("weights.png".into(), png.into())),
    );

    let body = html! {
        div.pair {
            div {
                @if let Some(metrics) = &metrics { (errors(metrics)) }
                @for line in prose { p.faint { (line) } }
            }
            @if let Some(curve) = curve { (curve) }
        }
        h2 { "The codes" }
        p.faint {
            (counted(rows.len(), "point")) @if rows.len() < codes.rows.count() { " of " (codes.rows.count()) }
            @match model.dim() { 1 => ", spread upwards at random", 2 | 3 => "", dim => { ", along the principal axes of the " (dim) " codes" } }
            ". Point at one to see which it is."
        }
        (map.html(picture)?)
        @if let Some(data) = data.filter(|_| network.is_some()) { (Exhibit { model, data, picture }.html(&mut files)?) }
        @if let Some(weights) = weights {
            h2 { "What the first layer looks for" }
            p.faint { "The weights of its first units, each on its own scale." }
            img alt="The first layer's weights as images" src=(pictures::data_url(weights)?);
        }
    };
    let subject = [
        data.map(|data| data.name.clone()),
        Some(model.method.name().into()),
        network.map(|it| it.plan().outline()),
    ];
    files.push(page(
        &subject.into_iter().flatten().collect::<Vec<_>>().join(" · "),
        headline,
        body,
    ));
    Ok(files)
}

fn errors(metrics: &Metrics) -> Html {
    html! {
        @if let Some(verdict) = &metrics.verdict {
            (bars(&verdict.errors().map(|(name, error)| (name.to_owned(), error)).collect::<Vec<_>>(), usize::from(verdict.outcome != Outcome::Autoencoder)))
        }
        @if let Some(rows) = metrics.error_table() { (table(&rows)) }
    }
}

fn learning_curve(history: &[Epoch], metrics: Option<&Metrics>) -> Html {
    let curve = |name: &str, colour, value: fn(&Epoch) -> Option<f64>| {
        let points = spread(history.len(), 1000)
            .into_iter()
            .filter_map(|at| Some([history[at].epoch as f64, value(&history[at])?]));
        Series { name: name.into(), points: points.collect(), colour, dashed: false }
    };
    let is_error = metrics.is_some_and(|it| !it.other_objective);
    let mut series = vec![curve("validation", 0, |it| it.validation_error)];
    // Another objective is in other units than the error, and is drawn only where there is no error.
    let shows_error = is_error || !series[0].points.is_empty();
    if is_error || !shows_error {
        series.push(curve("training", 1, |it| Some(it.train_loss)));
    }
    series.retain(|series| !series.points.is_empty());
    if let Some(pca) = metrics.and_then(|it| it.pca_error.as_ref()).filter(|_| shows_error) {
        let (name, level) =
            pca.validation.map_or(("PCA, training", pca.train), |error| ("PCA, validation", error));
        series.push(Series {
            name: name.into(),
            points: vec![[0.0, level], [history.len() as f64 - 1.0, level]],
            colour: 7,
            dashed: true,
        });
    }
    chart::lines(["epoch", if shows_error { "error" } else { "loss" }], &series)
}
