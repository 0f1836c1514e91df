//! Adds nodes and constants to an ONNX graph.

use crate::data::{Precision, Schema};
use crate::exchange::StateDict;
use crate::exchange::onnx_proto::{self as proto, FLOAT32, FLOAT64};
use crate::exchange::state::NamedTensor;
use crate::nn::Buffer;
use prost::Message;
use std::ops::Range;

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// Builds a graph as a sequence of steps, each of which takes the output of the one before.
pub struct GraphBuilder<'a> {
    graph: proto::GraphProto,
    /// The name of the value that the next step takes.
    pub latest: String,
    state: &'a StateDict,
    pub schema: &'a Schema,
    /// The dtype of the data's own units.
    pub data_dtype: i32,
}

impl<'a> GraphBuilder<'a> {
    /// Starts from the graph's `input`.
    pub fn new(input: &str, state: &'a StateDict, schema: &'a Schema) -> Self {
        let data_dtype = if schema.precision == Precision::Float64 { FLOAT64 } else { FLOAT32 };
        Self {
            graph: proto::GraphProto::default(),
            latest: input.into(),
            state,
            schema,
            data_dtype,
        }
    }

    /// Adds a node, and gives its output's name. An input that names a tensor of the model brings
    /// that tensor into the graph.
    pub fn node(&mut self, operator: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        for entry in self.state.0.iter().filter(|entry| inputs.contains(&entry.name.as_str())) {
            if self.graph.initializers.iter().all(|known| known.name != entry.name) {
                self.graph.initializers.push(proto::tensor(entry));
            }
        }
        let output = format!("{operator}_{}", self.graph.nodes.len());
        self.graph.nodes.push(proto::node(operator, inputs, &output, attributes));
        output
    }

    /// Adds a node whose first input is the latest value, and whose output becomes the latest.
    pub fn apply(&mut self, operator: &str, others: &[&str], attributes: &[(&str, i64)]) {
        let latest = self.latest.clone();
        self.latest = self.node(operator, &[&[latest.as_str()], others].concat(), attributes);
    }

    /// Adds a vector that is not among the model's tensors, and gives its name.
    pub fn constant(&mut self, length: usize, values: Buffer) -> String {
        self.constant_of_shape(vec![length], values)
    }

    pub fn constant_of_shape(&mut self, shape: Vec<usize>, values: Buffer) -> String {
        let name = format!("constant_{}", self.graph.initializers.len());
        self.graph.initializers.push(proto::tensor(&NamedTensor {
            name: name.clone(),
            shape,
            values,
        }));
        name
    }

    pub fn integers(&mut self, values: &[usize]) -> String {
        self.constant(values.len(), Buffer::I64(values.iter().map(|&value| value as i64).collect()))
    }

    pub fn with_scalar(&mut self, operator: &str, value: f32) {
        let scalar = self.constant(1, Buffer::F32(vec![value]));
        self.apply(operator, &[&scalar], &[]);
    }

    /// Adds an attribute that is a list to the latest node.
    pub fn set_list(&mut self, name: &str, values: &[usize]) {
        if let Some(node) = self.graph.nodes.last_mut() {
            node.list(name, values);
        }
    }

    /// Adds an attribute that is a float to the latest node.
    pub fn set_float(&mut self, name: &str, value: f64) {
        if let Some(node) = self.graph.nodes.last_mut() {
            node.float(name, value as f32);
        }
    }

    /// Adds an attribute that is a word to the latest node.
    pub fn set_text(&mut self, name: &str, value: &str) {
        if let Some(node) = self.graph.nodes.last_mut() {
            node.text(name, value);
        }
    }

    pub fn transpose(&mut self, order: &[usize]) {
        self.apply("Transpose", &[], &[]);
        self.set_list("perm", order);
    }

    /// To rows of `shape`.
    pub fn reshape(&mut self, shape: &[usize]) {
        // A zero keeps the batch's size.
        let shape = self.integers(&[&[0], shape].concat());
        self.apply("Reshape", &[&shape], &[]);
    }

    pub fn slice(&mut self, input: &str, axis: usize, span: Range<usize>) -> String {
        let [start, end, axis] = [span.start, span.end, axis].map(|value| self.integers(&[value]));
        self.node("Slice", &[input, &start, &end, &axis], &[])
    }

    pub fn finish(
        mut self,
        name: &str,
        input: proto::ValueInfoProto,
        output: proto::ValueInfoProto,
    ) -> Vec<u8> {
        self.graph.nodes.push(proto::node("Identity", &[&self.latest], &output.name, &[]));
        let graph = proto::GraphProto {
            name: name.into(),
            inputs: vec![input],
            outputs: vec![output],
            ..self.graph
        };
        let opsets = vec![proto::OperatorSetIdProto { domain: String::new(), version: OPSET }];
        proto::ModelProto {
            ir_version: IR_VERSION,
            producer: "autoenc".into(),
            graph: Some(graph),
            opsets,
        }
        .encode_to_vec()
    }
}
