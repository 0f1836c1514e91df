//! From settings and rows to a fitted model.

mod alarm;
mod baseline;
pub(crate) mod blueprint;
mod fitting;
mod footprint;
mod goal;
mod metrics;
mod online;
mod records;
mod screening;
mod trial;
mod words;

pub use fitting::{Fit, Fitting};
pub use metrics::{Errors, Metrics};
pub use records::{Records, settings_as_json, summary, with_report};
pub use words::{WordFit, WordMetrics};
