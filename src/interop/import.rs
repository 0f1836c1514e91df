//! Makes a network of weights that were trained elsewhere.
//!
//! Names, order and shapes tell the layers. They cannot tell the activations, so those are asked for.

use super::order::{Linear, arrange, code_position, take_linear};
use super::state::Entry;
use super::{State, checkpoint};
use crate::data::{Precision, Schema};
use crate::net::{Activation, Buffer, Layer, Network, Output, Plan, Preprocess};
use crate::text::require;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;

/// What the user has said about the network. Nothing here has a default.
#[derive(Default)]
pub struct Known {
    pub activation: Option<Activation>,
    pub code_activation: Option<Activation>,
    pub output: Option<Output>,
    pub dim: Option<usize>,
    pub hidden: Option<Vec<usize>>,
}

pub struct Import<'a> {
    pub path: &'a Path,
    /// The entry of a checkpoint that holds the model.
    pub key: Option<&'a str>,
    /// `None` for the layers of `origin`.
    pub known: Option<Known>,
    /// Our own model that these weights were fine-tuned from, which has their columns.
    pub origin: Option<&'a Network>,
}

impl Import<'_> {
    pub fn network(&self) -> Result<Network> {
        self.attempt().with_context(|| self.path.display().to_string())
    }

    fn attempt(&self) -> Result<Network> {
        let (mut state, ordered) = checkpoint::read(self.path, self.key)?;
        let listing = state.describe();
        let mut layers = take_linear(&mut state);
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
            "only linear layers can be imported, and it also has {}; --key picks one entry of a checkpoint",
            foreign.describe()
        );
        ensure!(
            layers.len() >= 2,
            "an autoencoder needs two linear layers, and it has {}: {listing}",
            layers.len()
        );
        ensure!(
            arrange(&mut layers, ordered, self.known.as_ref().and_then(|known| known.dim)),
            "its layers do not chain in one evident order from an input to an output of the same width: {listing}; --key picks one entry of a checkpoint"
        );
        let is_variance = |layer: &&Linear| {
            ["logvar", "log_var", "logstd", "log_std", "sigma"]
                .iter()
                .any(|word| layer.stem.contains(word))
        };
        if let Some(head) = layers.iter().find(is_variance) {
            bail!(
                "{} looks like the second head of a variational encoder; only a chain of layers can be imported",
                head.weight.describe()
            );
        }
        let plan = self.plan(&layers, &listing)?;
        let schema = self.schema(&state, &plan)?;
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
        state.into_network(schema, plan)
    }

    fn plan(&self, layers: &[Linear], listing: &str) -> Result<Plan> {
        let widths: Vec<_> =
            std::iter::once(layers[0].inputs()).chain(layers.iter().map(Linear::outputs)).collect();
        let Some(Known { activation, code_activation, output, dim, hidden }) = &self.known else {
            let origin = self.origin.context("neither the activations nor an origin is given")?;
            let wanted = origin.plan().widths();
            ensure!(
                widths == wanted,
                "the model in --config has the widths {wanted:?}, and the weights {widths:?}: {listing}"
            );
            return Ok(origin.plan().clone());
        };
        let code =
            code_position(layers, &widths, hidden.as_ref().map(|hidden| hidden.len() + 1), *dim)?;
        let agrees = dim.is_none_or(|dim| dim == widths[code])
            && hidden.as_ref().is_none_or(|hidden| hidden[..] == widths[1..code]);
        ensure!(
            agrees,
            "model.dim and model.hidden do not match the weights, whose encoder has the widths {:?}: {listing}",
            &widths[..=code]
        );
        let asked = [
            ("activation", activation.is_some() || layers.len() == 2),
            ("code_activation", code_activation.is_some()),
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
        let between = activation.unwrap_or(Activation::Linear);
        let encoder =
            Layer::stack(&widths[..=code], between, code_activation.unwrap_or(Activation::Linear));
        Plan::new(
            widths[0],
            encoder,
            Layer::stack(
                &widths[code..],
                between,
                output.map_or(Activation::Linear, Output::activation),
            ),
        )
    }

    fn schema(&self, buffers: &State, plan: &Plan) -> Result<Schema> {
        let has = |name: &str| buffers.0.iter().find(|entry| entry.name == name);
        if let Some(origin) = self.origin {
            let lost: Vec<_> = origin
                .preprocess()
                .buffers()
                .into_iter()
                .map(|(name, _)| name)
                .filter(|name| has(name).is_none())
                .collect();
            ensure!(
                lost.is_empty(),
                "it lacks the buffers {lost:?} of the model in --config; save the whole module's state_dict()"
            );
            return Ok(origin.preprocess().schema.clone());
        }
        require!(
            has("source").is_none(),
            "it has categorical columns; give the folder of the model that it came from as --config"
        );
        require!(
            self.known.as_ref().is_none_or(|known| known.output != Some(Output::Clamp))
                || has("low").is_some(),
            "model.output is clamp, and the weights hold no bounds"
        );
        let precision = has("shift").map_or(Precision::Float32, |shift| {
            shift.by_dtype([Precision::Float32, Precision::Float64, Precision::Float64])
        });
        Ok(Schema::of_array(vec![plan.inputs], precision))
    }
}
