//! A fitted network, with what it needs to score rows, to draw new ones and to be trained further.

use super::anomaly::Detector;
use super::{ForeignKey, generate};
use crate::data::Dataset;
use crate::nn::objective::ObjectiveSettings;
use crate::nn::{ModelSettings, Network};
use crate::train::OptimizerState;
use anyhow::{Context, Result};

/// A network that encodes and decodes rows. PCA and LDA are networks too, of one layer each way.
#[derive(Clone)]
pub struct EncoderDecoder {
    /// The layers, their weights, and the preprocessing around them.
    pub network: Network,
    /// The `model` settings that its layers were built from, if it was trained here.
    pub layer_settings: Option<ModelSettings>,
    /// What it was trained for, as `config.yaml` records it.
    pub objective: ObjectiveSettings,
    /// Gives the anomaly scores. An imported model has none.
    pub detector: Option<Detector>,
    /// Typical codes, which a contractive model samples near.
    pub prototypes: Vec<Vec<f32>>,
    /// The state dict of the module that it was imported from. Empty if there is none.
    pub foreign_keys: Vec<ForeignKey>,
    /// The optimiser's state, if the weights are those of its last step. It is not saved.
    pub optimizer_state: Option<OptimizerState>,
}

impl EncoderDecoder {
    pub(crate) fn new(network: Network, objective: ObjectiveSettings) -> Self {
        Self {
            network,
            layer_settings: None,
            objective,
            detector: None,
            prototypes: Vec::new(),
            foreign_keys: Vec::new(),
            optimizer_state: None,
        }
    }

    /// Whether it was trained elsewhere, and has seen no rows here.
    pub(crate) fn is_imported(&self) -> bool {
        self.detector.is_none()
    }

    /// Finds the prototypes of `rows`, if it is contractive.
    pub(crate) fn fit_prototypes(&mut self, data: &Dataset, rows: &[usize]) -> Result<()> {
        if self.objective.contraction > 0.0 {
            self.prototypes = generate::prototypes(&self.network, data, rows)?;
        }
        Ok(())
    }

    pub(super) fn fitted_detector(&self) -> Result<&Detector> {
        self.detector.as_ref().context(
            "an imported model has not seen normal rows; judge it first, and use the model that this gives",
        )
    }
}
