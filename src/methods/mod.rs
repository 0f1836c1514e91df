//! The methods that autoencoders are measured against.

mod companions;
mod dimension;
mod isomap;
mod lda;
mod lle;
mod map;
mod moments;
mod pca;
mod single;
mod spectrum;
pub(crate) mod start;
mod subspace;
pub mod words;

pub use companions::find_companions;
pub use dimension::IntrinsicDimension;
pub use isomap::Isomap;
pub use lda::{Lda, Shrinkage};
pub use map::{Mapped, Mapping, NeighborMap, Placement};
pub use moments::Moments;
pub use pca::{Pca, Sample, Variances};
