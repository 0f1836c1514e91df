//! The report of one fit.

use super::chart::{self, Series};
use super::page::{Files, bars, markup_file, page, table};
use super::pictures::{self, ImageLayout};
use super::rows::Reconstructions;
use super::scatter::{MAX_POINTS, PointCloud, ScatterPlot};
use super::summary::Summary;
use crate::data::{Dataset, spread};
use crate::eval::Outcome;
use crate::fit::Metrics;
use crate::model::Model;
use crate::nn::{Layout, Network};
use crate::train::Epoch;
use crate::util::text::counted;
use anyhow::Result;
use maud::{Html, html};

/// The most points of a plot that has no labels or ids to show.
const MAX_BARE_POINTS: usize = 3000;
const MAX_CURVE_POINTS: usize = 1000;

/// What `report.html` shows.
pub struct FitPage<'a> {
    pub model: &'a Model,
    pub metrics: &'a Metrics,
    pub history: &'a [Epoch],
    pub codes: &'a Dataset<'a>,
    /// The rows that were fitted. With them, the page also shows labels and reconstructions.
    pub data: Option<&'a Dataset<'a>>,
}

impl FitPage<'_> {
    /// The page, and its figures as files of their own.
    pub fn files(&self) -> Result<Files> {
        let mut files = Files::new();
        let summary = Summary::of(self.metrics);
        let overview = self.overview(&summary, &mut files);
        let codes = self.codes_section(&mut files)?;
        let weights = self.weights_section(&mut files)?;
        let reconstructions = match self.data.filter(|_| self.network().is_some()) {
            Some(data) => {
                Reconstructions { model: self.model, data, image: self.image() }.html(&mut files)?
            }
            None => html! {},
        };
        let body = html! { (overview) (codes) (reconstructions) (weights) };
        files.push(page(&self.subject(), &summary.headline, body));
        Ok(files)
    }

    fn network(&self) -> Option<&Network> {
        self.model.encoder_decoder().ok().map(|model| &model.network)
    }

    /// How to draw a row, if the rows are images.
    fn image(&self) -> Option<ImageLayout> {
        let layout = self.network().map_or(Layout::Flat, |network| network.plan().layout);
        let schema = self.model.schema().ok()?;
        ImageLayout::of(schema, layout, *schema.ranges.first()?)
    }

    fn subject(&self) -> String {
        let parts = [
            self.data.map(|data| data.name.clone()),
            Some(self.model.method.name().into()),
            self.network().map(|network| network.plan().outline()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    /// The errors and the summary's sentences, beside the learning curve.
    fn overview(&self, summary: &Summary, files: &mut Files) -> Html {
        let curve = (self.history.len() > 1).then(|| self.learning_curve());
        files.extend(curve.iter().map(|curve| markup_file("learning-curve.svg", curve)));
        html! {
            div.pair {
                div {
                    @if let Some(verdict) = &self.metrics.verdict {
                        @let winner = if verdict.outcome == Outcome::Autoencoder { 0 } else { 1 };
                        (bars(&summary.contenders, winner))
                    }
                    @if let Some(rows) = &summary.error_table { (table(rows)) }
                    @for line in summary.sentences.iter().chain(&summary.error_caption) {
                        p.faint { (line) }
                    }
                }
                @if let Some(curve) = curve { (curve) }
            }
        }
    }

    fn learning_curve(&self) -> Html {
        let history = self.history;
        let curve = |name: &str, colour: usize, value: fn(&Epoch) -> Option<f64>| {
            let point = |index: usize| Some([history[index].epoch as f64, value(&history[index])?]);
            let points = spread(history.len(), MAX_CURVE_POINTS).into_iter().filter_map(point);
            Series { name: name.into(), points: points.collect(), colour, dashed: false }
        };
        let validation = curve("validation", 0, |epoch| epoch.validation_error);
        let loss_is_error = self.metrics.words.is_none() && !self.metrics.other_objective;
        let shows_error = loss_is_error || !validation.points.is_empty();
        let mut series = vec![validation];
        // Another objective is in other units than the error, and is drawn only where there is no error.
        if loss_is_error || !shows_error {
            series.push(curve("training", 1, |epoch| Some(epoch.train_loss)));
        }
        series.retain(|series| !series.points.is_empty());
        if let Some(pca) = self.metrics.pca_error.as_ref().filter(|_| shows_error) {
            let name = if pca.validation.is_some() { "PCA, validation" } else { "PCA, training" };
            let level = pca.validation.unwrap_or(pca.train);
            let points = vec![[0.0, level], [history.len() as f64 - 1.0, level]];
            series.push(Series::reference(name.into(), points));
        }
        chart::lines(["epoch", if shows_error { "error" } else { "loss" }], &series)
    }

    fn codes_section(&self, files: &mut Files) -> Result<Html> {
        let count = self.codes.rows.count();
        let rows = spread(count, if self.data.is_some() { MAX_POINTS } else { MAX_BARE_POINTS });
        let shown = rows.len();
        let plot = ScatterPlot::new(vec![PointCloud::new("", self.codes, &rows)?], self.data, rows);
        files.push(markup_file("map.svg", &plot.svg()));
        Ok(html! {
            h2 { "The codes" }
            p.faint {
                (counted(shown, "point"))
                @if shown < count { " of " (count) }
                @match self.model.dim() {
                    1 => ", spread upwards at random",
                    2 | 3 => "",
                    dim => { ", along the principal axes of the " (dim) " codes" }
                }
                ". Point at one to see which it is."
            }
            (plot.html(self.image())?)
        })
    }

    /// Empty unless the rows are images.
    fn weights_section(&self, files: &mut Files) -> Result<Html> {
        let weights =
            self.image().zip(self.network()).and_then(|(image, network)| image.weights(network));
        let Some(weights) = weights else { return Ok(html! {}) };
        files.push(("weights.png".into(), pictures::png(&weights.clone().into())?.into()));
        Ok(html! {
            h2 { "What the first layer looks for" }
            p.faint { "The weights of its first units, each on its own scale." }
            img alt="The first layer's weights as images" src=(pictures::data_url(weights)?);
        })
    }
}
