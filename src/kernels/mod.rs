//! Vectorised arithmetic, with the instruction set chosen at run time. All unsafe code is here.
//!
//! Code that takes a [`pulp::Simd`] is `#[inline(always)]` throughout: only what is inlined into
//! the dispatching function is compiled with that function's instructions.

mod bf16;
pub mod cuda;
mod lanes;
mod matrix;
mod products;
mod sparse;
mod system;
mod tensors;
mod tiles;
mod window;

pub use bf16::Bf16;
pub use lanes::Lanes;
pub use matrix::{LINE, Line, Matrix, vectors, vectors_mut};
pub use products::{GradientSink, add_expanded, contract, expand, outer, upper_gram};
pub use sparse::{
    SparseColumns, SparseRows, WORD, add_sparse, differing, find_masks, outer_sparse,
};
pub use system::{map, on_huge_pages};
pub use tensors::{cells, gradients, stacked, unstack};
pub use window::{Image, Window};

/// The best instructions at hand. `AUTOENC_SIMD=avx2` leaves out AVX-512.
pub fn arch() -> pulp::Arch {
    static CHOSEN: std::sync::LazyLock<pulp::Arch> = std::sync::LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        if std::env::var("AUTOENC_SIMD").is_ok_and(|it| it == "avx2") {
            return pulp::x86::V3::try_new().map_or(pulp::Arch::Scalar, pulp::Arch::V3);
        }
        pulp::Arch::new()
    });
    *CHOSEN
}

/// Runs `job`, which must be `#[inline(always)]`, with its plain loops compiled for the best
/// instructions at hand. The bound matters: without it, the closure is called through a shim that is not inlined.
#[inline(always)]
pub fn vectorised<T>(job: impl FnOnce() -> T) -> T {
    arch().dispatch(job)
}

/// Runs `job`, which must be `#[inline(always)]`, with the instructions of `simd`. A large kernel
/// that goes through this is compiled once for each instruction set, and not for each caller.
#[inline(never)]
pub fn apart<S: pulp::Simd, T>(simd: S, job: impl FnOnce() -> T) -> T {
    simd.vectorize(job)
}

/// The sum of `term`, which must be `#[inline(always)]`, over the pairs of two rows.
#[inline(always)]
pub fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f64 {
    vectorised(
        #[inline(always)]
        || {
            // Many running sums, so that the loop is vectorised.
            let mut sums = [0.0_f32; 32];
            let ((a, last_a), (b, last_b)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
            for (a, b) in a.iter().zip(b) {
                for at in 0..32 {
                    sums[at] += term(a[at], b[at]);
                }
            }
            for ((sum, &a), &b) in sums.iter_mut().zip(last_a).zip(last_b) {
                *sum += term(a, b);
            }
            let quarters: [f64; 4] =
                std::array::from_fn(|at| sums[8 * at..][..8].iter().copied().map(f64::from).sum());
            quarters.iter().sum()
        },
    )
}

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

/// Memory that is needed next. A kernel fetches it a little at a time, behind its arithmetic.
struct Ahead<'a>(std::slice::Chunks<'a, u8>);

impl<'a> Ahead<'a> {
    /// To be fetched in `pulls` parts.
    #[inline(always)]
    fn new(bytes: &'a [u8], pulls: usize) -> Self {
        Self(
            bytes.chunks(
                bytes.len().div_ceil(pulls.max(1)).max(1).next_multiple_of(size_of::<Line>()),
            ),
        )
    }

    #[inline(always)]
    fn pull(&mut self) {
        if let Some(part) = self.0.next() {
            part.iter().step_by(size_of::<Line>()).for_each(prefetch);
        }
    }
}

/// Every instruction set that this processor has a path for.
#[cfg(test)]
pub fn instruction_sets() -> Vec<pulp::Arch> {
    let mut sets = vec![pulp::Arch::Scalar, pulp::Arch::new()];
    #[cfg(target_arch = "x86_64")]
    sets.extend(pulp::x86::V3::try_new().map(pulp::Arch::V3));
    sets
}
