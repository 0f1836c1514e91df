//! The usual fit: it trains a network beside PCA, judges the two, and keeps one.

use super::alarm;
use super::candidates::{CandidateFitter, Candidates, KeptCandidate, TrainedAutoencoder};
use super::inputs::FitInputs;
use super::judging::{self, Evaluation};
use super::metrics::{Errors, Metrics};
use super::result::MethodFit;
use super::setup::Setup;
use crate::config::Settings;
use crate::config::resolve::Resolver;
use crate::model::{EncoderDecoder, Model};
use crate::train::{Epoch, Trained};
use anyhow::Result;

/// The method `pca` takes the same path, with no network.
pub fn fit(inputs: FitInputs, resolver: &mut Resolver) -> Result<MethodFit> {
    let Setup { spec, grouping, split, pca_fit, folds } = Setup::resolve(inputs, resolver)?;
    let settings = resolver.record();

    let fitter = CandidateFitter { inputs, spec: &spec };
    let (main, folds) = fitter.fit_with_folds(split, pca_fit, folds)?;
    let interrupted = inputs.progress.end_training();

    let evaluation = Evaluation::new(inputs, &grouping, &main, &folds)?;
    let verdict = evaluation.verdict(&spec, &settings.data)?;
    let choice = judging::choose(&spec, verdict.as_ref());
    let refitted = fitter.refit_pca(choice, &main)?;
    let kept = refitted.as_ref().unwrap_or(&main);

    let model = kept_model(&evaluation, kept, choice, settings)?;
    let (mut metrics, history) = measure(&evaluation, kept, choice, &model)?;
    metrics.verdict = verdict;
    metrics.interrupted = interrupted;
    if let Some(trained) = kept_autoencoder(kept, choice).filter(|_| !interrupted) {
        metrics.likelihood = evaluation.likelihood(trained, &settings.likelihood)?;
    }
    Ok(MethodFit { model, metrics, history, codes: None })
}

fn kept_autoencoder(kept: &Candidates, choice: KeptCandidate) -> Option<&TrainedAutoencoder> {
    kept.autoencoder.as_ref().filter(|_| choice == KeptCandidate::Autoencoder)
}

/// The chosen network, with its anomaly detector and what it needs to be trained further.
fn kept_model(
    evaluation: &Evaluation,
    kept: &Candidates,
    choice: KeptCandidate,
    settings: &Settings,
) -> Result<Model> {
    let mut model = EncoderDecoder::new(kept.network(choice).clone(), Default::default());
    model.detector = Some(alarm::fit_detector(evaluation, kept, choice, settings)?);
    let Some(trained) = kept_autoencoder(kept, choice) else { return Ok(Model::Pca(model)) };
    model.layer_settings = Some(settings.model.clone());
    model.foreign_keys =
        evaluation.inputs.start.map(|start| start.foreign_keys.clone()).unwrap_or_default();
    model.objective = settings.objective.clone();
    model.optimizer_state = trained.run.optimizer_state.clone();
    model.fit_prototypes(evaluation.inputs.data, &kept.split.train)?;
    Ok(Model::Autoencoder(model))
}

/// The errors of the kept `model` and of PCA, and the history of the network that was trained.
fn measure(
    evaluation: &Evaluation,
    kept: &Candidates,
    choice: KeptCandidate,
    model: &Model,
) -> Result<(Metrics, Vec<Epoch>)> {
    let pca_error = evaluation.errors(kept, KeptCandidate::Pca)?;
    let error = match choice {
        KeptCandidate::Pca => pca_error.clone(),
        _ => evaluation.errors(kept, choice)?,
    };
    let preprocess = kept.network(choice).preprocess();
    let objective = kept_autoencoder(kept, choice).map(|trained| &trained.objective);
    let run = evaluation.main.autoencoder.as_ref().map(|trained| &trained.run);
    let history = match run {
        Some(run) => {
            let is_in_nats = objective.is_some_and(|objective| objective.takes_logits());
            in_units_of_errors(run, preprocess.error_factor(), is_in_nats)
        }
        None => vec![only_epoch(&error)],
    };
    let metrics = Metrics {
        continued: evaluation.inputs.start.is_some(),
        error: Some(error),
        pca_error: Some(pca_error),
        in_data_units: preprocess.common_scale().is_some(),
        groups: evaluation.grouping.summary.clone(),
        other_objective: objective.is_some_and(|objective| !objective.settings.is_plain()),
        engine: run.map(|run| run.engine),
        epochs: history.len() - 1,
        best_epoch: run.map_or(0, |run| run.best_epoch),
        diverged_in_epoch: run.and_then(|run| run.diverged),
        pca: kept.pca.explained(),
        ..Metrics::of(model, evaluation.inputs.data.rows.features(), kept.split.train.len())
    };
    Ok((metrics, history))
}

/// Training measures scaled rows, and `factor` takes that to the units of the errors. A loss that
/// is in nats has no units.
fn in_units_of_errors(run: &Trained, factor: f64, is_in_nats: bool) -> Vec<Epoch> {
    let loss_factor = if is_in_nats { 1.0 } else { factor };
    let rescaled = |epoch: &Epoch| Epoch {
        train_loss: epoch.train_loss * loss_factor,
        validation_loss: epoch.validation_loss.map(|loss| loss * loss_factor),
        validation_error: epoch.validation_error.map(|error| error * factor),
        ..*epoch
    };
    run.history.iter().map(rescaled).collect()
}

/// PCA is not trained, so its history is just an epoch 0.
fn only_epoch(error: &Errors) -> Epoch {
    Epoch {
        epoch: 0,
        train_loss: error.train,
        validation_error: error.validation,
        seconds: 0.0,
        validation_loss: None,
    }
}
