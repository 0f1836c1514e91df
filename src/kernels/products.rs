//! The three matrix products of a dense layer, on weights stored as `[narrow, wide]`.
//!
//! Every product runs its vectors along the wide side, so nothing is transposed. Each result is
//! summed in an order that does not depend on its tile, so it has the same bits in any batch and on
//! any number of threads.

// Index loops over constant bounds unroll into registers; iterator adapters may not be inlined.
#![allow(clippy::needless_range_loop)]

use super::tiles::{
    BLOCK_LINES, Packed, Strip, Tiled, blocks, cover, pieces, tile_height, vector_stride,
    vector_width,
};
use super::{Ahead, Line, Matrix, vectors, vectors_mut};
use pulp::Simd;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

/// What a product does with two vectors of cells.
pub trait Multiply<S: Simd> {
    fn add(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s;
}

/// A cell is one f32.
struct Single;

impl<S: Simd> Multiply<S> for Single {
    #[inline(always)]
    fn add(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        simd.mul_add_e_f32s(a, b, sum)
    }
}

/// From this many rows on, it pays to copy a block so that each tile reads it in order.
const MIN_PACKED_ROWS: usize = 48;

thread_local! {
    /// For such a block, and for the scalars of [`outer`].
    static PACKED: Cell<(Vec<Line>, Vec<[f32; 6]>)> = Cell::default();
}

/// `sums[r][c] += Σ_k scalars[r * across + k * down] * strip[k][c]`.
#[inline(always)]
fn accumulate<S: Simd, M: Multiply<S>, const R: usize, const C: usize>(
    simd: S,
    sums: &mut [[S::f32s; C]; R],
    scalars: &[f32],
    (across, down): (usize, usize),
    Strip { vectors, stride, depth }: Strip<S>,
) {
    let Some(last) = depth.checked_sub(1) else { return };
    assert!((R - 1) * across + last * down < scalars.len() && last * stride + C <= vectors.len());
    for k in 0..depth {
        // SAFETY: the assertion covers the largest index into each slice.
        unsafe {
            let row = *vectors.as_ptr().add(k * stride).cast::<[S::f32s; C]>();
            for r in 0..R {
                let scalar = simd.splat_f32s(*scalars.get_unchecked(r * across + k * down));
                for c in 0..C {
                    sums[r][c] = M::add(simd, scalar, row[c], sums[r][c]);
                }
            }
        }
    }
}

/// The values of `matrix` from `(row, column)` on, and the distance between its rows.
#[inline(always)]
fn scalars_from(matrix: &Matrix, row: usize, column: usize) -> (&[f32], usize) {
    let stride = matrix.cells_per_row();
    (&matrix.cells()[row * stride + column..], stride)
}

struct Expand<'a, S: Simd, M> {
    multiply: PhantomData<M>,
    narrow: &'a Matrix,
    weights: &'a Matrix,
    packed: Option<Packed<'a, S>>,
    wide: &'a mut Matrix,
}

impl<S: Simd, M: Multiply<S>> Tiled<S> for Expand<'_, S, M> {
    #[inline(always)]
    fn tile<const R: usize, const C: usize>(&mut self, simd: S, row: usize, column: usize) {
        let mut sums = [[simd.splat_f32s(0.0); C]; R];
        let (scalars, stride) = scalars_from(self.narrow, row, 0);
        let strip = self
            .packed
            .as_ref()
            .map_or(Strip::of(self.weights, column), |it| it.strip::<C>(column));
        accumulate::<S, M, R, C>(simd, &mut sums, scalars, (stride, 1), strip);
        for r in 0..R {
            vectors_mut::<S>(self.wide.padded_mut(row + r))[column..][..C]
                .copy_from_slice(&sums[r]);
        }
    }
}

/// `wide[b, w] = Σ_n narrow[b, n] * weights[n, w]`.
#[inline(always)]
pub fn expand<S: Simd>(simd: S, narrow: &Matrix, weights: &Matrix, wide: &mut Matrix) {
    super::apart(
        simd,
        #[inline(always)]
        || {
            expand_by::<S, Single>(simd, narrow, weights, wide);
        },
    )
}

#[inline(always)]
pub fn expand_by<S: Simd, M: Multiply<S>>(
    simd: S,
    narrow: &Matrix,
    weights: &Matrix,
    wide: &mut Matrix,
) {
    assert_eq!((narrow.width(), wide.width()), (weights.rows(), weights.width()));
    wide.set_rows(narrow.rows());
    let packs = narrow.rows() >= MIN_PACKED_ROWS && weights.lines().len() > BLOCK_LINES / 4;
    let (mut memory, depth) =
        (if packs { PACKED.take() } else { Default::default() }, weights.rows());
    for columns in blocks::<S>(vector_width::<S>(weights), depth) {
        let packed = if packs {
            Some(Packed::new([weights].into_iter(), depth, columns.clone(), &mut memory.0))
        } else {
            None
        };
        cover(
            simd,
            0..narrow.rows(),
            columns,
            &mut Expand { multiply: PhantomData::<M>, narrow, weights, packed, wide },
        );
    }
    if packs {
        PACKED.set(memory);
    }
}

struct AddExpanded<'a> {
    narrow: (&'a [f32], usize),
    weights: &'a Matrix,
    wide: &'a mut Matrix,
}

impl<S: Simd> Tiled<S> for AddExpanded<'_> {
    #[inline(always)]
    fn tile<const R: usize, const C: usize>(&mut self, simd: S, row: usize, column: usize) {
        let ((scalars, across), stride) = (self.narrow, vector_stride::<S>(self.wide));
        let stored = &mut vectors_mut::<S>(self.wide.lines_mut())[row * stride + column..];
        let mut sums = [[simd.splat_f32s(0.0); C]; R];
        for r in 0..R {
            sums[r].copy_from_slice(&stored[r * stride..][..C]);
        }
        accumulate::<S, Single, R, C>(
            simd,
            &mut sums,
            &scalars[row * across..],
            (across, 1),
            Strip::of(self.weights, column),
        );
        for r in 0..R {
            stored[r * stride..][..C].copy_from_slice(&sums[r]);
        }
    }
}

/// Adds some `rows` of [`expand`] to `wide`, for small `weights`. `narrow` is cells, and the
/// distance between their rows.
#[inline(always)]
pub fn add_expanded<S: Simd>(
    simd: S,
    narrow: (&[f32], usize),
    weights: &Matrix,
    wide: &mut Matrix,
    rows: Range<usize>,
) {
    super::apart(
        simd,
        #[inline(always)]
        || {
            cover(
                simd,
                rows,
                0..vector_width::<S>(weights),
                &mut AddExpanded { narrow, weights, wide },
            );
        },
    )
}

struct Contract<'a, M> {
    multiply: PhantomData<M>,
    wide: &'a Matrix,
    weights: &'a Matrix,
    narrow: &'a mut Matrix,
    /// The vectors of each row that are summed now.
    span: Range<usize>,
    ahead: Ahead<'a>,
}

impl<S: Simd, M: Multiply<S>> Tiled<S> for Contract<'_, M> {
    #[inline(always)]
    fn tile<const R: usize, const C: usize>(&mut self, simd: S, example: usize, unit: usize) {
        let (span, stride) = (self.span.clone(), vector_stride::<S>(self.weights));
        let examples = &vectors::<S>(self.wide.lines())[example * stride..][..R * stride];
        let weights = &vectors::<S>(self.weights.lines())[unit * stride..][..C * stride];
        let (mut sums, adds) = ([[simd.splat_f32s(0.0); C]; R], span.start > 0);
        self.ahead.pull();
        assert!(span.end <= stride);
        for k in span {
            // SAFETY: the slices hold `R` and `C` rows of `stride` vectors, and `k` is below that.
            unsafe {
                let mut units = [simd.splat_f32s(0.0); C];
                for c in 0..C {
                    units[c] = *weights.get_unchecked(c * stride + k);
                }
                for r in 0..R {
                    let input = *examples.get_unchecked(r * stride + k);
                    for c in 0..C {
                        sums[r][c] = M::add(simd, input, units[c], sums[r][c]);
                    }
                }
            }
        }
        let mut totals = [[0.0; C]; R];
        for r in 0..R {
            for c in 0..C {
                totals[r][c] = simd.reduce_sum_f32s(sums[r][c]);
            }
        }
        let (down, cells) = (
            self.narrow.cells_per_row(),
            bytemuck::cast_slice_mut::<_, f32>(self.narrow.lines_mut()),
        );
        for r in 0..R {
            let row = &mut cells[(example + r) * down + unit..][..C];
            for c in 0..C {
                row[c] = if adds { row[c] + totals[r][c] } else { totals[r][c] };
            }
        }
    }
}

/// `narrow[b, n] = Σ_w wide[b, w] * weights[n, w]`. `ahead` is fetched meanwhile.
#[inline(always)]
pub fn contract<S: Simd>(
    simd: S,
    wide: &Matrix,
    weights: &Matrix,
    narrow: &mut Matrix,
    ahead: &[u8],
) {
    super::apart(
        simd,
        #[inline(always)]
        || {
            contract_by::<S, Single>(simd, wide, weights, narrow, ahead);
        },
    )
}

#[inline(always)]
pub fn contract_by<S: Simd, M: Multiply<S>>(
    simd: S,
    wide: &Matrix,
    weights: &Matrix,
    narrow: &mut Matrix,
    ahead: &[u8],
) {
    /// Of a row. A panel of these stays in the nearest cache.
    const SPAN_BYTES: usize = 4096;
    assert_eq!((narrow.width(), wide.width()), (weights.rows(), weights.width()));
    narrow.set_rows(wide.rows());
    let depth = vector_width::<S>(weights);
    let spans = (depth * size_of::<S::f32s>()).div_ceil(SPAN_BYTES).max(1);
    let (size, ahead) =
        (depth.div_ceil(spans), Ahead::new(ahead, spans * wide.rows() * weights.rows() / 24));
    let mut job = Contract { multiply: PhantomData::<M>, wide, weights, narrow, span: 0..0, ahead };
    for (first, size) in pieces(0..depth, |left| left.min(size)) {
        job.span = first..first + size;
        for units in blocks::<S>(weights.rows(), size) {
            cover(simd, 0..wide.rows(), units, &mut job);
        }
    }
}

/// Takes a weight gradient tile by tile, while each is still in the nearest cache.
pub trait GradientSink<S: Simd> {
    /// These vectors of a row come next.
    fn expect(&self, row: usize, columns: Range<usize>);
    /// Of a row, from the vector `column` on.
    fn take(&mut self, simd: S, row: usize, column: usize, gradient: &[S::f32s]);
}

/// Adds the gradient to its cells.
impl<S: Simd> GradientSink<S> for Matrix {
    #[inline(always)]
    fn expect(&self, _: usize, _: Range<usize>) {}

    #[inline(always)]
    fn take(&mut self, simd: S, row: usize, column: usize, gradient: &[S::f32s]) {
        let at = row * vector_stride::<S>(self) + column;
        let cells = &mut vectors_mut::<S>(self.lines_mut())[at..][..gradient.len()];
        for (cell, &term) in cells.iter_mut().zip(gradient) {
            *cell = simd.add_f32s(*cell, term);
        }
    }
}

struct Outer<'a, S: Simd, M, K> {
    multiply: PhantomData<M>,
    parts: &'a [(&'a Matrix, &'a Matrix)],
    /// The wide operand, and the scalars of the panel at hand.
    packed: Option<(&'a Packed<'a, S>, &'a [[f32; 6]])>,
    sink: &'a mut K,
}

impl<S: Simd, M: Multiply<S>, K: GradientSink<S>> Tiled<S> for Outer<'_, S, M, K> {
    #[inline(always)]
    fn tile<const R: usize, const C: usize>(&mut self, simd: S, row: usize, column: usize) {
        for r in 0..R {
            self.sink.expect(row + r, column..column + C);
        }
        let mut sums = [[simd.splat_f32s(0.0); C]; R];
        if let Some((wide, panels)) = &self.packed {
            let scalars = panels.as_flattened();
            accumulate::<S, M, R, C>(simd, &mut sums, scalars, (1, 6), wide.strip::<C>(column));
        } else {
            for &(narrow, wide) in self.parts {
                let (scalars, stride) = scalars_from(narrow, 0, row);
                accumulate::<S, M, R, C>(
                    simd,
                    &mut sums,
                    scalars,
                    (1, stride),
                    Strip::of(wide, column),
                );
            }
        }
        // A copy, so that the loop below does not force the accumulators out of their registers.
        let gradient = std::hint::black_box(sums);
        for r in 0..R {
            self.sink.take(simd, row + r, column, &gradient[r]);
        }
    }
}

/// `gradient[n, w] = Σ_b narrow[b, n] * wide[b, w]` for `n` in `rows`. The batch comes in `parts`,
/// each `(narrow, wide)` and none empty.
#[inline(always)]
pub fn outer<S: Simd>(
    simd: S,
    parts: &[(&Matrix, &Matrix)],
    rows: Range<usize>,
    sink: &mut impl GradientSink<S>,
) {
    super::apart(
        simd,
        #[inline(always)]
        || {
            outer_by::<S, Single>(simd, parts, rows, sink);
        },
    )
}

#[inline(always)]
pub fn outer_by<S: Simd, M: Multiply<S>>(
    simd: S,
    parts: &[(&Matrix, &Matrix)],
    rows: Range<usize>,
    sink: &mut impl GradientSink<S>,
) {
    let packs = rows.len() >= MIN_PACKED_ROWS;
    let mut memory = if packs { PACKED.take() } else { Default::default() };
    let (depth, width) =
        (parts.iter().map(|it| it.1.rows()).sum::<usize>(), vector_width::<S>(parts[0].1));
    let (wides, panels) = &mut memory;
    if packs {
        panels.resize(panels.len().max(depth * (rows.len() / 6 + 2)), [0.0; 6]);
        let narrows =
            parts.iter().flat_map(|(it, _)| (0..it.rows()).map(|k| scalars_from(it, k, 0).0));
        for (k, scalars) in narrows.enumerate() {
            for (at, (row, height)) in pieces(rows.clone(), tile_height).enumerate() {
                match scalars[row..].first_chunk() {
                    Some(six) => panels[at * depth + k] = *six,
                    None => {
                        panels[at * depth + k][..height].copy_from_slice(&scalars[row..][..height])
                    }
                }
            }
        }
    }
    for columns in blocks::<S>(width, depth) {
        let wide = if packs {
            Some(Packed::new(parts.iter().map(|it| it.1), depth, columns.clone(), wides))
        } else {
            None
        };
        for (at, (row, height)) in pieces(rows.clone(), tile_height).enumerate() {
            let packed = wide.as_ref().map(|wide| (wide, &panels[at * depth..]));
            cover(
                simd,
                row..row + height,
                columns.clone(),
                &mut Outer { multiply: PhantomData::<M>, parts, packed, sink },
            );
        }
    }
    if packs {
        PACKED.set(memory);
    }
}

/// Of `matrixᵀ matrix`, the cells of `rows` from about the diagonal on.
#[inline(always)]
pub fn upper_gram<S: Simd>(
    simd: S,
    matrix: &Matrix,
    rows: Range<usize>,
    sink: &mut impl GradientSink<S>,
) {
    let mut job =
        Outer { multiply: PhantomData::<Single>, parts: &[(matrix, matrix)], packed: None, sink };
    for (row, height) in pieces(rows, tile_height) {
        cover(simd, row..row + height, row / S::F32_LANES..vector_width::<S>(matrix), &mut job);
    }
}
