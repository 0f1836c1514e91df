//! The methods that autoencoders are measured against.

mod pca;
mod spectrum;

pub use pca::{Pca, Sample, Variances};
