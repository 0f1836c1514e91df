//! Judging a model: against PCA, and by how well its codes classify.

mod likelihood;
mod probe;
mod verdict;

pub use likelihood::{Likelihood, LikelihoodSettings};
pub use probe::{Accuracy, Probe, ProbeSettings};
pub use verdict::{HeldOut, JudgedOn, Outcome, Verdict, VerdictSettings};
