//! Model folders. `model.json` and `weights.safetensors` are the model; the rest is made from them
//! or records the run.

mod destination;
mod sharing;

pub use destination::{CheckpointPolicy, Destination};
pub use sharing::{SHAREABLE_RECORDS, shareable};

use crate::data::{MAX_FEATURES, Schema, WindowKind};
use crate::exchange::{PortableModel, StateDict};
use crate::methods::words::Vocabulary;
use crate::model::anomaly::Detector;
use crate::model::{EncoderDecoder, ForeignKey, Method, Model};
use crate::nn::objective::ObjectiveSettings;
use crate::nn::{ModelSettings, Plan};
use crate::util::files;
use anyhow::{Context, Result, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};

/// Version 2 may hold sentinels, the id of several series, more of the detector, listed layers
/// and the keys of an imported module. Version 1
/// reads as a model that has none of those.
const FORMAT: u32 = 2;
const DESCRIPTION: &str = "model.json";
const WEIGHTS: &str = "weights.safetensors";
const METRICS: &str = "metrics.json";
/// The entry of `metrics.json` that holds the run's settings and a digest of its data.
const GIVEN: &str = "given";
/// Holds the files of a new model from when they are complete until they have all been moved up.
const READY: &str = ".autoenc-ready";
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    foreign_keys: Vec<ForeignKey>,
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

fn buffer_names(codec: &EncoderDecoder) -> Vec<String> {
    codec.network.preprocess().buffers().into_iter().map(|(name, _)| name.to_owned()).collect()
}

fn check_schema(schema: &Schema) -> Result<()> {
    let width = schema.shape.iter().fold(1_usize, |width, &size| width.saturating_mul(size));
    let listed = [schema.columns.len(), schema.ranges.len()];
    let consistent = listed == [0, 0]
        || listed == [0, 1]
        || (listed[0] == width && [0, width].contains(&listed[1]));
    let framed = match &schema.framing {
        Some(WindowKind::Series { step, .. }) => {
            step.framing.is_none()
                && check_schema(step).is_ok()
                && schema.shape.get(1..) == Some(&[step.width()])
        }
        Some(WindowKind::Speech { .. }) => schema.shape.len() == 2,
        None => true,
    };
    ensure!(
        (1..=MAX_FEATURES).contains(&width)
            && consistent
            && framed
            && schema.sentinels.iter().all(|sentinel| sentinel.column < width),
        "the columns do not fit the shape {:?}",
        schema.shape
    );
    Ok(())
}

impl OfCodec {
    fn with_weights(self, state: StateDict) -> Result<EncoderDecoder> {
        let Self {
            layers,
            data,
            preprocessing,
            design,
            objective,
            detector,
            prototypes,
            foreign_keys,
        } = self;
        let plan = check_schema(&data).and_then(|()| layers.checked()).context(DESCRIPTION)?;
        detector
            .iter()
            .try_for_each(|detector| detector.check(data.width(), plan.dim()))
            .context(DESCRIPTION)?;
        ensure!(
            prototypes.iter().all(|code| code.len() == plan.dim()),
            "{DESCRIPTION}: a prototype does not have {} codes",
            plan.dim()
        );
        let codec = EncoderDecoder {
            layer_settings: design,
            detector,
            prototypes,
            foreign_keys,
            ..EncoderDecoder::new(state.into_network(data, plan).context(WEIGHTS)?, objective)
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
        let stamp = Stamp { format_version: FORMAT, files };
        let method = self.method;
        let text = match self {
            Self::Autoencoder(codec) | Self::Pca(codec) | Self::Lda(codec) => {
                let EncoderDecoder { network, objective, detector, .. } = codec;
                let body = OfCodec {
                    layers: network.plan().clone(),
                    data: network.preprocess().schema.clone(),
                    preprocessing: buffer_names(codec),
                    design: codec.layer_settings.clone(),
                    objective: objective.clone(),
                    detector: detector.clone(),
                    prototypes: codec.prototypes.clone(),
                    foreign_keys: codec.foreign_keys.clone(),
                };
                serde_json::to_string_pretty(&Description { stamp, method, body })
            }
            Self::NeighborMap(map) => {
                let body =
                    OfNeighbors { data: map.preprocess.schema.clone(), neighbors: map.neighbors };
                serde_json::to_string_pretty(&Description { stamp, method, body })
            }
            Self::SkipGram(words) | Self::Cbow(words) => {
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
        match self {
            Self::NeighborMap(map) => StateDict::of_map(map).to_safetensors(),
            _ => PortableModel::of(self)?.state.to_safetensors(),
        }
    }

    /// The inverse of [`Self::to_parts`].
    pub fn from_parts(description: &str, weights: &[u8]) -> Result<Self> {
        fn body<T: DeserializeOwned>(description: &str) -> Result<T> {
            serde_json::from_str(description).context(DESCRIPTION)
        }
        let version =
            serde_json::from_str::<Stamp>(description).context(DESCRIPTION)?.format_version;
        ensure!(
            (1..=FORMAT).contains(&version),
            "its format version is {version}, and this autoenc reads 1 to {FORMAT}; install a newer one"
        );
        let Description { method, .. } = body::<Description<IgnoredAny>>(description)?;
        let state = StateDict::from_safetensors(weights).context(WEIGHTS)?;
        let network = |state| body::<OfCodec>(description)?.with_weights(state);
        let words = |state: StateDict| {
            state.into_words(body::<OfWords>(description)?.vocabulary).context(WEIGHTS)
        };
        Ok(match method {
            Method::Autoencoder => Self::Autoencoder(network(state)?),
            Method::Pca => Self::Pca(network(state)?),
            Method::Lda => Self::Lda(network(state)?),
            Method::Lle | Method::Isomap => {
                let OfNeighbors { data, neighbors } = body(description)?;
                check_schema(&data).context(DESCRIPTION)?;
                let map = state.into_map(data, neighbors, method == Method::Isomap);
                Self::NeighborMap(map.context(WEIGHTS)?.into())
            }
            Method::SkipGram => Self::SkipGram(words(state)?),
            Method::Cbow => Self::Cbow(words(state)?),
        })
    }

    /// Opens a model folder, whether the command, Python or Rust wrote it.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let attempt = || {
            ensure!(is_model(folder), "not a model folder: there is no {DESCRIPTION} in it");
            let description =
                fs::read_to_string(locate(folder, DESCRIPTION)).context(DESCRIPTION)?;
            Self::from_parts(&description, &fs::read(locate(folder, WEIGHTS)).context(WEIGHTS)?)
        };
        attempt().with_context(|| folder.display().to_string())
    }

    /// Writes the model alone, with no record of its run, to a new or empty folder.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        Destination::claim(folder.as_ref(), false)?.write(self, &[])
    }
}

/// A file of the model in `folder`, whose writer may have been killed as it moved them into place.
fn locate(folder: &Path, name: &str) -> PathBuf {
    let ready = folder.join(READY).join(name);
    if ready.exists() { ready } else { folder.join(name) }
}

/// Those of the files `names` that the model in `folder` has, each with its contents.
pub fn read_records(folder: &Path, names: &[&str]) -> Result<Vec<(String, Vec<u8>)>> {
    let mut records = Vec::new();
    for &name in names {
        let path = locate(folder, name);
        if path.exists() {
            let bytes = fs::read(&path).with_context(|| path.display().to_string())?;
            records.push((name.to_owned(), bytes));
        }
    }
    Ok(records)
}

pub fn is_model(folder: &Path) -> bool {
    locate(folder, DESCRIPTION).is_file()
}

/// The files in `folder` that we wrote.
pub fn own_files(folder: &Path) -> Vec<String> {
    let stamp = files::read_json::<Stamp>(&folder.join(DESCRIPTION));
    let ours = |stamp: Stamp| {
        stamp.files.into_iter().filter(|name| names().any(|ours| ours == name)).collect()
    };
    stamp.map_or(Vec::new(), ours)
}
