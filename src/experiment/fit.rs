//! One fit, from rows and settings to a model and its verdict.

use super::blueprint::Blueprint;
use super::trial::{Choice, Design, Split, Trial};
use super::{Errors, Metrics, Settings};
use crate::anomaly::Detector;
use crate::data::write::Format;
use crate::data::{self, Dataset, Note, Statistics};
use crate::eval::{HeldOut, JudgedOn, Outcome, Verdict};
use crate::folder::Destination;
use crate::model::{Method, Model};
use crate::train::{Epoch, Trained};
use crate::workers::{self, Progress};
use anyhow::{Result, ensure};
use ndarray::aview1;
use rayon::prelude::*;
use std::path::Path;
use std::time::Instant;

/// A fit to be done. [`Fitting::new`] fills in what most callers leave out.
pub struct Fitting<'a> {
    pub settings: Settings,
    pub data: &'a Dataset<'a>,
    /// Rows to report errors on. They choose no weights and no settings.
    pub test: Option<&'a Dataset<'a>>,
    /// A model to go on training. Its layers and preprocessing stay.
    pub from: Option<&'a Model>,
    pub progress: Option<&'a Progress>,
}

/// A model and the record of its run.
pub struct Fit {
    pub model: Model,
    /// With each `auto` replaced by what it became.
    pub settings: Settings,
    pub metrics: Metrics,
    pub history: Vec<Epoch>,
    /// Of the rows that were fitted.
    pub codes: Dataset<'static>,
    /// What was chosen from the data.
    pub notes: Vec<Note>,
}

impl<'a> Fitting<'a> {
    pub fn new(settings: Settings, data: &'a Dataset<'a>) -> Self {
        Self { settings, data, test: None, from: None, progress: None }
    }

    /// Runs on `settings.threads` threads of its own.
    pub fn run(self) -> Result<Fit> {
        self.settings.check()?;
        let unwatched = Progress::default();
        let progress = self.progress.unwrap_or(&unwatched);
        workers::pool(self.settings.threads.get())?.install(|| self.fit(progress))
    }

    pub(super) fn design<'b>(&'b self, progress: &'b Progress) -> Design<'b> {
        Design {
            data: self.data,
            settings: &self.settings,
            start: self.from.map(|model| &model.network),
            progress,
        }
    }

    fn fit(mut self, progress: &Progress) -> Result<Fit> {
        let (clock, mut notes) = (Instant::now(), Vec::new());
        let Blueprint { split, basis, plan, bounds } = self.settle(&mut notes, progress)?;
        let (design, data) = (self.design(progress), self.data);
        let afresh = |split: Split, design: Design| {
            let basis = design.basis(
                &split.train,
                &Statistics::of(&data.rows, &split.train),
                plan.dim(),
            )?;
            design.trial(split, basis, &plan, bounds.as_ref())
        };
        let folds = data::folds(
            data.rows.count(),
            self.settings.verdict.folds.get().unwrap_or(0),
            self.settings.seed,
        );
        let fold = |(rest, own): (Vec<_>, _)| {
            afresh(Split::new(data, &rest, own, &self.settings)?, design)
        };
        let (main, folds) = rayon::join(
            || design.trial(split, basis, &plan, bounds.as_ref()),
            || folds.into_par_iter().with_max_len(1).map(fold).collect::<Result<Vec<_>>>(),
        );
        let (main, folds) = (main?, folds?);

        let judges: Vec<_> = if folds.is_empty() { vec![&main] } else { folds.iter().collect() };
        let mut held_out = HeldOut::default();
        for trial in &judges {
            held_out.append(trial.errors(data, &trial.split.holdout)?);
        }
        let verdict = self.verdict(&main, &held_out, !folds.is_empty())?;
        let choice = self.choose(verdict.as_ref());
        let refit = choice != Choice::Network
            && self.settings.verdict.refit.get() == Some(true)
            && main.split.train.len() < data.rows.count();
        let only_pca = Settings { method: Method::Pca, ..self.settings.clone() };
        let whole = Split { train: data.rows.all(), ..Split::default() };
        let refitted =
            refit.then(|| afresh(whole, Design { settings: &only_pca, ..design })).transpose()?;
        let kept = refitted.as_ref().unwrap_or(&main);

        let method = if choice == Choice::Network { Method::Autoencoder } else { Method::Pca };
        let model = Model {
            method,
            network: kept.model(choice).clone(),
            detector: Some(self.detector(kept, &judges, choice)?),
        };
        let errors = |choice| self.errors(choice, kept, &main, &held_out);
        let run = main.network.as_ref().map(|(_, run)| run);
        let (error, pca_error) = (errors(choice)?, errors(Choice::Pca)?);
        ensure!(
            error.is_finite() && pca_error.is_finite(),
            "{}: its squared errors overflow 32-bit numbers; give --scale auto",
            data.name
        );
        let history = reported_history(run, &error, model.network.preprocess().error_factor());
        let codes = model.encode(data)?;
        let metrics = Metrics {
            method,
            continued: self.from.is_some(),
            dim: model.dim(),
            features: data.rows.features(),
            error,
            pca_error,
            in_data_units: model.network.preprocess().common_scale().is_some(),
            verdict,
            engine: run.map(|run| run.engine),
            epochs: history.len() - 1,
            best_epoch: run.map_or(0, |run| run.best_epoch),
            diverged_in_epoch: run.and_then(|run| run.diverged),
            training_rows: kept.split.train.len(),
            pca: kept.axes.explained(),
            seconds: clock.elapsed().as_secs_f64(),
        };
        Ok(Fit { model, metrics, history, codes, notes, settings: self.settings })
    }

    /// Test rows give the verdict only where it decides nothing.
    fn verdict(
        &self,
        main: &Trial,
        held_out: &HeldOut,
        cross_validated: bool,
    ) -> Result<Option<Verdict>> {
        let validation = &main.split.validation;
        Ok(match self.test.filter(|_| !self.settings.verdict.fallback) {
            _ if cross_validated => Verdict::new(held_out, JudgedOn::CrossValidation),
            _ if !held_out.pca.is_empty() => Verdict::new(held_out, JudgedOn::Holdout),
            _ if main.network.is_none() || (validation.is_empty() && self.from.is_none()) => None,
            Some(test) => Verdict::new(&main.errors(test, &test.rows.all())?, JudgedOn::Test),
            None if self.from.is_some() => None,
            None => Verdict::new(&main.errors(self.data, validation)?, JudgedOn::Validation),
        })
    }

    fn choose(&self, verdict: Option<&Verdict>) -> Choice {
        match verdict {
            _ if self.settings.method == Method::Pca => Choice::Pca,
            _ if !self.settings.verdict.fallback => Choice::Network,
            Some(verdict) if verdict.outcome == Outcome::Autoencoder => Choice::Network,
            Some(verdict) if verdict.clamped_pca.is_some_and(|clamped| clamped < verdict.pca) => {
                Choice::ClampedPca
            }
            Some(_) | None => Choice::Pca,
        }
    }

    /// Each of the `judges` scores the rows that it did not train on, to calibrate the threshold.
    /// A continued model may have seen any row of the data, so it takes a holdout or the test rows.
    fn detector(&self, kept: &Trial, judges: &[&Trial], choice: Choice) -> Result<Detector> {
        let fit = |trial: &Trial| {
            Detector::fit(trial.model(choice), self.data, &trial.split.train, &self.settings.score)
        };
        let (mut detector, mut scores) = (fit(kept)?, Vec::new());
        for &trial in judges {
            let Split { validation, holdout, .. } = &trial.split;
            let unseen = if judges.len() > 1 || self.from.is_some() {
                holdout.clone()
            } else {
                [&validation[..], holdout].concat()
            };
            let own = if std::ptr::eq(trial, kept) { detector.clone() } else { fit(trial)? };
            scores.extend(own.sample_scores(trial.model(choice), self.data, &unseen)?);
        }
        if let Some(test) = self.test.filter(|_| self.from.is_some() && scores.is_empty()) {
            scores = detector.sample_scores(kept.model(choice), test, &test.rows.all())?;
        }
        detector.calibrate(scores);
        Ok(detector)
    }

    /// Validation rows are scored by `main`, since a refitted PCA has seen them.
    fn errors(
        &self,
        choice: Choice,
        kept: &Trial,
        main: &Trial,
        held_out: &HeldOut,
    ) -> Result<Errors> {
        let mean = |trial: &Trial, data: &Dataset, rows: &[usize]| {
            anyhow::Ok(aview1(&trial.model(choice).errors(data, rows)?).mean())
        };
        let held_out = match choice {
            Choice::Network => &held_out.autoencoder,
            Choice::Pca => &held_out.pca,
            Choice::ClampedPca => &held_out.clamped_pca,
        };
        Ok(Errors {
            train: mean(kept, self.data, &kept.split.train)?.unwrap_or(0.0),
            validation: mean(main, self.data, &main.split.validation)?,
            held_out: aview1(held_out).mean(),
            test: self.test.map(|test| mean(kept, test, &test.rows.all())).transpose()?.flatten(),
        })
    }
}

/// In the units of the errors. PCA has only an epoch 0, with `error`.
fn reported_history(run: Option<&Trained>, error: &Errors, factor: f64) -> Vec<Epoch> {
    let Some(run) = run else {
        return vec![Epoch {
            epoch: 0,
            train_loss: error.train,
            validation_error: error.validation,
            seconds: 0.0,
        }];
    };
    let reported = |epoch: &Epoch| Epoch {
        train_loss: epoch.train_loss * factor,
        validation_error: epoch.validation_error.map(|error| error * factor),
        ..*epoch
    };
    run.history.iter().map(reported).collect()
}

impl Fit {
    /// Writes the whole model folder, which must be new or empty.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        Destination::claim(folder.as_ref(), false)?.write(&self.model, &self.records()?)
    }

    /// The files that record the run, by name.
    pub fn records(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let mut history = csv::Writer::from_writer(Vec::new());
        self.history.iter().try_for_each(|epoch| history.serialize(epoch))?;
        let mut records = vec![
            ("config.yaml".into(), self.settings.to_yaml()?.into()),
            ("metrics.json".into(), serde_json::to_vec_pretty(&self.metrics)?),
            ("history.csv".into(), history.into_inner()?),
        ];
        let is_table = !self.model.schema().columns.is_empty() || !self.codes.ids.is_empty();
        for (name, format) in [("codes.npy", Format::Npy), ("codes.csv", Format::Csv)] {
            if format == Format::Npy || is_table {
                let mut bytes = Vec::new();
                self.codes.write_to(&mut bytes, format)?;
                records.push((name.into(), bytes));
            }
        }
        Ok(records)
    }
}
