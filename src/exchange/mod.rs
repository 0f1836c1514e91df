//! Model folders, and exchange with PyTorch and ONNX.

mod export;
pub mod folder;
mod foreign;
mod import;
mod map_state;
mod onnx_proto;
mod state;

pub use export::{PortableModel, onnx, python_module, state_dict, torchscript};
pub use foreign::ForeignNetwork;
pub use import::{Import, ImportHints};
pub use state::StateDict;
