//! The products for rows that are mostly zero.
//!
//! The values stay in a dense [`Matrix`]. Beside it lie *masks*, with a bit for each value that is
//! not zero, in *words* of 64 bits.

// Index loops over constant bounds unroll into registers; iterator adapters may not be inlined.
#![allow(clippy::needless_range_loop)]

use super::prefetch::Prefetcher;
use super::tiles::{vector_stride, vector_width};
use super::{CacheLine, GradientSink, Matrix, vectors, vectors_mut};
use pulp::Simd;
use std::ops::Range;

/// Features that one mask covers. Their weights stay in the nearest cache while all rows pass.
pub const WORD: usize = 64;

/// Calls `$function::<S, C>` for the next `C` of the `$left` vectors of a row. Each call passes
/// over all masks, and the end of each mask's loop is a mispredicted branch. So `C` is as large as
/// the registers allow, without leaving a remainder that needs two more passes.
macro_rules! widest {
    ($left:expr, $function:ident $arguments:tt) => {
        match $left {
            7 | 13 | 14 => $function::<S, 7> $arguments,
            8.. => $function::<S, 8> $arguments,
            6 => $function::<S, 6> $arguments,
            4 | 5 => $function::<S, 4> $arguments,
            2 | 3 => $function::<S, 2> $arguments,
            _ => $function::<S, 1> $arguments,
        }
    };
}

/// A bit for each of up to [`WORD`] `values`, which is set where it differs from `others`.
#[inline(always)]
pub fn differing<S: Simd>(simd: S, values: &[CacheLine], others: &[CacheLine]) -> u64 {
    let mut mask = 0;
    for (vector, (&value, &other)) in
        vectors::<S>(values).iter().zip(vectors::<S>(others)).enumerate()
    {
        let equal = simd.equal_f32s(value, other);
        // AVX-512 gives a bit for each lane, and the others a lane of all zeros or all ones.
        let bytes = bytemuck::bytes_of(&equal);
        let mut bits = 0;
        if let (&[low, high], 16) = (bytes, S::F32_LANES) {
            bits = u64::from(!u16::from_le_bytes([low, high]));
        } else if let Some(signs) = signs(bytes) {
            bits = u64::from(!signs);
        } else {
            for lane in 0..S::F32_LANES {
                bits |= u64::from(bytes[lane * bytes.len() / S::F32_LANES] == 0) << lane;
            }
        }
        mask |= bits << (vector * S::F32_LANES);
    }
    mask
}

/// The top bit of each lane, for a vector of eight.
#[inline(always)]
fn signs(vector: &[u8]) -> Option<u8> {
    #[cfg(target_arch = "x86_64")]
    if let Ok(vector) = bytemuck::try_pod_read_unaligned(vector) {
        // SAFETY: on x86-64 only code that has AVX2 makes vectors of this size.
        return Some(unsafe { std::arch::x86_64::_mm256_movemask_ps(vector) } as u8);
    }
    let _ = vector;
    None
}

/// A word whose lowest `count` bits are set, or all if there are fewer.
#[inline(always)]
fn low_bits(count: usize) -> u64 {
    u64::MAX >> WORD.saturating_sub(count)
}

/// `sums + Σ_k scalars[k * scalar_stride] * rows[k * stride..][..C]`, over the bits `k` of `mask`.
///
/// # Safety
///
/// Those values must be readable. They are not checked here, since a mask has about a dozen bits
/// set and a check for each would add a third to the time.
#[inline(always)]
unsafe fn add_marked<S: Simd, const C: usize>(
    simd: S,
    mut sums: [S::f32s; C],
    mut mask: u64,
    (scalars, scalar_stride): (*const f32, usize),
    (rows, stride): (*const S::f32s, usize),
) -> [S::f32s; C] {
    while mask != 0 {
        let k = mask.trailing_zeros() as usize;
        // SAFETY: the caller's promise.
        let (scalar, row) = unsafe {
            (*scalars.add(k * scalar_stride), &*rows.add(k * stride).cast::<[S::f32s; C]>())
        };
        for c in 0..C {
            sums[c] = simd.mul_add_e_f32s(simd.splat_f32s(scalar), row[c], sums[c]);
        }
        mask &= mask - 1;
    }
    sums
}

/// Some rows of a matrix, each with the masks of its values that are not zero.
pub struct SparseRows<'a> {
    pub values: &'a Matrix,
    pub rows: &'a [usize],
    /// `[rows.len(), words in a row]`.
    pub masks: &'a [u64],
}

/// `sums[b, w] += Σ_n values[b, n] * weights[n, w]`, over the `n` in the masks of each row `b`.
#[inline(always)]
pub fn add_sparse<S: Simd>(
    simd: S,
    sparse: &SparseRows,
    weights: &Matrix,
    sums: &mut Matrix,
    ahead: &[u8],
) {
    super::outlined(
        simd,
        #[inline(always)]
        || {
            let mut ahead = Prefetcher::new(ahead, sparse.masks.len());
            let mut column = 0;
            let columns = vector_width::<S>(weights);
            while column < columns {
                column += widest!(
                    columns - column,
                    panel(simd, sparse, weights, sums, column, &mut ahead)
                );
            }
        },
    )
}

/// Does [`add_sparse`] for `C` vectors of each row of `sums`, from the vector `column` on. Gives
/// `C`.
#[inline(always)]
fn panel<S: Simd, const C: usize>(
    simd: S,
    sparse: &SparseRows,
    weights: &Matrix,
    sums: &mut Matrix,
    column: usize,
    ahead: &mut Prefetcher,
) -> usize {
    let SparseRows { values, rows, masks } = *sparse;
    let words = weights.rows().div_ceil(WORD);
    let stride = vector_stride::<S>(weights);
    let value_stride = values.cells_per_row();
    let count = values.rows().min(sums.rows());
    assert!(column + C <= stride && rows.iter().all(|&row| row < count));
    assert_eq!((values.width(), sums.width()), (weights.rows(), weights.width()));
    let sums = vectors_mut::<S>(sums.lines_mut()).as_mut_ptr();
    for word in 0..words {
        let first = word * WORD;
        let in_range = low_bits(weights.rows() - word * WORD);
        let word_values = values.cells()[first..].as_ptr();
        let word_weights = vectors::<S>(weights.lines())[first * stride + column..].as_ptr();
        for (&row, masks) in rows.iter().zip(masks.chunks_exact(words)) {
            ahead.advance();
            let mask = masks[word] & in_range;
            if mask != 0 {
                // SAFETY: the assertions keep `row` within `values` and `sums`, and the `C` vectors
                // within a row. `in_range` keeps the bits within the rows of `weights`.
                unsafe {
                    let stored = sums.add(row * stride + column).cast::<[S::f32s; C]>();
                    let scalars = (word_values.add(row * value_stride), 1);
                    *stored = add_marked(simd, *stored, mask, scalars, (word_weights, stride));
                }
            }
        }
    }
    C
}

/// Marks the values that are not zero, in two layouts: `by_row` has each row's masks over the
/// columns, and `by_column` each column's masks over the rows.
#[inline(always)]
pub fn find_masks<S: Simd>(
    simd: S,
    values: &Matrix,
    by_row: &mut Vec<u64>,
    by_column: &mut Vec<u64>,
) {
    const LINES: usize = WORD * size_of::<f32>() / size_of::<CacheLine>();
    let zeros = [bytemuck::Zeroable::zeroed(); LINES];
    by_row.clear();
    for row in 0..values.rows() {
        for word in values.padded(row).chunks(LINES) {
            by_row.push(differing(simd, word, &zeros));
        }
    }
    transpose_masks(by_row, values.rows(), by_column);
}

/// Transposes a matrix of bits with `rows` rows, in squares of 64 by 64.
#[inline(always)]
fn transpose_masks(by_row: &[u64], rows: usize, by_column: &mut Vec<u64>) {
    let words_per_row = by_row.len() / rows;
    let words_per_column = rows.div_ceil(WORD);
    by_column.resize(words_per_row * WORD * words_per_column, 0);
    for (word, block) in
        (0..words_per_row).flat_map(|word| (0..words_per_column).map(move |block| (word, block)))
    {
        let mut square: [u64; WORD] = std::array::from_fn(|bit| {
            by_row.get((block * WORD + bit) * words_per_row + word).copied().unwrap_or(0)
        });
        // Swaps the off-diagonal halves, then their quarters, and so on.
        for size in [32, 16, 8, 4, 2, 1] {
            let low = u64::MAX / ((1 << size) + 1);
            for pair in square.chunks_exact_mut(2 * size) {
                let (upper, lower) = pair.split_at_mut(size);
                for (upper, lower) in upper.iter_mut().zip(lower) {
                    let swapped = ((*upper >> size) ^ *lower) & low;
                    *upper ^= swapped << size;
                    *lower ^= swapped;
                }
            }
        }
        for (bit, mask) in square.into_iter().enumerate() {
            by_column[(word * WORD + bit) * words_per_column + block] = mask;
        }
    }
}

/// One part of a batch, as the operands of [`outer_sparse`].
pub struct SparseColumns<'a> {
    /// `[rows, narrow]`, mostly zero.
    pub values: &'a Matrix,
    /// The masks of each column of `values`, from [`find_masks`].
    pub masks: &'a [u64],
    /// `[rows, wide]`, dense.
    pub wide: &'a Matrix,
}

/// `gradient[n, w] = Σ_b values[b, n] * wide[b, w]` for `n` in `rows`, over the `b` in the masks of
/// all `parts`, and from the vector `column` on. With `initial = (u, v)`, each sum starts from
/// `u[n] * v[w]` and not from zero.
#[inline(always)]
pub fn outer_sparse<S: Simd>(
    simd: S,
    parts: &[SparseColumns],
    initial: Option<(&[f32], &[S::f32s])>,
    rows: Range<usize>,
    mut column: usize,
    sink: &mut impl GradientSink<S>,
) {
    super::outlined(
        simd,
        #[inline(always)]
        || {
            let value_stride = parts[0].values.cells_per_row();
            let stride = vector_stride::<S>(parts[0].wide);
            let columns = vector_width::<S>(parts[0].wide);
            let mut slabs = Vec::new();
            for &SparseColumns { values, masks, wide } in parts {
                let count = values.rows();
                let words = values.rows().div_ceil(WORD);
                assert_eq!(
                    (values.cells_per_row(), vector_stride::<S>(wide), wide.rows()),
                    (value_stride, stride, count)
                );
                slabs.extend((0..words).map(|word| Slab::<S> {
                    values: &values.cells()[word * WORD * value_stride..],
                    wide: &vectors::<S>(wide.lines())[word * WORD * stride..],
                    masks: &masks[word..],
                    words,
                    in_range: low_bits(count - word * WORD),
                }));
            }
            while column < columns {
                column += widest!(
                    columns - column,
                    outer_panel(
                        simd,
                        (&slabs, [value_stride, stride]),
                        initial,
                        rows.clone(),
                        column..columns,
                        sink
                    )
                );
            }
        },
    )
}

/// Up to [`WORD`] rows of a [`SparseColumns`].
struct Slab<'a, S: Simd> {
    values: &'a [f32],
    wide: &'a [S::f32s],
    /// The mask of column `n` is `masks[n * words]`.
    masks: &'a [u64],
    words: usize,
    /// A bit for each row that the slab has.
    in_range: u64,
}

/// Does [`outer_sparse`] for the first `C` of the `columns` that are left, and gives `C`. The
/// strides are those of a slab's `values` and of its `wide`.
#[inline(always)]
fn outer_panel<S: Simd, const C: usize>(
    simd: S,
    (slabs, [value_stride, stride]): (&[Slab<S>], [usize; 2]),
    initial: Option<(&[f32], &[S::f32s])>,
    rows: Range<usize>,
    columns: Range<usize>,
    sink: &mut impl GradientSink<S>,
) -> usize {
    let column = columns.start;
    assert!(rows.end <= value_stride && column + C <= stride);
    for row in rows.clone() {
        // If one panel covers whole rows, the processor's own prefetcher follows them.
        if columns.end > C {
            sink.expect((row + 2).min(rows.end - 1), column..column + C);
        }
        let mut sums = [simd.splat_f32s(0.0); C];
        if let Some((scalars, factors)) = initial {
            let scalar = simd.splat_f32s(scalars[row]);
            let factors = &factors[column..][..C];
            for c in 0..C {
                sums[c] = simd.mul_f32s(scalar, factors[c]);
            }
        }
        for Slab { values, wide, masks, words, in_range } in slabs {
            // SAFETY: `in_range` keeps the bits within the slab's rows, and the assertion keeps
            // `row` and the `C` vectors within each of those.
            sums = unsafe {
                add_marked(
                    simd,
                    sums,
                    masks[row * words] & in_range,
                    (values.as_ptr().add(row), value_stride),
                    (wide.as_ptr().add(column), stride),
                )
            };
        }
        sink.take(simd, row, column, &sums);
    }
    C
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::rng::Rng;
    use ndarray::Array2;

    struct Product<'a>(&'a Matrix, &'a Matrix);

    impl pulp::WithSimd for Product<'_> {
        type Output = Matrix;

        fn with_simd<S: Simd>(self, simd: S) -> Matrix {
            let Self(values, weights) = self;
            let rows = Vec::from_iter(0..values.rows());
            let zeros = Matrix::zeros(1, WORD);
            let words =
                rows.iter().flat_map(|&row| values.padded(row).chunks(zeros.padded(0).len()));
            let masks: Vec<_> = words.map(|word| differing(simd, word, zeros.padded(0))).collect();
            let mut sums = Matrix::zeros(values.rows(), weights.width());
            add_sparse(
                simd,
                &SparseRows { values, rows: &rows, masks: &masks },
                weights,
                &mut sums,
                &[],
            );
            sums
        }
    }

    #[test]
    fn the_sparse_product_is_the_dense_one_in_every_instruction_set() {
        let mut rng = Rng::new(0);
        for (features, outputs) in [(1, 1), (64, 17), (131, 50), (200, 239)] {
            let values =
                Array2::from_shape_simple_fn((7, features), || (rng.symmetric(1.0) - 0.3).max(0.0));
            let weights = Array2::from_shape_simple_fn((features, outputs), || rng.symmetric(1.0));
            for arch in crate::kernels::instruction_sets() {
                let sums = arch.dispatch(Product(
                    &Matrix::from_view(values.view()),
                    &Matrix::from_view(weights.view()),
                ));
                assert!(
                    (&sums.view() - &values.dot(&weights)).iter().all(|error| error.abs() < 1e-5),
                    "{arch:?}"
                );
            }
        }
    }
}
