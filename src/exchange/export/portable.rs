//! A model as every exporter sees it.

use crate::data::{Precision, Schema};
use crate::exchange::StateDict;
use crate::model::Model;
use crate::nn::{Layer, Layout, Operation, Plan};
use anyhow::Result;

/// The layers, the named tensors and the preprocessing of a model.
pub struct PortableModel {
    /// The layers.
    pub plan: Plan,
    /// The tensors, under PyTorch's names.
    pub state: StateDict,
    /// The rows that it takes.
    pub schema: Schema,
    /// The steps before the encoder, and those after the decoder.
    pub operations: [Vec<Operation>; 2],
}

/// A layer, and where it stands in its network.
pub(super) struct ExportedLayer {
    pub layer: Layer,
    /// Its module's path, such as `encoder.2`.
    pub path: String,
    /// The path of the module whose weight it uses.
    pub tied_to: Option<String>,
    /// The shapes of one row.
    pub input: Vec<usize>,
    pub output: Vec<usize>,
}

impl PortableModel {
    /// The encoder and the decoder, each with its name.
    pub(super) fn halves(&self) -> [(&'static str, Vec<ExportedLayer>); 2] {
        let paths = self.plan.paths();
        let shapes = self.plan.shapes();
        let exported = |(place, layer): (usize, Layer)| ExportedLayer {
            layer,
            path: paths[place].clone(),
            tied_to: layer.link().and_then(|link| link.tied).map(|source| paths[source].clone()),
            input: shapes[place].clone(),
            output: shapes[place + 1].clone(),
        };
        let mut encoder = Vec::from_iter(self.plan.layers().into_iter().enumerate().map(exported));
        let decoder = encoder.split_off(self.plan.encoder.len());
        [("encoder", encoder), ("decoder", decoder)]
    }

    /// Fails for LLE and Isomap, which have no layers.
    pub fn of(model: &Model) -> Result<Self> {
        if let Some(words) = model.word_vectors() {
            let plan = words.plan();
            let operations = [vec![Operation::Arrange(Layout::Symbol)], Vec::new()];
            let schema = Schema::of_array(vec![plan.outputs()], Precision::Float32);
            return Ok(Self {
                state: StateDict::of_parameters(&plan, &words.weights()),
                plan,
                schema,
                operations,
            });
        }
        let network = &model.encoder_decoder()?.network;
        let plan = network.plan().clone();
        let [mut before, mut after] = network.preprocess().operations();
        if plan.layout != Layout::Flat {
            before.push(Operation::Arrange(plan.layout));
        }
        if plan.layout != Layout::Flat || plan.shapes().last().is_some_and(|shape| shape.len() > 1)
        {
            after.insert(0, Operation::Unravel(plan.layout));
        }
        Ok(Self {
            plan,
            state: StateDict::of(network),
            schema: network.preprocess().schema.clone(),
            operations: [before, after],
        })
    }
}
