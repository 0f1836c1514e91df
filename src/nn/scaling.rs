//! Shifting and scaling features, and choosing how from their values.

use crate::data::{Affine, Precision, Scale, Schema, Statistics};

/// A network sees `(value - shift) / scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaling {
    pub shift: Vec<f64>,
    pub scale: Vec<f64>,
}

impl Scaling {
    /// The levels of a category are never stretched, or a rare one would outweigh all else.
    pub fn fit(kind: Scale, statistics: &Statistics, schema: &Schema) -> Option<Self> {
        let numeric = schema.numeric();
        let numbers = || (0..numeric.len()).filter(|&at| numeric[at]);
        let deviation = |at: usize| statistics.variance[at].sqrt();
        let shared = (numbers().map(|at| statistics.variance[at]).sum::<f64>()
            / numbers().count() as f64)
            .sqrt();
        let flat = flat_features(statistics, schema.precision);
        let scale = |at: usize| match kind {
            _ if !numeric[at] => 1.0,
            Scale::None | Scale::Center => 1.0,
            Scale::Shared => shared,
            Scale::Each if flat[at] => statistics.mean[at].abs().max(1.0),
            // One value prevails, so the deviation says how rare the others are, not how large.
            Scale::Each if statistics.at_median[at] >= 0.95 * statistics.count[at] => {
                statistics.range(at)
            }
            Scale::Standard if flat[at] => 1.0,
            Scale::Each | Scale::Standard => deviation(at),
            Scale::Minmax => statistics.range(at),
        };
        let shift = match kind {
            Scale::None => return None,
            Scale::Minmax => &statistics.min,
            Scale::Center | Scale::Shared | Scale::Each | Scale::Standard => &statistics.mean,
        };
        // Rounded as the exported buffers are, so that exports compute what we do.
        let round = |value| schema.precision.round(value);
        let usable = |scale: f64| {
            if round(scale) >= 1e-150 && round(scale.recip()).is_finite() { scale } else { 1.0 }
        };
        let scale = (0..numeric.len()).map(|at| round(usable(scale(at)))).collect();
        Some(Self { shift: shift.iter().copied().map(round).collect(), scale })
    }

    pub fn affine(&self) -> Affine {
        Affine {
            shift: self.shift.clone(),
            gain: self.scale.iter().map(|scale| scale.recip()).collect(),
        }
    }
}

/// For each feature, whether it varies by no more than rounding does.
pub fn flat_features(statistics: &Statistics, precision: Precision) -> Vec<bool> {
    let relative = match precision {
        Precision::Float32 => 2.0 * f64::from(f32::EPSILON),
        Precision::Float64 => 2e-9,
    };
    let is_flat = |(variance, mean): (&f64, &f64)| variance.sqrt() <= relative * mean.abs();
    // What is left of a difference that should be zero has no mean to be compared with.
    let residue =
        1e-14 * statistics.variance.iter().fold(0.0, |most: f64, it| most.max(it.sqrt())).min(1.0);
    let pairs = statistics.variance.iter().zip(&statistics.mean);
    pairs.map(|pair| is_flat(pair) || pair.0.sqrt() <= residue).collect()
}

/// `shared` if the numeric columns look like one quantity, else `each`.
///
/// They do if their ranges are within a factor of four of the widest. Columns that mostly rest on
/// the common minimum, as the border of an image does, have no say; nor has one column in twenty.
pub fn choose_scale(statistics: &Statistics, schema: &Schema) -> Scale {
    let (numeric, flat) = (schema.numeric(), flat_features(statistics, schema.precision));
    let varying: Vec<_> = (0..numeric.len()).filter(|&at| numeric[at] && !flat[at]).collect();
    let [floor, _] = statistics.extent(varying.iter().copied());
    let widest = varying.iter().map(|&at| statistics.range(at)).fold(0.0, f64::max);
    let rests = |at: usize| {
        statistics.min[at] == floor && statistics.at_min[at] >= 0.8 * statistics.count[at]
    };
    let narrow =
        varying.iter().filter(|&&at| statistics.range(at) * 4.0 < widest && !rests(at)).count();
    if narrow * 20 < varying.len().max(1) && (narrow == 0 || varying.len() >= 60) {
        Scale::Shared
    } else {
        Scale::Each
    }
}
