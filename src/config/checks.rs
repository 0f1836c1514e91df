//! Refuses settings that cannot be right, whatever the data.

use super::settings::Settings;
use crate::data::Share;
use crate::model::{Method, anomaly};
use crate::nn::objective::{Corruption, Latent, Loss, ObjectiveSettings};
use crate::nn::{Architecture, ModelSettings};
use crate::train::{Optimizer, TrainSettings};
use crate::util::auto::Auto;
use crate::util::text::require;
use anyhow::Result;

const MAX_FOLDS: usize = 100;

/// A setting that has an effect only beside another.
struct Dependent {
    key: &'static str,
    is_set: bool,
    has_effect: bool,
    /// Completes "applies only".
    condition: &'static str,
}

impl Settings {
    /// Refuses a value that is out of range, and a setting that another leaves without effect.
    pub fn check(&self) -> Result<()> {
        self.check_counts()?;
        self.check_amounts()?;
        self.check_limits()?;
        self.check_fractions()?;
        if self.method == Method::Autoencoder {
            self.check_combinations()?;
        }
        let folds = self.verdict.folds.get().unwrap_or(0);
        require!(
            folds != 1 && folds <= MAX_FOLDS,
            "verdict.folds is {folds}; it must be 0, or from 2 to {MAX_FOLDS}"
        );
        anomaly::check_false_alarm(self.score.false_alarm)
    }

    fn check_counts(&self) -> Result<()> {
        let Self { data, model, objective, train, words, probe, .. } = self;
        let least = |sizes: &Auto<Vec<usize>>| sizes.get()?.into_iter().min();
        let smallest_side = data.resize.get().map(|[height, width]| height.min(width) as usize);
        for (key, count) in [
            ("threads", self.threads.get()),
            ("data.resize", smallest_side),
            ("data.window", data.window.and_then(|window| window.get())),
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
            ("probe.hidden", probe.iter().flat_map(|probe| &probe.hidden).copied().min()),
            ("probe.batch_size", probe.as_ref().map(|probe| probe.batch_size)),
        ] {
            require!(count != Some(0), "{key} is 0; it must be at least 1");
        }
        Ok(())
    }

    fn check_amounts(&self) -> Result<()> {
        let Self { model, objective, train, words, .. } = self;
        for (key, value) in [
            ("train.lr", train.lr.get()),
            ("train.weight_decay", Some(train.weight_decay)),
            ("objective.noise_level", objective.noise_level.get()),
            ("objective.l1", Some(objective.l1)),
            ("objective.kl", Some(objective.kl)),
            ("objective.neighborhood", Some(objective.neighborhood)),
            ("objective.contraction", Some(objective.contraction)),
            ("words.subsample", words.subsample.get()),
        ] {
            let Some(value) = value else { continue };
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
            let Some(value) = value else { continue };
            require!(
                value.is_finite() && value > 0.0,
                "{key} is {value}; it must be finite, and above 0"
            );
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<()> {
        for (key, count, most) in [
            ("words.negatives", self.words.negatives, 1000),
            ("words.window", self.words.window, 1000),
            ("model.neighbors", self.model.neighbors.get().unwrap_or(0), 1000),
            ("objective.neighbors", self.objective.neighbors, 1000),
            ("likelihood.samples", self.likelihood.samples, 1_000_000),
        ] {
            require!(count <= most, "{key} is {count}; it must be at most {most}");
        }
        Ok(())
    }

    fn check_fractions(&self) -> Result<()> {
        let Self { data, model, objective, train, verdict, compare, .. } = self;
        let fraction = |share: Option<Share>| match share? {
            Share::Fraction(fraction) => Some(fraction),
            Share::Rows(_) => None,
        };
        let corrupted_share = match objective.noise {
            Corruption::SaltAndPepper | Corruption::Masking => objective.noise_level.get(),
            Corruption::None | Corruption::Gaussian => None,
        };
        for (key, value) in [
            ("data.validation", fraction(data.validation.get())),
            ("verdict.holdout", fraction(verdict.holdout.get())),
            ("compare.holdout", fraction(Some(compare.holdout))),
            ("objective.noise_level", corrupted_share),
            ("objective.sparsity", Some(objective.sparsity)),
            ("objective.shift", objective.shift.get()),
            ("train.momentum", Some(train.momentum)),
            ("train.warmup", Some(train.warmup)),
        ] {
            let Some(value) = value else { continue };
            require!(
                (0.0..1.0).contains(&value),
                "{key} is {value}; a fraction must be at least 0 and below 1"
            );
        }
        if let Some(shrinkage) = model.shrinkage.get() {
            require!(
                (0.0..=1.0).contains(&shrinkage),
                "model.shrinkage is {shrinkage}; it must be from 0 to 1"
            );
        }
        Ok(())
    }

    fn check_combinations(&self) -> Result<()> {
        let Self { model, objective, train, .. } = self;
        let neighborhood_keys = |of: &ObjectiveSettings| (of.neighbors, of.radius, of.attraction);
        let convolution_keys = |of: &ModelSettings| (of.channels.clone(), of.kernel, of.stride);
        let dependents = [
            Dependent {
                key: "train.muon_block",
                is_set: train.muon_block != TrainSettings::default().muon_block,
                has_effect: train.optimizer == Optimizer::Muon,
                condition: "to the optimizer muon",
            },
            Dependent {
                key: "objective.neighbors, radius or attraction",
                is_set: neighborhood_keys(objective) != neighborhood_keys(&Default::default()),
                has_effect: objective.neighborhood > 0.0,
                condition: "with an objective.neighborhood",
            },
            Dependent {
                key: "train.momentum",
                is_set: train.momentum > 0.0,
                has_effect: train.optimizer == Optimizer::Sgd,
                condition: "to the optimizer sgd",
            },
            Dependent {
                key: "objective.noise_level",
                is_set: objective.noise_level != Auto::Auto,
                has_effect: objective.noise != Corruption::None,
                condition: "with an objective.noise",
            },
            Dependent {
                key: "objective.bandwidth",
                is_set: objective.bandwidth != Auto::Auto,
                has_effect: objective.loss == Auto::Is(Loss::Correntropy),
                condition: "to the loss correntropy",
            },
            Dependent {
                key: "objective.prior_weight",
                is_set: objective.prior_weight != Auto::Auto,
                has_effect: objective.latent != Latent::Plain,
                condition: "with an objective.latent",
            },
            Dependent {
                key: "train.patience",
                is_set: train.patience.is_some(),
                has_effect: objective.latent != Latent::Adversarial,
                condition: "where an epoch is chosen, and an adversarial model keeps its last",
            },
            Dependent {
                key: "model.channels, kernel or stride",
                is_set: convolution_keys(model) != convolution_keys(&Default::default()),
                has_effect: model.architecture == Architecture::Convolutional,
                condition: "to the architecture convolutional",
            },
        ];
        for Dependent { key, is_set, has_effect, condition } in dependents {
            require!(!is_set || has_effect, "{key} applies only {condition}");
        }
        Ok(())
    }
}
