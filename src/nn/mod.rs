//! Networks: their structure, their weights, the preprocessing around them, and their forward pass.

mod activation;
mod architecture;
mod bounds;
pub(crate) mod chain;
mod fill;
mod first_layer;
mod forward;
mod gpu;
mod layer;
mod network;
pub mod objective;
mod plan;
mod preprocess;
mod scaling;
mod settings;
pub(crate) mod torch;

pub use activation::Activation;
pub use architecture::NetworkSpec;
pub use bounds::Bounds;
pub use fill::Fill;
pub(crate) use first_layer::background_of;
pub(crate) use forward::ForwardPass;
pub use layer::{Filter, Layer, LayerSizes};
pub use network::{BLOCK, Network, Pass};
pub use plan::{Layout, ParameterInfo, Plan, Weights};
pub use preprocess::{Buffer, Operation, Preprocess};
pub use scaling::Scaling;
pub(crate) use scaling::{choose_scale, flat_features};
pub use settings::{Architecture, Init, ModelSettings, Output};
