//! Shifting and scaling features, and choosing how from their values.

use crate::data::{Affine, Precision, Scale, Schema, Statistics};

/// A network sees `(value - shift) / scale`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaling {
    pub shift: Vec<f64>,
    pub scale: Vec<f64>,
}

impl Scaling {
    /// The scaling of this `kind` for features with these `statistics`. The levels of a category
    /// are never stretched, or a rare one would outweigh all else.
    pub fn fit(kind: Scale, statistics: &Statistics, schema: &Schema) -> Option<Self> {
        let numeric = schema.numeric();
        let numbers = || (0..numeric.len()).filter(|&feature| numeric[feature]);
        let deviation = |feature: usize| statistics.variance[feature].sqrt();
        let total_variance: f64 = numbers().map(|feature| statistics.variance[feature]).sum();
        let shared = (total_variance / numbers().count() as f64).sqrt();
        let flat = flat_features(statistics, schema.precision);
        let scale = |feature: usize| match kind {
            _ if !numeric[feature] => 1.0,
            Scale::None | Scale::Center => 1.0,
            Scale::Shared => shared,
            Scale::Each if flat[feature] => statistics.mean[feature].abs().max(1.0),
            // One value prevails, so the deviation says how rare the others are, not how large.
            Scale::Each if statistics.at_median[feature] >= 0.95 * statistics.count[feature] => {
                statistics.range(feature)
            }
            Scale::Standard if flat[feature] => 1.0,
            Scale::Each | Scale::Standard => deviation(feature),
            Scale::Minmax => statistics.range(feature),
        };
        let shift = match kind {
            Scale::None => return None,
            Scale::Minmax => &statistics.min,
            Scale::Center | Scale::Shared | Scale::Each | Scale::Standard => &statistics.mean,
        };
        // Rounded as the exported buffers are, so that exports compute what we do.
        let round = |value| schema.precision.round(value);
        // A scale that cannot be divided by is left at 1.
        let usable = |scale: f64| {
            if round(scale) >= 1e-150 && round(scale.recip()).is_finite() { scale } else { 1.0 }
        };
        let scale = (0..numeric.len()).map(|feature| round(usable(scale(feature)))).collect();
        Some(Self { shift: shift.iter().copied().map(round).collect(), scale })
    }

    /// The same map with a multiplication for the division, as rows are read with it.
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
    let deviations = || statistics.variance.iter().map(|variance| variance.sqrt());
    // A difference that should be zero leaves rounding errors and no mean to compare them with. So
    // they are compared with the other features.
    let negligible = 1e-14 * deviations().fold(0.0, f64::max).min(1.0);
    let is_flat = |(deviation, mean): (f64, &f64)| {
        deviation <= relative * mean.abs() || deviation <= negligible
    };
    deviations().zip(&statistics.mean).map(is_flat).collect()
}

/// `shared` if the numeric columns look like one quantity, else `each`.
///
/// They do if their ranges are within a factor of four of the widest. Columns that mostly sit on
/// the common minimum, as the border of an image does, do not count. Among 60 columns or more,
/// fewer than one in twenty may be narrower.
pub fn choose_scale(statistics: &Statistics, schema: &Schema) -> Scale {
    let numeric = schema.numeric();
    let flat = flat_features(statistics, schema.precision);
    let varying: Vec<_> =
        (0..numeric.len()).filter(|&feature| numeric[feature] && !flat[feature]).collect();
    let [floor, _] = statistics.extent(varying.iter().copied());
    let widest = varying.iter().map(|&feature| statistics.range(feature)).fold(0.0, f64::max);
    let sits_on_floor = |feature: usize| {
        statistics.min[feature] == floor
            && statistics.at_min[feature] >= 0.8 * statistics.count[feature]
    };
    let narrow = varying
        .iter()
        .filter(|&&feature| statistics.range(feature) * 4.0 < widest && !sits_on_floor(feature))
        .count();
    if narrow * 20 < varying.len().max(1) && (narrow == 0 || varying.len() >= 60) {
        Scale::Shared
    } else {
        Scale::Each
    }
}
