//! Does the runs of a grid side by side, and skips those that are already done.

use super::grid::{DataFiles, Grid, Run};
use super::results::{GridResults, RunRecord};
use crate::config::Settings;
use crate::data::{DataSettings, Dataset, Share};
use crate::eval::{Accuracy, Probe};
use crate::exchange::folder::{self, CheckpointPolicy, Destination};
use crate::fit::{Fit, Fitting};
use crate::train::Checkpoints;
use crate::util::auto::Auto;
use crate::util::files::{self, Lock, ResultFolder};
use crate::util::store::Store;
use crate::util::text::counted;
use crate::util::unwind;
use crate::util::workers::{self, Progress};
use anyhow::{Result, anyhow};
use std::fs;
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

/// The file in a run's folder that holds its [`RunRecord`].
const RECORD: &str = "run.json";
/// The file in a run's folder that says why its last attempt failed.
const FAILURE: &str = ".autoenc-failure";
/// The file that marks a folder as an experiment's.
const MARKER: &str = ".autoenc-experiment";

/// Makes the files that a [`Runner`] writes, each with its name. `report/` implements it, and so
/// this folder need not know of pages.
pub trait Reporter: Sync {
    /// The files that go with the model of one run.
    fn fit_files(&self, fit: &Fit) -> Result<Vec<(String, Store<'static, u8>)>>;
    /// The files that sum up all the runs.
    fn grid_files(&self, results: &GridResults) -> Result<Vec<(String, Store<'static, u8>)>>;
    /// Every name that [`Self::grid_files`] may give. It always gives the first.
    fn grid_file_names(&self) -> &[&str];
}

/// Several processes may share a grid's runs, and one then collects the results.
#[derive(Clone, Copy, PartialEq)]
pub enum RunMode {
    /// Does the runs, and writes no `results.csv`.
    RunOnly,
    /// Writes `results.csv` from the runs that are there, and does none.
    CollectOnly,
    /// Does both.
    RunAndCollect,
}

/// The runs of a grid, to be done.
pub struct Runner<'a> {
    /// The runs, and their data.
    pub grid: &'a Grid,
    /// The folder for the results, with a subfolder for each run.
    pub out: &'a Path,
    /// Which part of the work to do.
    pub mode: RunMode,
    /// The threads that all the runs share. With none, they take all cores.
    pub threads: Option<usize>,
    /// Whether to repeat finished runs, and to take a folder that holds other files.
    pub force: bool,
    /// Makes the files.
    pub reporter: &'a dyn Reporter,
    /// Counts the steps of all the runs.
    pub progress: &'a Progress,
}

/// The grid's data, as the runs with one way of reading them get them.
struct LoadedData {
    reading: DataSettings,
    train: Dataset<'static>,
    test: Option<Dataset<'static>>,
    digest: String,
}

/// The settings of `run` that the readers look at.
fn reading_settings(run: &Run) -> DataSettings {
    DataSettings {
        scale: Auto::Auto,
        validation: Auto::Auto,
        missing: Auto::Auto,
        wild: false,
        ..run.settings.data.clone()
    }
}

impl LoadedData {
    fn load(files: &DataFiles, reading: DataSettings) -> Result<Self> {
        let train = Dataset::load(&files.train, &reading)?.with_labels(files.labels.as_deref())?;
        let load_test = |path: &Path| {
            Dataset::load_test(path, &reading, &train.schema)?
                .with_labels(files.test_labels.as_deref())
        };
        let test = files.test.as_deref().map(load_test).transpose()?;
        let mut digest = String::new();
        for data in std::iter::once(&train).chain(&test) {
            for warning in data.all_warnings() {
                workers::warn(format!("{}: {warning}", data.name));
            }
            digest += &data.digest()?;
        }
        Ok(Self { reading, train, test, digest })
    }

    fn fingerprint(&self, run: &Run) -> String {
        let text = format!("{} {}", run.settings.fingerprint(&self.digest), run.reduce);
        format!("{:032x}", xxh3_128(text.as_bytes()))
    }
}

/// One run, with its data and what has come of it so far.
struct Job<'a> {
    run: &'a Run,
    data: &'a LoadedData,
    outcome: Result<RunRecord>,
}

impl<'a> Runner<'a> {
    /// A run that fails does not stop the others, and one that was cut short goes on from its checkpoint.
    pub fn run(&self) -> Result<GridResults<'a>> {
        let collects = self.mode != RunMode::RunOnly;
        let folder =
            ResultFolder { path: self.out, marker: MARKER, names: self.reporter.grid_file_names() };
        let _lock = collects.then(|| Lock::take(self.out)).transpose()?;
        folder.check(|| self.force || folder.is_ours())?;
        let (loaded, data_of_run) = self.load_data()?;
        folder.mark()?;

        let job = |(run, index): (&'a Run, usize)| {
            let data = &loaded[index];
            Job { run, data, outcome: self.earlier_outcome(run, data) }
        };
        let mut jobs: Vec<_> = self.grid.runs.iter().zip(data_of_run).map(job).collect();
        if self.mode != RunMode::CollectOnly {
            self.run_pending(&mut jobs);
        }
        let outcomes = jobs.into_iter().map(|job| job.outcome).collect();
        let results = GridResults::new(self.grid, outcomes, self.out);
        if collects {
            folder.write(&self.reporter.grid_files(&results)?)?;
        }
        Ok(results)
    }

    /// Reads the data once for each way of reading them. Also gives each run's index among those.
    fn load_data(&self) -> Result<(Vec<LoadedData>, Vec<usize>)> {
        let mut loaded: Vec<LoadedData> = Vec::new();
        let mut data_of_run = Vec::new();
        for run in &self.grid.runs {
            let reading = reading_settings(run);
            let known = loaded.iter().position(|data| data.reading == reading);
            data_of_run.push(known.unwrap_or(loaded.len()));
            if known.is_none() {
                loaded.push(LoadedData::load(&self.grid.files, reading)?);
            }
        }
        Ok((loaded, data_of_run))
    }

    /// The record of `run` if it has finished, on the same data and settings, and is still whole.
    fn earlier_outcome(&self, run: &Run, data: &LoadedData) -> Result<RunRecord> {
        let folder = self.out.join(&run.folder);
        let files = folder::own_files(&folder);
        let has_model = !files.is_empty() && files.iter().all(|name| folder.join(name).exists());
        match files::read_json::<RunRecord>(&folder.join(RECORD)) {
            Ok(record)
                if (has_model || !run.reduce) && record.fingerprint == data.fingerprint(run) =>
            {
                Ok(record)
            }
            _ => Err(anyhow!(fs::read_to_string(folder.join(FAILURE)).unwrap_or("not run".into()))),
        }
    }

    /// Does the jobs that are not finished, one on each core.
    fn run_pending(&self, jobs: &mut [Job]) {
        let total = jobs.len();
        let pending: Vec<_> =
            jobs.iter_mut().filter(|job| self.force || job.outcome.is_err()).collect();
        let count = pending.len();
        tracing::info!("{} to do, {} already finished", counted(count, "run"), total - count);
        let cores = workers::thread_count(self.threads);
        let queue = Mutex::new(pending.into_iter().enumerate());
        let next = || queue.lock().ok()?.next();
        let work = || {
            while let Some((position, job)) = next() {
                // The runs of a last, incomplete round share the idle cores.
                let runs_in_round = (count - position / cores * cores).min(cores);
                job.outcome = self.attempt(job.run, job.data, cores / runs_in_round);
                let name = job.run.folder.display();
                match &job.outcome {
                    Ok(record) => tracing::info!("{name} finished in {:.1} s", record.seconds),
                    Err(why) => workers::warn(format!("{name} failed: {why:#}")),
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..cores.min(count) {
                scope.spawn(workers::for_same_caller(work));
            }
        });
    }

    /// Does `run`, and leaves the reason in its folder if it fails.
    fn attempt(&self, run: &Run, data: &LoadedData, threads: usize) -> Result<RunRecord> {
        let destination = Destination::claim(&self.out.join(&run.folder), true)?;
        let outcome = unwind::catch(|| self.perform(run, data, threads, &destination));
        let failure = destination.path().join(FAILURE);
        match &outcome {
            Ok(_) => fs::remove_file(failure).ok(),
            Err(why) => files::replace_with(&failure, format!("{why:#}")).ok(),
        };
        outcome
    }

    fn perform(
        &self,
        run: &Run,
        data: &LoadedData,
        threads: usize,
        destination: &Destination,
    ) -> Result<RunRecord> {
        let clock = Instant::now();
        let mut settings = run.settings.clone();
        settings.threads.settle(|| threads);
        let earlier =
            if self.force { CheckpointPolicy::Discard } else { CheckpointPolicy::ResumeIfSame };
        let checkpoints = destination.checkpoints(settings.fingerprint(&data.digest), earlier)?;
        let mut fit = None;
        if run.reduce {
            fit = Some(self.fit(run, settings.clone(), data, destination, &checkpoints)?);
        }
        let accuracy = self.probe(&settings, data, fit.as_ref())?;
        let record = RunRecord {
            fingerprint: data.fingerprint(run),
            metrics: fit.map(|fit| fit.metrics),
            accuracy: accuracy.as_ref().map(|accuracy| accuracy.percent),
            frozen_accuracy: accuracy.and_then(|accuracy| accuracy.frozen),
            seconds: clock.elapsed().as_secs_f64(),
        };
        files::write_json(&destination.path().join(RECORD), &record)?;
        checkpoints.clear()?;
        Ok(record)
    }

    /// Fits the model of `run`, and saves it.
    fn fit(
        &self,
        run: &Run,
        settings: Settings,
        data: &LoadedData,
        destination: &Destination,
        checkpoints: &Checkpoints,
    ) -> Result<Fit> {
        let fitting = Fitting {
            test: data.test.as_ref(),
            progress: Some(self.progress),
            checkpoints: Some(checkpoints),
            ..Fitting::new(settings, &data.train)
        };
        let fit = fitting.run()?;
        for warning in fit.warnings.iter().chain(&fit.model.kept_data()) {
            workers::warn(format!("{}: {warning}", run.folder.display()));
        }
        // The old record must not vouch for the new model.
        fs::remove_file(destination.path().join(RECORD)).ok();
        destination.write(&fit.model, &self.reporter.fit_files(&fit)?)?;
        Ok(fit)
    }

    /// Classifies the codes of `fit`, or with none the rows, if the settings have a `probe`.
    fn probe(
        &self,
        settings: &Settings,
        data: &LoadedData,
        fit: Option<&Fit>,
    ) -> Result<Option<Accuracy>> {
        let Some(probe_settings) = &settings.probe else { return Ok(None) };
        let probe = Probe {
            data: &data.train,
            test: data.test.as_ref(),
            unused: settings.data.validation.get().unwrap_or(Share::Rows(0)),
            data_settings: &settings.data,
            settings: probe_settings,
            seed: settings.seed,
            progress: self.progress,
        };
        workers::run(settings.threads.get(), || probe.accuracy(fit.map(|fit| &fit.model))).map(Some)
    }
}
