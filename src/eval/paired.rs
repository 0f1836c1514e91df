//! Whether one candidate beats another by more than the noise, on any measure of single rows.

use ndarray::{Array1, aview1};
use std::collections::BTreeMap;

/// A loss must fall by this share of the rival's even at the low end of the gain's interval. A
/// network can squeeze half as much out of pure noise.
const WORTHWHILE_SHARE: f64 = 0.01;

/// What kind of number was measured on each row.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// Lower is better, as with a squared error. The claim is about the ratio of the two means.
    Loss,
    /// Higher is better, as with a hit. The claim is about the difference of the two means.
    Score,
}

/// The side of a [`PairedComparison`] that is better by more than the noise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Winner {
    Candidate,
    Tie,
    Rival,
}

/// A candidate and a rival that were measured on the same rows.
#[derive(Clone, Copy)]
pub struct PairedComparison {
    pub measure: Measure,
    /// The rival's mean.
    pub rival: f64,
    /// How much better the candidate's mean is, in the measure's units.
    pub gain: f64,
    /// Half the width of the gain's 95% interval.
    pub margin: f64,
}

impl PairedComparison {
    /// Each slice has an entry for each row. Rows are independent only between their `groups`.
    /// Gives `None` for fewer than two rows.
    pub fn new(
        measure: Measure,
        candidate: &[f64],
        rival: &[f64],
        groups: &[usize],
    ) -> Option<Self> {
        if candidate.len() < 2 || rival.len() != candidate.len() {
            return None;
        }
        let candidate = aview1(candidate);
        let rival = aview1(rival);
        let gains: Array1<f64> = match measure {
            Measure::Loss => &rival - &candidate,
            Measure::Score => &candidate - &rival,
        };
        let gain = gains.mean()?;
        let rival_mean = rival.mean()?;
        let noise = match measure {
            // By the delta method, the ratio gain / rival has the noise of these residuals.
            Measure::Loss => gains - gain / rival_mean.max(f64::MIN_POSITIVE) * &rival,
            Measure::Score => gains,
        };
        Some(Self { measure, rival: rival_mean, gain, margin: margin(noise.as_slice()?, groups) })
    }

    /// The gain as a share of the rival's mean.
    pub fn relative_gain(&self) -> f64 {
        self.gain / self.rival.max(f64::MIN_POSITIVE)
    }

    /// A side wins if the whole interval is in its favour, and for a loss by a worthwhile share.
    pub fn winner(&self) -> Winner {
        let least_gain = match self.measure {
            Measure::Loss => self.margin + WORTHWHILE_SHARE * self.rival.max(f64::MIN_POSITIVE),
            Measure::Score => self.margin,
        };
        match self.gain {
            gain if gain > least_gain => Winner::Candidate,
            gain if gain < -least_gain => Winner::Rival,
            _ => Winner::Tie,
        }
    }
}

/// Half the width of the 95% interval for the mean of two or more `values`, which are independent
/// only between their `groups`. A lone group counts as its two halves.
fn margin(values: &[f64], groups: &[usize]) -> f64 {
    let count = values.len();
    let mean = values.iter().sum::<f64>() / count as f64;
    let is_lone = groups.iter().all(|&group| group == groups[0]);
    let mut deviations = BTreeMap::<usize, f64>::new();
    for (row, (value, &group)) in values.iter().zip(groups).enumerate() {
        let group = if is_lone { 2 * row / count } else { group };
        *deviations.entry(group).or_default() += value - mean;
    }
    let degrees_of_freedom = deviations.len().max(2) - 1;
    let squares: f64 = deviations.values().map(|deviation| deviation * deviation).sum();
    let variance_of_sum = squares * (degrees_of_freedom + 1) as f64 / degrees_of_freedom as f64;
    student_975(degrees_of_freedom) * variance_of_sum.sqrt() / count as f64
}

/// The 97.5% quantile of Student's t: two table values, then its series in 1 / freedom.
fn student_975(freedom: usize) -> f64 {
    let inverse = (freedom as f64).recip();
    match freedom {
        1 => 12.706,
        2 => 4.303,
        _ => 1.96 + inverse * (2.372 + inverse * (2.823 + inverse * (2.556 + inverse * 1.59))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_match_the_tables() {
        for (freedom, quantile) in [(3, 3.182), (9, 2.262), (30, 2.042), (1000, 1.962)] {
            assert!((student_975(freedom) - quantile).abs() < 0.005);
        }
    }

    #[test]
    fn repeating_each_row_within_its_group_does_not_narrow_the_interval() {
        let values = [1.0, 4.0, 2.0, 8.0, 5.0];
        let wanted = student_975(4) * aview1(&values).std(1.0) / 5.0_f64.sqrt();
        let groups = [0, 1, 2, 3, 4];
        assert!((margin(&values, &groups) - wanted).abs() < 1e-12);
        assert!((margin(&values.repeat(30), &groups.repeat(30)) - wanted).abs() < 1e-12);
    }

    #[test]
    fn the_measure_says_which_way_is_better() {
        let low = [1.0, 1.1, 0.9, 1.0];
        let high = [2.0, 2.2, 1.9, 2.0];
        let winner = |measure, candidate: &[f64], rival: &[f64]| {
            PairedComparison::new(measure, candidate, rival, &[0, 1, 2, 3]).unwrap().winner()
        };
        assert_eq!(winner(Measure::Loss, &low, &high), Winner::Candidate);
        assert_eq!(winner(Measure::Loss, &high, &low), Winner::Rival);
        assert_eq!(winner(Measure::Score, &low, &high), Winner::Rival);
        assert_eq!(winner(Measure::Score, &high, &low), Winner::Candidate);
        assert_eq!(
            winner(Measure::Score, &[1.0, 1.0, 0.0, 1.0], &[0.0, 1.0, 1.0, 0.0]),
            Winner::Tie
        );
        // Only a loss must gain a share of the rival's.
        assert_eq!(winner(Measure::Loss, &[2.0; 4], &[2.001; 4]), Winner::Tie);
        assert_eq!(winner(Measure::Score, &[2.001; 4], &[2.0; 4]), Winner::Candidate);
    }
}
