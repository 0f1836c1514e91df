//! Checkpoints: a file for each training of a fit, beside a record of what the fit was given.

use crate::util::files;
use anyhow::{Context, Result, ensure};
use ndarray::ArrayD;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

const GIVEN: &str = "given.json";
const INTERVAL: Duration = Duration::from_secs(1);
/// Training goes on for at least this many times as long as its last checkpoint took.
const PAUSES: u32 = 20;

/// The folder in which the trainings of one fit save their state.
pub struct Checkpoints {
    folder: PathBuf,
    /// Whatever decides the result: the data, the settings and our version.
    given: Value,
    warned: AtomicBool,
}

impl Checkpoints {
    pub fn new(folder: PathBuf, given: Value) -> Self {
        Self { folder, given, warned: false.into() }
    }

    pub fn exist(&self) -> bool {
        self.folder.join(GIVEN).exists()
    }

    pub fn given(&self) -> &Value {
        &self.given
    }

    /// The first thing that the stored checkpoints were given differently.
    pub fn difference(&self) -> Option<String> {
        match files::read_json(&self.folder.join(GIVEN)) {
            Ok(stored) => self.difference_from(&stored),
            Err(why) => Some(format!("{why:#}")),
        }
    }

    /// The first thing that an `earlier` run was given differently.
    pub fn difference_from(&self, earlier: &Value) -> Option<String> {
        difference("", earlier, &self.given)
    }

    pub fn clear(&self) -> Result<()> {
        let removed = if self.folder.exists() { fs::remove_dir_all(&self.folder) } else { Ok(()) };
        removed.with_context(|| format!("cannot remove {}", self.folder.display()))
    }

    /// Of the main training for `trial` 0, and otherwise of a fold's.
    pub fn slot(&self, trial: usize) -> CheckpointSlot<'_> {
        CheckpointSlot { checkpoints: self, trial, layer: 0 }
    }
}

fn difference(key: &str, stored: &Value, given: &Value) -> Option<String> {
    let Some(entries) = given.as_object().filter(|_| stored.is_object()) else {
        let change = if key.ends_with("digest") {
            format!("the {} changed", key.trim_end_matches(" digest"))
        } else {
            format!("{key} was {stored}, and is now {given}")
        };
        return (stored != given).then_some(change);
    };
    let dot = if key.is_empty() { "" } else { "." };
    entries
        .iter()
        .find_map(|(name, it)| difference(&format!("{key}{dot}{name}"), &stored[name], it))
}

/// Where one training keeps its state.
#[derive(Clone, Copy)]
pub struct CheckpointSlot<'a> {
    checkpoints: &'a Checkpoints,
    trial: usize,
    /// From 1 for a layer that is pretrained.
    pub layer: usize,
}

impl CheckpointSlot<'_> {
    fn path(&self) -> PathBuf {
        self.checkpoints.folder.join(format!("{}-{}", self.trial, self.layer))
    }

    /// A hash, and then safetensors whose metadata holds `state`. YAML keeps infinities.
    fn save(&self, state: &impl Serialize, arrays: &[ArrayD<f32>]) -> Result<()> {
        if !self.checkpoints.exist() {
            files::write_json(&self.checkpoints.folder.join(GIVEN), &self.checkpoints.given)?;
        }
        let (arrays, mut tensors) =
            (Vec::from_iter(arrays.iter().map(|it| it.as_standard_layout())), Vec::new());
        for (at, array) in arrays.iter().enumerate() {
            let bytes = bytemuck::cast_slice(array.as_slice().unwrap_or_default());
            tensors
                .push((at.to_string(), TensorView::new(Dtype::F32, array.shape().into(), bytes)?));
        }
        let state = HashMap::from([("state".into(), serde_yaml::to_string(state)?)]);
        let bytes = safetensors::serialize(tensors, Some(state))?;
        let parts = [&xxh3_64(&bytes).to_le_bytes()[..], &bytes];
        files::replace(&self.path(), |out| Ok(parts.iter().try_for_each(|it| out.write_all(it))?))
    }

    pub fn load<S: DeserializeOwned>(&self) -> Result<Option<(S, Vec<ArrayD<f32>>)>> {
        let (path, attempt) = (self.path(), |bytes: &[u8]| {
            let (hash, bytes) = bytes.split_first_chunk().context("it is empty")?;
            ensure!(xxh3_64(bytes).to_le_bytes() == *hash, "its hash is wrong");
            let (tensors, (_, header)) =
                (SafeTensors::deserialize(bytes)?, SafeTensors::read_metadata(bytes)?);
            let state = header.metadata().as_ref().and_then(|it| it.get("state"));
            let array = |at: usize| {
                let tensor = tensors.tensor(&at.to_string())?;
                let cells = tensor.data().as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it));
                Ok(ArrayD::from_shape_vec(tensor.shape(), cells.collect())?)
            };
            let arrays = (0..tensors.len()).map(array).collect::<Result<_>>()?;
            Ok((serde_yaml::from_str(state.context("it has no state")?)?, arrays))
        });
        let damaged = || {
            format!("the checkpoint {} is damaged, and only <force> starts afresh", path.display())
        };
        path.exists().then(|| attempt(&fs::read(&path)?).with_context(damaged)).transpose()
    }
}

/// Says when a training saves.
pub struct CheckpointTimer<'a> {
    slot: Option<CheckpointSlot<'a>>,
    due: Instant,
}

impl<'a> CheckpointTimer<'a> {
    pub fn new(slot: Option<CheckpointSlot<'a>>) -> Self {
        Self { slot, due: Instant::now() + INTERVAL }
    }

    /// At the end of an epoch, saves if it is time. Training outlives a full disk, since the
    /// last checkpoint stays and there may be room again at the end.
    pub fn offer<S: Serialize>(&mut self, state: &S, arrays: impl FnOnce() -> Vec<ArrayD<f32>>) {
        let Some(slot) = self.slot.filter(|_| Instant::now() >= self.due) else { return };
        let (clock, arrays) = (Instant::now(), arrays());
        if let Err(why) = slot.save(state, &arrays)
            && !slot.checkpoints.warned.swap(true, Relaxed)
        {
            crate::util::workers::warn(format!(
                "training goes on without a new checkpoint: {why:#}"
            ));
        }
        self.due = Instant::now() + INTERVAL.max(clock.elapsed() * PAUSES);
    }
}
