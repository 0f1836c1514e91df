//! Reduces data with autoencoders, and tells the truth about whether they beat PCA.
//!
//! Make a [`Dataset`] from a file or an `ndarray` view, pair it with [`Settings`] in a [`Fitting`],
//! and run that. The [`Fit`] holds the verdict and the [`Model`], which encodes, decodes and scores.
//!
//! ```
#![doc = include_str!("../examples/curve.rs")]
//! ```
//!
//! [`Recipe`] reads settings from YAML as the command does, and [`interop`] writes other formats.

pub mod anomaly;
pub mod auto;
pub mod classical;
pub mod cli;
pub mod data;
pub mod eval;
pub mod experiment;
mod files;
pub mod folder;
mod generate;
pub mod interop;
mod kernels;
pub mod memory;
pub mod model;
pub mod neighbors;
pub mod net;
pub mod noise;
pub mod objective;
pub mod report;
pub mod rng;
mod start;
pub mod store;
mod text;
pub mod train;
pub mod words;
pub mod workers;

pub use data::Dataset;
pub use experiment::{Fit, Fitting, Recipe, Settings};
pub use model::{Method, Model};
pub use text::WrongCall;
