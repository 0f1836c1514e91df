//! Does the runs of a grid side by side, and skips those that are already done.

use super::grid::{Files, Run};
use super::{Grid, Results};
use crate::data::{DataSettings, Dataset, Share};
use crate::eval::Probe;
use crate::exchange::folder::{self, Destination, Earlier};
use crate::fit::{Fitting, Metrics};
use crate::report;
use crate::util::auto::Auto;
use crate::util::files::{self, Lock, ResultFolder};
use crate::util::text::counted;
use crate::util::workers::{self, Progress};
use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

/// In a run's folder, written last.
const RECORD: &str = "run.json";
/// In a run's folder, why its last attempt failed.
const FAILURE: &str = ".autoenc-failure";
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

/// Several processes may share a grid's runs, and one then collects the results.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Runs,
    Results,
    Both,
}

pub struct Runner<'a> {
    pub grid: &'a Grid,
    pub out: &'a Path,
    pub duty: Duty,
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
    digest: String,
}

impl Inputs {
    /// The part of the settings that the readers look at.
    fn reading(settings: &DataSettings) -> DataSettings {
        DataSettings {
            scale: Auto::Auto,
            validation: Auto::Auto,
            missing: Auto::Auto,
            wild: false,
            ..settings.clone()
        }
    }

    fn load(files: &Files, settings: DataSettings) -> Result<Self> {
        let train = Dataset::load(&files.train, &settings)?.with_labels(files.labels.as_deref())?;
        let test = files.test.as_ref().map(|path| {
            Dataset::load_test(path, &settings, &train.schema)?
                .with_labels(files.test_labels.as_deref())
        });
        let test = test.transpose()?;
        for data in std::iter::once(&train).chain(&test) {
            data.all_warnings().iter().for_each(|it| tracing::warn!("{}: {it}", data.name));
        }
        let digest =
            std::iter::once(&train).chain(&test).map(Dataset::digest).collect::<Result<_>>()?;
        Ok(Self { settings, train, test, digest })
    }

    fn fingerprint(&self, run: &Run) -> String {
        let given = format!("{} {}", run.settings.given(&self.digest), run.reduce);
        format!("{:032x}", xxh3_128(given.as_bytes()))
    }
}

impl Runner<'_> {
    /// A run that fails does not stop the others, and one that was cut short goes on from its checkpoint.
    pub fn run(&self) -> Result<Results<'_>> {
        let names = &[&["results.csv"], &report::GRID_FILES[..]].concat();
        let folder = ResultFolder { path: self.out, marker: MARKER, names };
        let _lock = (self.duty != Duty::Runs).then(|| Lock::take(self.out)).transpose()?;
        folder.check(|| self.force || folder.is_ours())?;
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
        let mut outcomes: Vec<_> =
            jobs.iter().map(|&(run, at)| self.earlier_outcome(run, &inputs[at])).collect();
        let is_pending = |outcome: &Result<Record>| {
            self.duty != Duty::Results && (self.force || outcome.is_err())
        };
        let pending: Vec<_> =
            jobs.iter().zip(&mut outcomes).filter(|it| is_pending(it.1)).collect();
        let (total, cores) = (pending.len(), workers::thread_count(self.threads));
        if self.duty != Duty::Results {
            tracing::info!(
                "{} to do, {} already finished",
                counted(total, "run"),
                jobs.len() - total
            );
        }
        let queue = Mutex::new(pending.into_iter().enumerate());
        let next = || queue.lock().ok()?.next();
        let work = || {
            while let Some((place, (&(run, at), outcome))) = next() {
                // The runs of a last, incomplete round share the idle cores.
                let threads = cores / (total - place / cores * cores).min(cores);
                *outcome = self.attempt(run, &inputs[at], threads);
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
        let results = Results {
            grid: self.grid,
            out: self.out,
            outcomes,
            is_written: self.duty != Duty::Runs,
        };
        if !results.is_written {
            return Ok(results);
        }
        let mut written =
            report::of_grid(&results, &format!("{} · experiment", self.grid.files.train.display()));
        written.push(("results.csv".into(), results.to_csv()?.into()));
        folder.write(&written).map(|()| results)
    }

    fn earlier_outcome(&self, run: &Run, inputs: &Inputs) -> Result<Record> {
        let folder = self.out.join(&run.folder);
        let files = folder::own_files(&folder);
        let whole = !run.reduce
            || (!files.is_empty() && files.iter().all(|name| folder.join(name).exists()));
        let record = files::read_json::<Record>(&folder.join(RECORD)).ok();
        let failure =
            || anyhow!(fs::read_to_string(folder.join(FAILURE)).unwrap_or("not run".into()));
        record.filter(|it| whole && it.fingerprint == inputs.fingerprint(run)).ok_or_else(failure)
    }

    fn attempt(&self, run: &Run, inputs: &Inputs, threads: usize) -> Result<Record> {
        let destination = Destination::claim(&self.out.join(&run.folder), true)?;
        let perform = AssertUnwindSafe(|| self.perform(run, inputs, threads, &destination));
        // tch reports libtorch's errors, such as a lack of memory, by a panic.
        let outcome =
            catch_unwind(perform).unwrap_or_else(|_| Err(anyhow!("it crashed; see the log")));
        let note = destination.path().join(FAILURE);
        match &outcome {
            Ok(_) => fs::remove_file(note).ok(),
            Err(why) => files::replace_with(&note, format!("{why:#}")).ok(),
        };
        outcome
    }

    fn perform(
        &self,
        run: &Run,
        inputs: &Inputs,
        threads: usize,
        destination: &Destination,
    ) -> Result<Record> {
        let (clock, folder) = (Instant::now(), destination.path());
        let mut settings = run.settings.clone();
        let threads = settings.threads.settle(|| threads);
        let earlier = if self.force { Earlier::Discard } else { Earlier::ResumeIfSame };
        let checkpoints = destination.checkpoints(settings.given(&inputs.digest), earlier)?;
        let fit = run.reduce.then(|| {
            let fitting = Fitting {
                test: inputs.test.as_ref(),
                progress: Some(self.progress),
                checkpoints: Some(&checkpoints),
                ..Fitting::new(settings.clone(), &inputs.train)
            };
            let fit = fitting.run()?;
            for warning in fit.warnings.iter().chain(&fit.model.kept_data()) {
                tracing::warn!("{}: {warning}", run.folder.display());
            }
            // The old record must not vouch for the new model.
            fs::remove_file(folder.join(RECORD)).ok();
            destination.write(&fit.model, &fit.files(None)?).map(|()| fit)
        });
        let fit = fit.transpose()?;
        let probe = |probe| {
            let unused = settings.data.validation.get().unwrap_or(Share::Rows(0));
            let probe = Probe {
                data: &inputs.train,
                test: inputs.test.as_ref(),
                unused,
                splitting: &settings.data,
                settings: probe,
                seed: settings.seed,
                progress: self.progress,
            };
            workers::run(Some(threads), || probe.accuracy(fit.as_ref().map(|fit| &fit.model)))
        };
        let accuracy = settings.probe.as_ref().map(probe).transpose()?;
        let (accuracy, frozen_accuracy) =
            accuracy.map_or((None, None), |it| (Some(it.percent), it.frozen));
        let (fingerprint, seconds) = (inputs.fingerprint(run), clock.elapsed().as_secs_f64());
        let record = Record {
            fingerprint,
            metrics: fit.map(|fit| fit.metrics),
            accuracy,
            frozen_accuracy,
            seconds,
        };
        files::write_json(&folder.join(RECORD), &record)?;
        checkpoints.clear().map(|()| record)
    }
}
