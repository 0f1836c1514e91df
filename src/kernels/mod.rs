//! Vectorised arithmetic, with the instruction set chosen at run time. All unsafe code is here.
//!
//! Code that takes a [`pulp::Simd`] is `#[inline(always)]` throughout: only what is inlined into
//! the dispatching function is compiled with that function's instructions.

mod lanes;
mod matrix;
mod products;

pub use lanes::Lanes;
pub use matrix::{Line, Matrix, vectors, vectors_mut};
pub use products::{GradientSink, contract, expand, outer};

/// Makes this thread treat denormal numbers as zero.
pub fn flush_denormals() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: loads the default MXCSR (0x1F80) plus its flush-to-zero and denormals-are-zero bits.
    // Rounding and exception masks stay as Rust expects, and only our own workers call this.
    unsafe {
        std::arch::asm!("ldmxcsr [{}]", in(reg) &0x9FC0_u32, options(nostack, readonly));
    }
}

/// Asks for the cache line that holds `item`.
#[inline(always)]
pub fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that the program can see, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(item).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}
