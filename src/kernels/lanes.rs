//! A vector of `f32` with operators, so that formulas read as formulas.

use pulp::Simd;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// The instruction set, and one of its vectors. A scalar operand applies to every lane.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd>(pub S, pub S::f32s);

macro_rules! operator {
    ($name:ident, $method:ident, $instruction:ident) => {
        impl<S: Simd> $name for Lanes<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$instruction(self.1, other.1))
            }
        }
        impl<S: Simd> $name<f32> for Lanes<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.constant(other))
            }
        }
    };
}
operator!(Add, add, add_f32s);
operator!(Sub, sub, sub_f32s);
operator!(Mul, mul, mul_f32s);
operator!(Div, div, div_f32s);

impl<S: Simd> Neg for Lanes<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0, self.0.neg_f32s(self.1))
    }
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    /// `value` in every lane, in the instruction set of `self`.
    #[inline(always)]
    pub fn constant(self, value: f32) -> Self {
        Self::splat(self.0, value)
    }

    /// `self * factor + addend`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.1, addend.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, self.0.abs_f32s(self.1))
    }

    /// A NaN stays a NaN: x86's `min` and `max` then give their last operand, which here is `self`.
    #[inline(always)]
    pub fn clamp(self, low: Self, high: Self) -> Self {
        Self(self.0, self.0.min_f32s(high.1, self.0.max_f32s(low.1, self.1)))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.reduce_sum_f32s(self.1)
    }

    /// `then` in the lanes where `self > 0`, and `otherwise` in the others.
    #[inline(always)]
    pub fn if_positive(self, then: Self, otherwise: Self) -> Self {
        let positive = self.0.greater_than_f32s(self.1, self.constant(0.0).1);
        Self(self.0, self.0.select_f32s(positive, then.1, otherwise.1))
    }

    /// `then` where `self` is not NaN, else zero.
    #[inline(always)]
    pub fn if_present(self, then: Self) -> Self {
        let present = self.0.equal_f32s(self.1, self.1);
        Self(self.0, self.0.select_f32s(present, then.1, self.constant(0.0).1))
    }

    /// Horner's rule, with the highest power's coefficient first.
    #[inline(always)]
    pub fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = self.constant(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.mul_add(self, self.constant(coefficient));
        }
        sum
    }

    /// `2^n` and `e^r - 1`, where `self = n ln 2 + r`. Arguments are held within ±87.
    #[inline(always)]
    fn exp_parts(self) -> (Self, Self) {
        // Adding 1.5 * 2^23 rounds to a whole number and leaves it, with the exponent's bias of
        // 127, in the low bits.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        // ln 2 in two parts, of which the first is so short that `n` times it is exact.
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let simd = self.0;
        let x = self.clamp(self.constant(-87.0), self.constant(87.0));
        let rounded = x.mul_add(x.constant(std::f32::consts::LOG2_E), x.constant(ROUNDER));
        let n = rounded - ROUNDER;
        let r = n.mul_add(x.constant(-LN_2_LOW), n.mul_add(x.constant(-LN_2_HIGH), x));
        let bits =
            simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded.1), simd.splat_u32s(23));
        let series = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];
        (Self(simd, simd.transmute_f32s_u32s(bits)), r * r.polynomial(series))
    }

    #[inline(always)]
    pub fn exp(self) -> Self {
        let (power, exp_r_m1) = self.exp_parts();
        power.mul_add(exp_r_m1, power)
    }

    /// The natural logarithm, for positive values that are not denormal.
    #[inline(always)]
    pub fn ln(self) -> Self {
        // With this offset, `self = 2^n m` for an `m` between √½ and √2.
        const ROOT_HALF: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
        // 2^23, whose lowest bits count in whole numbers.
        const WHOLE: f32 = 8_388_608.0;
        let simd = self.0;
        let bits = simd.add_u32s(
            simd.transmute_u32s_f32s(self.1),
            simd.splat_u32s(1.0_f32.to_bits() - ROOT_HALF),
        );
        let exponent = simd.or_u32s(
            simd.wrapping_dyn_shr_u32s(bits, simd.splat_u32s(23)),
            simd.splat_u32s(WHOLE.to_bits()),
        );
        let mantissa = simd
            .add_u32s(simd.and_u32s(bits, simd.splat_u32s(0x7F_FFFF)), simd.splat_u32s(ROOT_HALF));
        let n = Self(simd, simd.transmute_f32s_u32s(exponent)) - (WHOLE + 127.0);
        let m = Self(simd, simd.transmute_f32s_u32s(mantissa));
        // ln m = 2 artanh s
        let s = (m - 1.0) / (m + 1.0);
        n.mul_add(
            n.constant(std::f32::consts::LN_2),
            s * (s * s).polynomial([2.0 / 9.0, 2.0 / 7.0, 0.4, 2.0 / 3.0, 2.0]),
        )
    }

    #[inline(always)]
    pub fn sin_cos(self) -> (Self, Self) {
        use std::f64::consts::TAU;
        // Adding and subtracting 1.5 * 2^23 rounds to a whole number.
        const ROUNDER: f32 = 12_582_912.0;
        const TAU_HIGH: f32 = 201.0 / 32.0;
        const TAU_LOW: f32 = (TAU - TAU_HIGH as f64) as f32;
        let turns =
            self.mul_add(self.constant((1.0 / TAU) as f32), self.constant(ROUNDER)) - ROUNDER;
        let angle =
            turns.mul_add(self.constant(-TAU_LOW), turns.mul_add(self.constant(-TAU_HIGH), self));
        // Half of that lies within ±π/2, where the Taylor series are short.
        let half = angle * 0.5;
        let sin = half
            * (half * half).polynomial([
                -1.0 / 39_916_800.0,
                1.0 / 362_880.0,
                -1.0 / 5040.0,
                1.0 / 120.0,
                -1.0 / 6.0,
                1.0,
            ]);
        let cos = (half * half).polynomial([
            1.0 / 479_001_600.0,
            -1.0 / 3_628_800.0,
            1.0 / 40_320.0,
            -1.0 / 720.0,
            1.0 / 24.0,
            -0.5,
            1.0,
        ]);
        // The double-angle formulas.
        (sin * cos * 2.0, (cos - sin) * (cos + sin))
    }

    /// `e^x - 1`, accurate near zero too.
    #[inline(always)]
    pub fn exp_m1(self) -> Self {
        let (power, exp_r_m1) = self.exp_parts();
        power.mul_add(exp_r_m1, power - 1.0)
    }
}
