//! Principal component analysis, with moments in f64 and fixed signs.

use super::centred::CentredMatrix;
use super::spectrum::{Spectrum, fix_sign};
use crate::data::{Affine, Precision, Rows, Statistics};
use crate::nn::{Fill, Network, Plan, Preprocess, Scaling};
use crate::util::workers::Progress;
use anyhow::Result;
use ndarray::{Array1, Array2, aview1};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The most axes that fill gaps.
const MAX_FILL_RANK: usize = 64;

/// The principal axes of rows as a [`Preprocess`] shows them to a network.
pub struct Pca {
    /// The same scales as the network's, with the mean subtracted.
    centred: Preprocess,
    /// What `centred` leaves of the mean: rounding, and the part that the gaps hid.
    residual_mean: Array1<f64>,
    /// In the network's units.
    pub mean: Array1<f64>,
    /// `[count, features]`. The largest entry of each is positive, as in scikit-learn.
    pub axes: Array2<f64>,
    /// The variance along each axis, with the divisor `rows - 1`.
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

/// The rows that PCA or LDA is fitted on.
#[derive(Clone, Copy)]
pub struct TrainingRows<'a> {
    /// The whole data set.
    pub rows: &'a Rows<'a>,
    /// The indices of the rows to use.
    pub which: &'a [usize],
    /// The statistics of those rows, before scaling.
    pub statistics: &'a Statistics,
    /// How they are scaled.
    pub preprocess: &'a Preprocess,
    pub progress: &'a Progress,
}

impl TrainingRows<'_> {
    /// Finds `count` axes. Where cells are missing, it fills them and fits again until the error
    /// settles or a budget of 10¹¹ multiplications is spent.
    pub fn pca(&self, count: usize) -> Result<Pca> {
        let mut pca = self.pca_of_means(count)?;
        let rows = self.which.len();
        let features = self.rows.features();
        let has_gaps = self.statistics.has_gaps(rows);
        let cost = (rows * features * rows.min(features)).max(1);
        let max_rounds = if has_gaps { (100_000_000_000 / cost).clamp(1, 30) } else { 0 };
        for _ in 0..max_rounds {
            let before = pca.unexplained();
            pca = self.fit_once(count, Some(&pca))?;
            if (before - pca.unexplained()).abs() <= 1e-3 * before {
                break;
            }
        }
        Ok(pca)
    }

    /// The same in one pass, with missing cells at their mean.
    pub fn pca_of_means(&self, count: usize) -> Result<Pca> {
        self.fit_once(count, None)
    }

    /// The gaps are filled by the `earlier` fit, or else by the means.
    fn fit_once(&self, count: usize, earlier: Option<&Pca>) -> Result<Pca> {
        let Self { rows, which, statistics, preprocess, progress } = *self;
        let features = rows.features();
        let count = count.min(rows.features());
        let (centred, affine) = centring(preprocess, statistics);
        let mut mean = Array1::from(centred.scaled(&statistics.mean));
        let scatter_of = |feature: usize| {
            statistics.variance[feature] * statistics.count[feature] * affine.gain[feature].powi(2)
        };
        let mut scatter: f64 = (0..features).map(scatter_of).sum();
        let by_mean = || Fill::by_mean(mean.mapv(|value| value as f32).to_vec());
        let fill = earlier.map_or_else(by_mean, |pca| pca.fill(&pca.residual_mean));
        if earlier.is_some() {
            (mean, scatter) = self.filled_moments(&affine, &fill);
        }
        let read = |position: usize, out: &mut [f64]| {
            self.read_filled(which[position], &affine, &fill, out);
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
        let is_f32 = preprocess.schema.precision == Precision::Float32;
        let matrix = CentredMatrix { rows: which.len(), features, read: &read, is_f32, progress };
        let spectrum = matrix.spectrum(count)?;
        Ok(Pca::new(spectrum, scatter, mean, preprocess, statistics, which.len()))
    }

    fn read_filled(&self, row: usize, affine: &Affine, fill: &Fill, out: &mut [f64]) {
        if !self.rows.read(row, Some(affine), out) {
            fill.apply(out);
        }
    }

    /// The mean of the filled rows, and the sum of their squared distances from it.
    fn filled_moments(&self, affine: &Affine, fill: &Fill) -> (Array1<f64>, f64) {
        let features = self.rows.features();
        let scan = |chunk: &[usize]| {
            let mut row = vec![0.0; features];
            let mut sum = Array1::zeros(features);
            let mut squares = 0.0;
            for &index in chunk {
                self.read_filled(index, affine, fill, &mut row);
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

/// Preprocessing with the scales of `preprocess` that subtracts the mean, and the same as a map.
pub(super) fn centring(preprocess: &Preprocess, statistics: &Statistics) -> (Preprocess, Affine) {
    let scale = preprocess
        .scaling()
        .map_or(vec![1.0; statistics.mean.len()], |fitted| fitted.scale.clone());
    let shift =
        statistics.mean.iter().map(|&mean| preprocess.schema.precision.round(mean)).collect();
    let scaling = Scaling { shift, scale };
    let affine = scaling.affine();
    (Preprocess::new(preprocess.schema.clone(), Some(scaling)), affine)
}

impl Pca {
    /// From the `Spectrum` of the scatter matrix of so many `rows`, whose squared distances from
    /// their mean sum to `scatter`.
    pub(super) fn new(
        Spectrum { values, vectors }: Spectrum,
        scatter: f64,
        residual_mean: Array1<f64>,
        preprocess: &Preprocess,
        statistics: &Statistics,
        rows: usize,
    ) -> Self {
        let (features, count) = vectors.shape();
        let (mut centred, affine) = centring(preprocess, statistics);
        let mut axes =
            Array2::from_shape_fn((count, features), |(axis, feature)| vectors[(feature, axis)]);
        for axis in axes.rows_mut().into_iter().filter_map(|axis| axis.into_slice()) {
            fix_sign(axis);
        }
        let degrees_of_freedom = (rows as f64 - 1.0).max(1.0);
        centred.fill = preprocess.fill.clone();
        Self {
            mean: &residual_mean + &aview1(&preprocess.scaled(&affine.shift)),
            residual_mean,
            centred,
            axes,
            variances: values.iter().map(|value| value / degrees_of_freedom).collect(),
            total_variance: scatter / degrees_of_freedom,
            is_complete: !statistics.has_gaps(rows),
            rank: features.min(rows.max(2) - 1),
        }
    }

    /// The variance that the axes leave.
    fn unexplained(&self) -> f64 {
        (self.total_variance - self.variances.iter().sum::<f64>()).max(0.0)
    }

    /// The error on the `rows` rows that it was fitted on, where the eigenvalues give it to five
    /// digits.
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

    /// Fills gaps in rows of these scales whose mean is `mean`. Each axis is shrunk by
    /// `√(1 - noise / variance)`, where the noise is the mean variance off the axes.
    pub fn fill(&self, mean: &Array1<f64>) -> Fill {
        // With every axis, any value would be its own projection.
        let rank = self.variances.len().min(MAX_FILL_RANK).min(self.rank - 1).max(1);
        let leading = &self.variances[..rank];
        let noise = (self.total_variance - leading.iter().sum::<f64>()).max(0.0)
            / (self.axes.ncols() - rank).max(1) as f64;
        let shrinkage =
            |&variance: &f64| if variance > noise { (1.0 - noise / variance).sqrt() } else { 0.0 };
        let factors: Vec<_> = leading.iter().map(shrinkage).collect();
        let axes = Array2::from_shape_fn((self.axes.ncols(), rank), |(feature, axis)| {
            (self.axes[(axis, feature)] * factors[axis]) as f32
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
        let scaled = |variance| variance * self.centred.error_factor();
        Variances {
            explained_variance: self.variances.iter().copied().map(scaled).collect(),
            explained_variance_ratio: self
                .variances
                .iter()
                .map(|variance| variance / total)
                .collect(),
        }
    }

    /// A network of one linear layer each way. Its codes are in the data's units where all columns
    /// share one scale.
    pub fn network(&self) -> Result<Network> {
        let (dim, features) = self.axes.dim();
        let plan = Plan::linear(features, dim)?;
        let unit = self.centred.common_scale().unwrap_or(1.0).max(1e-30);
        // The encoder's weight and bias, and then the decoder's.
        let weights = [
            (&self.axes * unit).into_dyn(),
            (self.axes.dot(&self.residual_mean) * -unit).into_dyn(),
            (&self.axes.t() / unit).into_dyn(),
            self.residual_mean.clone().into_dyn(),
        ];
        let mut preprocess = self.centred.clone();
        preprocess.fill = preprocess.fill.map(|_| self.fill(&self.residual_mean));
        let weights = weights.map(|array| array.mapv(|value| value as f32));
        Network::new(preprocess, plan, weights.to_vec())
    }
}
