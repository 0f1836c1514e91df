//! Model folders, and exchange with PyTorch and ONNX.

mod export;
pub mod folder;
mod import;
mod map_state;
mod state;

pub use export::{Portable, onnx, python_module, state_dict, torchscript};
pub use import::{Import, Known};
pub use state::State;
