//! The threshold that keeps false alarms to a stated rate.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};

pub const MAX_FALSE_ALARM: f64 = 0.2;

/// The scores of rows that the scoring model had not seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calibration {
    held_out_rows: usize,
    /// The highest scores of those rows, highest first.
    held_out_scores: Vec<f32>,
    /// The independent groups among those rows. With none, each row is its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    held_out_groups: Option<Groups>,
    /// Whether the rows were a series that drifts, so that later ones will not be like them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    drifts: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Groups {
    count: usize,
    /// For each of the highest scores, a number that those of one group share.
    of_scores: Vec<usize>,
}

/// The anomaly score above which a row is flagged, and what that promises.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Threshold {
    /// A higher score than this is an alarm.
    pub score: f32,
    /// The chance that a row of a new group is above it. `None` for a series that drifts.
    pub false_alarm: Option<f64>,
    /// A 95% interval for the share of new rows that are above this one threshold.
    pub range: Option<[f64; 2]>,
    /// The rows that it was set on, which the model had not seen.
    pub held_out_rows: usize,
    /// The independent groups that those rows make.
    pub held_out_groups: usize,
}

impl Calibration {
    /// Takes each row's score and its group.
    pub fn new(mut scores: Vec<(f32, usize)>, drifts: bool) -> Self {
        let rows = scores.len();
        let count = scores.iter().map(|&(_, group)| group).collect::<BTreeSet<_>>().len();
        scores.sort_by(|a, b| b.0.total_cmp(&a.0));
        scores.truncate((MAX_FALSE_ALARM * (rows + 1) as f64).ceil() as usize);
        // Groups are numbered afresh, so that a model says nothing of where its rows were.
        let mut numbers = HashMap::new();
        let renumber = |&(_, group): &(f32, usize)| {
            let next = numbers.len();
            *numbers.entry(group).or_insert(next)
        };
        let groups = Groups { count, of_scores: scores.iter().map(renumber).collect() };
        Self {
            held_out_rows: rows,
            held_out_scores: scores.into_iter().map(|(score, _)| score).collect(),
            held_out_groups: (count < rows).then_some(groups),
            drifts,
        }
    }

    pub fn highest_score(&self) -> Option<f32> {
        self.held_out_scores.first().copied()
    }

    fn group_at(&self, place: usize) -> usize {
        let group = self.held_out_groups.as_ref().and_then(|it| it.of_scores.get(place));
        group.copied().unwrap_or(place)
    }

    /// The lowest of the held-out scores that keeps to `rate`, or else the highest.
    ///
    /// A new row exceeds the `k`-th highest of `n` independent ones with the chance `k / (n + 1)`.
    /// Among groups, each held-out group stands in turn for a new one: a row of it is an alarm if
    /// fewer than `k` rows of the other groups lie above it. For single rows that gives `k` again.
    pub fn threshold(&self, rate: f64) -> Option<Threshold> {
        let rows = self.held_out_rows;
        let groups = self.held_out_groups.as_ref().map_or(rows, |groups| groups.count);
        let places = rows as f64 + rows as f64 / groups as f64;
        let mut seen = HashMap::new();
        let others_above = |place: usize| {
            let own_above = seen.entry(self.group_at(place)).and_modify(|n| *n += 1).or_insert(0);
            place - *own_above
        };
        let mut others_above: Vec<_> = (0..self.held_out_scores.len()).map(others_above).collect();
        others_above.sort_unstable();
        // The first row that is one alarm too many must have at least `rank` others above it.
        let allowed = (rate * places) as usize;
        let rank = others_above.get(allowed).copied().unwrap_or(others_above.len()).max(1);
        let score = *self.held_out_scores.get(rank - 1)?;
        let alarms = others_above.partition_point(|&others| others < rank);
        let false_alarm = (!self.drifts).then_some(alarms as f64 / places);
        let range = false_alarm.map(|rate| {
            let [low, high] = count_interval(self.events(rank)).map(|factor| factor * rate);
            // One new group in so many lies beyond all that were held out, perhaps with all its rows.
            [low, high.max(1.0 / (groups + 1) as f64).min(1.0)]
        });
        Some(Threshold { score, false_alarm, range, held_out_rows: rows, held_out_groups: groups })
    }

    /// The independent events among the `count` highest scores. Where one group has most of them,
    /// that is little more than 1 (Kish's effective size).
    fn events(&self, count: usize) -> f64 {
        let mut sizes = HashMap::<usize, usize>::new();
        (0..count).for_each(|place| *sizes.entry(self.group_at(place)).or_default() += 1);
        (count * count) as f64 / sizes.values().map(|size| size * size).sum::<usize>() as f64
    }
}

/// The 95% interval of a rate that rests on so many independent `events`, as factors of the rate:
/// the quantiles of Gamma(events) / events, by Wilson and Hilferty's cube.
fn count_interval(events: f64) -> [f64; 2] {
    let variance = 1.0 / (9.0 * events);
    [-1.96, 1.96].map(|z: f64| (1.0 - variance + z * variance.sqrt()).powi(3))
}

impl std::fmt::Display for Threshold {
    /// Says what it promises, as part of a sentence.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Some((rate, [low, high])) = self.false_alarm.zip(self.range) else {
            return write!(
                out,
                "no false-alarm rate, since the series drifts and later rows may all be flagged"
            );
        };
        let [rate, low, high] = [rate, low, high].map(|share| 100.0 * share);
        write!(out, "a false-alarm rate of {rate:.1}% on {} held-out rows", self.held_out_rows)?;
        if self.held_out_groups < self.held_out_rows {
            write!(out, " in {} independent groups", self.held_out_groups)?;
        }
        write!(out, " (on new rows, from {low:.1}% to {high:.1}%)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_a_row_give_the_rate_of_the_rows_alone() {
        let threshold = |copies: usize, rate: f64| {
            let scores = (0..59 * copies).map(|at| ((at / copies) as f32, at / copies)).collect();
            Calibration::new(scores, false).threshold(rate).unwrap()
        };
        for (rate, wanted) in [(0.01, 1.0 / 60.0), (0.11, 6.0 / 60.0)] {
            for copies in [1, 8] {
                assert!((threshold(copies, rate).false_alarm.unwrap() - wanted).abs() < 1e-12);
                assert_eq!(threshold(copies, rate).score, (59.0 - 60.0 * wanted).round() as f32);
            }
        }
    }
}
