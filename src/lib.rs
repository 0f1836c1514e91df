//! Reduces data with autoencoders, and tells the truth about whether they beat PCA.
//!
//! Make a [`Dataset`] from a file or an `ndarray` view, pair it with [`Settings`] in a [`Fitting`],
//! and run that. The [`Fit`] holds the verdict and the [`Model`], which encodes, decodes and scores.
//!
//! ```
#![doc = include_str!("../examples/curve.rs")]
//! ```
//!
//! A [`Recipe`] reads settings from YAML as the command does, and sets any of them by its key. An
//! error names a setting in angle brackets, as in `<data.scale=minmax>`. Warnings go to `tracing`.

#![warn(missing_docs)]
// Without a feature, the code that only it calls is unused. The default build finds real dead code.
#![cfg_attr(
    not(all(
        feature = "cli",
        feature = "images",
        feature = "parquet",
        feature = "sound",
        feature = "workbooks"
    )),
    allow(dead_code, unused_imports)
)]

#[cfg(feature = "cli")]
mod cli;
mod config;
mod data;
mod eval;
mod exchange;
mod fit;
mod kernels;
mod methods;
mod model;
mod nn;
mod report;
mod study;
mod train;
mod util;

pub use config::{Recipe, Settings};
pub use data::{DataSettings, Dataset};
pub use eval::{JudgedOn, Outcome, Verdict};
pub use fit::{Errors, Fit, Fitting, Metrics, TrainingData};
pub use model::anomaly::{Culprit, Scores, Threshold};
pub use model::{Method, Model, ModelKind};
pub use train::Device;
pub use util::text::WrongCall;
pub use util::workers::Progress;

/// What only the command's binary and the Python binding need. Any release may change it.
#[doc(hidden)]
pub mod internals {
    #[cfg(feature = "cli")]
    pub use crate::cli::main as run_command;
    pub use crate::config::yaml::to_json as config_as_json;
    pub use crate::config::{EarlierFit, Request};
    pub use crate::data::table::{SMALL_TABLE, Table};
    pub use crate::data::{Corpus, MetadataColumn, Real, Schema, TokenKind, Values};
    pub use crate::eval::NeighborSpace;
    pub use crate::exchange::folder::{
        Destination, RECORDS, SHAREABLE_RECORDS, read_records, shareable,
    };
    pub use crate::exchange::{ForeignNetwork, PortableModel, StateDict, python_module};
    pub use crate::methods::Moments;
    pub use crate::nn::BLOCK;
    pub use crate::report::{GridReporter, StoredRun};
    pub use crate::study::{DimensionFindings, Grid, RunMode, Runner};
    pub use crate::util::memory::OutOfMemory;
    pub use crate::util::wording::FrontEnd;
    pub use crate::util::{unwind, workers};
}
