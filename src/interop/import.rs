//! Makes a model of weights that were trained elsewhere.
//!
//! Names, order and shapes tell the layers. They cannot tell the activations, so those are asked for.

use super::order::{Linear, arrange, code_position, take_linear};
use super::state::Entry;
use super::structured::Modules;
use super::{State, checkpoint};
use crate::auto::Auto;
use crate::data::{Precision, Schema};
use crate::files::{self, Source};
use crate::model::{Body, Codec, Method, Model};
use crate::net::{
    Activation, Architecture, Buffer, Layer, ModelSettings, Output, Plan, Preprocess,
};
use crate::objective::{Latent, ObjectiveSettings};
use crate::text::{WrongCall, require};
use crate::words::WordVectors;
use anyhow::{Context, Result, ensure};
use std::path::Path;

/// What the user has said about the network.
pub struct Known {
    pub model: ModelSettings,
    pub objective: ObjectiveSettings,
    /// The keys of `model` that were given. The others are only defaults.
    pub given: Vec<String>,
}

impl Known {
    fn has(&self, key: &str) -> bool {
        self.given.iter().any(|given| given == key)
    }

    /// The activation after hidden layers, that of the codes, and that of the output.
    fn activations(&self, has_hidden: bool) -> Result<[Activation; 3]> {
        let output = self.model.output.get().filter(|_| self.has("output"));
        let asked = [
            ("activation", self.has("activation") || !has_hidden),
            (
                "code_activation",
                self.has("code_activation") || self.objective.latent == Latent::Variational,
            ),
            ("output", output.is_some()),
        ];
        let absent: Vec<_> = asked
            .iter()
            .filter(|(_, known)| !known)
            .map(|(key, _)| format!("model.{key}"))
            .collect();
        require!(
            absent.is_empty(),
            "weights do not tell their activations; give {} by --config or --set (linear for none)",
            absent.join(", ")
        );
        Ok([
            self.model.activation,
            self.model.code_activation,
            output.map_or(Activation::Linear, Output::activation),
        ])
    }
}

pub struct Import<'a> {
    pub path: &'a Path,
    /// The entry of a checkpoint that holds the model.
    pub key: Option<&'a str>,
    /// `None` for the layers of `origin`.
    pub known: Option<Known>,
    /// Our own model that these weights were fine-tuned from, which has their columns.
    pub origin: Option<&'a Model>,
}

impl Import<'_> {
    pub fn model(self) -> Result<Model> {
        let name = self.path.display().to_string();
        self.attempt().context(name)
    }

    fn attempt(mut self) -> Result<Model> {
        let source = Source::open(self.path)?;
        if WordVectors::is_text(&source.head) {
            let words = WordVectors::from_text(&files::decode_text(&source.into_bytes()?)?)?;
            return Ok(Model { method: Method::SkipGram, body: Body::Words(words) });
        }
        let (mut state, ordered) = checkpoint::read(self.path, self.key)?;
        if let Some(Model { method, body: Body::Words(words) }) = self.origin {
            return Ok(Model {
                method: *method,
                body: Body::Words(state.into_words(words.vocabulary.clone())?),
            });
        }
        let (listing, origin) = (state.describe(), self.origin.map(Model::codec).transpose()?);
        let mut rest = State(state.0.clone());
        let mut modules = Modules::take(&mut rest, ordered);
        if let (true, Some(known)) = (modules.join_heads()?, &mut self.known) {
            known.objective.latent = Latent::Variational;
        }
        let is_chain =
            |known: &Known| !known.model.tied && known.objective.latent != Latent::Variational;
        let own_layers = origin
            .map(|it| it.network.plan())
            .filter(|plan| self.known.is_none() || !plan.is_dense());
        let plan = match (own_layers, &self.known) {
            (None, Some(known))
                if is_chain(known) && modules.architecture() == Architecture::Dense =>
            {
                chain(&mut state, ordered, known, &listing)?
            }
            (own, known) => {
                let plan = match (own, known) {
                    (Some(plan), _) => plan.clone(),
                    (None, known) => mirrored(
                        &modules,
                        known.as_ref().context("neither the activations nor an origin is given")?,
                    )?,
                };
                let misfit = || {
                    format!("the weights are not those of the layers {}: {listing}", plan.outline())
                };
                rest.0.extend(modules.assign(&plan).with_context(misfit)?);
                state = rest;
                plan
            }
        };
        let schema = self.schema(&state, &plan, origin)?;
        let objective = self
            .known
            .map(|known| known.objective)
            .or(origin.map(|it| it.objective.clone()))
            .unwrap_or_default();
        Ok(Model {
            method: Method::Autoencoder,
            body: Body::Codec(Codec::new(state.into_network(schema, plan)?, objective)),
        })
    }

    fn schema(&self, buffers: &State, plan: &Plan, origin: Option<&Codec>) -> Result<Schema> {
        let has = |name: &str| buffers.0.iter().find(|entry| entry.name == name);
        if let Some(preprocess) = origin.map(|it| it.network.preprocess()) {
            let lost: Vec<_> = preprocess
                .buffers()
                .into_iter()
                .map(|(name, _)| name)
                .filter(|name| has(name).is_none())
                .collect();
            ensure!(
                lost.is_empty(),
                "it lacks the buffers {lost:?} of the model in --config; save the whole module's state_dict()"
            );
            return Ok(preprocess.schema.clone());
        }
        let model = self.known.as_ref().map(|known| &known.model);
        require!(
            has("source").is_none(),
            "it has categorical columns; give the folder of the model that it came from as --config"
        );
        require!(
            model.is_none_or(|model| model.output != Auto::Is(Output::Clamp))
                || has("low").is_some(),
            "model.output is clamp, and the weights hold no bounds"
        );
        let precision = has("shift").map_or(Precision::Float32, |shift| {
            shift.by_dtype([Precision::Float32, Precision::Float64, Precision::Float64])
        });
        Ok(Schema::of_array(
            model.and_then(|model| model.shape.get()).unwrap_or(vec![plan.inputs]),
            precision,
        ))
    }
}

/// The layers that a fit would build, in the sizes of `modules`.
fn mirrored(modules: &Modules, known: &Known) -> Result<Plan> {
    let (mut model, variational) =
        (known.model.clone(), known.objective.latent == Latent::Variational);
    modules.measure(&mut model, variational)?;
    let dense = model.architecture == Architecture::Dense;
    known.activations(
        model.architecture == Architecture::Convolutional
            || (dense && model.hidden != Auto::Is(Vec::new())),
    )?;
    let shape = model.shape.get().or(modules.inputs().filter(|_| dense).map(|inputs| vec![inputs]));
    let shape = shape.context(WrongCall(
        "weights do not tell the shape of a row; give model.shape, as [28,28] or [STEPS,FEATURES]"
            .into(),
    ))?;
    let features = shape.iter().fold(1, |size: usize, &side| size.saturating_mul(side));
    model.plan(features, model.layout(&shape, features)?, variational)
}

/// Finds a chain of linear layers in `state`, and renames its tensors to suit the plan.
fn chain(state: &mut State, ordered: bool, known: &Known, listing: &str) -> Result<Plan> {
    let mut layers = take_linear(state);
    let foreign = State(
        state
            .0
            .iter()
            .filter(|entry| !Preprocess::BUFFERS.contains(&entry.name.as_str()))
            .cloned()
            .collect(),
    );
    ensure!(
        foreign.0.is_empty(),
        "only linear, convolutional and LSTM layers can be imported, and it also has {}; --key picks one entry of a checkpoint",
        foreign.describe()
    );
    ensure!(
        layers.len() >= 2,
        "an autoencoder needs two linear layers, or model.tied, and it has {}: {listing}",
        layers.len()
    );
    let (dim, hidden) =
        (known.model.dim.get(), known.model.hidden.get().filter(|_| known.has("hidden")));
    ensure!(
        arrange(&mut layers, ordered, dim),
        "its layers do not chain in one evident order from an input to an output of the same width: {listing}; --key picks one entry of a checkpoint, and --config gives a variational or tied model's layers"
    );
    let widths: Vec<_> =
        std::iter::once(layers[0].inputs()).chain(layers.iter().map(Linear::outputs)).collect();
    let code =
        code_position(&layers, &widths, hidden.as_ref().map(|hidden| hidden.len() + 1), dim)?;
    ensure!(
        dim.is_none_or(|dim| dim == widths[code])
            && hidden.is_none_or(|hidden| hidden[..] == widths[1..code]),
        "model.dim and model.hidden do not match the weights, whose encoder has the widths {:?}: {listing}",
        &widths[..=code]
    );
    let [between, of_code, of_output] = known.activations(layers.len() > 2)?;
    let plan = Plan::new(
        widths[0],
        Layer::stack(&widths[..=code], between, of_code),
        Layer::stack(&widths[code..], between, of_output),
    )?;
    let arrays = layers.into_iter().flat_map(|Linear { weight, bias, .. }| {
        let zeros = || Entry {
            name: String::new(),
            shape: vec![weight.shape[0]],
            values: Buffer::F32(vec![0.0; weight.shape[0]]),
        };
        let bias = bias.unwrap_or_else(zeros);
        [weight, bias]
    });
    state.0.extend(
        arrays
            .zip(plan.parameters())
            .map(|(entry, parameter)| Entry { name: parameter.name, ..entry }),
    );
    Ok(plan)
}
