//! Principal component analysis, with moments in f64 and fixed signs.

use super::spectrum::{Centred, Spectrum, fix_sign};
use crate::data::{Affine, Precision, Rows, Statistics};
use crate::nn::{Fill, Network, Plan, Preprocess, Scaling};
use crate::util::workers::Progress;
use anyhow::Result;
use ndarray::{Array1, Array2, Axis, aview1, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The most axes that fill gaps.
const MAX_FILL_RANK: usize = 64;

/// The principal axes of rows as a [`Preprocess`] shows them to a network.
pub struct Pca {
    /// The same scales, and centred.
    centred: Preprocess,
    /// What `centred` leaves of the mean: rounding, and the part that the gaps hid.
    residual_mean: Array1<f64>,
    /// In the network's units.
    pub mean: Array1<f64>,
    /// `[count, features]`. The largest entry of each is positive, as in scikit-learn.
    pub axes: Array2<f64>,
    /// Along each axis, divided by `rows - 1`.
    pub variances: Vec<f64>,
    total_variance: f64,
    /// The most directions that the rows can span.
    rank: usize,
    /// Whether the rows had no gaps.
    is_complete: bool,
}

/// What the leading components explain, in the units of the error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variances {
    pub explained_variance: Vec<f64>,
    pub explained_variance_ratio: Vec<f64>,
}

/// The rows `which`, with their `statistics`, as `preprocess` scales them.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub rows: &'a Rows<'a>,
    pub which: &'a [usize],
    pub statistics: &'a Statistics,
    pub preprocess: &'a Preprocess,
    pub progress: &'a Progress,
}

impl Sample<'_> {
    /// Finds `count` axes. Where cells are missing, it fills them and fits again until the error
    /// settles or a budget of arithmetic is spent.
    pub fn pca(&self, count: usize) -> Result<Pca> {
        let mut pca = self.pca_of_means(count)?;
        let (rows, features) = (self.which.len(), self.rows.features());
        let has_gaps = self.statistics.has_gaps(rows);
        let cost = (rows * features * rows.min(features)).max(1);
        for _ in 0..if has_gaps { (100_000_000_000 / cost).clamp(1, 30) } else { 0 } {
            let before = pca.unexplained();
            pca = self.pass(count, Some(&pca))?;
            if (before - pca.unexplained()).abs() <= 1e-3 * before {
                break;
            }
        }
        Ok(pca)
    }

    /// The same in one pass, with missing cells at their mean.
    pub fn pca_of_means(&self, count: usize) -> Result<Pca> {
        self.pass(count, None)
    }

    /// `earlier` fills the gaps.
    fn pass(&self, count: usize, earlier: Option<&Pca>) -> Result<Pca> {
        let Self { rows, which, statistics, preprocess, progress } = *self;
        let (features, count) = (rows.features(), count.min(rows.features()));
        let (centred, affine) = centring(preprocess, statistics);
        let mut mean = Array1::from(centred.scaled(&statistics.mean));
        let own =
            |at: usize| statistics.variance[at] * statistics.count[at] * affine.gain[at].powi(2);
        let mut scatter: f64 = (0..features).map(own).sum();
        let by_mean = || Fill::by_mean(mean.mapv(|it| it as f32).to_vec());
        let fill = earlier.map_or_else(by_mean, |pca| pca.fill(&pca.residual_mean));
        if earlier.is_some() {
            (mean, scatter) = self.completed_moments(&affine, &fill);
        }
        let read = |at: usize, out: &mut [f64]| {
            self.complete(which[at], &affine, &fill, out);
            let mean = mean.as_slice().unwrap_or_default();
            crate::kernels::vectorised(
                #[inline(always)]
                || {
                    for (value, mean) in out.iter_mut().zip(mean) {
                        *value -= mean;
                    }
                },
            );
        };
        let spectrum = Centred {
            rows: which.len(),
            features,
            read: &read,
            single: preprocess.schema.precision == Precision::Float32,
            progress,
        }
        .spectrum(count)?;
        Ok(Pca::new(spectrum, scatter, mean, preprocess, statistics, which.len()))
    }

    fn complete(&self, row: usize, affine: &Affine, fill: &Fill, out: &mut [f64]) {
        if !self.rows.read(row, Some(affine), out) {
            fill.apply(out);
        }
    }

    /// The mean of the filled rows, and the sum of their squared distances from it.
    fn completed_moments(&self, affine: &Affine, fill: &Fill) -> (Array1<f64>, f64) {
        let features = self.rows.features();
        let scan = |chunk: &[usize]| {
            let (mut row, mut sum, mut squares) =
                (vec![0.0; features], Array1::zeros(features), 0.0);
            for &index in chunk {
                self.complete(index, affine, fill, &mut row);
                sum += &aview1(&row);
                squares += aview1(&row).dot(&aview1(&row));
            }
            (sum, squares)
        };
        let chunks: Vec<_> =
            self.which.par_chunks(self.which.len().div_ceil(32)).map(scan).collect();
        let count = self.which.len() as f64;
        let mean =
            chunks.iter().fold(Array1::zeros(features), |total, (sum, _)| total + sum) / count;
        let scatter =
            chunks.iter().map(|(_, squares)| squares).sum::<f64>() - count * mean.dot(&mean);
        (mean, scatter)
    }
}

/// The scales of `preprocess`, about the mean.
pub(super) fn centring(preprocess: &Preprocess, statistics: &Statistics) -> (Preprocess, Affine) {
    let scale =
        preprocess.scaling().map_or(vec![1.0; statistics.mean.len()], |it| it.scale.clone());
    let shift = statistics.mean.iter().map(|&it| preprocess.schema.precision.round(it)).collect();
    let scaling = Scaling { shift, scale };
    let affine = scaling.affine();
    (Preprocess::new(preprocess.schema.clone(), Some(scaling)), affine)
}

impl Pca {
    /// Of so many `rows`, whose squared distances from their mean sum to `scatter`.
    pub(super) fn new(
        Spectrum { values, vectors }: Spectrum,
        scatter: f64,
        residual_mean: Array1<f64>,
        preprocess: &Preprocess,
        statistics: &Statistics,
        rows: usize,
    ) -> Self {
        let ((features, count), (mut centred, affine)) =
            (vectors.shape(), centring(preprocess, statistics));
        let mut axes = Array2::from_shape_fn((count, features), |(axis, at)| vectors[(at, axis)]);
        axes.rows_mut()
            .into_iter()
            .filter_map(|axis| axis.into_slice())
            .for_each(|axis| _ = fix_sign(axis));
        let freedom = (rows as f64 - 1.0).max(1.0);
        centred.fill = preprocess.fill.clone();
        Self {
            mean: &residual_mean + &aview1(&preprocess.scaled(&affine.shift)),
            residual_mean,
            centred,
            axes,
            variances: values.iter().map(|value| value / freedom).collect(),
            total_variance: scatter / freedom,
            is_complete: !statistics.has_gaps(rows),
            rank: features.min(rows.max(2) - 1),
        }
    }

    fn unexplained(&self) -> f64 {
        (self.total_variance - self.variances.iter().sum::<f64>()).max(0.0)
    }

    /// The error on the `rows` rows that it was fitted on, where the eigenvalues give it to five digits.
    pub fn training_error(&self, rows: usize) -> Option<f64> {
        let known = self.is_complete && self.unexplained() > 0.01 * self.total_variance;
        known.then(|| {
            self.unexplained() * (rows as f64 - 1.0) / rows as f64 * self.centred.error_factor()
        })
    }

    /// The mean variance of a feature, and what the axes leave of it.
    pub fn variance_per_feature(&self) -> [f64; 2] {
        let (count, features) = self.axes.dim();
        [
            self.total_variance / features as f64,
            self.unexplained() / (features - count).max(1) as f64,
        ]
    }

    /// Fills gaps in rows of these scales whose mean is `mean`.
    pub fn fill(&self, mean: &Array1<f64>) -> Fill {
        // With every axis, any value would be its own projection.
        let rank = self.variances.len().min(MAX_FILL_RANK).min(self.rank - 1).max(1);
        let leading = &self.variances[..rank];
        let noise = (self.total_variance - leading.iter().sum::<f64>()).max(0.0)
            / (self.axes.ncols() - rank).max(1) as f64;
        let signal =
            |&variance: &f64| if variance > noise { (1.0 - noise / variance).sqrt() } else { 0.0 };
        let axes = &self.axes.slice(s![..rank, ..])
            * &leading.iter().map(signal).collect::<Array1<_>>().insert_axis(Axis(1));
        let axes = Array2::from_shape_fn((axes.ncols(), rank), |(feature, axis)| {
            axes[(axis, feature)] as f32
        });
        Fill { mean: mean.iter().map(|&mean| mean as f32).collect(), axes }
    }

    /// The corner of the L-curve, which plots the error against the number of codes with both axes
    /// scaled to [0, 1]: the point farthest below the line between its ends. Up to there, each
    /// component has more than the mean variance.
    pub fn corner(&self) -> usize {
        let mean = self.total_variance / self.rank as f64;
        self.variances.iter().take_while(|&&variance| variance > mean).count().max(1)
    }

    pub fn explained(&self) -> Variances {
        let total = self.total_variance.max(f64::MIN_POSITIVE);
        Variances {
            explained_variance: self
                .variances
                .iter()
                .map(|it| it * self.centred.error_factor())
                .collect(),
            explained_variance_ratio: self.variances.iter().map(|it| it / total).collect(),
        }
    }

    /// A network of one linear layer each way. Its codes are in the data's units where all columns
    /// share one scale.
    pub fn network(&self) -> Result<Network> {
        let (dim, features) = self.axes.dim();
        let plan = Plan::linear(features, dim)?;
        let unit = self.centred.common_scale().unwrap_or(1.0).max(1e-30);
        let weights = [
            (&self.axes * unit).into_dyn(),
            (self.axes.dot(&self.residual_mean) * -unit).into_dyn(),
            (&self.axes.t() / unit).into_dyn(),
            self.residual_mean.clone().into_dyn(),
        ];
        let mut preprocess = self.centred.clone();
        preprocess.fill = preprocess.fill.map(|_| self.fill(&self.residual_mean));
        Network::new(
            preprocess,
            plan,
            weights.map(|array| array.mapv(|value| value as f32)).to_vec(),
        )
    }
}
