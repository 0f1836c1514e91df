//! Vectorised arithmetic, with the instruction set chosen at run time. All unsafe code is here.
//!
//! Code that takes a [`pulp::Simd`] is `#[inline(always)]` throughout: only what is inlined into
//! the dispatching function is compiled with that function's instructions.

mod bf16;
pub mod cuda;
mod dispatch;
mod lanes;
mod matrix;
mod prefetch;
mod products;
mod sparse;
mod system;
mod tensors;
mod tiles;
mod window;

pub use bf16::Bf16;
#[cfg(test)]
pub use dispatch::instruction_sets;
pub use dispatch::{arch, flush_denormals, outlined, sum_pairs, vectorised};
pub use lanes::Lanes;
pub use matrix::{CacheLine, LINE, Matrix, vectors, vectors_mut};
pub use prefetch::prefetch;
pub use products::{GradientSink, add_expanded, contract, expand, outer, upper_gram};
pub use sparse::{
    SparseColumns, SparseRows, WORD, add_sparse, differing, find_masks, outer_sparse,
};
pub use system::{map, on_huge_pages};
pub use tensors::{cells, gradients, stacked, unstack};
pub use window::{Image, Window};
