//! Many fits at once: comparisons of methods, estimates of dimension, and grids.

mod advice;
mod compare;
mod dimensions;
mod grid;
mod results;
mod runner;

pub use compare::{CompareSettings, Comparison, Entry};
pub use dimensions::Dimensions;
pub use grid::{Grid, Run};
pub use results::{Group, Results};
pub use runner::{Duty, Runner};
