//! The one schema of settings.

use super::Recipe;
use crate::data::{DataSettings, Share};
use crate::eval::{LikelihoodSettings, ProbeSettings, VerdictSettings};
use crate::methods::words::WordSettings;
use crate::model::Method;
use crate::model::anomaly::{self, ScoreSettings};
use crate::nn::objective::{Corruption, Latent, Loss, ObjectiveSettings};
use crate::nn::{Architecture, ModelSettings};
use crate::study::CompareSettings;
use crate::train::{Device, Optimizer, TrainSettings};
use crate::util::auto::Auto;
use crate::util::text::require;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

const MAX_FOLDS: usize = 100;

/// The default is the recipe `plain`. [`Settings::auto`] is what the command starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub method: Method,
    pub seed: u64,
    pub threads: Auto<usize>,
    /// The folder of a model to go on training. The caller loads it, for [`crate::fit::Fitting::from`].
    pub from: Option<PathBuf>,
    /// Whether a fit writes `report.html` and its figures. `auto` does.
    pub report: Auto<bool>,
    pub data: DataSettings,
    pub model: ModelSettings,
    pub objective: ObjectiveSettings,
    pub train: TrainSettings,
    pub verdict: VerdictSettings,
    pub score: ScoreSettings,
    pub likelihood: LikelihoodSettings,
    pub words: WordSettings,
    pub compare: CompareSettings,
    /// In an experiment, each run is probed if this is there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<ProbeSettings>,
}

impl Settings {
    /// The recipe `auto`, with `dim` codes.
    pub fn auto(dim: usize) -> Self {
        let mut settings = Recipe::load("auto")
            .and_then(|recipe| recipe.settings())
            .expect("the recipe is compiled in");
        settings.model.dim = Auto::Is(dim);
        settings
    }

    /// Refuses values that are out of range whatever the data.
    pub fn check(&self) -> Result<()> {
        let Self { data, model, objective, train, verdict, words, .. } = self;
        let least =
            |sizes: &Auto<Vec<usize>>| sizes.get().and_then(|sizes| sizes.into_iter().min());
        let smallest_side = data.resize.get().map(|[height, width]| height.min(width) as usize);
        for (key, count) in [
            ("threads", self.threads.get()),
            ("data.resize", smallest_side),
            ("data.window", data.window.and_then(|it| it.get())),
            ("model.dim", model.dim.get()),
            ("model.hidden", least(&model.hidden)),
            ("model.shape", least(&model.shape)),
            ("model.channels", least(&model.channels)),
            ("model.neighbors", model.neighbors.get()),
            ("model.kernel", Some(model.kernel)),
            ("model.stride", Some(model.stride)),
            ("objective.critic", objective.critic.iter().copied().min()),
            ("objective.neighbors", Some(objective.neighbors)),
            ("train.muon_block", Some(train.muon_block)),
            ("words.window", Some(words.window)),
            ("words.min_count", words.min_count.get()),
            ("train.batch_size", train.batch_size.get()),
            ("probe.hidden", self.probe.iter().flat_map(|probe| &probe.hidden).copied().min()),
            ("probe.batch_size", self.probe.as_ref().map(|probe| probe.batch_size)),
        ] {
            require!(count != Some(0), "{key} is 0; it must be at least 1");
        }
        for (key, value) in [
            ("train.lr", train.lr.get().unwrap_or(0.0)),
            ("train.weight_decay", train.weight_decay),
            ("objective.noise_level", objective.noise_level.get().unwrap_or(0.0)),
            ("objective.l1", objective.l1),
            ("objective.kl", objective.kl),
            ("objective.neighborhood", objective.neighborhood),
            ("objective.contraction", objective.contraction),
            ("words.subsample", words.subsample.get().unwrap_or(0.0)),
        ] {
            require!(
                value.is_finite() && value >= 0.0,
                "{key} is {value}; it must be finite, and 0 or more"
            );
        }
        for (key, value) in [
            ("model.expansion", model.expansion),
            ("model.overcomplete", model.overcomplete),
            ("objective.bandwidth", objective.bandwidth.get()),
            ("objective.sparsity", Some(objective.sparsity)),
            ("objective.radius", Some(objective.radius)),
            ("objective.attraction", Some(objective.attraction)),
            ("objective.prior_weight", objective.prior_weight.get()),
        ] {
            let value = value.unwrap_or(1.0);
            require!(
                value.is_finite() && value > 0.0,
                "{key} is {value}; it must be finite, and above 0"
            );
        }
        for (key, count, most) in [
            ("words.negatives", words.negatives, 1000),
            ("words.window", words.window, 1000),
            ("model.neighbors", model.neighbors.get().unwrap_or(0), 1000),
            ("objective.neighbors", objective.neighbors, 1000),
            ("likelihood.samples", self.likelihood.samples, 1_000_000),
        ] {
            require!(count <= most, "{key} is {count}; it must be at most {most}");
        }
        let hits = objective.noise_level.get().filter(|_| {
            objective.noise != Corruption::Gaussian && objective.noise != Corruption::None
        });
        let fraction = |share: Auto<Share>| {
            if let Auto::Is(Share::Fraction(fraction)) = share { fraction } else { 0.0 }
        };
        for (key, value) in [
            ("data.validation", fraction(data.validation)),
            ("verdict.holdout", fraction(verdict.holdout)),
            ("compare.holdout", fraction(Auto::Is(self.compare.holdout))),
            ("objective.noise_level", hits.unwrap_or(0.0)),
            ("objective.sparsity", objective.sparsity),
            ("objective.shift", objective.shift.get().unwrap_or(0.0)),
            ("train.momentum", train.momentum),
            ("train.warmup", train.warmup),
        ] {
            require!(
                (0.0..1.0).contains(&value),
                "{key} is {value}; a fraction must be at least 0 and below 1"
            );
        }
        let shrinkage = model.shrinkage.get().unwrap_or(0.0);
        require!(
            (0.0..=1.0).contains(&shrinkage),
            "model.shrinkage is {shrinkage}; it must be from 0 to 1"
        );
        self.check_combinations()?;
        let folds = verdict.folds.get().unwrap_or(0);
        require!(
            folds != 1 && folds <= MAX_FOLDS,
            "verdict.folds is {folds}; it must be 0, or from 2 to {MAX_FOLDS}"
        );
        anomaly::check_false_alarm(self.score.false_alarm)
    }

    /// Refuses a setting that another leaves without effect.
    fn check_combinations(&self) -> Result<()> {
        let Self { model, objective, train, .. } = self;
        let (plain, trained) = (ModelSettings::default(), self.method == Method::Autoencoder);
        let convolves = model.channels != Auto::Auto
            || (model.kernel, model.stride) != (plain.kernel, plain.stride);
        let (usual, muon_block) =
            (ObjectiveSettings::default(), TrainSettings::default().muon_block);
        let nearness = |it: &ObjectiveSettings| (it.neighbors, it.radius, it.attraction);
        for (given, key, met, need) in [
            (
                train.muon_block != muon_block,
                "train.muon_block",
                train.optimizer == Optimizer::Muon,
                "to the optimizer muon",
            ),
            (
                nearness(objective) != nearness(&usual),
                "objective.neighbors, radius or attraction",
                objective.neighborhood > 0.0,
                "with an objective.neighborhood",
            ),
            (
                train.momentum > 0.0,
                "train.momentum",
                train.optimizer == Optimizer::Sgd,
                "to the optimizer sgd",
            ),
            (
                objective.noise_level != Auto::Auto,
                "objective.noise_level",
                objective.noise != Corruption::None,
                "with an objective.noise",
            ),
            (
                objective.bandwidth != Auto::Auto,
                "objective.bandwidth",
                objective.loss == Auto::Is(Loss::Correntropy),
                "to the loss correntropy",
            ),
            (
                objective.prior_weight != Auto::Auto,
                "objective.prior_weight",
                objective.latent != Latent::Plain,
                "with an objective.latent",
            ),
            (
                train.patience.is_some(),
                "train.patience",
                objective.latent != Latent::Adversarial,
                "where an epoch is chosen, and an adversarial model keeps its last",
            ),
            (
                convolves,
                "model.channels, kernel or stride",
                model.architecture == Architecture::Convolutional,
                "to the architecture convolutional",
            ),
        ] {
            require!(!given || met || !trained, "{key} applies only {need}");
        }
        Ok(())
    }

    /// What decides the result of a run on the data with this `digest`. The machine is no part of it.
    pub fn given(&self, digest: &str) -> serde_json::Value {
        let mut own = Self { threads: Auto::Auto, ..self.clone() };
        own.train.device = Device::Cpu;
        let mut given = serde_json::json!(own);
        given["data digest"] = digest.into();
        given["autoenc's version"] = env!("CARGO_PKG_VERSION").into();
        given
    }

    /// A file that gives these settings again, in PyYAML too.
    pub fn to_yaml(&self) -> Result<String> {
        // By way of text, since `to_value` would widen an f32 of 0.1 to 0.10000000149.
        let settings = serde_json::from_str(&serde_json::to_string(self)?)?;
        Ok(super::yaml::document(&settings))
    }
}
