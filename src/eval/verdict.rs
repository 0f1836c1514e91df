//! Whether the autoencoder beats PCA by more than the noise of the comparison.

use crate::data::Share;
use crate::util::auto::Auto;
use ndarray::{Array1, aview1};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A network must gain this share of PCA's error even at the low end of the gain's interval. It
/// can squeeze half as much out of pure noise.
const WORTHWHILE: f64 = 0.01;
/// Below this share of the column means' error, PCA is exact but for rounding.
const EXACT: f64 = 1e-7;

/// The `verdict` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VerdictSettings {
    /// Rows that neither train nor choose the epoch.
    pub holdout: Auto<Share>,
    /// Repeats the whole fit this many times, and judges each row by the fit that left it out.
    pub folds: Auto<usize>,
    /// Keeps PCA unless the network wins.
    pub fallback: bool,
    /// A PCA that is kept is fitted again on all rows.
    pub refit: Auto<bool>,
}

impl Default for VerdictSettings {
    fn default() -> Self {
        Self {
            holdout: Auto::Is(Share::Rows(0)),
            folds: Auto::Is(0),
            fallback: false,
            refit: Auto::Is(false),
        }
    }
}

/// Each method's error on each of the same rows. A method that took no part has none.
#[derive(Default)]
pub struct HeldOut {
    pub autoencoder: Vec<f64>,
    pub pca: Vec<f64>,
    pub clamped_pca: Vec<f64>,
    pub column_means: Vec<f64>,
    /// For each row, a number that those of its group share.
    pub groups: Vec<usize>,
}

impl HeldOut {
    pub fn append(&mut self, other: Self) {
        self.autoencoder.extend(other.autoencoder);
        self.pca.extend(other.pca);
        self.clamped_pca.extend(other.clamped_pca);
        self.column_means.extend(other.column_means);
        self.groups.extend(other.groups);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JudgedOn {
    Holdout,
    CrossValidation,
    Test,
    /// These rows also chose the epoch.
    Validation,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Autoencoder,
    Tie,
    Pca,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub judged_on: JudgedOn,
    pub rows: usize,
    /// The independent groups that those rows make.
    #[serde(default)]
    pub groups: usize,
    pub autoencoder: f64,
    pub pca: f64,
    /// PCA with the network's clamp, if it has one.
    pub clamped_pca: Option<f64>,
    pub column_means: f64,
    /// The error of the better PCA less the autoencoder's, with the allowance of [`Self::cross_validated`].
    pub gain: f64,
    /// Half the width of the gain's 95% interval, as a share of the better PCA's error, times that
    /// error. It comes from the paired differences of the groups.
    pub margin: f64,
}

impl Verdict {
    /// Each contender's name and error.
    pub fn errors(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [
            ("autoencoder", Some(self.autoencoder)),
            ("PCA", Some(self.pca)),
            ("PCA, clamped", self.clamped_pca),
            ("column means", Some(self.column_means)),
        ];
        all.into_iter().filter_map(|(name, error)| Some((name, error?)))
    }

    /// `None` if there is no autoencoder, or fewer than two rows.
    pub fn new(errors: &HeldOut, judged_on: JudgedOn) -> Option<Self> {
        let rows = Some(errors.autoencoder.len()).filter(|&rows| rows >= 2)?;
        let mean = |errors: &[f64]| aview1(errors).mean();
        let (pca, clamped_pca, column_means) =
            (mean(&errors.pca)?, mean(&errors.clamped_pca), mean(&errors.column_means)?);
        let rival =
            if clamped_pca.is_some_and(|it| it < pca) { &errors.clamped_pca } else { &errors.pca };
        let gains: Array1<f64> = &aview1(rival) - &aview1(&errors.autoencoder);
        let gain = gains.mean()?;
        // The claim is the ratio gain / rival. By the delta method, its noise is that of these.
        let ratio = gain / mean(rival)?.max(f64::MIN_POSITIVE);
        let residuals = gains - ratio * &aview1(rival);
        let margin = margin(residuals.as_slice()?, &errors.groups);
        let verdict = Self {
            outcome: Outcome::Tie,
            judged_on,
            rows,
            groups: errors.groups.iter().collect::<BTreeSet<_>>().len(),
            autoencoder: mean(&errors.autoencoder)?,
            pca,
            clamped_pca,
            column_means,
            gain,
            margin,
        };
        Some(verdict.decided())
    }

    /// From the errors of several `folds` on the rows that each `held_out`, and on those it `fitted`.
    ///
    /// The saved network has more rows than theirs, and so tends to do better. About half of the gap
    /// between a network's gains on its own rows and on others is the cost of having few, which falls
    /// as 1 / rows. That share is added to the gain, and also to the margin since it was not measured.
    /// So the interval's low end, which decides, stays where the folds put it.
    pub fn cross_validated(held_out: &HeldOut, fitted: &HeldOut, folds: usize) -> Option<Self> {
        let verdict = Self::new(held_out, JudgedOn::CrossValidation)?;
        let on_own = Self::new(fitted, JudgedOn::CrossValidation)?;
        let gap = (on_own.gain / on_own.rival() - verdict.gain / verdict.rival()).clamp(0.0, 1.0);
        let allowance = gap / (2 * folds) as f64 * verdict.rival();
        let gain = verdict.gain + allowance;
        Some(Self { gain, margin: verdict.margin + allowance, ..verdict }.decided())
    }

    /// The error of the better PCA.
    pub fn rival(&self) -> f64 {
        self.clamped_pca.unwrap_or(self.pca).min(self.pca).max(f64::MIN_POSITIVE)
    }

    fn decided(self) -> Self {
        let bar = (self.margin + WORTHWHILE * self.rival()).max(EXACT * self.column_means);
        let outcome = match self.gain {
            gain if gain > bar => Outcome::Autoencoder,
            gain if gain < -bar => Outcome::Pca,
            _ => Outcome::Tie,
        };
        Self { outcome, ..self }
    }

    /// For rows that are too few, or too unlike later ones, to show that a network is better.
    pub fn without_win(self) -> Self {
        let outcome = if self.outcome == Outcome::Pca { Outcome::Pca } else { Outcome::Tie };
        Self { outcome, ..self }
    }
}

/// Half the width of the 95% interval for the mean of two or more `values`, which are independent
/// only between their `groups`. A lone group counts as its two halves.
pub fn margin(values: &[f64], groups: &[usize]) -> f64 {
    let count = values.len();
    let mean = values.iter().sum::<f64>() / count as f64;
    let is_lone = groups.iter().all(|&group| group == groups[0]);
    let mut excesses = BTreeMap::<usize, f64>::new();
    for (at, (value, &group)) in values.iter().zip(groups).enumerate() {
        *excesses.entry(if is_lone { 2 * at / count } else { group }).or_default() += value - mean;
    }
    let freedom = excesses.len().max(2) - 1;
    let squares: f64 = excesses.values().map(|excess| excess * excess).sum();
    let spread = squares * (freedom + 1) as f64 / freedom as f64;
    student_975(freedom) * spread.sqrt() / count as f64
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
    fn a_win_must_clear_the_noise_and_the_clamped_pca() {
        let outcome = |autoencoder: [f64; 4], clamped_pca: &[f64]| {
            let errors = HeldOut {
                autoencoder: autoencoder.into(),
                pca: vec![2.0; 4],
                clamped_pca: clamped_pca.into(),
                column_means: vec![9.0; 4],
                groups: vec![0, 1, 2, 3],
            };
            Verdict::new(&errors, JudgedOn::Holdout).unwrap().outcome
        };
        assert_eq!(outcome([1.0, 1.1, 0.9, 1.0], &[]), Outcome::Autoencoder);
        assert_eq!(outcome([0.0, 3.0, 0.0, 1.0], &[]), Outcome::Tie);
        assert_eq!(outcome([1.999; 4], &[]), Outcome::Tie);
        assert_eq!(outcome([1.0, 1.1, 0.9, 1.0], &[0.5; 4]), Outcome::Pca);
    }
}
