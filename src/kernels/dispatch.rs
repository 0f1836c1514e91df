//! Chooses the instruction set, and runs code that is compiled for it.

/// The best instruction set that this processor has. `AUTOENC_SIMD=avx2` leaves out AVX-512.
pub fn arch() -> pulp::Arch {
    static CHOSEN: std::sync::LazyLock<pulp::Arch> = std::sync::LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        if std::env::var("AUTOENC_SIMD").is_ok_and(|name| name == "avx2") {
            return pulp::x86::V3::try_new().map_or(pulp::Arch::Scalar, pulp::Arch::V3);
        }
        pulp::Arch::new()
    });
    *CHOSEN
}

/// Runs `job`, which must be `#[inline(always)]`, with its plain loops compiled for [`arch`]. The
/// `FnOnce` bound matters: without it, the closure is called through a shim that is not inlined.
#[inline(always)]
pub fn vectorised<T>(job: impl FnOnce() -> T) -> T {
    arch().dispatch(job)
}

/// Runs `job`, which must be `#[inline(always)]`, with the instructions of `simd`. A large kernel
/// that goes through this is compiled once for each instruction set, and not for each caller.
#[inline(never)]
pub fn outlined<S: pulp::Simd, T>(simd: S, job: impl FnOnce() -> T) -> T {
    simd.vectorize(job)
}

/// `Σ term(a[i], b[i])`. `term` must be `#[inline(always)]`.
#[inline(always)]
pub fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f64 {
    vectorised(
        #[inline(always)]
        || {
            // Many running sums, so that the loop is vectorised.
            let mut sums = [0.0_f32; 32];
            let (a, last_a) = a.as_chunks::<32>();
            let (b, last_b) = b.as_chunks::<32>();
            for (a, b) in a.iter().zip(b) {
                for lane in 0..32 {
                    sums[lane] += term(a[lane], b[lane]);
                }
            }
            for ((sum, &a), &b) in sums.iter_mut().zip(last_a).zip(last_b) {
                *sum += term(a, b);
            }
            let quarters: [f64; 4] = std::array::from_fn(|quarter| {
                sums[8 * quarter..][..8].iter().copied().map(f64::from).sum()
            });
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

/// Every instruction set that this processor has a path for.
#[cfg(test)]
pub fn instruction_sets() -> Vec<pulp::Arch> {
    let mut sets = vec![pulp::Arch::Scalar, pulp::Arch::new()];
    #[cfg(target_arch = "x86_64")]
    sets.extend(pulp::x86::V3::try_new().map(pulp::Arch::V3));
    sets
}
