//! Exchange with PyTorch and ONNX.

mod checkpoint;
mod import;
mod module;
mod onnx;
mod onnx_proto;
mod order;
mod pickle;
mod python;
mod state;
mod torchscript;

pub use import::{Import, Known};
pub use onnx::onnx;
pub use python::python_module;
pub use state::State;
pub use torchscript::{state_dict, torchscript};
