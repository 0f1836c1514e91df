//! Linear discriminant analysis, scaled as scikit-learn's: within a class, the codes have variance 1.

use super::Sample;
use super::spectrum::{Centred, fix_sign, leading};
use crate::net::{Network, Plan};
use anyhow::{Result, ensure};
use faer::Mat;
use ndarray::{Array1, Array2, Axis, aview1};
use rayon::prelude::*;

/// Directions in which the standardised classes vary by less than this are left out.
const MIN_VARIANCE: f64 = 1e-8;
/// The smaller of the rows and the features is decomposed whole.
const MAX_RANK: usize = 10_000;

impl Sample<'_> {
    /// `classes` has that of each of the rows `which`, from 0 up with none left out. The decoder is
    /// the linear one with the least error.
    pub fn lda(&self, classes: &[usize], dim: usize) -> Result<Network> {
        let (rows, features) = (self.which.len(), self.rows.features());
        ensure!(
            rows.min(features) <= MAX_RANK,
            "LDA takes up to {MAX_RANK} rows or up to {MAX_RANK} features, and both are more"
        );
        let read = |at: usize, out: &mut [f64]| {
            if !self.preprocess.target(self.rows, self.which[at], out) {
                self.preprocess.impute(out);
            }
        };
        let (sizes, means, deviations) = class_moments(classes, features, &read);
        let (mean, gains) = (sizes.dot(&means) / rows as f64, deviations.mapv(f64::recip));
        let within = |at: usize, out: &mut [f64]| {
            read(at, out);
            let own = means.row(classes[at]);
            for ((value, mean), gain) in out
                .iter_mut()
                .zip(own.as_slice().unwrap_or_default())
                .zip(gains.as_slice().unwrap_or_default())
            {
                *value = (*value - mean) * gain;
            }
        };
        // The least eigenvalues are inverted, so they need all the digits.
        let scatter =
            Centred { rows, features, read: &within, single: false, progress: self.progress }
                .spectrum(rows.min(features))?;
        let spreads: Vec<_> = scatter
            .values
            .iter()
            .map(|it| it / rows as f64)
            .take_while(|&it| it > MIN_VARIANCE)
            .map(f64::sqrt)
            .collect();
        ensure!(
            spreads.len() >= dim,
            "the rows vary within their classes in only {} directions; choose fewer codes",
            spreads.len()
        );
        let axes = |power: i32| {
            Mat::from_fn(features, spreads.len(), |feature, at| {
                scatter.vectors[(feature, at)] * spreads[at].powi(power)
            })
        };
        // Its Gram matrix is the covariance between the classes.
        let between = Mat::from_fn(sizes.len(), features, |class, at| {
            (sizes[class] / rows as f64).sqrt() * (means[(class, at)] - mean[at]) * gains[at]
        });
        let whitened = &between * axes(-1);
        let separation = leading((whitened.transpose() * &whitened).as_ref(), dim)?;
        let encoder = axes(-1) * &separation.vectors;
        // The covariance of the rows with their codes, which have the variances 1 + separation.
        let covariance =
            axes(1) * &separation.vectors + between.transpose() * (&between * &encoder);
        let mut forth =
            Array2::from_shape_fn((dim, features), |(code, at)| encoder[(at, code)] * gains[at]);
        let signs: Vec<_> =
            forth.rows_mut().into_iter().filter_map(|row| row.into_slice().map(fix_sign)).collect();
        let back = Array2::from_shape_fn((features, dim), |(at, code)| {
            signs[code] * covariance[(at, code)] * deviations[at] / (1.0 + separation.values[code])
        });
        let weights = [
            forth.clone().into_dyn(),
            (-forth.dot(&mean)).into_dyn(),
            back.into_dyn(),
            mean.into_dyn(),
        ];
        let plan = Plan::linear(features, dim)?;
        Network::new(
            self.preprocess.clone(),
            plan,
            weights.map(|array| array.mapv(|value| value as f32)).to_vec(),
        )
    }
}

/// Each class's size and mean, and each feature's deviation within the classes, or 1 if it has none.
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
    (sizes, stacked(&means), variances.mapv(|it| if it > 0.0 { it.sqrt() } else { 1.0 }))
}
