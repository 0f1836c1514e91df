//! From settings to results: one fit, or a grid of them.

mod blueprint;
mod choices;
mod fit;
mod grid;
mod metrics;
mod recipe;
mod results;
mod runner;
mod settings;
mod trial;

pub use fit::{Fit, Fitting};
pub use grid::Grid;
pub use metrics::{Errors, Metrics};
pub use recipe::Recipe;
pub use results::Results;
pub use runner::Runner;
pub use settings::Settings;
