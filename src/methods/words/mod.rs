//! Word vectors: autoencoders of symbols that predict their neighbours (skip-gram and CBOW).

mod step;
mod text_format;
mod training;
mod vectors;

pub use training::{WordSpec, WordTraining};
pub use vectors::{Vocabulary, WordVectors};
