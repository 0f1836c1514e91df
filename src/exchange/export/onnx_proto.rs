//! The fields of `onnx.proto` that we write, under its field numbers.

use crate::exchange::state::NamedTensor;
use prost::Message;

// ONNX's codes for the dtypes.
pub const FLOAT32: i32 = 1;
pub const FLOAT64: i32 = 11;
pub const INT64: i32 = 7;

#[derive(Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer: String,
    #[prost(message, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
}

#[derive(Message)]
pub struct Opset {
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<Port>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<Port>,
}

#[derive(Message)]
pub struct Node {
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
    #[prost(int64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    integers: Vec<i64>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

#[derive(Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    shape: Vec<i64>,
    #[prost(int32, tag = "2")]
    dtype: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "vec", tag = "9")]
    bytes: Vec<u8>,
}

#[derive(Message)]
pub struct Port {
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

pub fn node(operator: &str, inputs: &[&str], output: &str, attributes: &[(&str, i64)]) -> Node {
    const INT: i32 = 2;
    let attribute = |&(name, value): &(&str, i64)| Attribute {
        name: name.into(),
        integer: Some(value),
        integers: Vec::new(),
        kind: INT,
    };
    let inputs = inputs.iter().map(|&name| name.into()).collect();
    let attributes = attributes.iter().map(attribute).collect();
    Node { inputs, output: output.into(), operator: operator.into(), attributes }
}

impl Node {
    /// Adds an attribute that is a list.
    pub fn list(&mut self, name: &str, values: &[usize]) {
        const INTS: i32 = 7;
        let integers = values.iter().map(|&value| value as i64).collect();
        self.attributes.push(Attribute { name: name.into(), integer: None, integers, kind: INTS });
    }
}

pub fn tensor(entry: &NamedTensor) -> Tensor {
    let shape = entry.shape.iter().map(|&size| size as i64).collect();
    Tensor {
        shape,
        dtype: entry.by_dtype([FLOAT32, FLOAT64, INT64]),
        name: entry.name.clone(),
        bytes: entry.bytes().to_vec(),
    }
}

/// A batch of rows of `shape`.
pub fn port(name: &str, dtype: i32, shape: &[usize]) -> Port {
    let fixed = shape.iter().map(|&size| Axis { size: size as i64, name: String::new() });
    let axes = std::iter::once(Axis { size: 0, name: "batch".into() }).chain(fixed).collect();
    Port {
        name: name.into(),
        kind: Some(Type { tensor: Some(TensorType { dtype, shape: Some(Shape { axes }) }) }),
    }
}
