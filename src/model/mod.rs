//! A fitted model, and what it does with rows.

pub mod anomaly;
pub(crate) mod generate;

use crate::data::{DataSettings, Dataset, Scale, Schema, Values, collect_in_chunks};
use crate::methods::words::WordVectors;
use crate::methods::{Moments, NeighborMap};
use crate::model::anomaly::{Culprit, Detector, Scores, Threshold};
use crate::nn::objective::ObjectiveSettings;
use crate::nn::{ModelSettings, Network, Preprocess};
use crate::train::Momentum;
use crate::util::text::WrongCall;
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    #[default]
    Autoencoder,
    Pca,
    Lda,
    Lle,
    Isomap,
    SkipGram,
    Cbow,
}

impl Method {
    /// In a sentence.
    pub fn name(self) -> &'static str {
        match self {
            Self::Autoencoder => "autoencoder",
            Self::Pca => "PCA",
            Self::Lda => "LDA",
            Self::Lle => "LLE",
            Self::Isomap => "Isomap",
            Self::SkipGram => "skip-gram",
            Self::Cbow => "CBOW",
        }
    }

    pub fn is_of_words(self) -> bool {
        matches!(self, Self::SkipGram | Self::Cbow)
    }
}

/// Takes and gives the data's own units. Results keep the rows' order, ids and labels.
#[derive(Clone)]
pub struct Model {
    /// What the weights are. A fit that keeps PCA gives [`Method::Pca`].
    pub method: Method,
    pub body: Body,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a model has one")]
pub enum Body {
    Codec(Codec),
    Neighbors(Arc<NeighborMap>),
    Words(WordVectors),
}

/// A network that encodes and decodes rows.
#[derive(Clone)]
pub struct Codec {
    pub network: Network,
    /// The settings that its layers were built from, if it was fitted here.
    pub design: Option<ModelSettings>,
    /// What it was trained for.
    pub objective: ObjectiveSettings,
    /// An imported model has none.
    pub detector: Option<Detector>,
    /// Typical codes, which a contractive model samples near.
    pub prototypes: Vec<Vec<f32>>,
    /// Where the weights are those of the last step. It is not saved.
    pub momentum: Option<Momentum>,
}

impl Codec {
    pub fn new(network: Network, objective: ObjectiveSettings) -> Self {
        Self {
            network,
            design: None,
            objective,
            detector: None,
            prototypes: Vec::new(),
            momentum: None,
        }
    }

    /// With the prototypes of `rows`, if it is contractive.
    pub(crate) fn with_prototypes(mut self, data: &Dataset, rows: &[usize]) -> Result<Self> {
        if self.objective.contraction > 0.0 {
            self.prototypes = generate::prototypes(&self.network, data, rows)?;
        }
        Ok(self)
    }

    fn fitted_detector(&self) -> Result<&Detector> {
        let advice = "an imported model has not seen normal rows; fit --from it first, with --set train.epochs=0 to keep its weights, and unseen rows as --test";
        self.detector.as_ref().context(advice)
    }
}

impl Model {
    /// PCA from merged `moments`. A `sample` of their rows sets the scale of the anomaly scores.
    pub fn of_moments(
        moments: &Moments,
        sample: &Dataset,
        scale: Scale,
        dim: usize,
    ) -> Result<Self> {
        let network = moments.pca(&sample.schema, scale, dim)?.network()?;
        let detector = Detector::fit(&network, sample, &sample.rows.all(), &Default::default())?;
        let codec = Codec { detector: Some(detector), ..Codec::new(network, Default::default()) };
        Ok(Self { method: Method::Pca, body: Body::Codec(codec) })
    }

    /// Fails for a model that cannot rebuild rows, with the reason.
    pub fn codec(&self) -> Result<&Codec> {
        match &self.body {
            Body::Codec(codec) => Ok(codec),
            Body::Neighbors(_) => bail!(WrongCall(format!("{} is no network: it only encodes, and cannot be decoded, scored, exported or trained further", self.method.name()))),
            Body::Words(_) => bail!(WrongCall("word vectors encode text and decode to words; they take no rows of numbers, and cannot be scored or trained further".into())),
        }
    }

    /// Of the rows that it takes.
    pub fn schema(&self) -> Result<&Schema> {
        Ok(&self.preprocess()?.schema)
    }

    pub fn preprocess(&self) -> Result<&Preprocess> {
        match &self.body {
            Body::Neighbors(map) => Ok(&map.preprocess),
            Body::Codec(_) | Body::Words(_) => Ok(self.codec()?.network.preprocess()),
        }
    }

    /// The number of codes a row.
    pub fn dim(&self) -> usize {
        match &self.body {
            Body::Codec(codec) => codec.network.dim(),
            Body::Neighbors(map) => map.dim(),
            Body::Words(words) => words.dim(),
        }
    }

    /// Codes are the columns `code_1`, `code_2`, ...
    pub fn code_schema(&self) -> Schema {
        let (ids, label) = self
            .schema()
            .map_or_else(|_| Default::default(), |it| (it.ids.clone(), it.label.clone()));
        Schema { ids, label, ..Schema::of_codes(self.dim()) }
    }

    /// Reads rows for this model. A table's columns are found by name.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Dataset<'static>> {
        Dataset::load_for(path, &DataSettings::default(), self.schema()?)
    }

    /// Rows to codes.
    pub fn encode(&self, data: &Dataset) -> Result<Dataset<'static>> {
        let codes = match &self.body {
            Body::Neighbors(map) => map.encode(data)?.into(),
            Body::Codec(_) | Body::Words(_) => {
                let (network, rows) = (&self.codec()?.network, &data.rows);
                collect_in_chunks(&rows.all(), self.dim(), rows.is_mapped(), |it| {
                    network.encode(data, it)
                })?
            }
        };
        data.derive(Values::F32(codes), self.code_schema())
    }

    /// Codes to rows in the fitted shape, or to the nearest words.
    pub fn decode(&self, codes: &Dataset) -> Result<Dataset<'static>> {
        if let Body::Words(words) = &self.body {
            return words.decode(codes);
        }
        codes.derive(
            self.codec()?.network.decode(codes, codes.rows.is_mapped())?,
            self.schema()?.clone(),
        )
    }

    /// Rows through their codes, in the shape that they were given in. Fills missing cells.
    pub fn reconstruct(&self, data: &Dataset) -> Result<Dataset<'static>> {
        let network = &self.codec()?.network;
        if let Some(series) =
            data.merge_windows(|rows| network.rebuild(network.encode(data, rows)?))?
        {
            return Ok(series);
        }
        let schema = Schema { shape: data.schema.shape.clone(), ..self.schema()?.clone() };
        data.derive(network.decode(&self.encode(data)?, data.rows.is_mapped())?, schema)
    }

    /// `count` new rows. A contractive model can make them `near` given ones, which it takes in turn.
    pub fn sample(
        &self,
        count: usize,
        seed: u64,
        near: Option<&Dataset>,
    ) -> Result<Dataset<'static>> {
        let Codec { network, objective, prototypes, .. } = self.codec()?;
        let codes = generate::codes(network, objective, prototypes, near, count, seed)?;
        self.decode(&Dataset::new(Values::F32(codes.into()), &[count, self.dim()])?)
    }

    /// The squared error, summed over a row and averaged over the rows.
    pub fn error(&self, data: &Dataset) -> Result<f64> {
        Ok(self.codec()?.network.errors(data, &data.rows.all())?.iter().sum::<f64>()
            / data.rows.count() as f64)
    }

    /// How anomalous each row is. `false_alarm` overrides the rate that the model was fitted with.
    pub fn score(&self, data: &Dataset, false_alarm: Option<f64>) -> Result<Scores> {
        let codec = self.codec()?;
        codec.fitted_detector()?.judge(&codec.network, data, false_alarm)
    }

    /// For each of `rows`, the columns that most raise its score.
    pub fn blame(&self, data: &Dataset, rows: &[usize]) -> Result<Vec<Vec<Culprit>>> {
        let codec = self.codec()?;
        anomaly::blame(codec.fitted_detector()?, &codec.network, data, rows)
    }

    /// At the model's own false-alarm rate. `None` if no unseen rows have set one.
    pub fn threshold(&self) -> Option<Threshold> {
        self.codec().ok()?.detector.as_ref()?.threshold(None)
    }
}
