//! Training: one epoch loop over the dense step, the autograd step or the GPU's.

mod autograd;
mod checkpoint;
mod code;
mod dense;
mod device;
mod epochs;
mod examples;
mod footprint;
mod gpu;
mod history;
mod muon;
mod optimizer;
mod paired;
mod parameters;
mod settings;
mod spec;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod training;

pub(crate) use checkpoint::CheckpointTimer;
pub use checkpoint::{CheckpointSlot, Checkpoints};
pub use device::Device;
pub use examples::{Examples, Target};
pub(crate) use footprint::MemoryFootprint;
pub use history::Epoch;
pub(crate) use optimizer::Update;
pub use settings::{Engine, Optimizer, Precision, Schedule, TrainSettings};
pub use spec::{TrainSpec, TrainingLength};
pub use state::OptimizerState;
pub(crate) use step::Step;
pub use training::{Trained, Training, check_engine};
