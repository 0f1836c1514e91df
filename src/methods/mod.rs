//! The methods that autoencoders are measured against, the initial weights that come from them, and
//! word vectors.

mod centred;
mod companions;
mod dimension;
mod f32_products;
mod isomap;
mod lda;
mod lle;
mod map;
mod moments;
mod pca;
mod spectrum;
pub(crate) mod start;
mod subspace;
pub mod words;

pub use companions::find_companions;
pub use dimension::IntrinsicDimension;
pub use isomap::Isomap;
pub use lda::{Lda, Shrinkage};
pub use map::{NeighborMap, NeighborMapFit, NeighborMapFitting, Placement};
pub use moments::Moments;
pub use pca::{Pca, TrainingRows, Variances};
