//! Writing a model folder, so that it holds the whole old model or the whole new one at any moment.

use super::{
    DESCRIPTION, GIVEN, METRICS, READY, RECORDS, REPORT, WEIGHTS, is_model, names, own_files,
};
use crate::data::files_behind;
use crate::exchange::{self, PortableModel};
use crate::model::Model;
use crate::train::Checkpoints;
use crate::util::files::{self, Lock, same_file};
use crate::util::store::Store;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// Holds the files of a new model while they are written.
const STAGING: &str = ".autoenc-staging";
const CHECKPOINTS: &str = ".autoenc-checkpoints";

/// What a run does with the checkpoints that it finds.
#[derive(Clone, Copy, PartialEq)]
pub enum CheckpointPolicy {
    Discard,
    /// Refuses those of other data or settings.
    Resume,
    /// Discards those of other data or settings.
    ResumeIfSame,
}

/// A folder that a model may be written to, and that no other process may take meanwhile.
pub struct Destination {
    path: PathBuf,
    _lock: Lock,
}

impl Destination {
    /// Checks the folder before any work is done. `force` allows one that has files in it, but
    /// never replaces a file that we did not write, or one that is read-only.
    pub fn claim(path: &Path, force: bool) -> Result<Self> {
        let destination = Self { path: path.to_owned(), _lock: Lock::take(path)? };
        let shown = path.display();
        destination.settle().with_context(|| format!("cannot write {shown}"))?;
        ensure!(
            force || !path.join(CHECKPOINTS).exists(),
            "{shown} has an unfinished run; give <resume> to go on with it, or <force> to start afresh"
        );
        ensure!(
            force || !files::is_occupied(path),
            "{shown} is not empty; give <force> to replace the model in it"
        );
        destination.check_replaceable()?;
        Ok(destination)
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn check_replaceable(&self) -> Result<()> {
        let ours = own_files(&self.path);
        let is_foreign = |name: &&str| {
            self.path.join(name).symlink_metadata().is_ok() && !ours.iter().any(|ours| ours == name)
        };
        if let Some(name) = names().find(is_foreign) {
            bail!(
                "{} has a {name} that autoenc did not write; move it, or choose another <out>",
                self.path.display()
            );
        }
        ours.iter().try_for_each(|name| files::check_writable(&self.path.join(name)))
    }

    /// Refuses an input that is one of the files to be replaced, or has one among its shards.
    pub fn check_spares(&self, input: &Path) -> Result<()> {
        let mut inputs = files_behind(input);
        inputs.push(input.to_owned());
        for name in own_files(&self.path) {
            let replaced = self.path.join(name);
            ensure!(
                !inputs.iter().any(|input| same_file(&replaced, input)),
                "<out> {} would replace the input {}",
                self.path.display(),
                input.display()
            );
        }
        Ok(())
    }

    /// Whether a run that is to be resumed has already finished here. A model of other data or
    /// settings is refused, since resuming gives no leave to replace it.
    pub fn is_finished(&self, given: &Value, earlier: CheckpointPolicy) -> Result<bool> {
        let checkpoints = Checkpoints::new(self.path.join(CHECKPOINTS), given.clone());
        // Checkpoints beside a model are those of a run that was started with --force.
        if earlier == CheckpointPolicy::Discard || checkpoints.exist() || !is_model(&self.path) {
            return Ok(false);
        }
        let metrics = self.metrics();
        let change = match metrics.get(GIVEN) {
            Some(stored) => checkpoints.difference_from(stored),
            None => Some("it has no record of its data and settings".into()),
        };
        if let Some(change) = change {
            ensure!(
                earlier == CheckpointPolicy::ResumeIfSame,
                "{} already has a model, and {change}; <force> replaces it",
                self.path.display()
            );
            return Ok(false);
        }
        // A run that was killed as it removed its checkpoints has left some behind.
        checkpoints.clear()?;
        let has_succeeded =
            metrics["interrupted"] != true && metrics["diverged_in_epoch"].is_null();
        let is_whole = own_files(&self.path).iter().all(|name| self.path.join(name).exists());
        Ok(has_succeeded && is_whole)
    }

    /// The metrics of the model in the folder. Null if it has none.
    pub fn metrics(&self) -> Value {
        files::read_json(&self.path.join(METRICS)).unwrap_or_default()
    }

    /// For a run that is `given` these data and settings. Its owner clears them when it has ended.
    pub fn checkpoints(&self, given: Value, earlier: CheckpointPolicy) -> Result<Checkpoints> {
        let checkpoints = Checkpoints::new(self.path.join(CHECKPOINTS), given);
        let shown = self.path.display();
        match (earlier, checkpoints.exist().then(|| checkpoints.difference())) {
            (CheckpointPolicy::Resume, Some(Some(change))) => {
                bail!("cannot resume the run in {shown}: {change}; <force> starts afresh")
            }
            (CheckpointPolicy::Resume | CheckpointPolicy::ResumeIfSame, Some(None)) => {
                tracing::info!("going on from the checkpoint in {shown}")
            }
            (CheckpointPolicy::Resume, None) => {
                tracing::info!("{shown} has no checkpoint, so the run starts afresh");
                checkpoints.clear()?;
            }
            _ => checkpoints.clear()?,
        }
        Ok(checkpoints)
    }

    /// Where the model of an interrupted run goes instead, if it would replace a finished one.
    pub fn aside(&self) -> Result<Option<Self>> {
        let is_finished = is_model(&self.path) && self.metrics()["interrupted"] != true;
        is_finished.then(|| Self::claim(&self.path.join("interrupted"), true)).transpose()
    }

    /// Also records what the run was `given`, by which [`Self::is_finished`] knows it again.
    pub fn write_run(
        &self,
        model: &Model,
        mut records: Vec<(String, Store<u8>)>,
        given: &Value,
    ) -> Result<()> {
        if let Some((_, bytes)) = records.iter_mut().find(|(name, _)| name == METRICS) {
            let mut metrics: Value = serde_json::from_slice(bytes)?;
            metrics[GIVEN] = given.clone();
            *bytes = serde_json::to_vec_pretty(&metrics)?.into();
        }
        self.write(model, &records)
    }

    /// `records` are the run's files, by name.
    pub fn write(&self, model: &Model, records: &[(String, Store<u8>)]) -> Result<()> {
        self.check_replaceable()?;
        let staging = self.path.join(STAGING);
        let staged = self
            .stage(&staging, model, records)
            .and_then(|()| crate::util::workers::check_cancelled())
            .and_then(|()| Ok(fs::rename(&staging, self.path.join(READY))?));
        staged.and(self.settle()).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn stage(&self, staging: &Path, model: &Model, records: &[(String, Store<u8>)]) -> Result<()> {
        fs::create_dir(staging)?;
        // What is about to be removed must not be lost to a crash of the machine.
        let syncs = is_model(&self.path) || self.path.join(CHECKPOINTS).exists();
        let stage_file = |name: &str, bytes: &[u8]| {
            files::stage(&staging.join(name), &self.path.join(name), bytes)
        };
        let mut written = Vec::new();
        let mut put = |name: &str, bytes: &[u8]| {
            written.push(name.to_owned());
            stage_file(name, bytes)
        };
        put(WEIGHTS, &model.tensors()?)?;
        if let Ok(portable) = PortableModel::of(model) {
            put("model.pt", &exchange::torchscript(&portable)?)?;
            put("model.py", exchange::python_module(&portable).as_bytes())?;
        }
        if let Some(words) = model.word_vectors() {
            put("vectors.txt", words.to_text().as_ref())?;
        }
        let is_ours = |name: &String| RECORDS.iter().chain(&REPORT).any(|known| known == name);
        for (name, bytes) in records.iter().filter(|(name, _)| is_ours(name)) {
            put(name, bytes)?;
        }
        written.insert(0, DESCRIPTION.into());
        stage_file(DESCRIPTION, model.describe(written.clone())?.as_bytes())?;
        if syncs {
            for name in &written {
                File::open(staging.join(name))?.sync_data()?;
            }
        }
        Ok(())
    }

    /// Drops a model that is half written, and moves one that is ready into place. It can be cut
    /// short and called again: the old description, which lists the files to remove, is replaced
    /// last.
    fn settle(&self) -> Result<()> {
        let staging = self.path.join(STAGING);
        let ready = self.path.join(READY);
        if ready.join(DESCRIPTION).exists() {
            let new = own_files(&ready);
            for name in own_files(&self.path).iter().filter(|name| !new.contains(name)) {
                let stale = self.path.join(name);
                if stale.symlink_metadata().is_ok() {
                    fs::remove_file(stale)?;
                }
            }
            let in_order = names().filter(|&name| name != DESCRIPTION).chain([DESCRIPTION]);
            for name in in_order.filter(|name| ready.join(name).exists()) {
                files::move_staged(&ready.join(name), &self.path.join(name))?;
            }
        }
        Ok([staging, ready]
            .iter()
            .filter(|folder| folder.exists())
            .try_for_each(fs::remove_dir_all)?)
    }
}
