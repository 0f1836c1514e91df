//! Writes a model for other runtimes. Every exporter works from a [`PortableModel`].

mod classes;
mod custom_classes;
mod method_bodies;
mod onnx;
mod pickle;
mod portable;
mod python;
mod torchscript;

pub use onnx::onnx;
pub use portable::PortableModel;
pub use python::python_module;
pub use torchscript::{state_dict, torchscript};
