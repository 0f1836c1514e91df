//! Reads one model from a weights file. Nothing in the file is ever run.

use super::names::{join, last_part, parent, relative};
use super::saved::{self, PickledModule};
use crate::data::Values;
use crate::data::array::{self, Npz};
use crate::exchange::state::{NamedTensor, StateDict};
use crate::nn::Buffer;
use crate::util::text;
use anyhow::{Context, Result, bail, ensure};
use std::collections::{HashMap, HashSet};
use std::io::Cursor;

/// Parts of names that `DataParallel` and `torch.compile` add.
const WRAPPERS: [&str; 2] = ["module", "_orig_mod"];
/// Keys under which training checkpoints keep the model.
const MODEL_KEYS: [&str; 8] = [
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "net",
    "network",
    "autoencoder",
    "weights",
];

/// All that a file says of a model.
pub struct Checkpoint {
    pub state: StateDict,
    /// Whether the tensors are in the order in which their modules were defined.
    pub is_ordered: bool,
    /// The modules that were pickled whole.
    pub modules: Vec<PickledModule>,
    /// A state dict from `torch.save` lists its modules, also those without weights, but not their
    /// classes.
    pub module_paths: Vec<String>,
    /// The keys under which a checkpoint has whole modules or state dicts.
    pub roots: Vec<String>,
    /// For each tensor's name here, its key in the state dict that it was saved in.
    pub saved_keys: HashMap<String, String>,
}

impl Checkpoint {
    fn of(state: StateDict, is_ordered: bool) -> Self {
        Self {
            state,
            is_ordered,
            modules: Vec::new(),
            module_paths: Vec::new(),
            roots: Vec::new(),
            saved_keys: HashMap::new(),
        }
    }

    /// The entry `key`, or else the one that looks like the model.
    pub fn read(bytes: &[u8], key: Option<&str>) -> Result<Self> {
        let mut checkpoint = Self::read_all(bytes)?;
        checkpoint.remember_keys();
        checkpoint.rename(&without_wrappers);
        if let Some(key) = key {
            checkpoint.select(&without_wrappers(key))?;
        }
        let is_bookkeeping = |entry: &NamedTensor| {
            entry.name.contains(".state.")
                || (entry.shape.is_empty() && entry.name.contains("loss"))
        };
        checkpoint.state.0.retain(|entry| !is_bookkeeping(entry));
        while let Some(key) = checkpoint.model_key() {
            checkpoint.warn_of_tensors_beside(key);
            checkpoint.enter(key);
        }
        ensure!(!checkpoint.state.0.is_empty(), "it holds no weights");
        let mut names = HashSet::new();
        if let Some(twin) = checkpoint.state.0.iter().find(|entry| !names.insert(&entry.name)) {
            bail!("it has two tensors named {}", text::quoted(&twin.name));
        }
        if checkpoint.modules.is_empty() && checkpoint.was_sorted() {
            checkpoint.is_ordered = false;
        }
        Ok(checkpoint)
    }

    fn read_all(bytes: &[u8]) -> Result<Self> {
        // A safetensors file has the length of its JSON header, and then that header.
        if bytes.get(8) == Some(&b'{') {
            return Ok(Self::of(StateDict::from_safetensors(bytes)?, false));
        }
        if let Ok(archive) = zip::ZipArchive::new(Cursor::new(bytes)) {
            let has = |ending| archive.file_names().flatten().any(|name| name.ends_with(ending));
            ensure!(
                !has("/constants.pkl"),
                "TorchScript is a program, and is not opened; in Python, torch.save its state_dict()"
            );
            if has(".npy") {
                return Ok(Self::of(read_npz(Npz(archive))?, true));
            }
        }
        let saved::TorchSaveContents { state, modules, module_paths, roots } =
            saved::read(bytes)
                .context("not a PyTorch checkpoint, safetensors or .npz file that can be read")?;
        Ok(Self { modules, module_paths, roots, ..Self::of(state, true) })
    }

    /// A key is a tensor's name without the entries of the checkpoint that lead to its state dict.
    fn remember_keys(&mut self) {
        let roots: HashSet<_> = self.roots.iter().map(String::as_str).collect();
        for NamedTensor { name, .. } in &self.state.0 {
            let dot = name.rmatch_indices('.').find(|&(at, _)| roots.contains(&name[..at]));
            let key = dot.map_or(name.as_str(), |(at, _)| &name[at + 1..]);
            self.saved_keys.insert(name.clone(), key.to_owned());
        }
    }

    /// Whether the names were sorted on their way here, as a trip through safetensors does.
    /// PyTorch itself saves each weight before its bias.
    fn was_sorted(&self) -> bool {
        let names: Vec<_> = self.state.0.iter().map(|entry| entry.name.as_str()).collect();
        let is_swapped = |pair: &[&str]| {
            last_part(pair[0]) == "bias" && pair[1] == join(parent(pair[0]), "weight")
        };
        self.module_paths.is_empty() && (names.is_sorted() || names.windows(2).any(is_swapped))
    }

    /// The names of the weights, without the biases and buffers.
    fn weights(&self) -> impl Iterator<Item = &str> {
        self.state
            .0
            .iter()
            .map(|entry| entry.name.as_str())
            .filter(|name| name.ends_with(".weight"))
    }

    /// Keeps only what lies under `key`.
    fn select(&mut self, key: &str) -> Result<()> {
        ensure!(
            self.weights().any(|name| relative(name, key).is_some()),
            "no weights under {}; it has {}",
            text::quoted(key),
            self.state.describe()
        );
        self.modules = modules_under(std::mem::take(&mut self.modules), key);
        self.module_paths.retain(|path| relative(path, key).is_some());
        self.enter(key);
        Ok(())
    }

    /// A key that holds all the layers. Between `model` and `ema`, the user chooses.
    fn model_key(&self) -> Option<&'static str> {
        self.weights().next()?;
        let holds_all = |key: &&str| self.weights().all(|name| relative(name, key).is_some());
        let key = MODEL_KEYS.into_iter().find(holds_all)?;
        // A module's `net` may have buffers beside it, and a checkpoint's `model` may have its
        // scaling. Neither must be lost without a word.
        let is_entry = self.roots.iter().any(|root| relative(root, key).is_some());
        let is_lost = |entry: &NamedTensor| {
            relative(&entry.name, key).is_none() && !(is_entry && entry.name.contains('.'))
        };
        (key.contains("state") || !self.state.0.iter().any(is_lost)).then_some(key)
    }

    /// A state dict is the whole module, but the script around it may have scaled the rows.
    fn warn_of_tensors_beside(&self, key: &str) {
        let names = self.state.0.iter().map(|entry| entry.name.as_str());
        let beside: Vec<_> = names.filter(|name| relative(name, key).is_none()).collect();
        if !beside.is_empty() {
            tracing::warn!(
                "left out {}, beside {}; any scaling that they hold is not applied",
                text::listed(beside),
                text::quoted(key)
            );
        }
    }

    /// Drops the tensors outside `key`, and takes it off the names. The modules around it stay,
    /// since their `forward` is part of the model.
    fn enter(&mut self, key: &str) {
        self.state.0.retain(|entry| relative(&entry.name, key).is_some());
        self.saved_keys.retain(|name, _| relative(name, key).is_some());
        self.rename(&|path| relative(path, key).unwrap_or(path).to_owned());
    }

    fn rename(&mut self, rename: &impl Fn(&str) -> String) {
        for entry in &mut self.state.0 {
            entry.name = rename(&entry.name);
        }
        self.saved_keys = self.saved_keys.drain().map(|(name, key)| (rename(&name), key)).collect();
        for path in self.module_paths.iter_mut().chain(&mut self.roots) {
            *path = rename(path);
        }
        for module in &mut self.modules {
            module.rename(rename);
        }
    }
}

pub fn without_wrappers(path: &str) -> String {
    path.split('.').filter(|part| !WRAPPERS.contains(part)).collect::<Vec<_>>().join(".")
}

fn modules_under(modules: Vec<PickledModule>, key: &str) -> Vec<PickledModule> {
    let mut found = Vec::new();
    for module in modules {
        if relative(&module.path, key).is_some() {
            found.push(module);
        } else {
            found.extend(modules_under(module.children, key));
        }
    }
    found
}

fn read_npz(mut npz: Npz<Cursor<&[u8]>>) -> Result<StateDict> {
    let mut entries = Vec::new();
    for name in npz.names() {
        let array = array::read_npy(npz.open(&name)?).with_context(|| text::quoted(&name))?;
        let values = match array.values {
            Values::F32(values) => Buffer::F32(values.into_owned()),
            Values::F64(values) => Buffer::F64(values.into_owned()),
            Values::Bytes { .. } => {
                bail!("{} holds bytes; weights must be floats", text::quoted(&name))
            }
        };
        entries.push(NamedTensor { name, shape: array.shape, values });
    }
    Ok(StateDict(entries))
}
