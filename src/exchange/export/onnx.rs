//! The encoder and the decoder as ONNX graphs, for any batch size.

use super::onnx_proto::{self as proto, FLOAT32, FLOAT64, INT64};
use super::{PortableModel, method_bodies};
use crate::data::{Precision, Schema};
use crate::exchange::StateDict;
use crate::exchange::state::NamedTensor;
use crate::nn::{Activation, Buffer, Fill, Filter, Layer, Layout, Operation};
use prost::Message;
use std::ops::Range;

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// The serialised encoder (`rows` to `codes`) and decoder (`codes` to `rows`).
pub fn onnx(model: &PortableModel) -> [Vec<u8>; 2] {
    let PortableModel { plan, state, schema, operations: [before, after] } = model;
    let [encoder, decoder] = plan.halves();
    let data_dtype = if schema.precision == Precision::Float64 { FLOAT64 } else { FLOAT32 };
    let codes = || proto::port("codes", FLOAT32, &[plan.dim()]);
    let start = |input: &str| GraphBuilder {
        graph: proto::GraphProto::default(),
        latest: input.into(),
        state,
        schema,
        data_dtype,
    };

    let mut encoder_graph = start("rows");
    let shapes = plan.shapes();
    before.iter().for_each(|&operation| encoder_graph.operation(operation));
    encoder_graph.layers(encoder, &shapes);
    let mut decoder_graph = start("codes");
    decoder_graph.layers(decoder, &shapes[encoder.1.len()..]);
    after.iter().for_each(|&operation| decoder_graph.operation(operation));
    let rows = if plan.layout == Layout::Symbol {
        proto::port("rows", INT64, &[])
    } else {
        proto::port("rows", data_dtype, &[schema.width()])
    };
    [
        encoder_graph.finish(encoder.0, rows, codes()),
        decoder_graph.finish(decoder.0, codes(), proto::port("rows", data_dtype, &schema.shape)),
    ]
}

/// Builds a graph as a sequence of steps, each of which takes the output of the one before.
struct GraphBuilder<'a> {
    graph: proto::GraphProto,
    /// The name of the value that the next step takes.
    latest: String,
    state: &'a StateDict,
    schema: &'a Schema,
    /// The dtype of the data's own units.
    data_dtype: i32,
}

impl GraphBuilder<'_> {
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

    /// Adds a node whose first input is the latest value, and whose output becomes the latest.
    fn apply(&mut self, operator: &str, others: &[&str], attributes: &[(&str, i64)]) {
        let latest = self.latest.clone();
        self.latest = self.node(operator, &[&[latest.as_str()], others].concat(), attributes);
    }

    /// Adds a vector that is not among the model's tensors, and gives its name.
    fn constant(&mut self, length: usize, values: Buffer) -> String {
        let name = format!("constant_{}", self.graph.initializers.len());
        self.graph.initializers.push(proto::tensor(&NamedTensor {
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
        self.apply(operator, &[&scalar], &[]);
    }

    /// Adds an attribute that is a list to the latest node.
    fn set_list(&mut self, name: &str, values: &[usize]) {
        if let Some(node) = self.graph.nodes.last_mut() {
            node.list(name, values);
        }
    }

    fn transpose(&mut self, order: &[usize]) {
        self.apply("Transpose", &[], &[]);
        self.set_list("perm", order);
    }

    /// To rows of `shape`.
    fn reshape(&mut self, shape: &[usize]) {
        // A zero keeps the batch's size.
        let shape = self.integers(&[&[0], shape].concat());
        self.apply("Reshape", &[&shape], &[]);
    }

    fn slice(&mut self, input: &str, axis: usize, span: Range<usize>) -> String {
        let [start, end, axis] = [span.start, span.end, axis].map(|value| self.integers(&[value]));
        self.node("Slice", &[input, &start, &end, &axis], &[])
    }

    /// `shapes` starts with that of the first layer's input.
    fn layers(&mut self, (half, layers): (&str, &[Layer]), shapes: &[Vec<usize>]) {
        for (index, (&layer, shapes)) in layers.iter().zip(shapes.windows(2)).enumerate() {
            let stem = format!("{half}.{index}");
            let link = layer.link();
            let input = self.latest.clone();
            let tied = link.and_then(|link| link.tied);
            let weight =
                tied.map_or(format!("{stem}.weight"), |place| format!("encoder.{place}.weight"));
            let bias = format!("{stem}.bias");
            let has_bias = !link.is_some_and(|link| link.no_bias);
            let parameters: &[&str] = if has_bias { &[&weight, &bias] } else { &[&weight] };
            match layer {
                Layer::Linear(_) if shapes[0].len() == 1 => {
                    self.apply("Gemm", parameters, &[("transB", tied.is_none().into())])
                }
                Layer::Linear(_) => {
                    let factor = if tied.is_some() {
                        weight.clone()
                    } else {
                        self.node("Transpose", &[&weight], &[])
                    };
                    self.apply("MatMul", &[&factor], &[]);
                    if has_bias {
                        self.apply("Add", &[&bias], &[]);
                    }
                }
                Layer::Activation { function } => self.activation(function),
                Layer::Conv { filter, .. } => self.convolution("Conv", parameters, filter),
                Layer::Deconv { filter, output_padding, .. } => {
                    self.convolution("ConvTranspose", parameters, filter);
                    self.set_list("output_padding", &output_padding);
                }
                Layer::Flatten | Layer::Unflatten { .. } => self.reshape(&shapes[1]),
                Layer::Lstm { outputs, .. } => self.lstm(&stem, outputs),
                Layer::Last => {
                    self.latest = self.slice(&input, 1, shapes[0][0] - 1..shapes[0][0]);
                    self.reshape(&shapes[1]);
                }
                Layer::Repeat { steps } => {
                    self.reshape(&[1, shapes[0][0]]);
                    let copies = self.integers(&[1, steps, 1]);
                    self.apply("Tile", &[&copies], &[]);
                }
                Layer::Gaussian => self.latest = self.slice(&input, 1, 0..shapes[1][0]),
                Layer::Embedding { .. } => {
                    self.latest = self.node("Gather", &[&weight, &input], &[])
                }
            }
        }
    }

    fn convolution(
        &mut self,
        operator: &str,
        parameters: &[&str],
        Filter { stride, padding, .. }: Filter,
    ) {
        self.apply(operator, parameters, &[]);
        self.set_list("strides", &stride);
        self.set_list("pads", &[padding, padding].concat());
    }

    /// ONNX puts the steps first, and has a direction's axis. It orders the gates i, o, f, c, where
    /// PyTorch has i, f, c, o.
    fn lstm(&mut self, stem: &str, width: usize) {
        let gate_rows = [0, 3, 1, 2].map(|gate| Vec::from_iter(gate * width..(gate + 1) * width));
        let order = self.integers(&gate_rows.concat());
        let [zero, one] = [0, 1].map(|axis| self.integers(&[axis]));
        let [input_weight, state_weight, input_bias, state_bias] =
            ["weight_ih", "weight_hh", "bias_ih", "bias_hh"].map(|name| {
                let gates = self.node("Gather", &[&format!("{stem}.{name}_l0"), &order], &[]);
                self.node("Unsqueeze", &[&gates, &zero], &[])
            });
        let biases = self.node("Concat", &[&input_bias, &state_bias], &[("axis", 1)]);
        self.transpose(&[1, 0, 2]);
        self.apply(
            "LSTM",
            &[&input_weight, &state_weight, &biases],
            &[("hidden_size", width as i64)],
        );
        self.apply("Squeeze", &[&one], &[]);
        self.transpose(&[1, 0, 2]);
    }

    fn activation(&mut self, function: Activation) {
        let input = self.latest.clone();
        match function {
            Activation::Linear => {}
            Activation::Sinusoid => self.apply("Sin", &[], &[]),
            Activation::Quadratic => self.apply("Mul", &[&input], &[]),
            Activation::Sigmoid => self.apply("Sigmoid", &[], &[]),
            Activation::Tanh => self.apply("Tanh", &[], &[]),
            Activation::Relu => self.apply("Relu", &[], &[]),
            Activation::LeakyRelu => self.apply("LeakyRelu", &[], &[]),
            Activation::Elu => self.apply("Elu", &[], &[]),
            Activation::Silu => {
                self.apply("Sigmoid", &[], &[]);
                self.apply("Mul", &[&input], &[]);
            }
            Activation::Gelu => {
                // This opset has no Gelu, which is `x (1 + erf(x / √2)) / 2`.
                self.with_scalar("Mul", std::f32::consts::FRAC_1_SQRT_2);
                self.apply("Erf", &[], &[]);
                self.with_scalar("Add", 1.0);
                self.apply("Mul", &[&input], &[]);
                self.with_scalar("Mul", 0.5);
            }
        }
    }

    fn operation(&mut self, operation: Operation) {
        let input = self.latest.clone();
        let to_data_dtype = [("to", self.data_dtype.into())];
        match operation {
            // A graph's input has one rank, so it is declared flat.
            Operation::Flatten | Operation::Arrange(Layout::Symbol) => {}
            Operation::Arrange(Layout::Image {
                shape: [channels, height, width],
                channels_last: true,
            }) => {
                self.reshape(&[height, width, channels]);
                self.transpose(&[0, 3, 1, 2]);
            }
            Operation::Arrange(layout) => self.reshape(&layout.shape(self.schema.features())),
            Operation::Unravel(layout) => {
                if let Layout::Image { channels_last: true, .. } = layout {
                    self.transpose(&[0, 2, 3, 1]);
                }
                self.reshape(&[self.schema.features()]);
            }
            Operation::Blank => {
                let to_float32 = [("to", FLOAT32.into())];
                let last_axis = self.integers(&[2]);
                let sentinels = self.node("Cast", &["na"], &to_float32);
                self.apply("Cast", &[], &to_float32);
                self.apply("Unsqueeze", &[&last_axis], &[]);
                self.apply("Equal", &[&sentinels], &[]);
                self.apply("Cast", &[], &to_float32);
                self.apply("ReduceSum", &[&last_axis], &[("keepdims", 0)]);
                self.with_scalar("Greater", 0.0);
                let nan = self.constant(1, Buffer::F32(vec![f32::NAN]));
                let nan = self.node("Cast", &[&nan], &to_data_dtype);
                self.apply("Where", &[&nan, &input], &[]);
            }
            Operation::OneHot => {
                let x = self.node("Gather", &[&input, "source"], &[("axis", 1)]);
                let level = self.node("Cast", &["level"], &to_data_dtype);
                let zero = self.integers(&[0]);
                let matches = self.node("Equal", &[&x, &level], &[]);
                let hot = self.node("Cast", &[&matches], &to_data_dtype);
                let numeric = self.node("Less", &["level", &zero], &[]);
                let missing = self.node("IsNaN", &[&x], &[]);
                self.latest = self.node("Or", &[&numeric, &missing], &[]);
                self.apply("Where", &[&x, &hot], &[]);
            }
            Operation::Scale => {
                self.apply("Sub", &["shift"], &[]);
                self.apply("Div", &["scale"], &[]);
            }
            Operation::Narrow => self.apply("Cast", &[], &[("to", FLOAT32.into())]),
            Operation::Impute => {
                let gaps = self.node("IsNaN", &[&input], &[]);
                let known = self.node("Sub", &[&input, "fill"], &[]);
                let mut guess = self.constant(1, Buffer::F32(vec![0.0]));
                for _ in 0..Fill::ROUNDS {
                    self.latest = self.node("Where", &[&gaps, &guess, &known], &[]);
                    self.apply("MatMul", &["fill_axes"], &[]);
                    self.apply("Gemm", &["fill_axes"], &[("transB", 1)]);
                    guess.clone_from(&self.latest);
                }
                let filled = self.node("Add", &[&guess, "fill"], &[]);
                self.latest = self.node("Where", &[&gaps, &filled, &input], &[]);
            }
            Operation::Clamp => {
                self.apply("Max", &["low"], &[]);
                self.apply("Min", &["high"], &[]);
            }
            Operation::Widen => self.apply("Cast", &[], &to_data_dtype),
            Operation::Unscale => {
                self.apply("Mul", &["scale"], &[]);
                self.apply("Add", &["shift"], &[]);
            }
            Operation::Choose => {
                let mut columns = Vec::new();
                for (span, is_category) in method_bodies::segments(self.schema) {
                    self.latest = self.slice(&input, 1, span);
                    if is_category {
                        self.apply("ArgMax", &[], &[("axis", 1)]);
                        self.apply("Cast", &[], &to_data_dtype);
                    }
                    columns.push(self.latest.clone());
                }
                let columns: Vec<_> = columns.iter().map(String::as_str).collect();
                self.latest = self.node("Concat", &columns, &[("axis", 1)]);
            }
            Operation::Reshape => self.reshape(&self.schema.shape),
        }
    }

    fn finish(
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
        let opsets = vec![proto::OperatorSetIdProto { version: OPSET }];
        proto::ModelProto {
            ir_version: IR_VERSION,
            producer: "autoenc".into(),
            graph: Some(graph),
            opsets,
        }
        .encode_to_vec()
    }
}
