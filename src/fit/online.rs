//! Learning from a stream, one batch of rows at a time.

use super::Fitting;
use crate::config::choices::Size;
use crate::config::{Settings, choices};
use crate::data::{Share, Statistics};
use crate::eval::VerdictSettings;
use crate::model::anomaly::{Calibration, Detector};
use crate::model::{Body, Codec, Method, Model};
use crate::nn::Network;
use crate::nn::objective::{Loss, Objective};
use crate::train::{Examples, Schedule, Target, Training};
use crate::util::auto::Auto;
use crate::util::rng::Rng;
use crate::util::text::require;
use crate::util::workers::{self, Progress};
use anyhow::{Context, Result, ensure};

/// With fewer rows than this, or than twice the codes, a batch leaves the anomaly scores' scale as it is.
const MIN_DETECTOR_ROWS: usize = 50;

impl Settings {
    /// For one pass over all the rows, at a steady rate.
    pub fn online(mut self) -> Self {
        (self.data.validation, self.verdict) =
            (Auto::Is(Share::Rows(0)), VerdictSettings::default());
        (self.train.epochs, self.train.schedule, self.train.warmup) =
            (Some(1), Schedule::Constant, 0.0);
        self.train.lr.settle(|| choices::CONTINUING_RATE);
        self
    }
}

impl Fitting<'_> {
    /// Trains `from` on all the rows, with the optimiser's state that it has. Unlike [`Self::run`]
    /// it fits no PCA and measures nothing, so it suits small batches.
    pub fn adapt(mut self) -> Result<Model> {
        self.settings.check()?;
        let Some(screened) = self.screen() else { return self.adapt_to_clean_cells() };
        screened.warnings.iter().for_each(workers::warn);
        if self.from.is_some_and(|it| it.preprocess().is_ok_and(|it| it.fill.is_some())) {
            return Fitting { data: &screened.data, ..self }.adapt_to_clean_cells();
        }
        // The model cannot fill a gap, so a row with a bad cell is skipped.
        let rows = &screened.data.rows;
        let mut clean = rows.all();
        clean.retain(|&row| rows.hidden_by(rows.mask(), row).next().is_none());
        ensure!(!clean.is_empty(), "every row has a missing cell, and the model takes none");
        Fitting { data: &self.data.select(&clean)?, ..self }.adapt_to_clean_cells()
    }

    fn adapt_to_clean_cells(mut self) -> Result<Model> {
        require!(
            self.settings.method == Method::Autoencoder,
            "only an autoencoder learns batch by batch"
        );
        let old = self.from.context("there is no model to adapt")?.codec()?;
        let (plan, preprocess, data, rows) =
            (old.network.plan(), old.network.preprocess(), self.data, &self.data.rows.all());
        data.check_cells(preprocess.missing())?;
        require!(
            self.settings.objective == old.objective,
            "the objective cannot change from one batch to the next; fit with warm_start instead"
        );
        let statistics = Statistics::of(&data.rows, rows);
        let preprocess = &preprocess.clone().without_passed_bounds(&statistics);
        if old.objective.loss == Auto::Is(Loss::CrossEntropy) {
            self.check_probabilities(preprocess, &statistics)?;
        }
        choices::training(&mut self.settings, Size::of_rows(rows.len()), plan, true);
        let (settings, unwatched) = (&self.settings, Progress::default());
        workers::run(settings.threads.get(), || {
            let objective = &Objective::new(
                &old.objective,
                preprocess,
                &statistics,
                plan.layout,
                settings.seed,
            );
            let training = Training {
                plan,
                examples: Examples {
                    rows: &data.rows,
                    preprocess,
                    target: Target::Input,
                    objective,
                },
                train: rows,
                validation: &[],
                settings: &settings.train,
                momentum: old.momentum.as_ref(),
                checkpoint: None,
                progress: self.progress.unwrap_or(&unwatched),
            };
            let earlier = old.momentum.as_ref().map_or(0, |it| it.steps as u64);
            let run = training.fit(
                old.network.weights().clone(),
                &mut Rng::new(settings.seed.wrapping_add(earlier)),
            )?;
            ensure!(
                run.diverged.is_none(),
                "training diverged, and the model is as it was; lower train.lr"
            );
            let network = Network::new(preprocess.clone(), plan.clone(), run.weights)?;
            let mut codec = Codec { network, momentum: run.momentum, ..old.clone() };
            if codec.detector.is_none() || rows.len() >= MIN_DETECTOR_ROWS.max(2 * plan.dim()) {
                codec.detector = Some(Detector::fit(&codec.network, data, rows, &settings.score)?);
                codec = codec.with_prototypes(data, rows)?;
            }
            codec
                .detector
                .iter_mut()
                .for_each(|detector| detector.calibration = Calibration::default());
            Ok(Model { method: Method::Autoencoder, body: Body::Codec(codec) })
        })
    }
}
