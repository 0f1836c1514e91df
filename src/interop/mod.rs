//! Exchange with PyTorch and ONNX.

mod checkpoint;
mod classes;
mod import;
mod map_state;
mod module;
mod onnx;
mod onnx_proto;
mod order;
mod pickle;
mod portable;
mod python;
mod state;
mod structured;
mod torchscript;

pub use import::{Import, Known};
pub use onnx::onnx;
pub use portable::Portable;
pub use python::python_module;
pub use state::State;
pub use torchscript::{state_dict, torchscript};
