//! The fields of `onnx.proto` that we write or read, under its field numbers.

use crate::exchange::state::NamedTensor;
use prost::Message;

// ONNX's codes for the dtypes.
pub const FLOAT32: i32 = 1;
pub const FLOAT64: i32 = 11;
pub const INT64: i32 = 7;
pub const INT32: i32 = 6;
pub const BOOL: i32 = 9;
pub const FLOAT16: i32 = 10;
pub const BFLOAT16: i32 = 16;

// Its codes for the kinds of attributes.
pub const FLOAT: i32 = 1;
pub const INT: i32 = 2;
pub const STRING: i32 = 3;
pub const TENSOR: i32 = 4;
pub const GRAPH: i32 = 5;
pub const FLOATS: i32 = 6;
pub const INTS: i32 = 7;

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
    #[prost(string, tag = "1")]
    pub domain: String,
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
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub operator: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(message, repeated, tag = "9")]
    pub metadata: Vec<StringEntry>,
}

/// A key with its value.
#[derive(Message)]
pub struct StringEntry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// A named argument of an operator. Its `kind` tells which field holds the value.
#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub integer: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub text: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "5")]
    pub tensor: Option<Box<TensorProto>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub graph: Option<Box<GraphProto>>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub integers: Vec<i64>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
}

/// One named constant of a graph.
#[derive(Message)]
pub struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    pub shape: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub dtype: i32,
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub small_integers: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub integers: Vec<i64>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "vec", tag = "9")]
    pub bytes: Vec<u8>,
    #[prost(double, repeated, tag = "10")]
    pub doubles: Vec<f64>,
    /// Where its bytes are, if they are in another file.
    #[prost(message, repeated, tag = "13")]
    pub external: Vec<StringEntry>,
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
    let attribute = |&(name, value): &(&str, i64)| Attribute {
        name: name.into(),
        integer: Some(value),
        kind: INT,
        ..Attribute::default()
    };
    let inputs = inputs.iter().map(|&name| name.into()).collect();
    let attributes = attributes.iter().map(attribute).collect();
    NodeProto {
        inputs,
        outputs: vec![output.into()],
        operator: operator.into(),
        attributes,
        ..NodeProto::default()
    }
}

impl NodeProto {
    /// Adds an attribute that is a list.
    pub fn list(&mut self, name: &str, values: &[usize]) {
        let integers = values.iter().map(|&value| value as i64).collect();
        self.attributes.push(Attribute {
            name: name.into(),
            integers,
            kind: INTS,
            ..Attribute::default()
        });
    }

    pub fn float(&mut self, name: &str, value: f32) {
        self.attributes.push(Attribute {
            name: name.into(),
            float: Some(value),
            kind: FLOAT,
            ..Attribute::default()
        });
    }

    pub fn text(&mut self, name: &str, value: &str) {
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
        ..TensorProto::default()
    }
}

impl ValueInfoProto {
    /// Its dtype, and the size of each axis that has a fixed one. `None` unless it is a tensor
    /// whose axes are known.
    pub fn declared(&self) -> Option<(i32, Vec<Option<usize>>)> {
        let tensor = self.kind.as_ref()?.tensor.as_ref()?;
        let size = |axis: &Axis| usize::try_from(axis.size).ok().filter(|&size| size > 0);
        Some((tensor.dtype, tensor.shape.as_ref()?.axes.iter().map(size).collect()))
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
