//! Studies that are more than one fit: a comparison of methods, estimates of dimension, and grids.

mod advice;
mod compare;
mod dimensions;
mod grid;
mod results;
mod runner;

pub use advice::{Advice, Purpose};
pub use compare::{Comparison, MethodScores};
pub use dimensions::{Dimensions, VARIANCE_SHARES};
pub use grid::{Grid, Run};
pub use results::{GridResults, ResultRow, SeedGroup};
pub use runner::{Reporter, RunMode, Runner};
