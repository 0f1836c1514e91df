//! Makes a network of weights that were trained elsewhere.
//!
//! Names, order and shapes tell the layers. They cannot tell the activations, so those are asked for.

use super::state::Entry;
use super::{State, checkpoint};
use crate::data::{Precision, Schema};
use crate::net::{Activation, Buffer, Layer, Network, Output, Plan, Preprocess};
use crate::text::{WrongCall, natural, require};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashSet;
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

struct Linear {
    /// The names' common start, as `encoder.0`.
    stem: String,
    weight: Entry,
    bias: Option<Entry>,
}

impl Linear {
    fn inputs(&self) -> usize {
        self.weight.shape[1]
    }

    fn outputs(&self) -> usize {
        self.weight.shape[0]
    }

    /// -1 if its name says encoder, 1 if decoder, else 0.
    fn side(&self) -> i32 {
        let stem = self.stem.to_lowercase().replace("autoenc", "");
        let says = |start| {
            i32::from(stem.split(|c: char| !c.is_alphabetic()).any(|word| word.starts_with(start)))
        };
        says("dec") - says("enc")
    }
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

fn take_linear(state: &mut State) -> Vec<Linear> {
    let stem = |entry: &Entry| {
        entry.name.strip_suffix(".weight").filter(|_| entry.shape.len() == 2).map(str::to_owned)
    };
    let stems: Vec<_> = state.0.iter().filter_map(stem).collect();
    let layer = |stem: String| {
        let (weight, bias) =
            (state.take(&format!("{stem}.weight"))?, state.take(&format!("{stem}.bias")));
        Some(Linear { stem, weight, bias })
    };
    stems.into_iter().filter_map(layer).collect()
}

/// Puts `layers` in the order in which data passes them. False if there is none.
fn arrange(layers: &mut [Linear], saved_in_order: bool, dim: Option<usize>) -> bool {
    let chains = |layers: &[Linear]| {
        (0..layers.len()).all(|at| layers[at].outputs() == layers[(at + 1) % layers.len()].inputs())
    };
    layers.sort_by_key(Linear::side);
    let numbered = |layer: &Linear| layer.stem.ends_with(|c: char| c.is_ascii_digit());
    // A chain is a ring, so it also fits when it starts at the code.
    let starts_right = |layers: &[Linear]| {
        let is_code = |layer: &Linear| {
            dim.map_or(layer.outputs() < layers[0].inputs(), |dim| layer.outputs() == dim)
        };
        layers[0].side() < 0
            || layers.iter().all(numbered)
            || layers[..layers.len() - 1].iter().any(is_code)
    };
    if saved_in_order && chains(layers) && starts_right(layers) {
        return true;
    }
    layers.sort_by_cached_key(|layer| (layer.side(), natural(&layer.stem)));
    let tells_order =
        |side: &[Linear]| (side.len() == 1 && side[0].side() != 0) || side.iter().all(numbered);
    if layers.chunk_by(|a, b| a.side() == b.side()).all(tells_order) && chains(layers) {
        return true;
    }
    // By shapes alone: from the widest input, always to a narrower layer while there is one.
    layers.sort_by_key(|layer| match layer.outputs() < layer.inputs() {
        true => (0, usize::MAX - layer.inputs()),
        false => (1, layer.inputs()),
    });
    let shapes: HashSet<_> = layers.iter().map(|layer| &layer.weight.shape).collect();
    shapes.len() == layers.len()
        && chains(layers)
        && layers.is_sorted_by_key(Linear::side)
        && layers.iter().all(|layer| layer.inputs() != layer.outputs())
}

/// The number of layers in the encoder.
fn code_position(
    layers: &[Linear],
    widths: &[usize],
    told: Option<usize>,
    dim: Option<usize>,
) -> Result<usize> {
    let inner = 1..layers.len();
    let named = layers
        .iter()
        .all(|layer| layer.side() != 0)
        .then(|| layers.partition_point(|layer| layer.side() < 0));
    if let Some(position) = named.or(told).filter(|position| inner.contains(position)) {
        return Ok(position);
    }
    let narrowest = widths[inner.clone()].iter().copied().min();
    let code = dim.filter(|dim| widths[inner.clone()].contains(dim)).or(narrowest);
    match inner.filter(|&at| Some(widths[at]) == code).collect::<Vec<_>>()[..] {
        [position] => Ok(position),
        _ => bail!(WrongCall(format!(
            "the widths {widths:?} do not tell which layer is the code; give model.hidden"
        ))),
    }
}
