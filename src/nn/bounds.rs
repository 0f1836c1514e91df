//! The limits that the data's values keep to.

use super::{Preprocess, Scaling};
use crate::data::{Schema, Statistics};

/// A bound needs this many cells exactly on it. Values that merely end somewhere have one or two.
const MIN_TIES: f64 = 20.0;

/// For each feature, in the data's units; infinite where there is no bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    pub low: Vec<f64>,
    pub high: Vec<f64>,
}

impl Bounds {
    /// The bounds that many values sit on exactly, if there are any. `shared` pools the evidence of
    /// all numeric columns.
    pub fn evident(statistics: &Statistics, schema: &Schema, shared: bool) -> Option<Self> {
        let numeric = schema.numeric();
        let numbers = || (0..numeric.len()).filter(|&at| numeric[at] && statistics.range(at) > 0.0);
        let side = |ends: &[f64], ties: &[f64], extreme: f64, level: f64, open: f64| -> Vec<f64> {
            let pooled: f64 = numbers().filter(|&at| ends[at] == extreme).map(|at| ties[at]).sum();
            let cells: f64 = numbers().map(|at| statistics.count[at]).sum();
            let all_columns = (0..numeric.len()).filter(|&at| numeric[at]);
            let [least, most] = statistics.extent(all_columns);
            let common = shared
                && pooled >= MIN_TIES.max(0.001 * cells)
                && (extreme == least || extreme == most);
            let bound = |at: usize| match () {
                () if !numeric[at] => level,
                () if common => extreme,
                () if statistics.range(at) == 0.0 && ties[at] >= MIN_TIES => ends[at],
                () if !shared
                    && statistics.range(at) > 0.0
                    && ties[at] >= MIN_TIES.max(0.05 * statistics.count[at]) =>
                {
                    ends[at]
                }
                () => open,
            };
            (0..numeric.len()).map(bound).collect()
        };
        let [least, most] = statistics.extent(numbers());
        let low = side(&statistics.min, &statistics.at_min, least, 0.0, f64::NEG_INFINITY);
        let high = side(&statistics.max, &statistics.at_max, most, 1.0, f64::INFINITY);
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
        let unscaled =
            |side: &Vec<f32>| (0..side.len()).map(|at| preprocess.unscaled(at, side[at])).collect();
        preprocess
            .clamp
            .as_ref()
            .map(|[low, high]| Self { low: unscaled(low), high: unscaled(high) })
    }

    /// The lower and upper bounds as a network sees them.
    pub fn scaled(&self, scaling: Option<&Scaling>) -> [Vec<f32>; 2] {
        let scale = |(at, &bound): (usize, &f64)| {
            scaling.map_or(bound, |it| (bound - it.shift[at]) / it.scale[at]) as f32
        };
        [&self.low, &self.high].map(|side| side.iter().enumerate().map(scale).collect())
    }
}
