//! Judging a model: against PCA, and by how well its codes classify.

mod likelihood;
mod neighborhood;
mod probe;
mod verdict;

pub use likelihood::{Likelihood, LikelihoodSettings};
pub use neighborhood::{Space, nearest_label_hits};
pub use probe::{Accuracy, Probe, ProbeSettings};
pub(crate) use verdict::margin;
pub use verdict::{HeldOut, JudgedOn, Outcome, Verdict, VerdictSettings};
