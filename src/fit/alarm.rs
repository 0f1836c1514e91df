//! The fourth stage of a fit: the anomaly detector, with a threshold from rows that it has not seen.

use super::candidates::{Candidates, KeptCandidate};
use super::inputs::FitInputs;
use super::judging::Evaluation;
use super::setup::Split;
use crate::config::Settings;
use crate::data::{DataSettings, Dataset, Grouping, Statistics, thinned};
use crate::model::anomaly::{Calibration, Detector, MAX_CALIBRATION_ROWS, Novelty};
use crate::nn::Network;
use anyhow::Result;

/// Fewer groups do not show how the scores will fall with more, so their threshold stays as it is.
const MIN_GROUPS_TO_EXTRAPOLATE: usize = 8;

/// The detector of the `choice` among the `kept` candidates.
///
/// To set the threshold, the model of each judged split scores the rows that it did not train on.
/// A model that was trained further may have seen any row, so it takes a holdout or the test rows.
pub fn fit_detector(
    evaluation: &Evaluation,
    kept: &Candidates,
    choice: KeptCandidate,
    settings: &Settings,
) -> Result<Detector> {
    let FitInputs { data, test, start, progress, .. } = evaluation.inputs;
    let grouping = evaluation.grouping;
    let judged = evaluation.judged();
    let network = kept.network(choice);
    let fit = |candidates: &Candidates| {
        let rows = candidates.measured_rows(progress);
        Detector::fit(candidates.network(choice), data, &rows, &settings.score)
    };
    let without_novelty = fit(kept)?;
    // All the detectors make the same allowance, or their scores could not be pooled.
    let overfit = without_novelty.overfit(network, data, &kept.split.validation)?;
    let without_novelty = without_novelty.allowing_for_overfit(overfit);
    let mut detector = without_novelty.clone();
    detector.novelty = novelty(data, kept);

    let mut scores = Vec::new();
    for candidates in judged {
        let Split { validation, holdout, .. } = &candidates.split;
        let counts_validation = judged.len() == 1 && start.is_none();
        let unseen = if counts_validation { &[&validation[..], holdout].concat() } else { holdout };
        let scorer = match std::ptr::eq(candidates, kept) {
            true => &without_novelty,
            false => &fit(candidates)?.allowing_for_overfit(overfit),
        };
        let found = detector.held_out_scores(scorer, candidates.network(choice), data, unseen)?;
        scores.extend(found.into_iter().map(|(score, row)| (score, grouping.group_of(row))));
    }
    if grouping.summary.count >= MIN_GROUPS_TO_EXTRAPOLATE {
        let trained_on: usize = judged.iter().map(|candidates| candidates.split.train.len()).sum();
        let share = trained_on as f64 / (judged.len() * kept.split.train.len()) as f64;
        detector.allow_for_more_rows(&mut scores, share);
    }
    detector.calibration = match test {
        Some(test) if start.is_some() && scores.is_empty() => {
            calibrate_on_test(&detector, network, test, &settings.data)?
        }
        _ => Calibration::new(scores, grouping.summary.drifts),
    };
    Ok(detector)
}

/// A column counts as constant only if the held-out rows agree. They are read for that only where
/// the training rows have such a column, or a category.
fn novelty(data: &Dataset, kept: &Candidates) -> Novelty {
    let novelty = Novelty::of(data, &kept.statistics);
    if novelty.is_empty() || kept.split.train.len() == data.rows.count() {
        return novelty;
    }
    Novelty::of(data, &Statistics::of(&data.rows, &data.rows.all()))
}

pub fn calibrate_on_test(
    detector: &Detector,
    network: &Network,
    test: &Dataset,
    data_settings: &DataSettings,
) -> Result<Calibration> {
    let grouping = Grouping::of_test(test, data_settings)?;
    let rows = thinned(&test.rows.all(), MAX_CALIBRATION_ROWS);
    let scores = detector.scores(network, test, &rows)?;
    let grouped = scores.into_iter().zip(grouping.groups_of(&rows)).collect();
    Ok(Calibration::new(grouped, grouping.summary.drifts))
}
