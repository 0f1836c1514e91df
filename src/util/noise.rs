//! Noise that is a pure function of the seed and of where it is used.
//!
//! It has no state, so it does not depend on the threads or on a row's batch, and it is vectorised.

use crate::kernels::{Lanes, Matrix, vectors_mut};
use pulp::Simd;

/// A stream of values, and the parent of further streams.
#[derive(Clone, Copy)]
pub struct Noise(u64);

impl Noise {
    pub fn new(seed: u64) -> Self {
        Self(0).child(seed)
    }

    /// The independent stream number `index` under this one. Its key is one step of SplitMix64 from
    /// this key plus `index + 1` increments.
    pub fn child(self, index: u64) -> Self {
        let key = self.0.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let key = (key ^ (key >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let key = (key ^ (key >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        Self(key ^ (key >> 31))
    }

    /// The stream's key, as 64 random bits.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// One value within [0, 1).
    pub fn unit(self) -> f64 {
        (self.0 >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// The stream's uniform values within (0, 1), as many as a vector holds, from value number
    /// `vector * lanes` on.
    #[inline(always)]
    pub(crate) fn uniform<S: Simd>(self, simd: S, vector: usize) -> Lanes<S> {
        const LANES: [u32; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        let lanes = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&LANES[..S::U32_LANES]));
        let first = (self.0 as u32).wrapping_add((vector * S::U32_LANES) as u32);
        let bits = scramble(simd, simd.add_u32s(lanes, simd.splat_u32s(first)));
        let bits = scramble(simd, simd.xor_u32s(bits, simd.splat_u32s((self.0 >> 32) as u32)));
        // The top 23 bits become a number in [1, 2).
        let mantissa = simd.wrapping_dyn_shr_u32s(bits, simd.splat_u32s(9));
        let number = simd.or_u32s(mantissa, simd.splat_u32s(1.0_f32.to_bits()));
        Lanes(simd, simd.transmute_f32s_u32s(number)) - (1.0 - f32::EPSILON / 2.0)
    }

    /// The same for standard normal values, by Box and Muller from the children 0 and 1.
    #[inline(always)]
    pub(crate) fn normal<S: Simd>(self, simd: S, vector: usize) -> Lanes<S> {
        let radius = (self.child(0).uniform(simd, vector).ln() * -2.0).sqrt();
        radius * (self.child(1).uniform(simd, vector) * std::f32::consts::TAU).sin_cos().0
    }

    /// `[rows, width]`: for each of `rows`, the first normal values of the child with that index.
    pub(crate) fn normal_rows(self, rows: &[usize], width: usize) -> Matrix {
        self.rows_of(Distribution::Normal, rows, width)
    }

    /// The same for a dropout's mask: 0 where a uniform value is at most `probability`, and elsewhere
    /// `1 / (1 - probability)`.
    pub(crate) fn dropout_rows(self, rows: &[usize], width: usize, probability: f64) -> Matrix {
        let kept = (1.0 - probability).recip() as f32;
        self.rows_of(Distribution::Dropout { probability: probability as f32, kept }, rows, width)
    }

    fn rows_of(self, distribution: Distribution, rows: &[usize], width: usize) -> Matrix {
        let mut values = Matrix::zeros(rows.len(), width);
        let job = DrawRows { parent: self, distribution, rows, values: &mut values };
        crate::kernels::arch().dispatch(job);
        values
    }
}

#[derive(Clone, Copy)]
enum Distribution {
    Normal,
    Dropout { probability: f32, kept: f32 },
}

struct DrawRows<'a> {
    parent: Noise,
    distribution: Distribution,
    rows: &'a [usize],
    values: &'a mut Matrix,
}

impl pulp::WithSimd for DrawRows<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for (position, &row) in self.rows.iter().enumerate() {
            let noise = self.parent.child(row as u64);
            let cells = vectors_mut::<S>(self.values.padded_mut(position));
            for (vector, cell) in cells.iter_mut().enumerate() {
                *cell = match self.distribution {
                    Distribution::Normal => noise.normal(simd, vector).1,
                    Distribution::Dropout { probability, kept } => {
                        let excess = noise.uniform(simd, vector) - probability;
                        excess.if_positive(excess.constant(kept), excess.constant(0.0)).1
                    }
                };
            }
            self.values.clear_padding(position);
        }
    }
}

/// MurmurHash3's 32-bit finaliser.
#[inline(always)]
fn scramble<S: Simd>(simd: S, mut bits: S::u32s) -> S::u32s {
    for (shift, factor) in [(16, 0x85EB_CA6B), (13, 0xC2B2_AE35), (16, 1)] {
        let folded = simd.xor_u32s(bits, simd.wrapping_dyn_shr_u32s(bits, simd.splat_u32s(shift)));
        bits = simd.mul_u32s(folded, simd.splat_u32s(factor));
    }
    bits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normal_values_have_the_right_moments_and_no_correlation() {
        let values =
            Noise::new(1).normal_rows(&Vec::from_iter(0..1000), 1000).view().mapv(f64::from);
        for (power, moment) in [(1, 0.0), (2, 1.0), (3, 0.0), (4, 3.0)] {
            assert!((values.powi(power).mean().unwrap() - moment).abs() < 0.03);
        }
        for axis in [0, 1].map(ndarray::Axis) {
            let head = values.slice_axis(axis, (1..).into());
            let tail = values.slice_axis(axis, (..999).into());
            assert!((&head * &tail).mean().unwrap().abs() < 0.004);
        }
    }
}
