//! From settings to results: one fit, or a grid of them.

mod advice;
mod alarm;
mod baseline;
mod blueprint;
mod choices;
mod compare;
mod dimensions;
mod fit;
mod footprint;
mod goal;
mod grid;
mod metrics;
mod online;
mod recipe;
mod records;
mod results;
mod runner;
mod screening;
mod settings;
mod trial;
mod words;
mod yaml;

pub use compare::{CompareSettings, Comparison, Entry};
pub use dimensions::Dimensions;
pub use fit::{Fit, Fitting};
pub use grid::{Grid, Run};
pub use metrics::{Errors, Metrics};
pub use recipe::Recipe;
pub use records::{Records, settings_as_json, summary, with_report};
pub use results::{Group, Results};
pub use runner::{Duty, Runner};
pub use settings::Settings;
pub use words::{WordFit, WordMetrics};
