//! Reads the tensors of one model from a weights file. Nothing in the file is ever run.

use super::State;
use super::state::Entry;
use crate::data::Values;
use crate::data::array::{self, Npz};
use crate::net::Buffer;
use crate::text;
use anyhow::{Context, Result, bail, ensure};
use pytorch_reader::{DType, PytorchReader};
use safetensors::Dtype;
use std::io::Cursor;
use std::path::Path;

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

/// The tensors under `key`, or those that look like the model's. They are in the order in which
/// they were saved if the format keeps it, which the flag tells.
pub fn read(path: &Path, key: Option<&str>) -> Result<(State, bool)> {
    let bytes = crate::files::Source::open(path)?.into_bytes()?;
    let names: Vec<String> = match zip::ZipArchive::new(Cursor::new(&bytes[..])) {
        Ok(zip) => zip.file_names().flatten().map(String::from).collect(),
        Err(_) => Vec::new(),
    };
    let is_program = names.iter().any(|name| name.ends_with("/constants.pkl"));
    ensure!(
        !is_program,
        "TorchScript is a program, and is not opened; in Python, torch.save its state_dict()"
    );
    let is_safetensors = bytes.get(8) == Some(&b'{');
    let mut state = if is_safetensors {
        State::from_safetensors(&bytes)?
    } else if names.iter().any(|name| name.ends_with(".npy")) {
        read_npz(Npz(zip::ZipArchive::new(Cursor::new(&bytes[..]))?))?
    } else {
        read_torch(path, &bytes)
            .context("not a PyTorch checkpoint, safetensors or .npz file that can be read")?
    };
    select(&mut state, key)?;
    Ok((state, !is_safetensors))
}

fn read_npz(mut npz: Npz<Cursor<&[u8]>>) -> Result<State> {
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
        entries.push(Entry { name, shape: array.shape, values });
    }
    Ok(State(entries))
}

fn read_torch(path: &Path, bytes: &[u8]) -> Result<State> {
    let mut entries = Vec::new();
    for (name, tensor) in PytorchReader::new(path)?.into_tensors() {
        let dtype = match tensor.dtype() {
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
            DType::F32 => Dtype::F32,
            DType::F64 => Dtype::F64,
            DType::I64 => Dtype::I64,
            // A checkpoint may hold a generator's state, which is bytes.
            _ if !name.ends_with("weight") => continue,
            other => {
                bail!("{} has the dtype {other:?}; weights must be floats", text::quoted(&name))
            }
        };
        entries.push(Entry::decode(name, tensor.shape().to_vec(), dtype, &tensor.read()?)?);
    }
    // The reader forgets the order. The pickle, at the file's start, has each key as a string behind
    // its length; a nested key is the longest ending of the name that is there.
    let pickle = &bytes[..bytes.len().min(1 << 18)];
    let place = |key: &str| {
        let pattern = [&(key.len() as u32).to_le_bytes(), key.as_bytes()].concat();
        pickle.windows(pattern.len()).position(|window| window == pattern)
    };
    entries.sort_by_cached_key(|Entry { name, .. }| {
        let endings = std::iter::once(&name[..])
            .chain(name.match_indices('.').map(|(at, _)| &name[at + 1..]));
        (endings.filter(|key| key.contains('.')).find_map(place), text::natural(name))
    });
    Ok(State(entries))
}

fn select(state: &mut State, key: Option<&str>) -> Result<()> {
    let unwrapped = |name: &str| {
        name.split('.').filter(|part| !WRAPPERS.contains(part)).collect::<Vec<_>>().join(".")
    };
    state.0.iter_mut().for_each(|entry| entry.name = unwrapped(&entry.name));
    let holds = |state: &State, key: &str| {
        state
            .0
            .iter()
            .any(|it| it.name.starts_with(&format!("{key}.")) && it.name.ends_with(".weight"))
    };
    let descend = |state: &mut State, key: &str| {
        let inner = |entry: &mut Entry| {
            entry
                .name
                .strip_prefix(&format!("{key}."))
                .map(str::to_owned)
                .map(|name| entry.name = name)
        };
        state.0.retain_mut(|entry| inner(entry).is_some());
    };
    if let Some(key) = key {
        ensure!(
            holds(state, key),
            "no weights under {}; it has {}",
            text::quoted(key),
            state.describe()
        );
        descend(state, key);
    }
    // A key is entered only if it holds all the layers: between `model` and `ema`, the user chooses.
    let holds_all = |state: &State, key: &str| {
        let mut weights = state.0.iter().filter(|entry| entry.name.ends_with(".weight"));
        holds(state, key) && weights.all(|entry| entry.name.starts_with(&format!("{key}.")))
    };
    while let Some(key) = MODEL_KEYS.iter().find(|key| holds_all(state, key)) {
        // A module's `net` may have buffers beside it, which must not be lost without a word.
        let beside =
            state.0.iter().filter(|entry| !entry.name.contains('.') && !entry.shape.is_empty());
        if !key.contains("state") && beside.count() > 0 {
            break;
        }
        descend(state, key);
    }
    let is_bookkeeping = |entry: &Entry| {
        entry.name.contains(".state.") || (entry.shape.is_empty() && entry.name.contains("loss"))
    };
    state.0.retain(|entry| !is_bookkeeping(entry));
    Ok(())
}
