//! The encoder and the decoder as ONNX graphs, for any batch size.

use super::onnx_proto::{self as proto, DTYPES};
use super::state::Entry;
use super::{State, module};
use crate::data::{Precision, Schema};
use crate::net::{Activation, Buffer, Fill, Layer, Network, Operation};
use prost::Message;

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// The serialised encoder (`rows` to `codes`) and decoder (`codes` to `rows`).
pub fn onnx(network: &Network) -> [Vec<u8>; 2] {
    let (state, schema) = (State::of(network), &network.preprocess().schema);
    let ([before, after], [encoder, decoder]) =
        (network.preprocess().operations(), network.plan().halves());
    let precise = DTYPES[usize::from(schema.precision == Precision::Float64)];
    let codes = || proto::port("codes", DTYPES[0], &[network.plan().dim()]);
    let start = |input: &str| Builder {
        graph: proto::Graph::default(),
        latest: input.into(),
        state: &state,
        schema,
        precise,
    };

    let mut first = start("rows");
    before.into_iter().for_each(|operation| first.operation(operation));
    first.layers(encoder);
    let mut second = start("codes");
    second.layers(decoder);
    after.into_iter().for_each(|operation| second.operation(operation));
    [
        first.finish(encoder.0, proto::port("rows", precise, &[schema.width()]), codes()),
        second.finish(decoder.0, codes(), proto::port("rows", precise, &schema.shape)),
    ]
}

struct Builder<'a> {
    graph: proto::Graph,
    /// The name of the value that the next step takes.
    latest: String,
    state: &'a State,
    schema: &'a Schema,
    /// The dtype of the data's own units.
    precise: i32,
}

impl Builder<'_> {
    /// Adds a node, and gives its output's name. An input that names a tensor of the model brings
    /// that tensor into the graph.
    fn node(&mut self, operator: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        for entry in self.state.0.iter().filter(|entry| inputs.contains(&entry.name.as_str())) {
            if self.graph.initializers.iter().all(|known| known.name != entry.name) {
                self.graph.initializers.push(proto::tensor(entry));
            }
        }
        let output = format!("{operator}_{}", self.graph.nodes.len());
        self.graph.nodes.push(proto::node(operator, inputs, &output, attributes));
        output
    }

    /// A node whose first input is the latest value, and whose output becomes it.
    fn then(&mut self, operator: &str, others: &[&str], attributes: &[(&str, i64)]) {
        let latest = self.latest.clone();
        self.latest = self.node(operator, &[&[latest.as_str()], others].concat(), attributes);
    }

    fn constant(&mut self, length: usize, values: Buffer) -> String {
        let name = format!("constant_{}", self.graph.initializers.len());
        self.graph.initializers.push(proto::tensor(&Entry {
            name: name.clone(),
            shape: vec![length],
            values,
        }));
        name
    }

    fn integers(&mut self, values: &[usize]) -> String {
        self.constant(values.len(), Buffer::I64(values.iter().map(|&value| value as i64).collect()))
    }

    fn with_scalar(&mut self, operator: &str, value: f32) {
        let scalar = self.constant(1, Buffer::F32(vec![value]));
        self.then(operator, &[&scalar], &[]);
    }

    fn layers(&mut self, (half, layers): (&str, &[Layer])) {
        for (at, &layer) in layers.iter().enumerate() {
            match layer {
                Layer::Linear { .. } => {
                    self.then(
                        "Gemm",
                        &[&format!("{half}.{at}.weight"), &format!("{half}.{at}.bias")],
                        &[("transB", 1)],
                    );
                }
                Layer::Activation { function } => self.activation(function),
            }
        }
    }

    fn activation(&mut self, function: Activation) {
        let input = self.latest.clone();
        match function {
            Activation::Linear => {}
            Activation::Sigmoid => self.then("Sigmoid", &[], &[]),
            Activation::Tanh => self.then("Tanh", &[], &[]),
            Activation::Relu => self.then("Relu", &[], &[]),
            Activation::LeakyRelu => self.then("LeakyRelu", &[], &[]),
            Activation::Elu => self.then("Elu", &[], &[]),
            Activation::Silu => {
                self.then("Sigmoid", &[], &[]);
                self.then("Mul", &[&input], &[]);
            }
            Activation::Gelu => {
                self.with_scalar("Mul", std::f32::consts::FRAC_1_SQRT_2);
                self.then("Erf", &[], &[]);
                self.with_scalar("Add", 1.0);
                self.then("Mul", &[&input], &[]);
                self.with_scalar("Mul", 0.5);
            }
        }
    }

    fn operation(&mut self, operation: Operation) {
        let (input, to_precise) = (self.latest.clone(), [("to", self.precise.into())]);
        match operation {
            // A graph's input has one rank, so it is declared flat.
            Operation::Flatten => {}
            Operation::OneHot => {
                let x = self.node("Gather", &[&input, "source"], &[("axis", 1)]);
                let (level, zero) =
                    (self.node("Cast", &["level"], &to_precise), self.integers(&[0]));
                let matches = self.node("Equal", &[&x, &level], &[]);
                let hot = self.node("Cast", &[&matches], &to_precise);
                let (numeric, missing) =
                    (self.node("Less", &["level", &zero], &[]), self.node("IsNaN", &[&x], &[]));
                self.latest = self.node("Or", &[&numeric, &missing], &[]);
                self.then("Where", &[&x, &hot], &[]);
            }
            Operation::Scale => {
                self.then("Sub", &["shift"], &[]);
                self.then("Div", &["scale"], &[]);
            }
            Operation::Narrow => self.then("Cast", &[], &[("to", DTYPES[0].into())]),
            Operation::Impute => {
                let gaps = self.node("IsNaN", &[&input], &[]);
                let known = self.node("Sub", &[&input, "fill"], &[]);
                let mut guess = self.constant(1, Buffer::F32(vec![0.0]));
                for _ in 0..Fill::ROUNDS {
                    self.latest = self.node("Where", &[&gaps, &guess, &known], &[]);
                    self.then("MatMul", &["fill_axes"], &[]);
                    self.then("Gemm", &["fill_axes"], &[("transB", 1)]);
                    guess.clone_from(&self.latest);
                }
                let filled = self.node("Add", &[&guess, "fill"], &[]);
                self.latest = self.node("Where", &[&gaps, &filled, &input], &[]);
            }
            Operation::Clamp => {
                self.then("Max", &["low"], &[]);
                self.then("Min", &["high"], &[]);
            }
            Operation::Widen => self.then("Cast", &[], &to_precise),
            Operation::Unscale => {
                self.then("Mul", &["scale"], &[]);
                self.then("Add", &["shift"], &[]);
            }
            Operation::Choose => {
                let mut columns = Vec::new();
                for (span, is_category) in module::segments(self.schema) {
                    let [start, end, axis] =
                        [span.start, span.end, 1].map(|value| self.integers(&[value]));
                    self.latest = self.node("Slice", &[&input, &start, &end, &axis], &[]);
                    if is_category {
                        self.then("ArgMax", &[], &[("axis", 1)]);
                        self.then("Cast", &[], &to_precise);
                    }
                    columns.push(self.latest.clone());
                }
                self.latest = self.node(
                    "Concat",
                    &columns.iter().map(String::as_str).collect::<Vec<_>>(),
                    &[("axis", 1)],
                );
            }
            Operation::Reshape => {
                // A zero keeps the batch's size.
                let shape = self.integers(&[&[0], &self.schema.shape[..]].concat());
                self.then("Reshape", &[&shape], &[]);
            }
        }
    }

    fn finish(mut self, name: &str, input: proto::Port, output: proto::Port) -> Vec<u8> {
        self.graph.nodes.push(proto::node("Identity", &[&self.latest], &output.name, &[]));
        let graph = proto::Graph {
            name: name.into(),
            inputs: vec![input],
            outputs: vec![output],
            ..self.graph
        };
        let opsets = vec![proto::Opset { version: OPSET }];
        proto::Model {
            ir_version: IR_VERSION,
            producer: "autoenc".into(),
            graph: Some(graph),
            opsets,
        }
        .encode_to_vec()
    }
}
