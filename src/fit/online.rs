//! Learning from a stream, one batch of rows at a time.

use crate::config::Settings;
use crate::config::resolve::{Screening, check_probabilities, resolve_online_training};
use crate::data::{Dataset, Statistics};
use crate::methods::find_companions;
use crate::model::anomaly::{Calibration, Detector};
use crate::model::{EncoderDecoder, Model};
use crate::nn::Network;
use crate::nn::objective::{Loss, Objective, ObjectiveChoices, ObjectiveSpec};
use crate::train::{Examples, Target, Training};
use crate::util::rng::Rng;
use crate::util::text::require;
use crate::util::workers::{self, Progress};
use anyhow::{Result, ensure};

/// With fewer rows than this, or than twice the codes, a batch leaves the anomaly scores' scale as it is.
const MIN_DETECTOR_ROWS: usize = 50;

/// Trains `start` on one more batch of rows.
pub fn adapt(
    settings: Settings,
    batch: &Dataset,
    start: &EncoderDecoder,
    progress: &Progress,
) -> Result<Model> {
    let screening = Screening::new(settings, batch, Some(start));
    screening.warnings().into_iter().for_each(workers::warn);
    let settings = &screening.settings;
    let can_fill = start.network.preprocess().fill.is_some();
    let data = if can_fill || !screening.hides_cells() {
        screening.data()
    } else {
        &batch.select(&rows_without_hidden_cells(screening.data())?)?
    };

    let mut model = train(settings, data, start, progress)?;
    let rows = data.rows.all();
    if model.is_imported() || rows.len() >= MIN_DETECTOR_ROWS.max(2 * model.network.dim()) {
        model.detector = Some(Detector::fit(&model.network, data, &rows, &settings.score)?);
        model.fit_prototypes(data, &rows)?;
    }
    // The old threshold was set for the old weights, and no unseen rows are there to set another.
    if let Some(detector) = &mut model.detector {
        detector.calibration = Calibration::default();
    }
    Ok(Model::Autoencoder(model))
}

fn rows_without_hidden_cells(data: &Dataset) -> Result<Vec<usize>> {
    let mut clean = data.rows.all();
    clean.retain(|&row| data.rows.hidden_by(data.rows.mask(), row).next().is_none());
    ensure!(!clean.is_empty(), "every row has a missing cell, and the model takes none");
    Ok(clean)
}

/// `start`, with the weights and the optimiser's state that it has after the rows of `data`.
fn train(
    settings: &Settings,
    data: &Dataset,
    start: &EncoderDecoder,
    progress: &Progress,
) -> Result<EncoderDecoder> {
    data.check_cells(start.network.preprocess().missing())?;
    require!(
        settings.objective == start.objective,
        "the objective cannot change from one batch to the next; fit with warm_start instead"
    );
    let plan = start.network.plan();
    let rows = data.rows.all();
    let statistics = Statistics::of(&data.rows, &rows);
    let preprocess = start.network.preprocess().clone().without_passed_bounds(&statistics);
    // Only an imported model can have left an amount of its objective open.
    let bandwidth = preprocess.common_scale().unwrap_or(1.0);
    let choices = ObjectiveChoices { bandwidth, ..ObjectiveChoices::default() };
    let spec = ObjectiveSpec::new(&start.objective, choices);
    if spec.loss == Loss::CrossEntropy {
        check_probabilities(&preprocess, &statistics, true)?;
    }
    let mut objective = Objective::new(&spec, &preprocess, &statistics, plan.layout, settings.seed);
    objective.companions = find_companions(&spec, &data.rows, &preprocess, [&rows, &[]], progress)?;
    let training = Training {
        plan,
        examples: Examples {
            rows: &data.rows,
            preprocess: &preprocess,
            target: Target::Input,
            objective: &objective,
        },
        train: &rows,
        validation: &[],
        settings: &resolve_online_training(&settings.train, plan, rows.len()),
        optimizer_state: start.optimizer_state.as_ref(),
        checkpoint: None,
        progress,
    };
    let earlier_steps = start.optimizer_state.as_ref().map_or(0, |state| state.steps as u64);
    let mut rng = Rng::new(settings.seed.wrapping_add(earlier_steps));
    let run = training.fit(start.network.weights().clone(), &mut rng)?;
    ensure!(
        run.diverged.is_none(),
        "training diverged, and the model is as it was; lower train.lr"
    );
    let network = Network::new(preprocess, plan.clone(), run.weights)?;
    Ok(EncoderDecoder { network, optimizer_state: run.optimizer_state, ..start.clone() })
}
