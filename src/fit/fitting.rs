//! One fit, from rows and settings to a model and its verdict.

use super::blueprint::Blueprint;
use super::metrics::LikelihoodOn;
use super::records::{self, Records};
use super::trial::{Choice, Design, Learnt, Split, Trial};
use super::{Errors, Metrics};
use crate::config::Settings;
use crate::data::{Dataset, Framing, Grouping, Note, RowSplit, Statistics, thinned};
use crate::eval::{HeldOut, JudgedOn, Likelihood, Outcome, Verdict};
use crate::exchange::folder::Destination;
use crate::model::{Body, Codec, Method, Model};
use crate::train::{Checkpoints, Epoch, Trained};
use crate::util::workers::{self, Progress};
use anyhow::{Result, ensure};
use ndarray::aview1;
use rayon::prelude::*;
use std::path::Path;
use std::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

/// More codes of speech than this are not written a second time, as text.
const MAX_SPEECH_CSV: usize = 1_000_000;
/// So many training rows of a fold show how far it overfits.
const MAX_FITTED_ROWS: usize = 2000;

/// A fit to be done. [`Fitting::new`] fills in what most callers leave out.
pub struct Fitting<'a> {
    pub settings: Settings,
    pub data: &'a Dataset<'a>,
    /// Rows to report errors on. They choose no weights and no settings.
    pub test: Option<&'a Dataset<'a>>,
    /// A model to go on training. Its layers and preprocessing stay.
    pub from: Option<&'a Model>,
    pub progress: Option<&'a Progress>,
    /// Training saves there, and goes on from what it finds.
    pub checkpoints: Option<&'a Checkpoints>,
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
    /// The cells that were not taken as they stand.
    pub warnings: Vec<String>,
}

impl<'a> Fitting<'a> {
    pub fn new(settings: Settings, data: &'a Dataset<'a>) -> Self {
        Self { settings, data, test: None, from: None, progress: None, checkpoints: None }
    }

    /// What its checkpoints depend on.
    pub fn given(&self) -> Result<serde_json::Value> {
        let mut given = self.settings.given(&self.data.digest()?);
        let start = self.from.map(Model::to_parts).transpose()?;
        given["model in --from digest"] =
            start.map(|(text, weights)| xxh3_64(&[text.into_bytes(), weights].concat())).into();
        Ok(given)
    }

    /// Runs on `settings.threads` threads of its own.
    pub fn run(self) -> Result<Fit> {
        self.settings.check()?;
        self.settings.train.device.open()?;
        let unwatched = Progress::default();
        let progress = self.progress.unwrap_or(&unwatched);
        workers::run(self.settings.threads.get(), || {
            self.on_clean_cells(|fitting| match fitting.settings.method {
                Method::Lda | Method::Lle | Method::Isomap => fitting.fit_baseline(progress),
                _ => fitting.fit(progress),
            })
        })
    }

    pub(crate) fn design<'b>(&'b self, progress: &'b Progress) -> Design<'b> {
        Design {
            data: self.data,
            settings: &self.settings,
            start: self.from.and_then(|model| model.codec().ok()).map(|codec| &codec.network),
            progress,
            checkpoint: self.checkpoints.map(|it| it.slot(0)),
        }
    }

    fn fit(mut self, progress: &Progress) -> Result<Fit> {
        let (clock, mut notes) = (Instant::now(), Vec::new());
        let Blueprint { grouping, split, basis, plan, bounds } =
            self.settle(&mut notes, progress)?;
        let (design, data) = (self.design(progress), self.data);
        let afresh = |split: Split, design: Design| {
            let basis =
                design.basis(&split.train, Statistics::of(&data.rows, &split.train), plan.dim())?;
            design.trial(split, basis, &plan, bounds.as_ref())
        };
        let folds =
            grouping.folds(self.settings.verdict.folds.get().unwrap_or(0), self.settings.seed);
        self.check_memory(&plan, folds.len())?;
        let fold = |(at, RowSplit { kept, held_out }): (usize, RowSplit)| {
            let checkpoint = self.checkpoints.map(|it| it.slot(at + 1));
            let split = Split::new(&grouping, &kept, held_out, &self.settings)?;
            afresh(split, Design { checkpoint, ..design })
        };
        let (main, folds) = rayon::join(
            || design.trial(split, basis, &plan, bounds.as_ref()),
            || {
                folds
                    .into_par_iter()
                    .enumerate()
                    .with_max_len(1)
                    .filter(|_| !progress.is_stopped())
                    .map(fold)
                    .collect::<Result<Vec<_>>>()
            },
        );
        let (main, folds, interrupted) = (main?, folds?, progress.end_training());

        let judges: Vec<_> = if folds.is_empty() { vec![&main] } else { folds.iter().collect() };
        let mut held_out = HeldOut::default();
        for trial in &judges {
            held_out.append(trial.errors(data, &trial.split.holdout, &grouping)?);
        }
        // With more codes than features, PCA has nothing to leave out.
        let verdict = self
            .verdict(&main, &folds, &held_out, &grouping)?
            .filter(|_| plan.dim() <= plan.inputs);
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
        let learnt = main.network.as_ref().filter(|_| choice == Choice::Network);
        let codec = Codec {
            network: kept.model(choice).clone(),
            objective: learnt.map(|it| it.objective.settings.clone()).unwrap_or_default(),
            detector: Some(self.detector(kept, &judges, choice, &grouping)?),
            prototypes: Vec::new(),
            design: learnt.map(|_| self.settings.model.clone()),
            momentum: learnt.and_then(|it| it.run.momentum.clone()),
        }
        .with_prototypes(data, &kept.split.train)?;
        let (model, preprocess) =
            (Model { method, body: Body::Codec(codec) }, kept.model(choice).preprocess());
        let errors = |choice| self.errors(choice, kept, &main, &held_out);
        let run = main.network.as_ref().map(|it| &it.run);
        let pca_error = errors(Choice::Pca)?;
        let error = if choice == Choice::Pca { pca_error.clone() } else { errors(choice)? };
        ensure!(
            error.is_finite() && pca_error.is_finite(),
            "{}: its squared errors overflow 32-bit numbers; give --scale auto",
            data.name
        );
        let in_nats = learnt.is_some_and(|it| it.objective.takes_logits());
        let history = reported_history(run, &error, preprocess.error_factor(), in_nats);
        let codes = model.encode(data)?;
        let metrics = Metrics {
            method,
            continued: self.from.is_some(),
            dim: model.dim(),
            features: data.rows.features(),
            error: Some(error),
            pca_error: Some(pca_error),
            graph_parts: None,
            in_data_units: preprocess.common_scale().is_some(),
            verdict,
            groups: grouping.summary.clone(),
            threshold: model.threshold(),
            other_objective: learnt.is_some_and(|it| !it.objective.settings.is_plain()),
            likelihood: learnt
                .filter(|_| !interrupted)
                .map(|it| self.likelihood(it, &main.split, progress))
                .transpose()?
                .flatten(),
            engine: run.map(|run| run.engine),
            epochs: history.len() - 1,
            best_epoch: run.map_or(0, |run| run.best_epoch),
            diverged_in_epoch: run.and_then(|run| run.diverged),
            interrupted,
            training_rows: kept.split.train.len(),
            pca: kept.axes.explained(),
            seconds: clock.elapsed().as_secs_f64(),
        };
        let warnings = Vec::new();
        Ok(Fit { model, metrics, history, codes, notes, warnings, settings: self.settings })
    }

    /// Test rows give the verdict only where it decides nothing.
    fn verdict(
        &self,
        main: &Trial,
        folds: &[Trial],
        held_out: &HeldOut,
        grouping: &Grouping,
    ) -> Result<Option<Verdict>> {
        let validation = &main.split.validation;
        let verdict = match self.test.filter(|_| !self.settings.verdict.fallback) {
            _ if main.network.is_none() => None,
            _ if !folds.is_empty() => {
                let mut fitted = HeldOut::default();
                for fold in folds {
                    let rows = thinned(&fold.split.train, MAX_FITTED_ROWS);
                    fitted.append(fold.errors(self.data, &rows, grouping)?);
                }
                Verdict::cross_validated(held_out, &fitted, folds.len())
            }
            _ if !held_out.pca.is_empty() => Verdict::new(held_out, JudgedOn::Holdout),
            _ if validation.is_empty() && self.from.is_none() => None,
            Some(test) => {
                let grouping = Grouping::of_test(test, &self.settings.data)?;
                let errors = main.errors(test, &test.rows.all(), &grouping)?;
                return Ok(Verdict::new(&errors, JudgedOn::Test));
            }
            None if self.from.is_some() => None,
            None => {
                Verdict::new(&main.errors(self.data, validation, grouping)?, JudgedOn::Validation)
            }
        };
        Ok(verdict.map(|it| if grouping.summary.too_few { it.without_win() } else { it }))
    }

    /// On the test rows, or else on the most honest ones that there are.
    fn likelihood(
        &self,
        learnt: &Learnt,
        split: &Split,
        progress: &Progress,
    ) -> Result<Option<LikelihoodOn>> {
        let all = self.test.map_or(Vec::new(), |test| test.rows.all());
        let sets = [
            ("test", &all),
            ("held-out", &split.holdout),
            ("validation", &split.validation),
            ("training", &split.train),
        ];
        let (name, rows) = sets.into_iter().find(|(_, rows)| !rows.is_empty()).unwrap_or(sets[3]);
        let data = self.test.unwrap_or(self.data);
        let found = Likelihood::of(
            &learnt.network,
            &learnt.objective,
            data,
            rows,
            &self.settings.likelihood,
            progress,
        )?;
        Ok(found.map(|figures| LikelihoodOn { on: name.into(), figures }))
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

    /// The training rows; after Ctrl-C only a sample, so that stopping takes no pass over them all.
    pub(crate) fn measured_rows(&self, trial: &Trial) -> Vec<usize> {
        let is_stopped = self.progress.is_some_and(Progress::is_stopped);
        crate::data::thinned(&trial.split.train, if is_stopped { 1000 } else { usize::MAX })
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
            train: match kept
                .axes
                .training_error(kept.split.train.len())
                .filter(|_| choice == Choice::Pca)
            {
                Some(error) => error,
                None => mean(kept, self.data, &self.measured_rows(kept))?.unwrap_or(0.0),
            },
            validation: mean(main, self.data, &main.split.validation)?,
            held_out: aview1(held_out).mean(),
            test: self.test.map(|test| mean(kept, test, &test.rows.all())).transpose()?.flatten(),
        })
    }
}

/// In the units of the errors, but for losses `in_nats`. PCA has only an epoch 0, with `error`.
fn reported_history(
    run: Option<&Trained>,
    error: &Errors,
    factor: f64,
    in_nats: bool,
) -> Vec<Epoch> {
    let Some(run) = run else {
        return vec![Epoch {
            epoch: 0,
            train_loss: error.train,
            validation_error: error.validation,
            seconds: 0.0,
            validation_loss: None,
        }];
    };
    let of_loss = if in_nats { 1.0 } else { factor };
    let reported = |epoch: &Epoch| Epoch {
        train_loss: epoch.train_loss * of_loss,
        validation_loss: epoch.validation_loss.map(|loss| loss * of_loss),
        validation_error: epoch.validation_error.map(|error| error * factor),
        ..*epoch
    };
    run.history.iter().map(reported).collect()
}

impl Fit {
    /// Writes the whole model folder, which must be new or empty.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        Destination::claim(folder.as_ref(), false)?.write(&self.model, &self.files(None)?)
    }

    /// The records and the report, which shows rows if it gets the `data` that were fitted.
    pub fn files(&self, data: Option<&Dataset>) -> Result<Records> {
        records::with_report(&self.model, self.records()?, data)
    }

    /// The files that record the run, by name.
    pub fn records(&self) -> Result<Records> {
        let schema = self.model.schema()?;
        let is_table = !schema.of_file().columns.is_empty() || !self.codes.ids.is_empty();
        let is_speech = matches!(schema.framing, Some(Framing::Speech { .. }));
        let as_csv =
            is_table && !(is_speech && self.codes.rows.count() * self.model.dim() > MAX_SPEECH_CSV);
        records::of_run(&self.settings, &self.metrics, &self.history, &self.codes, as_csv)
    }
}
