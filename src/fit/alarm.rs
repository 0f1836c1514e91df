//! Gives a fitted model its anomaly detector, with a threshold from rows that it has not seen.

use super::Fitting;
use super::trial::{Choice, Split, Trial};
use crate::data::{Dataset, Grouping, Statistics, thinned};
use crate::model::anomaly::{Calibration, Detector, Novelty};
use crate::nn::Network;
use anyhow::Result;

/// The most test rows that set a threshold.
const MAX_TEST_ROWS: usize = 10_000;
/// Fewer groups do not show how the scores will fall with more, so their threshold stays as it is.
const MIN_GROUPS_TO_EXTRAPOLATE: usize = 8;

impl Fitting<'_> {
    /// Each of the `judges` scores the rows that it did not train on, to calibrate the threshold.
    /// A continued model may have seen any row of the data, so it takes a holdout or the test rows.
    pub(super) fn detector(
        &self,
        kept: &Trial,
        judges: &[&Trial],
        choice: Choice,
        grouping: &Grouping,
    ) -> Result<Detector> {
        let fit = |trial: &Trial| {
            let rows = self.measured_rows(trial);
            Detector::fit(trial.model(choice), self.data, &rows, &self.settings.score)
        };
        let bare = fit(kept)?;
        // All the detectors make the same allowance, or their scores could not be pooled.
        let overfit = bare.overfit(kept.model(choice), self.data, &kept.split.validation)?;
        let bare = bare.allowing_for(overfit);
        let mut detector = bare.clone();
        detector.novelty = self.novelty(kept);
        let mut scores = Vec::new();
        for &trial in judges {
            let Split { validation, holdout, .. } = &trial.split;
            let unseen = if judges.len() > 1 || self.from.is_some() {
                holdout.clone()
            } else {
                [&validation[..], holdout].concat()
            };
            let own = if std::ptr::eq(trial, kept) {
                bare.clone()
            } else {
                fit(trial)?.allowing_for(overfit)
            };
            let found = detector.held_out_scores(&own, trial.model(choice), self.data, &unseen)?;
            scores.extend(found.into_iter().map(|(score, row)| (score, grouping.group_of(row))));
        }
        let fitted: usize = judges.iter().map(|trial| trial.split.train.len()).sum();
        let share = fitted as f64 / (judges.len() * kept.split.train.len()) as f64;
        if grouping.summary.count >= MIN_GROUPS_TO_EXTRAPOLATE {
            detector.allow_for_more_rows(&mut scores, share);
        }
        detector.calibration = match self.test {
            Some(test) if self.from.is_some() && scores.is_empty() => {
                self.calibration_on_test(&detector, kept.model(choice), test)?
            }
            _ => Calibration::new(scores, grouping.summary.drifts),
        };
        Ok(detector)
    }

    /// A column counts as constant only if the held-out rows agree. They are read for that only
    /// where the training rows have such a column, or a category.
    fn novelty(&self, trial: &Trial) -> Novelty {
        let rows = &self.data.rows;
        let novelty = Novelty::of(self.data, &trial.statistics);
        if novelty.is_empty() || trial.split.train.len() == rows.count() {
            return novelty;
        }
        Novelty::of(self.data, &Statistics::of(rows, &rows.all()))
    }

    pub(super) fn calibration_on_test(
        &self,
        detector: &Detector,
        network: &Network,
        test: &Dataset,
    ) -> Result<Calibration> {
        let grouping = Grouping::of_test(test, &self.settings.data)?;
        let rows = thinned(&test.rows.all(), MAX_TEST_ROWS);
        let scores = detector.scores(network, test, &rows)?;
        let grouped = scores.into_iter().zip(grouping.groups_of(&rows)).collect();
        Ok(Calibration::new(grouped, grouping.summary.drifts))
    }
}
