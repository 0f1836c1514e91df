//! The one schema of settings.

use super::words::WordSettings;
use super::yaml;
use crate::data::{DataSettings, Share};
use crate::eval::{LikelihoodSettings, ProbeSettings};
use crate::model::Method;
use crate::model::anomaly::ScoreSettings;
use crate::nn::ModelSettings;
use crate::nn::objective::ObjectiveSettings;
use crate::train::{Device, TrainSettings};
use crate::util::auto::Auto;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What a fit is asked to do. It has the keys of `config.yaml`, many of which may be `auto`.
///
/// The default is the recipe `plain`. [`Settings::auto`] is what the command starts from, and a
/// [`Recipe`](crate::Recipe) sets any key by its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The kind of model to fit.
    pub method: Method,
    /// Decides the initial weights, the order of the batches, the splits and the noise.
    pub seed: u64,
    /// The threads to use. `auto` is all cores.
    pub threads: Auto<usize>,
    /// The folder of a model to go on training. The caller loads it, for
    /// [`Fitting::from`](crate::Fitting::from).
    pub from: Option<PathBuf>,
    /// Whether a fit writes `report.html` and its figures. `auto` does.
    pub report: Auto<bool>,
    /// How the rows are read, scaled and split.
    pub data: DataSettings,
    /// The number of codes, and the network's layers.
    pub model: ModelSettings,
    /// The loss, the noise and the penalties.
    pub objective: ObjectiveSettings,
    /// The optimiser, its schedule and its budget.
    pub train: TrainSettings,
    /// How the network is compared with PCA.
    pub verdict: VerdictSettings,
    /// The false-alarm rate of the anomaly scores.
    pub score: ScoreSettings,
    /// How a variational model's likelihood is estimated.
    pub likelihood: LikelihoodSettings,
    /// How word vectors are trained.
    pub words: WordSettings,
    /// What the command `compare` measures.
    pub compare: CompareSettings,
    /// A classifier on the codes. In a grid, each run is probed if this is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<ProbeSettings>,
}

impl Settings {
    /// What decides the result of a run on the data with this digest, so that a checkpoint or a
    /// finished run can be recognised. The threads and the device are no part of it.
    pub(crate) fn fingerprint(&self, data_digest: &str) -> serde_json::Value {
        let mut settings = Self { threads: Auto::Auto, ..self.clone() };
        settings.train.device = Device::Cpu;
        let mut fingerprint = serde_json::json!(settings);
        fingerprint["data digest"] = data_digest.into();
        fingerprint["autoenc's version"] = env!("CARGO_PKG_VERSION").into();
        fingerprint
    }

    /// A file that gives these settings again, in PyYAML too.
    pub fn to_yaml(&self) -> Result<String> {
        // They go by way of text, since `to_value` would widen an f32 of 0.1 to 0.10000000149.
        let settings = serde_json::from_str(&serde_json::to_string(self)?)?;
        Ok(yaml::document(&settings))
    }
}

/// The `verdict` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VerdictSettings {
    /// Rows that neither train the network nor choose its epoch.
    pub holdout: Auto<Share>,
    /// Repeats the whole fit this many times, and judges each row by the fit that left it out.
    pub folds: Auto<usize>,
    /// Whether PCA is kept unless the network wins.
    pub fallback: bool,
    /// Whether a PCA that is kept is fitted again on all rows.
    pub refit: Auto<bool>,
}

impl Default for VerdictSettings {
    fn default() -> Self {
        Self {
            holdout: Auto::Is(Share::Rows(0)),
            folds: Auto::Is(0),
            fallback: false,
            refit: Auto::Is(false),
        }
    }
}

/// The `compare` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CompareSettings {
    pub methods: Vec<Method>,
    /// The rows that the methods are measured on, where there are no test rows.
    pub holdout: Share,
    /// The neighbours that trustworthiness and continuity count.
    pub neighbors: Auto<usize>,
}

impl Default for CompareSettings {
    fn default() -> Self {
        let methods =
            vec![Method::Pca, Method::Autoencoder, Method::Lda, Method::Lle, Method::Isomap];
        Self { methods, holdout: Share::Fraction(0.2), neighbors: Auto::Auto }
    }
}
