//! The dense products on bfloat16 operands, summed in f32.
//!
//! One instruction multiplies pairs of values. A pair has the size of an f32, so a [`Matrix`] holds
//! pairs as its cells, and the tiles are those of [`super::products`]. Each operand is paired along
//! the axis that its product sums over.
//!
//! Without that instruction, a "pair" is one value that is rounded but kept in f32. The product of
//! two is exact, so the results differ only by the order of the sums.

use super::{GradientSink, Matrix, products};
use pulp::Simd;
use std::ops::Range;

/// The bf16 products. It holds the proof that the processor has AVX-512 BF16, if it does.
#[derive(Clone, Copy, Debug)]
pub struct Bf16(Option<native::Vectors>);

#[cfg(target_arch = "x86_64")]
mod native {
    use super::products::Multiply;
    use super::*;
    use bytemuck::cast;
    use std::arch::x86_64::*;

    pub type Vectors = pulp::x86::V4;

    pub fn detect() -> Option<Vectors> {
        let pulp::Arch::V4(vectors) = crate::kernels::arch() else { return None };
        is_x86_feature_detected!("avx512bf16").then_some(vectors)
    }

    struct Pairs;

    impl Multiply<Vectors> for Pairs {
        #[inline(always)]
        fn add(_: Vectors, a: pulp::f32x16, b: pulp::f32x16, sum: pulp::f32x16) -> pulp::f32x16 {
            // SAFETY: this is inlined only into the functions below, which have the instruction.
            cast(unsafe { _mm512_dpbf16_ps(cast(sum), cast(a), cast(b)) })
        }
    }

    macro_rules! with_instructions {
        ($($function:item)*) => {
            $(#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")] $function)*
        };
    }

    with_instructions! {
        pub fn pair_columns(_: Vectors, from: &Matrix, to: &mut Matrix) {
            for row in 0..from.rows() {
                for (pairs, lines) in to.padded_mut(row).iter_mut().zip(from.padded(row).chunks(2)) {
                    let second = lines.get(1).map_or(_mm512_setzero_ps(), |&line| cast(line));
                    *pairs = cast(_mm512_cvtne2ps_pbh(second, cast(lines[0])));
                }
            }
        }

        pub fn pair_rows(_: Vectors, from: &Matrix, to: &mut Matrix) {
            let interleaving: [u16; 32] = std::array::from_fn(|lane| (lane / 2 + lane % 2 * 16) as u16);
            for row in 0..to.rows() {
                let lower = if 2 * row + 1 < from.rows() { from.padded(2 * row + 1) } else { &[] };
                let lines = to.padded_mut(row).iter_mut().zip(from.padded(2 * row));
                for (position, (pairs, &first)) in lines.enumerate() {
                    let second = lower.get(position).map_or(_mm512_setzero_ps(), |&line| cast(line));
                    let halves = _mm512_cvtne2ps_pbh(second, cast(first));
                    *pairs = cast(_mm512_permutexvar_epi16(cast(interleaving), cast(halves)));
                }
            }
        }

        pub fn expand(simd: Vectors, narrow: &Matrix, weights: &Matrix, wide: &mut Matrix) {
            products::expand_by::<_, Pairs>(simd, narrow, weights, wide);
        }

        pub fn contract(simd: Vectors, wide: &Matrix, weights: &Matrix, narrow: &mut Matrix) {
            products::contract_by::<_, Pairs>(simd, wide, weights, narrow, &[]);
        }

        pub fn outer(
            simd: Vectors,
            parts: &[(&Matrix, &Matrix)],
            rows: Range<usize>,
            sink: &mut impl GradientSink<Vectors>,
        ) {
            products::outer_by::<_, Pairs>(simd, parts, rows, sink);
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod native {
    pub type Vectors = pulp::Scalar;

    pub fn detect() -> Option<Vectors> {
        None
    }
}

/// Calls a function of `native` with the `$vectors` that `detect` found. It finds none off x86-64.
macro_rules! call {
    ($vectors:ident.$function:ident($($argument:expr),*)) => {{
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a `Bf16` holds vectors only where `detect` found the instructions.
        unsafe { native::$function($vectors, $($argument),*) };
        #[cfg(not(target_arch = "x86_64"))]
        let _ = ($vectors, $($argument),*);
    }};
}

/// Stands in for pairing where the instructions are missing: rounds to bf16, and keeps f32 cells.
fn round(from: &Matrix, to: &mut Matrix) {
    to.reshape(from.rows(), from.width());
    let cells = bytemuck::cast_slice_mut::<_, f32>(to.lines_mut());
    super::vectorised(
        #[inline(always)]
        || {
            for (to, &from) in cells.iter_mut().zip(from.cells()) {
                *to = half::bf16::from_f32(from).into();
            }
        },
    );
}

impl Bf16 {
    pub fn new() -> Self {
        Self(native::detect())
    }

    /// Whether the processor has the instructions. Only then is bf16 faster than f32.
    pub fn is_native(self) -> bool {
        self.0.is_some()
    }

    /// The emulation, and the native products if this processor has them.
    #[cfg(test)]
    pub fn all() -> impl Iterator<Item = Self> {
        [Self(None)].into_iter().chain(Some(Self::new()).filter(|bf16| bf16.is_native()))
    }

    /// Each cell of `to` takes two neighbours in a row of `from`.
    pub fn pair_columns(self, from: &Matrix, to: &mut Matrix) {
        let Some(vectors) = self.0 else { return round(from, to) };
        to.reshape(from.rows(), from.width().div_ceil(2));
        call!(vectors.pair_columns(from, to));
    }

    /// Each cell of `to` takes two neighbours in a column of `from`.
    pub fn pair_rows(self, from: &Matrix, to: &mut Matrix) {
        let Some(vectors) = self.0 else { return round(from, to) };
        to.reshape(from.rows().div_ceil(2), from.width());
        call!(vectors.pair_rows(from, to));
    }

    /// [`products::expand`], where `narrow` has its columns paired, and `weights` its rows.
    pub fn expand<S: Simd>(self, simd: S, narrow: &Matrix, weights: &Matrix, wide: &mut Matrix) {
        let Some(vectors) = self.0 else { return products::expand(simd, narrow, weights, wide) };
        call!(vectors.expand(narrow, weights, wide));
    }

    /// [`products::contract`], where both operands have their columns paired.
    pub fn contract<S: Simd>(self, simd: S, wide: &Matrix, weights: &Matrix, narrow: &mut Matrix) {
        let Some(vectors) = self.0 else {
            return products::contract(simd, wide, weights, narrow, &[]);
        };
        call!(vectors.contract(wide, weights, narrow));
    }

    /// [`products::outer`], where all operands have their rows paired.
    pub fn outer<S: Simd>(
        self,
        simd: S,
        parts: &[(&Matrix, &Matrix)],
        rows: Range<usize>,
        sink: &mut (impl GradientSink<S> + GradientSink<native::Vectors>),
    ) {
        let Some(vectors) = self.0 else { return products::outer(simd, parts, rows, sink) };
        call!(vectors.outer(parts, rows, sink));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::rng::Rng;
    use ndarray::Array2;

    #[test]
    fn each_product_is_that_of_the_rounded_operands() {
        let mut rng = Rng::new(0);
        for (count, units, width) in [(1, 1, 1), (7, 17, 33), (50, 49, 271), (13, 64, 2100)] {
            let operands = [(count, units), (units, width), (count, width)]
                .map(|shape| Array2::from_shape_simple_fn(shape, || rng.symmetric(1.0)));
            let [narrow, weights, wide] = operands
                .each_ref()
                .map(|operand| operand.mapv(|value| half::bf16::from_f32(value).to_f64()));
            let wanted = [narrow.dot(&weights), wide.dot(&weights.t()), narrow.t().dot(&wide)];
            let [narrow, weights, wide] =
                operands.each_ref().map(|matrix| Matrix::from_view(matrix.view()));
            for bf16 in Bf16::all() {
                let paired = |pair: fn(Bf16, &Matrix, &mut Matrix), from| {
                    let mut to = Matrix::default();
                    pair(bf16, from, &mut to);
                    to
                };
                let by_columns = |matrix| paired(Bf16::pair_columns, matrix);
                let by_rows = |matrix| paired(Bf16::pair_rows, matrix);
                let mut found =
                    wanted.each_ref().map(|matrix| Matrix::zeros(matrix.nrows(), matrix.ncols()));
                bf16.expand(pulp::Scalar, &by_columns(&narrow), &by_rows(&weights), &mut found[0]);
                bf16.contract(
                    pulp::Scalar,
                    &by_columns(&wide),
                    &by_columns(&weights),
                    &mut found[1],
                );
                bf16.outer(
                    pulp::Scalar,
                    &[(&by_rows(&narrow), &by_rows(&wide))],
                    0..units,
                    &mut found[2],
                );
                for (found, wanted) in found.iter().zip(&wanted) {
                    let errors = found.view().mapv(f64::from) - wanted;
                    assert!(errors.iter().all(|error| error.abs() < 2e-4), "{bf16:?}, {width}");
                }
            }
        }
    }
}
