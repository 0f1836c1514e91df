//! Measures a model: against a rival, by its neighbourhoods, its likelihood and its use to a classifier.

mod classifier;
mod likelihood;
mod neighborhood;
mod paired;
mod probe;
mod verdict;

pub use likelihood::{Likelihood, LikelihoodSettings};
pub use neighborhood::{NeighborSpace, nearest_label_hits};
pub use paired::{Measure, PairedComparison, Winner};
pub use probe::{Accuracy, Probe, ProbeSettings};
pub use verdict::{JudgedOn, Outcome, RowErrors, Verdict};
