//! Networks: their structure, their weights, the preprocessing around them, and their forward pass.

mod activation;
mod bounds;
pub(crate) mod chain;
mod entrance;
mod fill;
mod network;
mod plan;
mod preprocess;
mod scaling;
mod settings;

pub use activation::Activation;
pub use bounds::Bounds;
pub use fill::Fill;
pub use network::{BLOCK, Network, Pass};
pub use plan::{Layer, Parameter, Plan, Weights};
pub use preprocess::{Buffer, Operation, Preprocess};
pub use scaling::Scaling;
pub(crate) use scaling::choose_scale;
pub use settings::{Init, ModelSettings, Output};
