//! Exchange with PyTorch and ONNX.

mod agreement;
mod checkpoint;
mod classes;
pub mod folder;
mod heads;
mod import;
mod map_state;
mod module;
mod names;
mod onnx;
mod onnx_proto;
mod order;
mod pickle;
mod portable;
mod python;
mod residual;
mod saved;
mod slots;
mod state;
mod steps;
mod structured;
mod torch_file;
mod torchscript;
mod unpickle;

pub use import::{Import, Known};
pub use onnx::onnx;
pub use portable::Portable;
pub use python::python_module;
pub use state::State;
pub use torchscript::{state_dict, torchscript};
