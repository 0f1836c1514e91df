//! Codes as points, coloured by label: in the page to turn and to point at, and as SVG.

use super::chart::{self, PALETTE};
use super::pictures::ImageLayout;
use crate::data::{Dataset, Statistics, Values, spread};
use crate::methods::TrainingRows;
use crate::nn::Preprocess;
use crate::util::noise::Noise;
use crate::util::text::natural;
use crate::util::workers::Progress;
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Html, html};
use ndarray::{Array2, s};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub const MAX_POINTS: usize = 100_000;
/// The ends and the middle of the colours for many labels, from viridis.
const RAMP: [[f64; 3]; 3] = [[68.0, 1.0, 84.0], [33.0, 145.0, 140.0], [236.0, 214.0, 30.0]];

/// The most rows that the principal axes of the codes are found from.
const MAX_PCA_ROWS: usize = 5000;

/// The codes of some rows under one model, as points in up to three dimensions.
pub struct PointCloud {
    title: String,
    /// How many of the three coordinates come from the codes.
    axes: usize,
    /// Its shape is `[points, 3]`, and its values lie within ±1.
    points: Array2<f32>,
}

impl PointCloud {
    /// More than three codes are shown along their three principal axes. One is spread out at random.
    pub fn new(title: &str, codes: &Dataset, rows: &[usize]) -> Result<Self> {
        let mut shown = codes.select(rows)?;
        if codes.rows.columns() > 3 {
            shown = along_principal_axes(&shown)?;
        }
        let axes = shown.rows.columns();
        let mut points = Array2::zeros((rows.len(), 3));
        points.slice_mut(s![.., ..axes]).assign(&shown.to_array::<f32>());
        // A few far points would crowd the others together, so they are held at the edge.
        let far = rows.len() / 500;
        let mut reach = f32::MIN_POSITIVE;
        for mut axis in points.columns_mut() {
            let mut sorted = axis.to_vec();
            sorted.sort_by(f32::total_cmp);
            let low = sorted[far];
            let high = sorted[rows.len() - 1 - far];
            axis -= (low + high) / 2.0;
            reach = reach.max(0.6 * (high - low));
        }
        points.mapv_inplace(|value| (value / reach).clamp(-1.0, 1.0));
        if axes == 1 {
            let jitter = Noise::new(0).normal_rows(rows, 1);
            points.column_mut(1).assign(&(&jitter.view().column(0) * 0.06));
        }
        Ok(Self { title: title.into(), axes, points })
    }

    /// As the page's script takes it, with coordinates of 16 bits.
    fn to_json(&self) -> Value {
        let bytes = |value: &f32| ((value * 32767.0) as i16).to_le_bytes();
        let cells: Vec<_> = self.points.iter().flat_map(bytes).collect();
        json!({"axes": self.axes, "cells": BASE64_STANDARD.encode(cells)})
    }
}

fn along_principal_axes(codes: &Dataset) -> Result<Dataset<'static>> {
    let count = codes.rows.count();
    let which = &spread(count, MAX_PCA_ROWS);
    let sample = TrainingRows {
        rows: &codes.rows,
        which,
        statistics: &Statistics::of(&codes.rows, which),
        preprocess: &Preprocess::new(codes.schema.clone(), None),
        progress: &Progress::default(),
    };
    let projected = sample.pca_of_means(3)?.network()?.encode(codes, &codes.rows.all())?;
    Dataset::new(Values::F32(projected.into()), &[count, 3])
}

/// One or more clouds of the same rows, side by side.
pub struct ScatterPlot<'a> {
    clouds: Vec<PointCloud>,
    /// What the points are, if that is known.
    data: Option<&'a Dataset<'a>>,
    rows: Vec<usize>,
    /// Each point's row in the user's file.
    positions: Vec<usize>,
    /// The distinct labels, in the order of their colours.
    labels: Vec<&'a str>,
    /// For each point, the index of its label.
    classes: Vec<usize>,
}

impl<'a> ScatterPlot<'a> {
    pub fn new(clouds: Vec<PointCloud>, data: Option<&'a Dataset<'a>>, rows: Vec<usize>) -> Self {
        let label = |row: usize| {
            data.and_then(|data| data.labels.as_ref()).map_or("", |labels| labels.cells.get(row))
        };
        let mut labels =
            Vec::from_iter(rows.iter().map(|&row| label(row)).collect::<BTreeSet<_>>());
        labels.sort_by_cached_key(|label| natural(label));
        if labels.iter().all(|label| label.is_empty() || label.parse::<f64>().is_ok()) {
            labels.sort_by(|a, b| {
                a.parse().unwrap_or(f64::MIN).total_cmp(&b.parse().unwrap_or(f64::MIN))
            });
        }
        let class_of: HashMap<_, _> = labels.iter().copied().zip(0..).collect();
        Self {
            classes: rows.iter().map(|&row| class_of[label(row)]).collect(),
            clouds,
            data,
            positions: rows.clone(),
            rows,
            labels,
        }
    }

    /// For data that are only some rows of a file, at these `positions`.
    pub fn numbered(self, positions: Vec<usize>) -> Self {
        Self { positions, ..self }
    }

    /// Beyond the palette, labels run in their order from violet to yellow.
    fn colours(&self) -> Vec<String> {
        let along_ramp = |class: usize| {
            let position = 2.0 * class as f64 / self.labels.len() as f64;
            let from = RAMP[position as usize];
            let to = RAMP[position as usize + 1];
            let mix =
                |channel: usize| from[channel] + (to[channel] - from[channel]) * position.fract();
            format!("#{}", hex::encode([0, 1, 2].map(|channel| mix(channel) as u8)))
        };
        let colour = |class: usize| {
            if self.has_legend() { PALETTE[class].into() } else { along_ramp(class) }
        };
        (0..self.labels.len()).map(colour).collect()
    }

    /// Each point's ids, or none at all if the rows have no ids.
    fn ids(&self) -> Vec<String> {
        let Some(data) = self.data.filter(|data| !data.ids.is_empty()) else { return Vec::new() };
        let of_row = |&row: &usize| {
            data.ids.iter().map(|ids| ids.cells.get(row)).collect::<Vec<_>>().join(" ")
        };
        self.rows.iter().map(of_row).collect()
    }

    fn has_legend(&self) -> bool {
        self.labels.len() <= PALETTE.len()
    }

    /// If the rows are an `image` each, pointing at a row also shows it.
    pub fn html(&self, image: Option<ImageLayout>) -> Result<Html> {
        let colours = self.colours();
        let thumbnails =
            image.zip(self.data).map(|(image, data)| image.thumbnails(data, &self.rows));
        let points = json!({
            "clouds": self.clouds.iter().map(PointCloud::to_json).collect::<Vec<_>>(),
            "rows": self.positions,
            "ids": self.ids(),
            "labels": self.labels,
            "classes": self.classes,
            "colours": colours,
            "sheet": thumbnails.transpose()?,
        });
        Ok(html! {
            div.controls {
                @if self.clouds.iter().any(|cloud| cloud.axes == 3) { button #solid aria-pressed="false" { "3-D, drag to turn" } }
                @for (at, label) in self.labels.iter().enumerate().filter(|(_, label)| self.has_legend() && !label.is_empty()) {
                    button data-class=(at) aria-pressed="false" { i style=(format!("background:{}", colours[at])) {} (label) }
                }
                @if let (false, [first, .., last]) = (self.has_legend(), &self.labels[..]) {
                    span.faint { "Labels run from violet (" (first) ") to yellow (" (last) ")." }
                }
            }
            div.maps { @for cloud in &self.clouds { figure { figcaption { (cloud.title) } canvas {} } } }
            div #tip hidden {}
            // Without `<`, no text of a user's can end the element.
            script #points type="application/json" { (Html::from_already_escaped(points.to_string().replace('<', "\\u003c"))) }
            script { (Html::from_already_escaped_const(include_str!("scatter.js"))) }
        })
    }

    /// The first two axes of each cloud, side by side.
    pub fn svg(&self) -> Html {
        const SIDE: f64 = 400.0;
        /// Each class is drawn in this many turns, so that none covers the others.
        const TURNS: usize = 12;
        let colours = self.colours();
        let width = SIDE * self.clouds.len() as f64;
        let entries = self
            .labels
            .iter()
            .copied()
            .zip(colours.iter().map(String::as_str))
            .filter(|_| self.has_legend());
        let (legend, top) = chart::legend(entries, 10.0, width);
        let size = (0.35 * SIDE / (self.rows.len() as f64).sqrt()).clamp(1.2, 6.0);
        let paths = |cloud: &PointCloud| {
            let mut paths = BTreeMap::<_, String>::new();
            for (at, (point, &class)) in
                cloud.points.rows().into_iter().zip(&self.classes).enumerate()
            {
                let [x, y] = [point[0], -point[1]].map(|it| SIDE * (0.5 + 0.47 * f64::from(it)));
                *paths.entry((at % TURNS, &colours[class])).or_default() +=
                    &format!("M{x:.1} {y:.1}h0");
            }
            paths
        };
        let body = html! {
            (legend)
            @for (at, cloud) in self.clouds.iter().enumerate() {
                g transform=(format!("translate({} {})", SIDE * at as f64, top + 10.0)) stroke-linecap="round" stroke-opacity="0.75" stroke-width=(format!("{size:.1}")) {
                    text x=(SIDE / 2.0) y="4" text-anchor="middle" font-size="15" { (cloud.title) }
                    @for ((_, colour), dots) in paths(cloud) { path d=(dots) stroke=(colour) {} }
                }
            }
        };
        chart::svg([width, top + 10.0 + SIDE], body)
    }
}
