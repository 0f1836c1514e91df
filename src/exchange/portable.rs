//! A model as every exporter sees it.

use super::State;
use crate::data::{Precision, Schema};
use crate::model::Model;
use crate::nn::{Layout, Operation, Plan};
use anyhow::Result;

pub struct Portable {
    pub plan: Plan,
    pub state: State,
    pub schema: Schema,
    /// The steps before the encoder, and those after the decoder.
    pub operations: [Vec<Operation>; 2],
}

impl Portable {
    pub fn of(model: &Model) -> Result<Self> {
        if let Some(words) = model.word_vectors() {
            let (plan, operations) =
                (words.plan(), [vec![Operation::Arrange(Layout::Symbol)], Vec::new()]);
            let schema = Schema::of_array(vec![plan.outputs()], Precision::Float32);
            return Ok(Self {
                state: State::of_parameters(&plan, &words.weights()),
                plan,
                schema,
                operations,
            });
        }
        let network = &model.encoder_decoder()?.network;
        let (plan, [mut before, mut after]) =
            (network.plan().clone(), network.preprocess().operations());
        if plan.layout != Layout::Flat {
            before.push(Operation::Arrange(plan.layout));
            after.insert(0, Operation::Unravel(plan.layout));
        }
        Ok(Self {
            plan,
            state: State::of(network),
            schema: network.preprocess().schema.clone(),
            operations: [before, after],
        })
    }
}
