//! What a network is trained for: the `objective` settings, with a value in place of each `auto`.

use super::settings::{Corruption, Latent, Loss, ObjectiveSettings};

/// Each field means what it does in [`ObjectiveSettings`].
#[derive(Clone, Debug)]
pub struct ObjectiveSpec {
    pub loss: Loss,
    pub bandwidth: f64,
    pub binarize: bool,
    pub noise: Corruption,
    pub noise_level: f64,
    pub shift: f64,
    pub l1: f64,
    pub kl: f64,
    pub sparsity: f64,
    pub contraction: f64,
    pub neighborhood: f64,
    pub neighbors: usize,
    pub radius: f64,
    pub attraction: f64,
    pub latent: Latent,
    pub prior_weight: f64,
    pub critic: Vec<usize>,
}

/// A value for each key that may be `auto`. It applies only where the key is.
pub struct ObjectiveChoices {
    pub loss: Loss,
    pub bandwidth: f64,
    pub noise_level: f64,
    pub shift: f64,
    pub prior_weight: f64,
}

impl Default for ObjectiveChoices {
    /// The values that add nothing to the squared error, and rescale nothing.
    fn default() -> Self {
        Self {
            loss: Loss::Squared,
            bandwidth: 1.0,
            noise_level: 0.0,
            shift: 0.0,
            prior_weight: 1.0,
        }
    }
}

impl Default for ObjectiveSpec {
    /// The squared error and nothing else.
    fn default() -> Self {
        Self::new(&ObjectiveSettings::default(), ObjectiveChoices::default())
    }
}

impl ObjectiveSpec {
    pub fn new(settings: &ObjectiveSettings, choices: ObjectiveChoices) -> Self {
        Self {
            loss: settings.loss.get().unwrap_or(choices.loss),
            bandwidth: settings.bandwidth.get().unwrap_or(choices.bandwidth),
            binarize: settings.binarize,
            noise: settings.noise,
            noise_level: settings.noise_level.get().unwrap_or(choices.noise_level),
            shift: settings.shift.get().unwrap_or(choices.shift),
            l1: settings.l1,
            kl: settings.kl,
            sparsity: settings.sparsity,
            contraction: settings.contraction,
            neighborhood: settings.neighborhood,
            neighbors: settings.neighbors,
            radius: settings.radius,
            attraction: settings.attraction,
            latent: settings.latent,
            prior_weight: settings.prior_weight.get().unwrap_or(choices.prior_weight),
            critic: settings.critic.clone(),
        }
    }

    pub fn acts_on_codes(&self) -> bool {
        self.l1 + self.kl + self.contraction + self.neighborhood > 0.0
            || self.latent != Latent::Plain
    }

    /// Whether it is the squared error and nothing else.
    pub fn is_plain(&self) -> bool {
        self.loss == Loss::Squared && self.noise == Corruption::None && !self.acts_on_codes()
    }
}
