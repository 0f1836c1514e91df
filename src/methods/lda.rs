//! Linear discriminant analysis, scaled as scikit-learn's: within a class, the codes have variance
//! 1.
//!
//! The covariance within the classes, `W`, is inverted, so its least eigenvalues decide the codes.
//! With few rows those are mostly noise. Shrinkage puts `(1 - a) W + a mean(diag W) I` in its
//! place.

use super::centred::CentredMatrix;
use super::pca::TrainingRows;
use super::spectrum::{Spectrum, fix_sign, leading};
use crate::data::Scale;
use crate::nn::{self, Network, Plan};
use anyhow::{Result, ensure};
use faer::{Mat, MatRef};
use ndarray::{Array1, Array2, Axis, aview1};
use rayon::prelude::*;

/// Directions in which the standardised classes vary by less than this are left out.
const MIN_VARIANCE: f64 = 1e-8;
/// The smaller of the rows and the features is decomposed whole.
const MAX_RANK: usize = 10_000;

/// How far the covariance within the classes moves towards a sphere.
#[derive(Clone, Copy, PartialEq)]
pub enum Shrinkage {
    Fixed(f64),
    /// Estimated from the rows, by Ledoit and Wolf's rule.
    LedoitWolf,
}

/// A fitted LDA, as a network of one layer each way.
pub struct Lda {
    pub network: Network,
    /// The shrinkage that was used, from 0 to 1.
    pub shrinkage: f64,
}

impl TrainingRows<'_> {
    /// `classes` has the class of each of the rows `which`, numbered from 0 with none left out. The
    /// decoder is the linear one with the least error.
    pub fn lda(&self, classes: &[usize], dim: usize, shrinkage: Shrinkage) -> Result<Lda> {
        let rows = self.which.len();
        let features = self.rows.features();
        ensure!(
            rows.min(features) <= MAX_RANK,
            "LDA takes up to {MAX_RANK} rows or up to {MAX_RANK} features, and both are more"
        );
        let read = |position: usize, out: &mut [f64]| {
            if !self.preprocess.target(self.rows, self.which[position], out) {
                self.preprocess.impute(out);
            }
        };
        let ClassMoments { sizes, means, variances } = ClassMoments::of(classes, features, &read);
        let mean = sizes.dot(&means) / rows as f64;
        let spread_of_means = sizes.dot(&(&means - &mean).pow2()) / rows as f64;
        let gains = self.gains(&variances, &spread_of_means, shrinkage != Shrinkage::Fixed(0.0));
        let read_within = |position: usize, out: &mut [f64]| {
            read(position, out);
            let class_mean = means.row(classes[position]);
            let class_mean = class_mean.as_slice().unwrap_or_default().iter();
            let gains = gains.as_slice().unwrap_or_default();
            for ((value, mean), gain) in out.iter_mut().zip(class_mean).zip(gains) {
                *value = (*value - mean) * gain;
            }
        };
        // The least eigenvalues are inverted, so they need all the digits.
        let within = CentredMatrix {
            rows,
            features,
            read: &read_within,
            is_f32: false,
            progress: self.progress,
        };
        let mut covariance = within.spectrum(rows.min(features))?;
        covariance.values.iter_mut().for_each(|value| *value /= rows as f64);
        let varying = gains.iter().filter(|&&gain| gain > 0.0).count().max(1);
        let shrinkage = match shrinkage {
            Shrinkage::Fixed(shrinkage) => shrinkage,
            Shrinkage::LedoitWolf => ledoit_wolf(&within, &covariance.values, varying),
        };
        let ridge = shrinkage * covariance.values.iter().sum::<f64>() / varying as f64;
        let shrunk = |variance: f64| (1.0 - shrinkage) * variance + ridge;
        let rank = match ridge > MIN_VARIANCE {
            true => varying,
            false => covariance
                .values
                .iter()
                .filter(|&&variance| shrunk(variance) > MIN_VARIANCE)
                .count(),
        };
        ensure!(
            rank >= dim,
            "the rows vary within their classes in only {rank} directions; choose fewer codes"
        );
        // Multiplies by `W^(-1/2)`, and leaves out the directions with no variance.
        let whiten = |vectors: MatRef<f64>| {
            let gain = |variance| {
                let variance = shrunk(variance);
                if variance > MIN_VARIANCE { variance.sqrt().recip() } else { 0.0 }
            };
            apply_function(&covariance, gain, vectors)
        };

        // `[features, classes]`. Times its transpose, it is the covariance between the classes.
        let between = Mat::from_fn(features, sizes.len(), |feature, class| {
            (sizes[class] / rows as f64).sqrt()
                * (means[(class, feature)] - mean[feature])
                * gains[feature]
        });
        let whitened = whiten(between.as_ref());
        let read_class = |class, out: &mut [f64]| out.copy_from_slice(whitened.col_as_slice(class));
        let separation =
            CentredMatrix { rows: sizes.len(), read: &read_class, ..within }.spectrum(dim)?;
        let encoder = whiten(separation.vectors.as_ref());
        // The least-squares decoder is Cov(rows, codes) Cov(codes)^-1.
        let cross_covariance = apply_function(&covariance, |variance| variance, encoder.as_ref())
            + &between * (between.transpose() * &encoder);
        let code_covariance = leading((encoder.transpose() * &cross_covariance).as_ref(), dim)?;
        let inverse = |variance: f64| if variance > 1e-12 { variance.recip() } else { 0.0 };
        let decoder = apply_function(&code_covariance, inverse, cross_covariance.transpose());

        let mut encoder_weight = Array2::from_shape_fn((dim, features), |(code, feature)| {
            encoder[(feature, code)] * gains[feature]
        });
        let signs: Vec<_> = encoder_weight
            .rows_mut()
            .into_iter()
            .filter_map(|row| row.into_slice().map(fix_sign))
            .collect();
        let decoder_weight = Array2::from_shape_fn((features, dim), |(feature, code)| {
            if gains[feature] > 0.0 {
                signs[code] * decoder[(code, feature)] / gains[feature]
            } else {
                0.0
            }
        });
        let weights = [
            encoder_weight.clone().into_dyn(),
            (-encoder_weight.dot(&mean)).into_dyn(),
            decoder_weight.into_dyn(),
            mean.into_dyn(),
        ];
        let network = Network::new(
            self.preprocess.clone(),
            Plan::linear(features, dim)?,
            weights.map(|array| array.mapv(|value| value as f32)).to_vec(),
        )?;
        Ok(Lda { network, shrinkage })
    }

    /// What brings each feature's variance `within` the classes to 1. A feature that is constant
    /// but for rounding gets 0, or its rounding would become a code.
    ///
    /// Features of one unit share a gain if the covariance `is_shrunk`. Otherwise the rare pixels
    /// of an image's border would count as much as its middle.
    fn gains(&self, within: &Array1<f64>, between: &Array1<f64>, is_shrunk: bool) -> Array1<f64> {
        let schema = &self.preprocess.schema;
        let flat = nn::flat_features(self.statistics, schema.precision);
        let has_one_unit = self.preprocess.common_scale().is_some()
            && nn::choose_scale(self.statistics, schema) == Scale::Shared;
        let shared = within.mean().filter(|&mean| is_shrunk && has_one_unit && mean > 0.0);
        Array1::from_shape_fn(within.len(), |feature| {
            // A feature that only tells the classes apart has no other scale than that.
            let variance = if within[feature] > 1e-12 * between[feature] {
                within[feature]
            } else {
                between[feature]
            };
            if flat[feature] || variance <= 0.0 {
                0.0
            } else {
                shared.unwrap_or(variance).sqrt().recip()
            }
        })
    }
}

/// `function(S) vectors`, for the symmetric `S` whose eigenvalues outside the `spectrum` are 0.
fn apply_function(
    spectrum: &Spectrum,
    function: impl Fn(f64) -> f64,
    vectors: MatRef<f64>,
) -> Mat<f64> {
    let at_zero = function(0.0);
    let mut parts = spectrum.vectors.transpose() * vectors;
    for (mut part, &value) in parts.row_iter_mut().zip(&spectrum.values) {
        part *= function(value) - at_zero;
    }
    &spectrum.vectors * parts + vectors * at_zero
}

/// The shrinkage of Ledoit and Wolf (2004): the sampling variance of the covariance, over its
/// squared distance from a sphere. `variances` are its eigenvalues, and `varying` features have
/// any.
fn ledoit_wolf(centred: &CentredMatrix, variances: &[f64], varying: usize) -> f64 {
    let fourth_power = |row: &mut Vec<f64>, index: usize| {
        (centred.read)(index, row);
        aview1(row).dot(&aview1(row)).powi(2)
    };
    let each = (0..centred.rows).into_par_iter().with_min_len(256);
    let fourth_powers: Vec<_> =
        each.map_init(|| vec![0.0; centred.features], fourth_power).collect();
    let rows = centred.rows as f64;
    let squares: f64 = variances.iter().map(|variance| variance * variance).sum();
    let noise = (fourth_powers.iter().sum::<f64>() / rows - squares) / rows;
    let distance = squares - variances.iter().sum::<f64>().powi(2) / varying as f64;
    if distance > 0.0 { (noise / distance).clamp(0.0, 1.0) } else { 0.0 }
}

struct ClassMoments {
    /// The number of rows in each class.
    sizes: Array1<f64>,
    /// `[classes, features]`.
    means: Array2<f64>,
    /// Each feature's variance within the classes.
    variances: Array1<f64>,
}

impl ClassMoments {
    fn of(classes: &[usize], features: usize, read: &(dyn Fn(usize, &mut [f64]) + Sync)) -> Self {
        let mut members = vec![Vec::new(); classes.iter().max().map_or(0, |last| last + 1)];
        for (position, &class) in classes.iter().enumerate() {
            members[class].push(position);
        }
        // Sums are taken from the class's first row, so that a constant feature gives exactly zero.
        let mean_and_scatter = |members: &Vec<usize>| {
            let [mut first, mut row, mut sums, mut squares] = [(); 4].map(|()| vec![0.0; features]);
            read(members[0], &mut first);
            for &position in members {
                read(position, &mut row);
                let totals = sums.iter_mut().zip(&mut squares);
                for ((sum, square), (value, first)) in totals.zip(row.iter().zip(&first)) {
                    let difference = value - first;
                    *sum += difference;
                    *square += difference * difference;
                }
            }
            let shift = &aview1(&sums) / members.len() as f64;
            (&shift + &aview1(&first), &aview1(&squares) - &shift * &aview1(&sums))
        };
        let (means, scatters): (Vec<_>, Vec<_>) = members.par_iter().map(mean_and_scatter).unzip();
        let stacked = |rows: &[Array1<f64>]| {
            Array2::from_shape_fn((rows.len(), features), |(class, feature)| rows[class][feature])
        };
        Self {
            sizes: members.iter().map(|members| members.len() as f64).collect(),
            means: stacked(&means),
            variances: stacked(&scatters).sum_axis(Axis(0)) / classes.len() as f64,
        }
    }
}
