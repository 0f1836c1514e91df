//! The `objective` section of the settings.

use crate::util::auto::Auto;
use serde::{Deserialize, Serialize};

/// The `objective` section of the settings: the loss, the noise and the penalties.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ObjectiveSettings {
    pub loss: Auto<Loss>,
    /// Of correntropy, in the units of the error.
    pub bandwidth: Auto<f64>,
    /// Draws each value anew as 0 or 1, with its own value as the chance of 1.
    pub binarize: bool,
    pub noise: Corruption,
    /// A deviation in the units of the error, or the share of the cells that are hit.
    pub noise_level: Auto<f64>,
    /// The share of the training images that are moved by a pixel, as input and as target.
    pub shift: Auto<f64>,
    /// The weight of the codes' L1 norm.
    pub l1: f64,
    /// The weight of the divergence of each code's mean from `sparsity`.
    pub kl: f64,
    pub sparsity: f64,
    /// The weight of the encoder's squared Jacobian.
    pub contraction: f64,
    /// The weight, for each feature, of the term that keeps the codes of near rows together.
    pub neighborhood: f64,
    /// How many rows count as near.
    pub neighbors: usize,
    /// About how far apart each code of two near rows lies.
    pub radius: f64,
    pub attraction: f64,
    pub latent: Latent,
    /// The weight of a variational model's divergence, or of an adversarial one's critic.
    pub prior_weight: Auto<f64>,
    /// The critic's hidden widths.
    pub critic: Vec<usize>,
}

impl Default for ObjectiveSettings {
    fn default() -> Self {
        Self {
            loss: Auto::Is(Loss::Squared),
            bandwidth: Auto::Auto,
            binarize: false,
            noise: Corruption::None,
            noise_level: Auto::Auto,
            shift: Auto::Is(0.0),
            l1: 0.0,
            kl: 0.0,
            sparsity: 0.05,
            contraction: 0.0,
            neighborhood: 0.0,
            neighbors: 10,
            radius: 1.0,
            attraction: 1.0,
            latent: Latent::Plain,
            prior_weight: Auto::Auto,
            critic: vec![128, 128],
        }
    }
}

/// The values of `objective.loss`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    Squared,
    CrossEntropy,
    Correntropy,
}

/// The values of `objective.noise`: what a denoising autoencoder does to its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Corruption {
    None,
    Gaussian,
    SaltAndPepper,
    Masking,
}

/// The values of `objective.latent`: whether the codes are held to a prior, and how.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Latent {
    Plain,
    Variational,
    Adversarial,
}
