//! Prints one core's peak in GFLOP/s: fused multiply-adds of f32 that never leave the registers.

use pulp::{Arch, Simd, WithSimd};
use std::hint::black_box;
use std::time::Instant;

struct Peak;

impl WithSimd for Peak {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f64 {
        const ROUNDS: usize = 2_000_000;
        let [factor, addend] = black_box([simd.splat_f32s(0.999), simd.splat_f32s(0.001)]);
        let mut sums = black_box([factor; 12]);
        let clock = Instant::now();
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, factor, addend);
            }
        }
        let operations = 2 * ROUNDS * black_box(sums).len() * S::F32_LANES;
        operations as f64 / clock.elapsed().as_secs_f64() / 1e9
    }
}

fn main() {
    println!("{:.0}", (0..20).map(|_| Arch::new().dispatch(Peak)).fold(0.0, f64::max));
}
