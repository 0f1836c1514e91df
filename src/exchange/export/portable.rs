//! A model as every exporter sees it.

use crate::data::{Precision, Schema};
use crate::exchange::StateDict;
use crate::model::Model;
use crate::nn::{Layout, Operation, Plan};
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

impl PortableModel {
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
