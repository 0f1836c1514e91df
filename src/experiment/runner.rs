//! Does the runs of a grid side by side, and skips those that are already done.

use super::grid::{Files, Run};
use super::{Fitting, Grid, Metrics, Results, Settings};
use crate::auto::Auto;
use crate::data::{DataSettings, Dataset, Share};
use crate::eval::Probe;
use crate::files::{self, Marked};
use crate::folder::{self, Destination};
use crate::report;
use crate::text::counted;
use crate::workers::{self, Progress};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

/// In a run's folder, written last.
const RECORD: &str = "run.json";
/// Marks a folder as an experiment's.
const MARKER: &str = ".autoenc-experiment";

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// Of the data, the settings and our version. A run with another one is stale.
    fingerprint: String,
    pub metrics: Option<Metrics>,
    pub accuracy: Option<f64>,
    pub frozen_accuracy: Option<f64>,
    pub seconds: f64,
}

pub struct Runner<'a> {
    pub grid: &'a Grid,
    pub out: &'a Path,
    pub threads: Option<usize>,
    /// Repeats finished runs, and takes a folder that holds other files.
    pub force: bool,
    pub progress: &'a Progress,
}

/// The data as some runs read it.
struct Inputs {
    settings: DataSettings,
    train: Dataset<'static>,
    test: Option<Dataset<'static>>,
    digest: Sha256,
}

impl Inputs {
    /// The part of the settings that the readers look at.
    fn reading(settings: &DataSettings) -> DataSettings {
        DataSettings {
            scale: Auto::Auto,
            validation: Auto::Auto,
            missing: Auto::Auto,
            ..settings.clone()
        }
    }

    fn load(files: &Files, settings: DataSettings) -> Result<Self> {
        let train = Dataset::load(&files.train, &settings)?.with_labels(files.labels.as_deref())?;
        let test = files.test.as_ref().map(|path| {
            Dataset::load_test(path, &settings, &train.schema)?
                .with_labels(files.test_labels.as_deref())
        });
        let (test, mut digest) =
            (test.transpose()?, Sha256::new_with_prefix(env!("CARGO_PKG_VERSION")));
        for data in std::iter::once(&train).chain(&test) {
            digest.update(serde_json::to_vec(&data.schema)?);
            digest.update(data.rows.values().as_bytes());
            data.passengers()
                .flat_map(|passenger| passenger.cells.iter())
                .for_each(|cell| digest.update(format!("{cell}\n")));
        }
        Ok(Self { settings, train, test, digest })
    }

    fn fingerprint(&self, run: &Run) -> Result<String> {
        let settings = Settings { threads: Auto::Auto, ..run.settings.clone() }.to_yaml()?;
        Ok(hex::encode(
            self.digest.clone().chain_update(settings).chain_update([run.reduce.into()]).finalize(),
        ))
    }
}

impl Runner<'_> {
    /// Writes `results.csv`. A run that fails does not stop the others.
    pub fn run(&self) -> Result<Results<'_>> {
        let names = &[&["results.csv"], &report::GRID_FILES[..]].concat();
        let folder = Marked { path: self.out, marker: MARKER, names };
        folder.check(self.force || folder.is_ours())?;
        let mut inputs: Vec<Inputs> = Vec::new();
        let mut jobs = Vec::new();
        for run in &self.grid.runs {
            let reading = Inputs::reading(&run.settings.data);
            let known = inputs.iter().position(|inputs| inputs.settings == reading);
            jobs.push((run, known.unwrap_or(inputs.len())));
            if known.is_none() {
                inputs.push(Inputs::load(&self.grid.files, reading)?);
            }
        }
        folder.mark()?;
        let mut outcomes: Vec<_> = jobs
            .iter()
            .map(|&(run, at)| self.finished(run, &inputs[at]).context("not run"))
            .collect();
        let pending: Vec<_> =
            jobs.iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.is_err()).collect();
        let (total, cores) = (pending.len(), workers::thread_count(self.threads));
        tracing::info!("{} to do, {} already finished", counted(total, "run"), jobs.len() - total);
        let queue = Mutex::new(pending.into_iter().enumerate());
        let next = || queue.lock().ok()?.next();
        let work = || {
            while let Some((place, (&(run, at), outcome))) = next() {
                // The runs of a last, incomplete round share the idle cores.
                let threads = cores / (total - place / cores * cores).min(cores);
                *outcome = self.perform(run, &inputs[at], threads);
                match outcome {
                    Ok(record) => tracing::info!(
                        "{} finished in {:.1} s",
                        run.folder.display(),
                        record.seconds
                    ),
                    Err(why) => tracing::warn!("{} failed: {why:#}", run.folder.display()),
                }
            }
        };
        std::thread::scope(|scope| (0..cores.min(total)).for_each(|_| _ = scope.spawn(work)));
        let results = Results { grid: self.grid, out: self.out, outcomes };
        let mut written =
            report::of_grid(&results, &format!("{} · experiment", self.grid.files.train.display()));
        written.push(("results.csv".into(), results.to_csv()?));
        folder.write(&written).map(|()| results)
    }

    fn finished(&self, run: &Run, inputs: &Inputs) -> Option<Record> {
        let folder = self.out.join(&run.folder);
        let record: Record = files::read_json(&folder.join(RECORD)).ok()?;
        let files = folder::own_files(&folder);
        let whole = !run.reduce
            || (!files.is_empty() && files.iter().all(|name| folder.join(name).exists()));
        (!self.force && whole && record.fingerprint == inputs.fingerprint(run).ok()?)
            .then_some(record)
    }

    fn perform(&self, run: &Run, inputs: &Inputs, threads: usize) -> Result<Record> {
        let (clock, folder) = (Instant::now(), self.out.join(&run.folder));
        let mut settings = run.settings.clone();
        let threads = settings.threads.settle(|| threads);
        let fit = run.reduce.then(|| {
            let destination = Destination::claim(&folder, true)?;
            let fitting = Fitting {
                test: inputs.test.as_ref(),
                progress: Some(self.progress),
                ..Fitting::new(settings.clone(), &inputs.train)
            };
            let fit = fitting.run()?;
            // The old record must not vouch for the new model.
            std::fs::remove_file(folder.join(RECORD)).ok();
            destination.write(&fit.model, &fit.files(None)?).map(|()| fit)
        });
        let fit = fit.transpose()?;
        let probe = |probe| {
            let unused = settings.data.validation.get().unwrap_or(Share::Rows(0));
            let probe = Probe {
                data: &inputs.train,
                test: inputs.test.as_ref(),
                unused,
                settings: probe,
                seed: settings.seed,
                progress: self.progress,
            };
            workers::pool(Some(threads))?
                .install(|| probe.accuracy(fit.as_ref().map(|fit| &fit.model)))
        };
        let accuracy = settings.probe.as_ref().map(probe).transpose()?;
        let (accuracy, frozen_accuracy) =
            accuracy.map_or((None, None), |it| (Some(it.percent), it.frozen));
        let (fingerprint, seconds) = (inputs.fingerprint(run)?, clock.elapsed().as_secs_f64());
        let record = Record {
            fingerprint,
            metrics: fit.map(|fit| fit.metrics),
            accuracy,
            frozen_accuracy,
            seconds,
        };
        files::write_json(&folder.join(RECORD), &record).map(|()| record)
    }
}
