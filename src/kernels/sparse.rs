//! The products for rows that are mostly zero.

#![allow(clippy::needless_range_loop)]

use super::tiles::{vector_stride, vector_width};
use super::{Ahead, GradientSink, Line, Matrix, vectors, vectors_mut};
use pulp::Simd;
use std::ops::Range;

/// Features that one mask covers. Their weights stay in the nearest cache while all rows pass.
pub const WORD: usize = 64;

/// Calls a function for a panel of the vectors that are `$left`. Each pass over the masks costs
/// wrong guesses of their loops' ends, so there are as few as the registers allow.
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

/// A bit for each value, of up to [`WORD`], that differs from its counterpart.
#[inline(always)]
pub fn differing<S: Simd>(simd: S, values: &[Line], others: &[Line]) -> u64 {
    let mut mask = 0;
    for (at, (&value, &other)) in vectors::<S>(values).iter().zip(vectors::<S>(others)).enumerate()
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
        mask |= bits << (at * S::F32_LANES);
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

/// The bits of the first `count` places of a word, or of all.
#[inline(always)]
fn lowest(count: usize) -> u64 {
    u64::MAX >> WORD.saturating_sub(count)
}

/// `sums + Σ_k scalars[k * down] * rows[k * stride..][..C]`, over the bits `k` of `mask`.
///
/// # Safety
///
/// Those values can be read. A run has a dozen terms, so checking each would cost a third.
#[inline(always)]
unsafe fn add_marked<S: Simd, const C: usize>(
    simd: S,
    mut sums: [S::f32s; C],
    mut mask: u64,
    (scalars, down): (*const f32, usize),
    (rows, stride): (*const S::f32s, usize),
) -> [S::f32s; C] {
    while mask != 0 {
        let k = mask.trailing_zeros() as usize;
        // SAFETY: the caller's promise.
        let (scalar, row) =
            unsafe { (*scalars.add(k * down), &*rows.add(k * stride).cast::<[S::f32s; C]>()) };
        for c in 0..C {
            sums[c] = simd.mul_add_e_f32s(simd.splat_f32s(scalar), row[c], sums[c]);
        }
        mask &= mask - 1;
    }
    sums
}

/// Some rows of a matrix, each with the masks of the values that count.
pub struct SparseRows<'a> {
    pub values: &'a Matrix,
    pub rows: &'a [usize],
    /// For each of `rows`, one for each word.
    pub masks: &'a [u64],
}

/// `sums[b, w] += Σ_n values[b, n] * table[n, w]`, over the `n` in the masks of each row `b`.
#[inline(always)]
pub fn add_sparse<S: Simd>(
    simd: S,
    sparse: &SparseRows,
    table: &Matrix,
    sums: &mut Matrix,
    ahead: &[u8],
) {
    super::apart(
        simd,
        #[inline(always)]
        || {
            let mut ahead = Ahead::new(ahead, sparse.masks.len());
            let (mut column, columns) = (0, vector_width::<S>(table));
            while column < columns {
                column +=
                    widest!(columns - column, panel(simd, sparse, table, sums, column, &mut ahead));
            }
        },
    )
}

#[inline(always)]
fn panel<S: Simd, const C: usize>(
    simd: S,
    sparse: &SparseRows,
    table: &Matrix,
    sums: &mut Matrix,
    column: usize,
    ahead: &mut Ahead,
) -> usize {
    let SparseRows { values, rows, masks } = *sparse;
    let (words, stride, down) =
        (table.rows().div_ceil(WORD), vector_stride::<S>(table), values.cells_per_row());
    let count = values.rows().min(sums.rows());
    assert!(column + C <= stride && rows.iter().all(|&row| row < count));
    assert_eq!((values.width(), sums.width()), (table.rows(), table.width()));
    let sums = vectors_mut::<S>(sums.lines_mut()).as_mut_ptr();
    for word in 0..words {
        let (first, known) = (word * WORD, lowest(table.rows() - word * WORD));
        let (values, weights) = (
            values.cells()[first..].as_ptr(),
            vectors::<S>(table.lines())[first * stride + column..].as_ptr(),
        );
        for (&row, masks) in rows.iter().zip(masks.chunks_exact(words)) {
            ahead.pull();
            let mask = masks[word] & known;
            if mask != 0 {
                // SAFETY: the assertions keep `row` within `values` and `sums`, and the `C` vectors
                // within a row. `known` keeps the bits within the rows of `table`.
                unsafe {
                    let stored = sums.add(row * stride + column).cast::<[S::f32s; C]>();
                    *stored = add_marked(
                        simd,
                        *stored,
                        mask,
                        (values.add(row * down), 1),
                        (weights, stride),
                    );
                }
            }
        }
    }
    C
}

/// Which values are not zero: each row's masks over the columns, and each column's over the rows.
#[inline(always)]
pub fn find_masks<S: Simd>(
    simd: S,
    values: &Matrix,
    by_row: &mut Vec<u64>,
    by_column: &mut Vec<u64>,
) {
    const LINES: usize = WORD * size_of::<f32>() / size_of::<Line>();
    let zeros = [bytemuck::Zeroable::zeroed(); LINES];
    by_row.clear();
    for row in 0..values.rows() {
        for word in values.padded(row).chunks(LINES) {
            by_row.push(differing(simd, word, &zeros));
        }
    }
    transpose_masks(by_row, values.rows(), by_column);
}

/// From each of `rows` rows' masks over the columns, to each column's masks over the rows.
#[inline(always)]
fn transpose_masks(by_row: &[u64], rows: usize, by_column: &mut Vec<u64>) {
    let (across, down) = (by_row.len() / rows, rows.div_ceil(WORD));
    by_column.resize(across * WORD * down, 0);
    for (word, block) in (0..across).flat_map(|word| (0..down).map(move |block| (word, block))) {
        let mut square: [u64; WORD] = std::array::from_fn(|at| {
            by_row.get((block * WORD + at) * across + word).copied().unwrap_or(0)
        });
        // Swaps the off-diagonal halves, then their quarters, and so on.
        for size in [32, 16, 8, 4, 2, 1] {
            let low = u64::MAX / ((1 << size) + 1);
            for pair in square.chunks_exact_mut(2 * size) {
                let (upper, lower) = pair.split_at_mut(size);
                for (upper, lower) in upper.iter_mut().zip(lower) {
                    let swapped = ((*upper >> size) ^ *lower) & low;
                    (*upper, *lower) = (*upper ^ (swapped << size), *lower ^ swapped);
                }
            }
        }
        for (at, mask) in square.into_iter().enumerate() {
            by_column[(word * WORD + at) * down + block] = mask;
        }
    }
}

/// Part of a batch: its sparse values, and what they are multiplied by.
pub struct SparseColumns<'a> {
    pub values: &'a Matrix,
    /// Each column's, from [`find_masks`].
    pub masks: &'a [u64],
    pub wide: &'a Matrix,
}

/// `gradient[n, w] = Σ_b values[b, n] * wide[b, w]` for `n` in `rows`, over the `b` in the masks of
/// all `parts`, and from the vector `column` on. The sum starts from the outer product of the two rows in `first`.
#[inline(always)]
pub fn outer_sparse<S: Simd>(
    simd: S,
    parts: &[SparseColumns],
    first: Option<(&[f32], &[S::f32s])>,
    rows: Range<usize>,
    mut column: usize,
    sink: &mut impl GradientSink<S>,
) {
    super::apart(
        simd,
        #[inline(always)]
        || {
            let (down, stride, columns) = (
                parts[0].values.cells_per_row(),
                vector_stride::<S>(parts[0].wide),
                vector_width::<S>(parts[0].wide),
            );
            let mut slabs = Vec::new();
            for &SparseColumns { values, masks, wide } in parts {
                let (count, words) = (values.rows(), values.rows().div_ceil(WORD));
                assert_eq!(
                    (values.cells_per_row(), vector_stride::<S>(wide), wide.rows()),
                    (down, stride, count)
                );
                slabs.extend((0..words).map(|word| Slab::<S> {
                    values: &values.cells()[word * WORD * down..],
                    wide: &vectors::<S>(wide.lines())[word * WORD * stride..],
                    masks: &masks[word..],
                    words,
                    known: lowest(count - word * WORD),
                }));
            }
            while column < columns {
                column += widest!(
                    columns - column,
                    outer_panel(
                        simd,
                        (&slabs, [down, stride]),
                        first,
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
    /// A column's is so many `words` after the last one's.
    masks: &'a [u64],
    words: usize,
    /// A bit for each of its rows.
    known: u64,
}

/// Takes the first `C` of the `columns` that are left. `down` and `stride` part a slab's rows.
#[inline(always)]
fn outer_panel<S: Simd, const C: usize>(
    simd: S,
    (slabs, [down, stride]): (&[Slab<S>], [usize; 2]),
    first: Option<(&[f32], &[S::f32s])>,
    rows: Range<usize>,
    columns: Range<usize>,
    sink: &mut impl GradientSink<S>,
) -> usize {
    let column = columns.start;
    assert!(rows.end <= down && column + C <= stride);
    for row in rows.clone() {
        // The processor foresees whole rows by itself.
        if columns.end > C {
            sink.expect((row + 2).min(rows.end - 1), column..column + C);
        }
        let mut sums = [simd.splat_f32s(0.0); C];
        if let Some((scalars, total)) = first {
            let (scalar, total) = (simd.splat_f32s(scalars[row]), &total[column..][..C]);
            for c in 0..C {
                sums[c] = simd.mul_f32s(scalar, total[c]);
            }
        }
        for Slab { values, wide, masks, words, known } in slabs {
            // SAFETY: `known` keeps the bits within the slab's rows, and the assertion keeps `row`
            // and the `C` vectors within each of those.
            sums = unsafe {
                add_marked(
                    simd,
                    sums,
                    masks[row * words] & known,
                    (values.as_ptr().add(row), down),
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
            let Self(values, table) = self;
            let (rows, zeros) = (Vec::from_iter(0..values.rows()), Matrix::zeros(1, WORD));
            let words =
                rows.iter().flat_map(|&row| values.padded(row).chunks(zeros.padded(0).len()));
            let masks: Vec<_> = words.map(|word| differing(simd, word, zeros.padded(0))).collect();
            let mut sums = Matrix::zeros(values.rows(), table.width());
            add_sparse(
                simd,
                &SparseRows { values, rows: &rows, masks: &masks },
                table,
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
            let table = Array2::from_shape_simple_fn((features, outputs), || rng.symmetric(1.0));
            for arch in crate::kernels::instruction_sets() {
                let sums = arch.dispatch(Product(
                    &Matrix::from_view(values.view()),
                    &Matrix::from_view(table.view()),
                ));
                assert!(
                    (&sums.view() - &values.dot(&table)).iter().all(|error| error.abs() < 1e-5),
                    "{arch:?}"
                );
            }
        }
    }
}
