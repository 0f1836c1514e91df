//! A fitted model of any method.

use super::anomaly::{self, Culprit, Detector, ScoreSettings, Scores, Threshold};
use super::encoder_decoder::EncoderDecoder;
use super::generate;
use super::method::Method;
use crate::data::{DataSettings, Dataset, Scale, Schema, Values, collect_in_chunks};
use crate::methods::words::WordVectors;
use crate::methods::{Moments, NeighborMap, Placement};
use crate::nn::{Network, Preprocess};
use crate::train::Device;
use crate::util::text::WrongCall;
use crate::util::unwind;
use anyhow::{Result, bail};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

/// A fitted model. It takes and gives the data's own units, and its results keep the rows' order,
/// ids and labels.
///
/// `model.method` says which [`Method`] it is of.
#[derive(Clone)]
#[non_exhaustive]
pub enum Model {
    /// A trained or an imported network.
    Autoencoder(EncoderDecoder),
    /// PCA, also where a fit has kept it because the network was no better.
    Pca(EncoderDecoder),
    /// LDA, with the linear decoder that has the least error.
    Lda(EncoderDecoder),
    /// LLE or Isomap. It places a new row among its training rows, and cannot decode.
    NeighborMap(Arc<NeighborMap>),
    /// Word vectors from skip-gram.
    SkipGram(WordVectors),
    /// Word vectors from CBOW.
    Cbow(WordVectors),
}

/// What a [`Model`] dereferences to. That makes `model.method` a field that can be read, follows
/// from the variant, and cannot be set.
pub struct ModelKind {
    /// What the weights are. A fit that keeps PCA gives [`Method::Pca`].
    pub method: Method,
}

impl Deref for Model {
    type Target = ModelKind;

    fn deref(&self) -> &ModelKind {
        match self {
            Self::Autoencoder(_) => &ModelKind { method: Method::Autoencoder },
            Self::Pca(_) => &ModelKind { method: Method::Pca },
            Self::Lda(_) => &ModelKind { method: Method::Lda },
            Self::NeighborMap(map) => match map.placement {
                Placement::Lle(_) => &ModelKind { method: Method::Lle },
                Placement::Isomap(_) => &ModelKind { method: Method::Isomap },
            },
            Self::SkipGram(_) => &ModelKind { method: Method::SkipGram },
            Self::Cbow(_) => &ModelKind { method: Method::Cbow },
        }
    }
}

impl Model {
    /// The number of codes a row.
    pub fn dim(&self) -> usize {
        match self {
            Self::Autoencoder(model) | Self::Pca(model) | Self::Lda(model) => model.network.dim(),
            Self::NeighborMap(map) => map.dim(),
            Self::SkipGram(words) | Self::Cbow(words) => words.dim(),
        }
    }

    /// Reads rows for this model from a file. A table's columns are found by name.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Dataset<'static>> {
        Dataset::load_for(path, &DataSettings::default(), self.schema()?)
    }

    /// Turns rows into codes.
    pub fn encode(&self, data: &Dataset) -> Result<Dataset<'static>> {
        let codes = match self {
            Self::NeighborMap(map) => map.encode(data)?.into(),
            _ => self.with_network(|network| {
                let encode = |rows: &[usize]| network.encode(data, rows);
                collect_in_chunks(&data.rows.all(), self.dim(), data.rows.is_mapped(), encode)
            })?,
        };
        data.derive(Values::F32(codes), self.code_schema())
    }

    /// The same on a `device`. A neighbour map has no network, and encodes on the CPU.
    pub fn encode_on(&self, device: Device, data: &Dataset) -> Result<Dataset<'static>> {
        if device == Device::Cpu || matches!(self, Self::NeighborMap(_)) {
            return self.encode(data);
        }
        device.open()?;
        let codes = self.with_network(|network| {
            let encode = |rows: &[usize]| network.encode_on_gpu(data, rows);
            collect_in_chunks(&data.rows.all(), self.dim(), data.rows.is_mapped(), encode)
        })?;
        data.derive(Values::F32(codes), self.code_schema())
    }

    /// Turns codes into rows of the fitted shape, or into the nearest words.
    pub fn decode(&self, codes: &Dataset) -> Result<Dataset<'static>> {
        if let Some(words) = self.word_vectors() {
            return words.decode(codes);
        }
        let rows = self.with_network(|network| network.decode(codes, codes.rows.is_mapped()))?;
        codes.derive(rows, self.schema()?.clone())
    }

    /// Sends rows through their codes, which fills their missing cells. They keep their shape.
    pub fn reconstruct(&self, data: &Dataset) -> Result<Dataset<'static>> {
        self.with_network(|network| {
            let rebuild = |rows: &[usize]| network.rebuild(network.encode(data, rows)?);
            if let Some(series) = data.merge_windows(rebuild)? {
                return Ok(series);
            }
            let schema = Schema { shape: data.schema.shape.clone(), ..self.schema()?.clone() };
            data.derive(network.decode(&self.encode(data)?, data.rows.is_mapped())?, schema)
        })
    }

    /// Draws `count` new rows. A contractive model can make them `near` given ones, which it takes
    /// in turn.
    pub fn sample(
        &self,
        count: usize,
        seed: u64,
        near: Option<&Dataset>,
    ) -> Result<Dataset<'static>> {
        let EncoderDecoder { objective, prototypes, .. } = self.encoder_decoder()?;
        let codes = self.with_network(|network| {
            generate::codes(network, objective, prototypes, near, count, seed)
        })?;
        self.decode(&Dataset::new(Values::F32(codes.into()), &[count, self.dim()])?)
    }

    /// The squared error, summed over a row and averaged over the rows.
    pub fn error(&self, data: &Dataset) -> Result<f64> {
        let errors = self.with_network(|network| network.errors(data, &data.rows.all()))?;
        Ok(errors.iter().sum::<f64>() / data.rows.count() as f64)
    }

    /// How anomalous each row is. `false_alarm` overrides the rate that the model was fitted with.
    pub fn score(&self, data: &Dataset, false_alarm: Option<f64>) -> Result<Scores> {
        let detector = self.encoder_decoder()?.fitted_detector()?;
        self.with_network(|network| detector.judge(network, data, false_alarm))
    }

    /// For each of `rows`, the columns that most raise its score.
    pub fn blame(&self, data: &Dataset, rows: &[usize]) -> Result<Vec<Vec<Culprit>>> {
        let detector = self.encoder_decoder()?.fitted_detector()?;
        self.with_network(|network| anomaly::blame(detector, network, data, rows))
    }

    /// The score above which a row is flagged, at the model's own false-alarm rate. It is `None` if
    /// the fit had no unseen rows to set one.
    pub fn threshold(&self) -> Option<Threshold> {
        self.encoder_decoder().ok()?.detector.as_ref()?.threshold(None)
    }

    /// The columns and the shape of the rows that it takes.
    pub fn schema(&self) -> Result<&Schema> {
        Ok(&self.preprocess()?.schema)
    }

    /// The columns of its codes: `code_1`, `code_2` and so on, beside the ids and the label.
    pub fn code_schema(&self) -> Schema {
        let codes = Schema::of_codes(self.dim());
        match self.schema() {
            Ok(rows) => Schema { ids: rows.ids.clone(), label: rows.label.clone(), ..codes },
            Err(_) => codes,
        }
    }

    /// Fails for a model that cannot rebuild rows, with the reason.
    #[doc(hidden)]
    pub fn encoder_decoder(&self) -> Result<&EncoderDecoder> {
        let reason = match self {
            Self::Autoencoder(model) | Self::Pca(model) | Self::Lda(model) => return Ok(model),
            Self::NeighborMap(_) => format!(
                "{} is no network: it only encodes, and cannot be decoded, scored, exported or trained further",
                self.method.name()
            ),
            Self::SkipGram(_) | Self::Cbow(_) => {
                "word vectors encode text and decode to words; they take no rows of numbers, and cannot be scored or trained further".into()
            }
        };
        bail!(WrongCall(reason))
    }

    #[doc(hidden)]
    pub fn word_vectors(&self) -> Option<&WordVectors> {
        match self {
            Self::SkipGram(words) | Self::Cbow(words) => Some(words),
            _ => None,
        }
    }

    /// PCA from merged `moments`. A `sample` of their rows sets the scale of the anomaly scores.
    #[doc(hidden)]
    pub fn of_moments(
        moments: &Moments,
        sample: &Dataset,
        scale: Scale,
        dim: usize,
    ) -> Result<Self> {
        let network = moments.pca(&sample.schema, scale, dim)?.network()?;
        let settings = ScoreSettings::default();
        let detector = Some(Detector::fit(&network, sample, &sample.rows.all(), &settings)?);
        Ok(Self::Pca(EncoderDecoder {
            detector,
            ..EncoderDecoder::new(network, Default::default())
        }))
    }

    pub(crate) fn preprocess(&self) -> Result<&Preprocess> {
        match self {
            Self::NeighborMap(map) => Ok(&map.preprocess),
            _ => Ok(self.encoder_decoder()?.network.preprocess()),
        }
    }

    /// Makes a model that has just been fitted refuse missing cells.
    pub(crate) fn refuse_gaps(&mut self) {
        match self {
            Self::Autoencoder(model) | Self::Pca(model) | Self::Lda(model) => {
                model.network = model.network.clone().without_fill();
            }
            Self::NeighborMap(map) => {
                if let Some(map) = Arc::get_mut(map) {
                    map.preprocess.fill = None;
                }
            }
            Self::SkipGram(_) | Self::Cbow(_) => {}
        }
    }

    /// Some layers run on libtorch, whose errors arrive as panics. Here they become errors again.
    fn with_network<T>(&self, job: impl FnOnce(&Network) -> Result<T>) -> Result<T> {
        let network = &self.encoder_decoder()?.network;
        unwind::catch(|| job(network))
    }
}
