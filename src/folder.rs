//! Model folders. `model.json` and `weights.safetensors` are the model; the rest is made from them
//! or records the run.

use crate::anomaly::Detector;
use crate::data::{Framing, MAX_FEATURES, Schema};
use crate::files::{self, same_file};
use crate::interop::{self, Portable, State};
use crate::model::{Body, Codec, Method, Model};
use crate::net::{ModelSettings, Plan};
use crate::objective::ObjectiveSettings;
use crate::words::Vocabulary;
use anyhow::{Context, Result, bail, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
const DESCRIPTION: &str = "model.json";
const WEIGHTS: &str = "weights.safetensors";
/// The files that are made from the model.
const DERIVED: [&str; 3] = ["model.pt", "model.py", "vectors.txt"];
/// The files that record a run.
pub const RECORDS: [&str; 5] =
    ["config.yaml", "codes.npy", "codes.csv", "history.csv", "metrics.json"];

/// The report, and its figures.
const REPORT: [&str; 5] =
    ["report.html", "learning-curve.svg", "map.svg", "reconstructions.png", "weights.png"];

/// Every name that a folder of ours may hold.
fn names() -> impl Iterator<Item = &'static str> {
    [DESCRIPTION, WEIGHTS].into_iter().chain(DERIVED).chain(RECORDS).chain(REPORT)
}

/// The start of `model.json`, which every format version keeps.
#[derive(Serialize, Deserialize)]
struct Stamp {
    format_version: u32,
    /// The files that were written with it.
    files: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Description<T> {
    #[serde(flatten)]
    stamp: Stamp,
    method: Method,
    #[serde(flatten)]
    body: T,
}

#[derive(Serialize, Deserialize)]
struct OfCodec {
    layers: Plan,
    data: Schema,
    /// The buffers in the weights file that shift, scale, fill and clamp.
    preprocessing: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    design: Option<ModelSettings>,
    #[serde(default)]
    objective: ObjectiveSettings,
    detector: Option<Detector>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    prototypes: Vec<Vec<f32>>,
}

#[derive(Serialize, Deserialize)]
struct OfWords {
    layers: Plan,
    vocabulary: Vocabulary,
}

#[derive(Serialize, Deserialize)]
struct OfNeighbors {
    data: Schema,
    neighbors: usize,
}

fn buffer_names(codec: &Codec) -> Vec<String> {
    codec.network.preprocess().buffers().into_iter().map(|(name, _)| name.to_owned()).collect()
}

fn check_schema(schema: &Schema) -> Result<()> {
    let width = schema.shape.iter().fold(1_usize, |width, &size| width.saturating_mul(size));
    let listed = [schema.columns.len(), schema.ranges.len()];
    let consistent = listed == [0, 0]
        || listed == [0, 1]
        || (listed[0] == width && [0, width].contains(&listed[1]));
    let framed = match &schema.framing {
        Some(Framing::Series { step }) => {
            step.framing.is_none()
                && check_schema(step).is_ok()
                && schema.shape.get(1..) == Some(&[step.width()])
        }
        Some(Framing::Speech { .. }) => schema.shape.len() == 2,
        None => true,
    };
    ensure!(
        (1..=MAX_FEATURES).contains(&width) && consistent && framed,
        "the columns do not fit the shape {:?}",
        schema.shape
    );
    Ok(())
}

impl OfCodec {
    fn with_weights(self, state: State) -> Result<Codec> {
        let Self { layers, data, preprocessing, design, objective, detector, prototypes } = self;
        let plan = check_schema(&data).and_then(|()| layers.checked()).context(DESCRIPTION)?;
        detector.iter().try_for_each(|detector| detector.check(plan.dim())).context(DESCRIPTION)?;
        ensure!(
            prototypes.iter().all(|code| code.len() == plan.dim()),
            "{DESCRIPTION}: a prototype does not have {} codes",
            plan.dim()
        );
        let codec = Codec {
            design,
            detector,
            prototypes,
            ..Codec::new(state.into_network(data, plan).context(WEIGHTS)?, objective)
        };
        ensure!(
            buffer_names(&codec) == preprocessing,
            "{WEIGHTS} has the buffers {:?}, and should have {preprocessing:?}",
            buffer_names(&codec)
        );
        Ok(codec)
    }
}

impl Model {
    fn describe(&self, files: Vec<String>) -> Result<String> {
        let (stamp, method) = (Stamp { format_version: FORMAT, files }, self.method);
        let text = match &self.body {
            Body::Codec(codec @ Codec { network, objective, detector, .. }) => {
                let body = OfCodec {
                    layers: network.plan().clone(),
                    data: network.preprocess().schema.clone(),
                    preprocessing: buffer_names(codec),
                    design: codec.design.clone(),
                    objective: objective.clone(),
                    detector: detector.clone(),
                    prototypes: codec.prototypes.clone(),
                };
                serde_json::to_string_pretty(&Description { stamp, method, body })
            }
            Body::Neighbors(map) => {
                let body =
                    OfNeighbors { data: map.preprocess.schema.clone(), neighbors: map.neighbors };
                serde_json::to_string_pretty(&Description { stamp, method, body })
            }
            Body::Words(words) => {
                let body = OfWords { layers: words.plan(), vocabulary: words.vocabulary.clone() };
                serde_json::to_string_pretty(&Description { stamp, method, body })
            }
        };
        Ok(text? + "\n")
    }

    /// The contents of `model.json` and of `weights.safetensors`.
    pub fn to_parts(&self) -> Result<(String, Vec<u8>)> {
        Ok((self.describe(Vec::new())?, self.tensors()?))
    }

    fn tensors(&self) -> Result<Vec<u8>> {
        match &self.body {
            Body::Neighbors(map) => State::of_map(map).to_safetensors(),
            Body::Codec(_) | Body::Words(_) => Portable::of(self)?.state.to_safetensors(),
        }
    }

    pub fn from_parts(description: &str, weights: &[u8]) -> Result<Self> {
        fn body<T: DeserializeOwned>(description: &str) -> Result<T> {
            serde_json::from_str(description).context(DESCRIPTION)
        }
        let version =
            serde_json::from_str::<Stamp>(description).context(DESCRIPTION)?.format_version;
        ensure!(
            version == FORMAT,
            "its format version is {version}, and this autoenc reads {FORMAT}; install a newer one"
        );
        let Description { method, .. } = body::<Description<IgnoredAny>>(description)?;
        let state = State::from_safetensors(weights).context(WEIGHTS)?;
        let body = match method {
            Method::Lle | Method::Isomap => {
                let OfNeighbors { data, neighbors } = body(description)?;
                check_schema(&data).context(DESCRIPTION)?;
                Body::Neighbors(
                    state
                        .into_map(data, neighbors, method == Method::Isomap)
                        .context(WEIGHTS)?
                        .into(),
                )
            }
            Method::Autoencoder | Method::Pca | Method::Lda => {
                Body::Codec(body::<OfCodec>(description)?.with_weights(state)?)
            }
            Method::SkipGram | Method::Cbow => Body::Words(
                state.into_words(body::<OfWords>(description)?.vocabulary).context(WEIGHTS)?,
            ),
        };
        Ok(Self { method, body })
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
        stamp.files.into_iter().filter(|name| names().any(|ours| ours == name)).collect()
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
        if let Some(name) = names().find(is_foreign) {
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
        files::replace_with(&aside(WEIGHTS), model.tensors()?)?;
        if let Ok(portable) = Portable::of(model) {
            files::replace_with(&aside("model.pt"), interop::torchscript(&portable)?)?;
            files::replace_with(&aside("model.py"), interop::python_module(&portable))?;
        }
        if let Body::Words(words) = &model.body {
            files::replace_with(&aside("vectors.txt"), words.to_text())?;
        }
        for (name, bytes) in
            records.iter().filter(|(name, _)| RECORDS.iter().chain(&REPORT).any(|it| it == name))
        {
            files::replace_with(&aside(name), bytes)?;
        }
        let is_written = |name: &String| name == DESCRIPTION || aside(name).exists();
        let written: Vec<_> = names().map(str::to_owned).filter(is_written).collect();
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
