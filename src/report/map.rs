//! Codes as points, coloured by label: in the page to turn and to point at, and as SVG.

use super::chart::{self, PALETTE};
use super::pictures::Picture;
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
use serde_json::json;
use std::collections::BTreeSet;

pub const MAX_POINTS: usize = 100_000;
/// The ends and the middle of the colours for many labels, from viridis.
const RAMP: [[f64; 3]; 3] = [[68.0, 1.0, 84.0], [33.0, 145.0, 140.0], [236.0, 214.0, 30.0]];

pub struct Cloud {
    title: String,
    axes: usize,
    /// `[points, 3]`, within ±1.
    places: Array2<f32>,
}

impl Cloud {
    /// More than three codes are shown along their three principal axes. One is spread out at random.
    pub fn new(title: &str, codes: &Dataset, rows: &[usize]) -> Result<Self> {
        let mut chosen = codes.select(rows)?;
        if codes.rows.columns() > 3 {
            let (which, preprocess) =
                (&spread(rows.len(), 5000), &Preprocess::new(chosen.schema.clone(), None));
            let sample = TrainingRows {
                rows: &chosen.rows,
                which,
                statistics: &Statistics::of(&chosen.rows, which),
                preprocess,
                progress: &Progress::default(),
            };
            let turned = sample.pca_of_means(3)?.network()?.encode(&chosen, &chosen.rows.all())?;
            chosen = Dataset::new(Values::F32(turned.into()), &[rows.len(), 3])?;
        }
        let (axes, mut places) = (chosen.rows.columns(), Array2::zeros((rows.len(), 3)));
        places.slice_mut(s![.., ..axes]).assign(&chosen.to_array::<f32>());
        // A few far points would crowd the others together, so they are held at the edge.
        let mut reach = f32::MIN_POSITIVE;
        for mut axis in places.columns_mut() {
            let mut sorted = axis.to_vec();
            sorted.sort_by(f32::total_cmp);
            let (low, high) = (sorted[rows.len() / 500], sorted[rows.len() - 1 - rows.len() / 500]);
            axis -= (low + high) / 2.0;
            reach = reach.max(0.6 * (high - low));
        }
        places.mapv_inplace(|value| (value / reach).clamp(-1.0, 1.0));
        if axes == 1 {
            places
                .column_mut(1)
                .assign(&(&Noise::new(0).normal_rows(rows, 1).view().column(0) * 0.06));
        }
        Ok(Self { title: title.into(), axes, places })
    }
}

/// Clouds of the same rows.
pub struct Map<'a> {
    clouds: Vec<Cloud>,
    /// What the points are, if that is known.
    data: Option<&'a Dataset<'a>>,
    rows: Vec<usize>,
    /// Each point's row in the user's file.
    places: Vec<usize>,
    labels: Vec<&'a str>,
    /// For each point a place in `labels`.
    classes: Vec<usize>,
}

impl<'a> Map<'a> {
    pub fn new(clouds: Vec<Cloud>, data: Option<&'a Dataset<'a>>, rows: Vec<usize>) -> Self {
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
        let places: std::collections::HashMap<_, _> = labels.iter().copied().zip(0..).collect();
        Self {
            classes: rows.iter().map(|&row| places[label(row)]).collect(),
            clouds,
            data,
            places: rows.clone(),
            rows,
            labels,
        }
    }

    /// For data that are only some rows of a file, at these `places`.
    pub fn numbered(self, places: Vec<usize>) -> Self {
        Self { places, ..self }
    }

    /// Beyond the palette, labels run in their order from violet to yellow.
    fn colours(&self) -> Vec<String> {
        let along = |at: usize| {
            let place = 2.0 * at as f64 / self.labels.len() as f64;
            let [from, to] = [RAMP[place as usize], RAMP[place as usize + 1]];
            format!(
                "#{}",
                hex::encode(
                    [0, 1, 2]
                        .map(|part| (from[part] + (to[part] - from[part]) * place.fract()) as u8)
                )
            )
        };
        (0..self.labels.len())
            .map(|at| if self.has_legend() { PALETTE[at].into() } else { along(at) })
            .collect()
    }

    fn has_legend(&self) -> bool {
        self.labels.len() <= PALETTE.len()
    }

    /// With `picture`, pointing at a row also shows it.
    pub fn html(&self, picture: Option<Picture>) -> Result<Html> {
        let cloud = |cloud: &Cloud| {
            let cells: Vec<_> = cloud
                .places
                .iter()
                .flat_map(|place| ((place * 32767.0) as i16).to_le_bytes())
                .collect();
            json!({"axes": cloud.axes, "cells": BASE64_STANDARD.encode(cells)})
        };
        let id = |data: &Dataset, row: usize| {
            data.ids.iter().map(|ids| ids.cells.get(row)).collect::<Vec<_>>().join(" ")
        };
        let ids: Vec<_> = self
            .data
            .filter(|data| !data.ids.is_empty())
            .into_iter()
            .flat_map(|data| self.rows.iter().map(move |&row| id(data, row)))
            .collect();
        let (sheet, colours) = (
            picture
                .zip(self.data)
                .map(|(picture, data)| picture.sheet(data, &self.rows))
                .transpose()?,
            self.colours(),
        );
        let points = json!({
            "clouds": self.clouds.iter().map(cloud).collect::<Vec<_>>(), "rows": self.places, "ids": ids,
            "labels": self.labels, "classes": self.classes, "colours": colours, "sheet": sheet,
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
            script { (Html::from_already_escaped_const(include_str!("map.js"))) }
        })
    }

    /// The first two axes of each cloud, side by side.
    pub fn svg(&self) -> Html {
        const SIDE: f64 = 400.0;
        /// Each class is drawn in this many turns, so that none covers the others.
        const TURNS: usize = 12;
        let (colours, width) = (self.colours(), SIDE * self.clouds.len() as f64);
        let entries = self
            .labels
            .iter()
            .copied()
            .zip(colours.iter().map(String::as_str))
            .filter(|_| self.has_legend());
        let (legend, top) = chart::legend(entries, 10.0, width);
        let size = (0.35 * SIDE / (self.rows.len() as f64).sqrt()).clamp(1.2, 6.0);
        let paths = |cloud: &Cloud| {
            let mut paths = std::collections::BTreeMap::<_, String>::new();
            for (at, (place, &class)) in
                cloud.places.rows().into_iter().zip(&self.classes).enumerate()
            {
                let [x, y] = [place[0], -place[1]].map(|it| SIDE * (0.5 + 0.47 * f64::from(it)));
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
