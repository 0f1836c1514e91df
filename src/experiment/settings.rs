//! The one schema of settings.

use super::Recipe;
use crate::anomaly::{self, ScoreSettings};
use crate::auto::Auto;
use crate::data::{DataSettings, Share};
use crate::eval::{ProbeSettings, VerdictSettings};
use crate::model::Method;
use crate::net::ModelSettings;
use crate::text::require;
use crate::train::{Optimizer, TrainSettings};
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
    /// The folder of a model to go on training. The caller loads it, for [`super::Fitting::from`].
    pub from: Option<PathBuf>,
    pub data: DataSettings,
    pub model: ModelSettings,
    pub train: TrainSettings,
    pub verdict: VerdictSettings,
    pub score: ScoreSettings,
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
        let Self { data, model, train, verdict, .. } = self;
        let narrowest = model.hidden.get().and_then(|widths| widths.into_iter().min());
        let smallest_side = data.resize.get().map(|[height, width]| height.min(width) as usize);
        for (key, count) in [
            ("threads", self.threads.get()),
            ("data.resize", smallest_side),
            ("data.window", data.window),
            ("model.dim", model.dim.get()),
            ("model.hidden", narrowest),
            ("train.batch_size", train.batch_size.get()),
            ("probe.hidden", self.probe.iter().flat_map(|probe| &probe.hidden).copied().min()),
            ("probe.batch_size", self.probe.as_ref().map(|probe| probe.batch_size)),
        ] {
            require!(count != Some(0), "{key} is 0; it must be at least 1");
        }
        for (key, value) in [
            ("train.lr", train.lr.get().unwrap_or(0.0)),
            ("train.weight_decay", train.weight_decay),
        ] {
            require!(
                value.is_finite() && value >= 0.0,
                "{key} is {value}; it must be finite, and 0 or more"
            );
        }
        let fraction = |share: Auto<Share>| {
            if let Auto::Is(Share::Fraction(fraction)) = share { fraction } else { 0.0 }
        };
        for (key, value) in [
            ("data.validation", fraction(data.validation)),
            ("verdict.holdout", fraction(verdict.holdout)),
            ("train.momentum", train.momentum),
            ("train.warmup", train.warmup),
        ] {
            require!(
                (0.0..1.0).contains(&value),
                "{key} is {value}; a fraction must be at least 0 and below 1"
            );
        }
        require!(
            train.momentum == 0.0 || train.optimizer == Optimizer::Sgd,
            "train.momentum applies only to the optimizer sgd"
        );
        let folds = verdict.folds.get().unwrap_or(0);
        require!(
            folds != 1 && folds <= MAX_FOLDS,
            "verdict.folds is {folds}; it must be 0, or from 2 to {MAX_FOLDS}"
        );
        anomaly::check_false_alarm(self.score.false_alarm)
    }

    /// A file that gives these settings again, in PyYAML too.
    pub fn to_yaml(&self) -> Result<String> {
        // YAML 1.1 takes `1e-7` for text, and `1.0e-7` for a number.
        let with_point = |line: &str| match line.rsplit_once(": ").zip(line.rsplit_once("e-")) {
            Some(((_, value), (start, power)))
                if value.parse::<f64>().is_ok() && !value.contains('.') =>
            {
                format!("{start}.0e-{power}\n")
            }
            _ => format!("{line}\n"),
        };
        Ok(serde_yaml::to_string(self)?.lines().map(with_point).collect())
    }
}
