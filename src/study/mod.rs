//! Studies that are more than one fit: a comparison of methods, estimates of dimension, and grids.

mod advice;
mod compare;
mod dimensions;
mod grid;
mod results;
mod runner;

pub use advice::{MethodAdvice, Purpose};
pub use compare::{Comparison, MethodScores};
pub use dimensions::{DimensionFindings, VARIANCE_SHARES};
pub use grid::{Grid, Run};
pub use results::{GridResults, ResultRow, SeedGroup};
pub use runner::{Reporter, RunMode, Runner};
