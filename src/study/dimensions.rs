//! How many dimensions the data need: in a flat subspace, and along whatever surface they lie on.

use crate::config::Settings;
use crate::data::{Dataset, Note, Statistics};
use crate::fit::Fitting;
use crate::fit::blueprint::MAX_CHOSEN_DIM;
use crate::methods::{IntrinsicDimension, TrainingRows};
use crate::model::Method;
use crate::util::rng::Rng;
use crate::util::text::{aligned, counted};
use crate::util::workers::Progress;
use anyhow::Result;
use serde::Serialize;
use std::fmt;

/// The most rows whose neighbours are searched.
const MAX_ROWS: usize = 20_000;
/// The most codes on the L-curve.
const MAX_CURVE: usize = 1000;
const SHARES: [f64; 3] = [0.9, 0.95, 0.99];

#[derive(Serialize)]
pub struct Dimensions {
    pub features: usize,
    /// The number of codes that `fit` takes by itself.
    pub corner: usize,
    /// The codes with which PCA explains 90%, 95% and 99% of the variance, if the curve gets there.
    pub explaining: [Option<usize>; 3],
    #[serde(flatten)]
    pub intrinsic: IntrinsicDimension,
    /// The share of the variance that PCA leaves with 0, 1, 2, ... codes.
    pub l_curve: Vec<f64>,
    #[serde(rename = "inferred")]
    pub notes: Vec<Note>,
}

impl Dimensions {
    /// Runs on the current pool of threads.
    pub fn of(data: &Dataset, settings: &Settings, progress: &Progress) -> Result<Self> {
        let mut fitting = Fitting::new(Settings { method: Method::Pca, ..settings.clone() }, data);
        let screened = fitting.screen();
        let mut notes = screened.as_ref().map_or(Vec::new(), |it| it.notes.clone());
        let data = screened.as_ref().map_or(data, |it| &it.data);
        let mut fitting = Fitting { data, ..fitting };
        fitting.settle_missing(&mut notes)?;
        let (mut rows, features) = (data.rows.all(), data.rows.features());
        let statistics = Statistics::of(&data.rows, &rows);
        fitting.settle_centred_scale(&statistics, &mut notes);
        let smaller = features.min(rows.len());
        // Past 3,000, PCA iterates, at a cost that grows with the codes.
        let count = if smaller > 3000 { MAX_CURVE / 4 } else { smaller.min(MAX_CURVE) };
        let preprocess = &fitting.design(progress).filling_preprocess(&statistics)?;
        let pca = TrainingRows {
            rows: &data.rows,
            which: &rows,
            statistics: &statistics,
            preprocess,
            progress,
        }
        .pca_of_means(count)?;
        let ratios = pca.explained().explained_variance_ratio;
        let left = ratios.iter().scan(1.0, |left: &mut f64, ratio| {
            *left = (*left - ratio).max(0.0);
            Some(*left)
        });
        let l_curve: Vec<_> = std::iter::once(1.0).chain(left).collect();
        // Near copies lie in a space of their own, whose dimension is that of their noise.
        if let Some(copies) = fitting.copies() {
            rows = copies.first_rows();
        }
        if rows.len() > MAX_ROWS {
            Rng::for_splits(settings.seed).shuffle(&mut rows);
            rows.truncate(MAX_ROWS);
        }
        Ok(Self {
            features,
            corner: pca.corner().min(MAX_CHOSEN_DIM),
            explaining: SHARES.map(|share| l_curve.iter().position(|left| 1.0 - left >= share)),
            intrinsic: IntrinsicDimension::of(&preprocess.points(data, &rows)?, progress)?,
            l_curve,
            notes,
        })
    }
}

impl fmt::Display for Dimensions {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let IntrinsicDimension { maximum_likelihood, two_nn, rows } = self.intrinsic;
        let local = [maximum_likelihood, two_nn]
            .into_iter()
            .flatten()
            .map(|it| it.round().max(1.0) as usize);
        let locally = match local.clone().min().zip(local.max()) {
            Some((low, high)) if low < high => format!("have about {low} to {high} dimensions"),
            Some((low, _)) => format!("have about {}", counted(low, "dimension")),
            None => "are too few or too regular to show a dimension".into(),
        };
        let explained = 100.0 * (1.0 - self.l_curve[self.corner.min(self.l_curve.len() - 1)]);
        writeln!(
            out,
            "Locally the rows {locally}. PCA's L-curve turns at {} of {}, which explain {explained:.1}% of the variance.\n",
            counted(self.corner, "code"),
            self.features
        )?;
        let line = |name: &str, value: Option<String>| {
            vec![format!("  {name}"), value.unwrap_or("-".into())]
        };
        let mut table = vec![
            line("maximum likelihood", maximum_likelihood.map(|it| format!("{it:.2}"))),
            line("TwoNN", two_nn.map(|it| format!("{it:.2}"))),
            line("corner of the L-curve", Some(self.corner.to_string())),
        ];
        let beyond = format!("over {}", self.l_curve.len() - 1);
        for (share, codes) in SHARES.iter().zip(self.explaining) {
            table.push(line(
                &format!("PCA, for {:.0}% of the variance", 100.0 * share),
                Some(codes.map_or(beyond.clone(), |it| it.to_string())),
            ));
        }
        writeln!(
            out,
            "{}\nThe first two are from the neighbours of {}. Noise raises them, and above about 10 they fall short.",
            aligned(&table),
            counted(rows, "distinct row")
        )
    }
}
