//! Reduces data with autoencoders, and tells the truth about whether they beat PCA.
//!
//! Make a [`Dataset`] from a file or an `ndarray` view, pair it with [`Settings`] in a [`Fitting`],
//! and run that. The [`Fit`] holds the verdict and the [`Model`], which encodes, decodes and scores.
//!
//! ```
#![doc = include_str!("../examples/curve.rs")]
//! ```
//!
//! [`Recipe`] reads settings from YAML as the command does, and [`exchange`] writes other formats.

#[cfg(feature = "cli")]
pub mod cli;
pub mod config;
pub mod data;
pub mod eval;
pub mod exchange;
pub mod fit;
mod kernels;
pub mod methods;
pub mod model;
pub mod nn;
pub mod report;
pub mod study;
pub mod train;
pub mod util;

pub use config::{Recipe, Settings};
pub use data::Dataset;
pub use fit::{Fit, Fitting};
pub use model::{Method, Model};
pub use util::text::WrongCall;
