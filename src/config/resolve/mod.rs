//! Chooses a value for each `auto` in the settings, from the data.
//!
//! [`Screening`] comes first, and hides the bad cells. It gives a [`Resolver`], which has a method
//! for each group of keys. Each takes what it depends on as arguments, and returns plain values.
//! `fit/setup.rs` shows their order.

mod baselines;
mod network;
mod objective;
mod preprocessing;
mod resolver;
mod screening;
mod splits;
mod training;
mod words;

pub use baselines::NeighborMapSpec;
pub use network::{Layers, MAX_CHOSEN_DIM};
pub use objective::check_probabilities;
pub use preprocessing::{PcaFit, PreprocessSpec};
pub use resolver::Resolver;
pub use screening::Screening;
pub use splits::SplitSpec;
pub use training::resolve_online_training;
pub use words::{WordFitSpec, resolve_words};
