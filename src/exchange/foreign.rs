//! Makes a model of another program's layers and weights, and gives the weights back under its keys.

use super::state::{NamedTensor, StateDict};
use crate::data::{Precision, Schema};
use crate::model::{EncoderDecoder, ForeignKey, ForeignValues, Model};
use crate::nn::objective::{Latent, ObjectiveSettings};
use crate::nn::{Buffer, Layout, ModelSettings, Plan, Weights};
use crate::util::auto::Auto;
use crate::util::text;
use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ndarray::ArrayD;
use serde::Deserialize;
use serde_json::Value;

/// A network that was made elsewhere, as listed layers.
#[derive(Deserialize)]
pub struct ForeignNetwork {
    /// Of one row of the data.
    pub shape: Vec<usize>,
    /// Of one row as the first layer takes it: `shape`, or all of it flat.
    pub input_shape: Vec<usize>,
    /// As `model.encoder`.
    pub encoder: Vec<Value>,
    /// As `model.decoder`.
    pub decoder: Vec<Value>,
    /// Empty if its weights go back under our own keys.
    pub keys: Vec<ForeignKey>,
}

impl ForeignNetwork {
    /// `tensors` has one for each of the plan's parameters, in their order.
    pub fn into_model(self, tensors: Vec<NamedTensor>) -> Result<Model> {
        let Self { shape, input_shape, encoder, decoder, keys } = self;
        let layout = match input_shape[..] {
            [first, second] => Layout::Sequence { shape: [first, second] },
            [first, second, third] => {
                Layout::Image { shape: [first, second, third], channels_last: false }
            }
            _ => Layout::Flat,
        };
        let features = shape.iter().fold(1, |size: usize, &side| size.saturating_mul(side));
        let settings =
            ModelSettings { encoder, decoder, shape: Auto::Is(input_shape), ..Default::default() };
        let plan = settings.layer_lists().plan(features, layout)?;
        listed_model(Schema::of_array(shape, Precision::Float32), settings, plan, tensors, keys)
    }
}

/// The model of a `plan` that was built from the lists in `settings`. It scales nothing.
pub(super) fn listed_model(
    schema: Schema,
    settings: ModelSettings,
    plan: Plan,
    tensors: Vec<NamedTensor>,
    keys: Vec<ForeignKey>,
) -> Result<Model> {
    let parameters = plan.parameters();
    ensure!(
        parameters.len() == tensors.len(),
        "the layers have {} tensors, and {} are given",
        parameters.len(),
        tensors.len()
    );
    let named = parameters.into_iter().zip(tensors);
    let state =
        StateDict(named.map(|(own, tensor)| NamedTensor { name: own.name, ..tensor }).collect());
    let latent = if plan.is_variational() { Latent::Variational } else { Latent::Plain };
    let objective = ObjectiveSettings { latent, ..Default::default() };
    let mut model = EncoderDecoder::new(state.into_network(schema, plan)?, objective);
    model.layer_settings = Some(settings);
    StateDict::under_keys(&keys, model.network.weights())?;
    model.foreign_keys = keys;
    Ok(Model::Autoencoder(model))
}

impl StateDict {
    /// What `load_state_dict` takes: for the module that `model` was imported from if there is one,
    /// and otherwise for that of its `model.py`.
    pub fn to_give_back(model: &Model) -> Result<Self> {
        match model.encoder_decoder().ok().filter(|it| !it.foreign_keys.is_empty()) {
            Some(imported) => Self::under_keys(&imported.foreign_keys, imported.network.weights()),
            None => Ok(super::PortableModel::of(model)?.state),
        }
    }

    /// Fails if a key does not fit the `weights`.
    pub(super) fn under_keys(keys: &[ForeignKey], weights: &Weights) -> Result<Self> {
        let entry = |key: &ForeignKey| {
            let misfit = || format!("the key {} does not fit the weights", text::quoted(&key.key));
            tensor_of(key, weights).with_context(misfit)
        };
        keys.iter().map(entry).collect::<Result<_>>().map(Self)
    }
}

fn tensor_of(
    ForeignKey { key, shape, values }: &ForeignKey,
    weights: &Weights,
) -> Result<NamedTensor> {
    let count = shape.iter().fold(1, |size: usize, &side| size.saturating_mul(side));
    let tensor = match *values {
        ForeignValues::Unused { dtype, ref base64 } => NamedTensor::decode(
            key.clone(),
            shape.clone(),
            dtype,
            &BASE64_STANDARD.decode(base64)?,
        )?,
        ForeignValues::Own { parameter, offset, transposed, factor } => {
            let own = weights.get(parameter).context("there is no such tensor")?;
            let mut cells =
                Vec::from_iter(own.iter().skip(offset).take(count).map(|it| it / factor));
            if transposed {
                let own_shape = Vec::from_iter(shape.iter().rev().copied());
                cells = ArrayD::from_shape_vec(own_shape, cells)?.t().iter().copied().collect();
            }
            NamedTensor { name: key.clone(), shape: shape.clone(), values: Buffer::F32(cells) }
        }
    };
    ensure!(tensor.values.count() == count, "it has the shape {shape:?}");
    Ok(tensor)
}
