//! Model folders. `model.json` and `weights.safetensors` are the model; the rest is made from them
//! or records the run.

use crate::anomaly::Detector;
use crate::data::{MAX_FEATURES, Schema};
use crate::files::{self, same_file};
use crate::interop::{self, State};
use crate::model::{Method, Model};
use crate::net::Plan;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
const DESCRIPTION: &str = "model.json";
const WEIGHTS: &str = "weights.safetensors";
/// Every name that a folder of ours may hold.
const NAMES: [&str; 9] = [
    DESCRIPTION,
    WEIGHTS,
    "model.pt",
    "model.py",
    "config.yaml",
    "codes.npy",
    "codes.csv",
    "history.csv",
    "metrics.json",
];

/// The start of `model.json`, which every format version keeps.
#[derive(Serialize, Deserialize)]
struct Stamp {
    format_version: u32,
    /// The files that were written with it.
    files: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Description {
    #[serde(flatten)]
    stamp: Stamp,
    method: Method,
    layers: Plan,
    data: Schema,
    /// The buffers in the weights file that shift, scale, fill and clamp.
    preprocessing: Vec<String>,
    detector: Option<Detector>,
}

impl Model {
    fn describe(&self, files: Vec<String>) -> Result<String> {
        let description = Description {
            stamp: Stamp { format_version: FORMAT, files },
            method: self.method,
            layers: self.network.plan().clone(),
            data: self.schema().clone(),
            preprocessing: self.buffer_names(),
            detector: self.detector.clone(),
        };
        Ok(serde_json::to_string_pretty(&description)? + "\n")
    }

    fn buffer_names(&self) -> Vec<String> {
        self.network.preprocess().buffers().into_iter().map(|(name, _)| name.to_owned()).collect()
    }

    /// The contents of `model.json` and of `weights.safetensors`.
    pub fn to_parts(&self) -> Result<(String, Vec<u8>)> {
        Ok((self.describe(Vec::new())?, State::of(&self.network).to_safetensors()?))
    }

    pub fn from_parts(description: &str, weights: &[u8]) -> Result<Self> {
        let version =
            serde_json::from_str::<Stamp>(description).context(DESCRIPTION)?.format_version;
        ensure!(
            version == FORMAT,
            "its format version is {version}, and this autoenc reads {FORMAT}; install a newer one"
        );
        let Description { method, layers, data, preprocessing, detector, .. } =
            serde_json::from_str(description).context(DESCRIPTION)?;
        let width = data.shape.iter().fold(1_usize, |width, &size| width.saturating_mul(size));
        let listed = [data.columns.len(), data.ranges.len()];
        let consistent = listed == [0, 0]
            || listed == [0, 1]
            || (listed[0] == width && [0, width].contains(&listed[1]));
        ensure!(
            (1..=MAX_FEATURES).contains(&width) && consistent,
            "{DESCRIPTION}: the columns do not fit the shape {:?}",
            data.shape
        );
        let plan = Plan::new(layers.inputs, layers.encoder, layers.decoder).context(DESCRIPTION)?;
        detector.iter().try_for_each(|detector| detector.check(plan.dim())).context(DESCRIPTION)?;
        let network = State::from_safetensors(weights)
            .and_then(|state| state.into_network(data, plan))
            .context(WEIGHTS)?;
        let model = Self { method, network, detector };
        ensure!(
            model.buffer_names() == preprocessing,
            "{WEIGHTS} has the buffers {:?}, and should have {preprocessing:?}",
            model.buffer_names()
        );
        Ok(model)
    }

    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let attempt = || {
            ensure!(is_model(folder), "not a model folder: there is no {DESCRIPTION} in it");
            let description = fs::read_to_string(folder.join(DESCRIPTION)).context(DESCRIPTION)?;
            Self::from_parts(&description, &fs::read(folder.join(WEIGHTS)).context(WEIGHTS)?)
        };
        attempt().with_context(|| folder.display().to_string())
    }

    /// Writes the model alone, with no record of its run, to a new or empty folder.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        Destination::claim(folder.as_ref(), false)?.write(self, &[])
    }
}

pub fn is_model(folder: &Path) -> bool {
    folder.join(DESCRIPTION).is_file()
}

/// The files in `folder` that we wrote.
pub fn own_files(folder: &Path) -> Vec<String> {
    let stamp = files::read_json::<Stamp>(&folder.join(DESCRIPTION));
    let ours = |stamp: Stamp| {
        stamp.files.into_iter().filter(|name| NAMES.contains(&name.as_str())).collect()
    };
    stamp.map_or(Vec::new(), ours)
}

/// A folder that a model may be written to.
pub struct Destination {
    path: PathBuf,
    force: bool,
}

impl Destination {
    /// Checks the folder before any work is done. `force` allows one that has files in it, but
    /// never replaces a file that we did not write.
    pub fn claim(path: &Path, force: bool) -> Result<Self> {
        let destination = Self { path: path.to_owned(), force };
        destination.check().map(|()| destination)
    }

    fn check(&self) -> Result<()> {
        let shown = self.path.display();
        if let Some(existing) = self.path.ancestors().find(|path| path.exists()) {
            ensure!(existing.is_dir(), "{} is a file, not a folder", existing.display());
        }
        let occupied = self.path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        ensure!(
            self.force || !occupied,
            "{shown} is not empty; give --force to replace the model in it"
        );
        let ours = own_files(&self.path);
        let is_foreign = |name: &&str| {
            self.path.join(name).symlink_metadata().is_ok() && !ours.iter().any(|own| own == name)
        };
        if let Some(name) = NAMES.into_iter().find(is_foreign) {
            bail!(
                "{shown} has a {name} that autoenc did not write; move it, or choose another --out"
            );
        }
        Ok(())
    }

    /// Refuses an input that is one of the files to be replaced.
    pub fn check_spares(&self, input: &Path) -> Result<()> {
        let is_input = |name: &String| same_file(&self.path.join(name), input);
        ensure!(
            !own_files(&self.path).iter().any(is_input),
            "--out {} would replace the input {}",
            self.path.display(),
            input.display()
        );
        Ok(())
    }

    /// `records` are the run's files, by name. Everything is written aside
    /// first, so that a failure leaves the old model as it was.
    pub fn write(&self, model: &Model, records: &[(String, Vec<u8>)]) -> Result<()> {
        self.check()?;
        let cannot = || format!("cannot write {}", self.path.display());
        fs::create_dir_all(&self.path).with_context(cannot)?;
        let staging = tempfile::Builder::new()
            .prefix(".autoenc")
            .tempdir_in(&self.path)
            .with_context(cannot)?;
        let aside = |name: &str| staging.path().join(name);
        files::replace_with(&aside(WEIGHTS), State::of(&model.network).to_safetensors()?)?;
        files::replace_with(&aside("model.pt"), interop::torchscript(&model.network)?)?;
        files::replace_with(&aside("model.py"), interop::python_module(&model.network))?;
        for (name, bytes) in records.iter().filter(|(name, _)| NAMES.contains(&name.as_str())) {
            files::replace_with(&aside(name), bytes)?;
        }
        let is_written = |name: &String| name == DESCRIPTION || aside(name).exists();
        let written: Vec<_> = NAMES.into_iter().map(str::to_owned).filter(is_written).collect();
        files::replace_with(&aside(DESCRIPTION), model.describe(written.clone())?)?;
        let stale = own_files(&self.path).into_iter().filter(|name| !written.contains(name));
        stale
            .map(|name| self.path.join(name))
            .filter(|path| path.exists())
            .try_for_each(fs::remove_file)
            .with_context(cannot)?;
        written
            .iter()
            .try_for_each(|name| fs::rename(aside(name), self.path.join(name)))
            .with_context(cannot)
    }
}
