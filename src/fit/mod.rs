//! From settings and data to a fitted model. [`Fitting::run`] is the one way in.
//!
//! `autoencoder.rs` has the stages of the usual fit, which trains a network and judges it against
//! PCA. `lda.rs`, `neighbor_map.rs`, `words.rs` and `online.rs` have the other kinds.

mod alarm;
mod autoencoder;
mod candidates;
mod fitting;
mod inputs;
mod judging;
mod lda;
mod metrics;
mod neighbor_map;
mod online;
mod preprocessing;
mod result;
mod setup;
mod words;

pub use fitting::{Fitting, TrainingData};
pub use metrics::{Errors, LikelihoodOn, Metrics, WordCounts};
pub use preprocessing::Preprocessor;
pub use result::Fit;
