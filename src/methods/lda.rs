//! Linear discriminant analysis, scaled as scikit-learn's: within a class, the codes have variance 1.
//!
//! The covariance within the classes, `W`, is inverted, so its least eigenvalues decide the codes. With
//! few rows those are mostly noise. Shrinkage puts `(1 - a) W + a mean(diag W) I` in its place.

use super::Sample;
use super::spectrum::{Centred, Spectrum, fix_sign, leading};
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

pub struct Lda {
    pub network: Network,
    /// The one that was used.
    pub shrinkage: f64,
}

impl Sample<'_> {
    /// `classes` has that of each of the rows `which`, from 0 up with none left out. The decoder is
    /// the linear one with the least error.
    pub fn lda(&self, classes: &[usize], dim: usize, shrinkage: Shrinkage) -> Result<Lda> {
        let rows = self.which.len();
        let features = self.rows.features();
        ensure!(
            rows.min(features) <= MAX_RANK,
            "LDA takes up to {MAX_RANK} rows or up to {MAX_RANK} features, and both are more"
        );
        let read = |at: usize, out: &mut [f64]| {
            if !self.preprocess.target(self.rows, self.which[at], out) {
                self.preprocess.impute(out);
            }
        };
        let (sizes, means, variances) = class_moments(classes, features, &read);
        let mean = sizes.dot(&means) / rows as f64;
        let spread_of_means = sizes.dot(&(&means - &mean).pow2()) / rows as f64;
        let gains = self.gains(&variances, &spread_of_means, shrinkage != Shrinkage::Fixed(0.0));
        let read_within = |at: usize, out: &mut [f64]| {
            read(at, out);
            let own = means.row(classes[at]);
            let own = own.as_slice().unwrap_or_default().iter();
            let gains = gains.as_slice().unwrap_or_default();
            for ((value, mean), gain) in out.iter_mut().zip(own).zip(gains) {
                *value = (*value - mean) * gain;
            }
        };
        // The least eigenvalues are inverted, so they need all the digits.
        let within =
            Centred { rows, features, read: &read_within, single: false, progress: self.progress };
        let mut covariance = within.spectrum(rows.min(features))?;
        covariance.values.iter_mut().for_each(|value| *value /= rows as f64);
        let varying = gains.iter().filter(|&&gain| gain > 0.0).count().max(1);
        let shrinkage = match shrinkage {
            Shrinkage::Fixed(shrinkage) => shrinkage,
            Shrinkage::LedoitWolf => ledoit_wolf(&within, &covariance.values, varying),
        };
        let sphere = shrinkage * covariance.values.iter().sum::<f64>() / varying as f64;
        let shrunk = |variance: f64| (1.0 - shrinkage) * variance + sphere;
        let rank = match sphere > MIN_VARIANCE {
            true => varying,
            false => covariance.values.iter().filter(|&&it| shrunk(it) > MIN_VARIANCE).count(),
        };
        ensure!(
            rank >= dim,
            "the rows vary within their classes in only {rank} directions; choose fewer codes"
        );
        let whiten = |vectors: MatRef<f64>| {
            let gain = |variance| Some(shrunk(variance)).filter(|&it| it > MIN_VARIANCE);
            apply(&covariance, |it| gain(it).map_or(0.0, |it| it.sqrt().recip()), vectors)
        };

        // `[features, classes]`. Times its transpose, it is the covariance between the classes.
        let between = Mat::from_fn(features, sizes.len(), |at, class| {
            (sizes[class] / rows as f64).sqrt() * (means[(class, at)] - mean[at]) * gains[at]
        });
        let whitened = whiten(between.as_ref());
        let read_class = |class, out: &mut [f64]| out.copy_from_slice(whitened.col_as_slice(class));
        let separation =
            Centred { rows: sizes.len(), read: &read_class, ..within }.spectrum(dim)?;
        let encoder = whiten(separation.vectors.as_ref());
        // The least-squares decoder is Cov(rows, codes) Cov(codes)^-1.
        let with_codes = apply(&covariance, |variance| variance, encoder.as_ref())
            + &between * (between.transpose() * &encoder);
        let of_codes = leading((encoder.transpose() * &with_codes).as_ref(), dim)?;
        let inverse = |variance: f64| if variance > 1e-12 { variance.recip() } else { 0.0 };
        let decoder = apply(&of_codes, inverse, with_codes.transpose());

        let mut forth =
            Array2::from_shape_fn((dim, features), |(code, at)| encoder[(at, code)] * gains[at]);
        let signs: Vec<_> =
            forth.rows_mut().into_iter().filter_map(|row| row.into_slice().map(fix_sign)).collect();
        let back = Array2::from_shape_fn((features, dim), |(at, code)| {
            if gains[at] > 0.0 { signs[code] * decoder[(code, at)] / gains[at] } else { 0.0 }
        });
        let weights = [
            forth.clone().into_dyn(),
            (-forth.dot(&mean)).into_dyn(),
            back.into_dyn(),
            mean.into_dyn(),
        ];
        let network = Network::new(
            self.preprocess.clone(),
            Plan::linear(features, dim)?,
            weights.map(|array| array.mapv(|value| value as f32)).to_vec(),
        )?;
        Ok(Lda { network, shrinkage })
    }

    /// What brings each feature's variance `within` the classes to 1. A feature that is constant but
    /// for rounding gets 0, or its rounding would become a code.
    ///
    /// Features of one unit share a gain if the covariance `is_shrunk`. Otherwise the rare pixels of
    /// an image's border would count as much as its middle.
    fn gains(&self, within: &Array1<f64>, between: &Array1<f64>, is_shrunk: bool) -> Array1<f64> {
        let schema = &self.preprocess.schema;
        let flat = nn::flat_features(self.statistics, schema.precision);
        let has_one_unit = self.preprocess.common_scale().is_some()
            && nn::choose_scale(self.statistics, schema) == Scale::Shared;
        let shared = within.mean().filter(|&it| is_shrunk && has_one_unit && it > 0.0);
        Array1::from_shape_fn(within.len(), |at| {
            // A feature that only tells the classes apart has no other scale than that.
            let own = if within[at] > 1e-12 * between[at] { within[at] } else { between[at] };
            if flat[at] || own <= 0.0 { 0.0 } else { shared.unwrap_or(own).sqrt().recip() }
        })
    }
}

/// `function(S) vectors`, for the symmetric `S` whose eigenvalues outside the `spectrum` are 0.
fn apply(spectrum: &Spectrum, function: impl Fn(f64) -> f64, vectors: MatRef<f64>) -> Mat<f64> {
    let rest = function(0.0);
    let mut parts = spectrum.vectors.transpose() * vectors;
    for (mut part, &value) in parts.row_iter_mut().zip(&spectrum.values) {
        part *= function(value) - rest;
    }
    &spectrum.vectors * parts + vectors * rest
}

/// The shrinkage of Ledoit and Wolf (2004): the sampling variance of the covariance, over its squared
/// distance from a sphere. `variances` are its eigenvalues, and `varying` features have any.
fn ledoit_wolf(centred: &Centred, variances: &[f64], varying: usize) -> f64 {
    let fourth_power = |row: &mut Vec<f64>, at: usize| {
        (centred.read)(at, row);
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

/// Each class's size and mean, and each feature's variance within the classes.
fn class_moments(
    classes: &[usize],
    features: usize,
    read: &(dyn Fn(usize, &mut [f64]) + Sync),
) -> (Array1<f64>, Array2<f64>, Array1<f64>) {
    let mut members = vec![Vec::new(); classes.iter().max().map_or(0, |last| last + 1)];
    classes.iter().enumerate().for_each(|(at, &class)| members[class].push(at));
    // Sums are taken from the class's first row, so that a constant feature gives exactly zero.
    let moments = |own: &Vec<usize>| {
        let [mut first, mut row, mut sum, mut squares] = [(); 4].map(|()| vec![0.0; features]);
        read(own[0], &mut first);
        for &at in own {
            read(at, &mut row);
            for (((sum, square), value), first) in
                sum.iter_mut().zip(&mut squares).zip(&row).zip(&first)
            {
                (*sum, *square) =
                    (*sum + (value - first), *square + (value - first) * (value - first));
            }
        }
        let shift = &aview1(&sum) / own.len() as f64;
        (&shift + &aview1(&first), &aview1(&squares) - &shift * &aview1(&sum))
    };
    let (means, scatters): (Vec<_>, Vec<_>) = members.par_iter().map(moments).unzip();
    let stacked = |rows: &[Array1<f64>]| {
        Array2::from_shape_fn((rows.len(), features), |(class, at)| rows[class][at])
    };
    let variances = stacked(&scatters).sum_axis(Axis(0)) / classes.len() as f64;
    let sizes = members.iter().map(|own| own.len() as f64).collect();
    (sizes, stacked(&means), variances)
}
