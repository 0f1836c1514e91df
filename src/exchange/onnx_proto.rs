//! The fields of `onnx.proto` that we write, under its field numbers.

use crate::exchange::state::NamedTensor;
use prost::Message;

// ONNX's codes for the dtypes.
pub const FLOAT32: i32 = 1;
pub const FLOAT64: i32 = 11;
pub const INT64: i32 = 7;

/// A whole ONNX file.
#[derive(Message)]
pub struct ModelProto {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer: String,
    #[prost(message, tag = "7")]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<OperatorSetIdProto>,
}

/// The version of ONNX's operators that a file uses.
#[derive(Message)]
pub struct OperatorSetIdProto {
    #[prost(int64, tag = "2")]
    pub version: i64,
}

/// The operators of a model, with their constants, inputs and outputs.
#[derive(Message)]
pub struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NodeProto>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfoProto>,
}

/// One call of an operator.
#[derive(Message)]
pub struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, tag = "2")]
    output: String,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, optional, tag = "2")]
    float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "4")]
    text: Option<Vec<u8>>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    integers: Vec<i64>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

/// One named constant of a graph.
#[derive(Message)]
pub struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    shape: Vec<i64>,
    #[prost(int32, tag = "2")]
    dtype: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "vec", tag = "9")]
    bytes: Vec<u8>,
}

/// The name, the dtype and the shape of a graph's input or output.
#[derive(Message)]
pub struct ValueInfoProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, tag = "2")]
    kind: Option<Type>,
}

#[derive(Message)]
struct Type {
    #[prost(message, tag = "1")]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    axes: Vec<Axis>,
}

#[derive(Message)]
struct Axis {
    #[prost(int64, tag = "1")]
    size: i64,
    #[prost(string, tag = "2")]
    name: String,
}

pub fn node(
    operator: &str,
    inputs: &[&str],
    output: &str,
    attributes: &[(&str, i64)],
) -> NodeProto {
    const INT: i32 = 2;
    let attribute = |&(name, value): &(&str, i64)| Attribute {
        name: name.into(),
        integer: Some(value),
        kind: INT,
        ..Attribute::default()
    };
    let inputs = inputs.iter().map(|&name| name.into()).collect();
    let attributes = attributes.iter().map(attribute).collect();
    NodeProto { inputs, output: output.into(), operator: operator.into(), attributes }
}

impl NodeProto {
    /// Adds an attribute that is a list.
    pub fn list(&mut self, name: &str, values: &[usize]) {
        const INTS: i32 = 7;
        let integers = values.iter().map(|&value| value as i64).collect();
        self.attributes.push(Attribute {
            name: name.into(),
            integers,
            kind: INTS,
            ..Attribute::default()
        });
    }

    pub fn float(&mut self, name: &str, value: f32) {
        const FLOAT: i32 = 1;
        self.attributes.push(Attribute {
            name: name.into(),
            float: Some(value),
            kind: FLOAT,
            ..Attribute::default()
        });
    }

    pub fn text(&mut self, name: &str, value: &str) {
        const STRING: i32 = 3;
        let text = Some(value.into());
        self.attributes.push(Attribute {
            name: name.into(),
            text,
            kind: STRING,
            ..Attribute::default()
        });
    }
}

pub fn tensor(entry: &NamedTensor) -> TensorProto {
    let shape = entry.shape.iter().map(|&size| size as i64).collect();
    TensorProto {
        shape,
        dtype: entry.by_dtype([FLOAT32, FLOAT64, INT64]),
        name: entry.name.clone(),
        bytes: entry.bytes().to_vec(),
    }
}

/// A batch of rows of `shape`.
pub fn port(name: &str, dtype: i32, shape: &[usize]) -> ValueInfoProto {
    let fixed = shape.iter().map(|&size| Axis { size: size as i64, name: String::new() });
    let axes = std::iter::once(Axis { size: 0, name: "batch".into() }).chain(fixed).collect();
    ValueInfoProto {
        name: name.into(),
        kind: Some(Type { tensor: Some(TensorType { dtype, shape: Some(Shape { axes }) }) }),
    }
}
