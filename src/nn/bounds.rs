//! The limits that the data's values keep to.

use super::{Preprocess, Scaling};
use crate::data::{Schema, Statistics};

/// A bound needs this many cells exactly on it. Values that merely end somewhere have one or two.
const MIN_TIES: f64 = 20.0;

/// The least and the greatest value of each feature, in the data's units; infinite where there is no bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    pub low: Vec<f64>,
    pub high: Vec<f64>,
}

/// The evidence for the lower bounds, or for the upper ones.
struct Side<'a> {
    /// Each feature's minimum or maximum, and how many of its cells equal that.
    ends: &'a [f64],
    ties: &'a [f64],
    /// The outermost of those ends, among the numeric features that vary.
    extreme: f64,
    /// The bound of a one-hot feature.
    of_category: f64,
    /// The infinity that stands for no bound.
    open: f64,
}

impl Bounds {
    /// The bounds that many values sit on exactly, as pixels do on 0, if there are any. With
    /// `shared`, the numeric columns are one quantity, and their evidence is pooled.
    pub fn evident(statistics: &Statistics, schema: &Schema, shared: bool) -> Option<Self> {
        let is_numeric = schema.numeric();
        let features = 0..is_numeric.len();
        let numeric = || features.clone().filter(|&feature| is_numeric[feature]);
        let varying = || numeric().filter(|&feature| statistics.range(feature) > 0.0);
        let cells: f64 = varying().map(|feature| statistics.count[feature]).sum();
        let overall_extent = statistics.extent(numeric());

        let bounds_of = |side: Side| -> Vec<f64> {
            let Side { ends, ties, extreme, of_category, open } = side;
            let pooled_ties: f64 = varying()
                .filter(|&feature| ends[feature] == extreme)
                .map(|feature| ties[feature])
                .sum();
            // A constant column beyond the extreme shows that it is no bound for all.
            let is_common = shared
                && pooled_ties >= MIN_TIES.max(0.001 * cells)
                && overall_extent.contains(&extreme);
            let has_own_bound = |feature: usize| {
                let range = statistics.range(feature);
                let is_constant = range == 0.0 && ties[feature] >= MIN_TIES;
                let is_crowded =
                    range > 0.0 && ties[feature] >= MIN_TIES.max(0.05 * statistics.count[feature]);
                is_constant || (is_crowded && !shared)
            };
            let bound = |feature: usize| {
                if !is_numeric[feature] {
                    of_category
                } else if is_common {
                    extreme
                } else if has_own_bound(feature) {
                    ends[feature]
                } else {
                    open
                }
            };
            features.clone().map(bound).collect()
        };

        let [least, most] = statistics.extent(varying());
        let low = bounds_of(Side {
            ends: &statistics.min,
            ties: &statistics.at_min,
            extreme: least,
            of_category: 0.0,
            open: f64::NEG_INFINITY,
        });
        let high = bounds_of(Side {
            ends: &statistics.max,
            ties: &statistics.at_max,
            extreme: most,
            of_category: 1.0,
            open: f64::INFINITY,
        });
        low.iter().chain(&high).any(|bound| bound.is_finite()).then_some(Self { low, high })
    }

    /// The range of the values, for a clamp that is asked for without such evidence.
    pub fn observed(statistics: &Statistics, shared: bool) -> Self {
        let features = statistics.min.len();
        let [low, high] = statistics.extent(0..features).map(|end| vec![end; features]);
        if shared {
            Self { low, high }
        } else {
            Self { low: statistics.min.clone(), high: statistics.max.clone() }
        }
    }

    /// The clamp of a fitted model, if it has one.
    pub fn of(preprocess: &Preprocess) -> Option<Self> {
        let unscaled = |side: &Vec<f32>| {
            (0..side.len()).map(|feature| preprocess.unscaled(feature, side[feature])).collect()
        };
        preprocess
            .clamp
            .as_ref()
            .map(|[low, high]| Self { low: unscaled(low), high: unscaled(high) })
    }

    /// The lower and upper bounds as a network sees them.
    pub fn scaled(&self, scaling: Option<&Scaling>) -> [Vec<f32>; 2] {
        let scale = |(feature, &bound): (usize, &f64)| {
            scaling
                .map_or(bound, |scaling| (bound - scaling.shift[feature]) / scaling.scale[feature])
                as f32
        };
        [&self.low, &self.high].map(|side| side.iter().enumerate().map(scale).collect())
    }
}
