//! Tools that know nothing of autoencoders.

pub mod auto;
pub(crate) mod files;
pub mod memory;
pub mod neighbors;
pub mod noise;
pub mod rng;
pub mod store;
pub(crate) mod text;
pub mod unwind;
pub mod wording;
pub mod workers;
