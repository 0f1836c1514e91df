//! Whether the autoencoder beats PCA: a paired comparison of their errors, as `metrics.json` has it.

use super::paired::{Measure, PairedComparison, Winner};
use ndarray::aview1;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Below this share of the column means' error, a difference is only rounding.
const ROUNDING: f64 = 1e-7;

/// Each method's error on each of the same rows. A method that took no part has none.
#[derive(Default)]
pub struct RowErrors {
    pub autoencoder: Vec<f64>,
    pub pca: Vec<f64>,
    pub clamped_pca: Vec<f64>,
    pub column_means: Vec<f64>,
    /// For each row, a number that those of its group share.
    pub groups: Vec<usize>,
}

impl RowErrors {
    pub fn append(&mut self, other: Self) {
        self.autoencoder.extend(other.autoencoder);
        self.pca.extend(other.pca);
        self.clamped_pca.extend(other.clamped_pca);
        self.column_means.extend(other.column_means);
        self.groups.extend(other.groups);
    }

    /// The autoencoder against the better of the two PCAs.
    fn compare(&self) -> Option<PairedComparison> {
        let pca = aview1(&self.pca).mean()?;
        let clamp_helps = aview1(&self.clamped_pca).mean().is_some_and(|clamped| clamped < pca);
        let rival = if clamp_helps { &self.clamped_pca } else { &self.pca };
        PairedComparison::new(Measure::Loss, &self.autoencoder, rival, &self.groups)
    }
}

/// The rows that a [`Verdict`] rests on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JudgedOn {
    /// Rows that neither trained the network nor chose its epoch.
    Holdout,
    /// All rows, each under a fit that left it out.
    CrossValidation,
    /// The test rows.
    Test,
    /// The rows that also chose the epoch, which favours the network.
    Validation,
}

/// Which side a [`Verdict`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The autoencoder's error is lower by at least 1%, allowing for the noise.
    Autoencoder,
    /// Neither is clearly better.
    Tie,
    /// PCA's error is lower by as much.
    Pca,
}

/// The comparison of an autoencoder with PCA. Errors are squared, summed over a row and averaged
/// over the rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Which side is better.
    pub outcome: Outcome,
    /// Which rows were judged.
    pub judged_on: JudgedOn,
    /// How many rows were judged.
    pub rows: usize,
    /// The independent groups that those rows make.
    #[serde(default)]
    pub groups: usize,
    /// The autoencoder's error.
    pub autoencoder: f64,
    /// PCA's error.
    pub pca: f64,
    /// The error of PCA with the network's clamp, if that has one.
    pub clamped_pca: Option<f64>,
    /// The error of guessing each column's mean.
    pub column_means: f64,
    /// The error of the better PCA less the autoencoder's. Under cross-validation, it allows for
    /// the saved network having more rows than the folds.
    pub gain: f64,
    /// Half the width of the gain's 95% interval.
    pub margin: f64,
}

impl Verdict {
    /// `None` if there is no autoencoder, or fewer than two rows.
    pub(crate) fn new(errors: &RowErrors, judged_on: JudgedOn) -> Option<Self> {
        Self::of_comparison(errors.compare()?, errors, judged_on)
    }

    /// Takes the errors of several `folds` on the rows that each `held_out`, and on those it `fitted`.
    ///
    /// The saved network has more rows than theirs, and so tends to do better. About half of the gap
    /// between a network's gains on its own rows and on others is the cost of having few, which falls
    /// as 1 / rows. That share is added to the gain, and also to the margin since it was not measured.
    /// So the interval's low end, which decides, stays where the folds put it.
    pub(crate) fn cross_validated(
        held_out: &RowErrors,
        fitted: &RowErrors,
        folds: usize,
    ) -> Option<Self> {
        let mut comparison = held_out.compare()?;
        let gap = (fitted.compare()?.relative_gain() - comparison.relative_gain()).clamp(0.0, 1.0);
        let allowance = gap / (2 * folds) as f64 * comparison.rival.max(f64::MIN_POSITIVE);
        comparison.gain += allowance;
        comparison.margin += allowance;
        Self::of_comparison(comparison, held_out, JudgedOn::CrossValidation)
    }

    fn of_comparison(
        comparison: PairedComparison,
        errors: &RowErrors,
        judged_on: JudgedOn,
    ) -> Option<Self> {
        let mean = |errors: &[f64]| aview1(errors).mean();
        let column_means = mean(&errors.column_means)?;
        let outcome = match comparison.winner() {
            _ if comparison.gain.abs() <= ROUNDING * column_means => Outcome::Tie,
            Winner::Candidate => Outcome::Autoencoder,
            Winner::Tie => Outcome::Tie,
            Winner::Rival => Outcome::Pca,
        };
        Some(Self {
            outcome,
            judged_on,
            rows: errors.autoencoder.len(),
            groups: errors.groups.iter().collect::<BTreeSet<_>>().len(),
            autoencoder: mean(&errors.autoencoder)?,
            pca: mean(&errors.pca)?,
            clamped_pca: mean(&errors.clamped_pca),
            column_means,
            gain: comparison.gain,
            margin: comparison.margin,
        })
    }

    /// The error of the better PCA.
    pub fn rival(&self) -> f64 {
        self.clamped_pca.unwrap_or(self.pca).min(self.pca).max(f64::MIN_POSITIVE)
    }

    pub(crate) fn clamp_helps_pca(&self) -> bool {
        self.clamped_pca.is_some_and(|clamped| clamped < self.pca)
    }

    pub(crate) fn pca_is_exact(&self) -> bool {
        self.rival() <= ROUNDING * self.column_means
    }

    /// For rows that are too few, or too unlike later ones, to show that a network is better.
    pub(crate) fn without_win(self) -> Self {
        let outcome = if self.outcome == Outcome::Pca { Outcome::Pca } else { Outcome::Tie };
        Self { outcome, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_win_must_clear_the_noise_and_the_clamped_pca() {
        let outcome = |autoencoder: [f64; 4], clamped_pca: &[f64]| {
            let errors = RowErrors {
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
