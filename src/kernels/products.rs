//! The three matrix products of a dense layer, on weights stored as `[narrow, wide]`.
//!
//! Every product runs its vectors along the wide side, so nothing is transposed. Each result is
//! summed in an order that does not depend on its tile, so it has the same bits in any batch and on
//! any number of threads.

// Index loops over constant bounds unroll into registers; iterator adapters may not be inlined.
#![allow(clippy::needless_range_loop)]

use super::prefetch::Prefetcher;
use super::tiles::{
    BLOCK_LINES, Packed, Strip, Tiled, blocks, cover, pieces, tile_height, vector_stride,
    vector_width,
};
use super::{CacheLine, Matrix, vectors, vectors_mut};
use pulp::Simd;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

/// The multiply-add of a product, `sum + a * b`. In bf16, each lane holds two values.
pub trait Multiply<S: Simd> {
    fn add(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s;
}

/// Each lane is one f32.
struct MultiplyF32;

impl<S: Simd> Multiply<S> for MultiplyF32 {
    #[inline(always)]
    fn add(simd: S, a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
        simd.mul_add_e_f32s(a, b, sum)
    }
}

/// From this many rows on, it pays to copy a block so that each tile reads it in order.
const MIN_PACKED_ROWS: usize = 48;

/// The height of the tallest tile.
const PANEL: usize = 6;

/// Operands that are copied into the order in which the tiles read them.
#[derive(Default)]
struct PackingBuffers {
    /// A block of the wide operand.
    vectors: Vec<CacheLine>,
    /// The narrow operand of [`outer`]: for each panel of rows, its scalars at every depth.
    scalars: Vec<[f32; PANEL]>,
}

thread_local! {
static PACKED: Cell<PackingBuffers> = Cell::default();
}

/// The innermost loop of [`expand`] and [`outer`], for a tile of `R` rows by `C` vectors:
/// `sums[r][c] += Σ_k scalars[r * row_step + k * depth_step] * strip[k][c]`.
#[inline(always)]
fn accumulate<S: Simd, M: Multiply<S>, const R: usize, const C: usize>(
    simd: S,
    sums: &mut [[S::f32s; C]; R],
    scalars: &[f32],
    (row_step, depth_step): (usize, usize),
    Strip { vectors, stride, depth }: Strip<S>,
) {
    let Some(last) = depth.checked_sub(1) else { return };
    assert!(
        (R - 1) * row_step + last * depth_step < scalars.len()
            && last * stride + C <= vectors.len()
    );
    for k in 0..depth {
        // SAFETY: the assertion covers the largest index into each slice.
        unsafe {
            let row = *vectors.as_ptr().add(k * stride).cast::<[S::f32s; C]>();
            for r in 0..R {
                let scalar = simd.splat_f32s(*scalars.get_unchecked(r * row_step + k * depth_step));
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

/// The tiles of [`expand`].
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
            .map_or(Strip::of(self.weights, column), |packed| packed.strip::<C>(column));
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
    super::outlined(
        simd,
        #[inline(always)]
        || {
            expand_by::<S, MultiplyF32>(simd, narrow, weights, wide);
        },
    )
}

/// [`expand`] with the multiply-add `M`.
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
    let mut buffers = if packs { PACKED.take() } else { PackingBuffers::default() };
    let depth = weights.rows();
    for columns in blocks::<S>(vector_width::<S>(weights), depth) {
        let packed = if packs {
            Some(Packed::new([weights].into_iter(), depth, columns.clone(), &mut buffers.vectors))
        } else {
            None
        };
        let mut tiles = Expand { multiply: PhantomData::<M>, narrow, weights, packed, wide };
        cover(simd, 0..narrow.rows(), columns, &mut tiles);
    }
    if packs {
        PACKED.set(buffers);
    }
}

/// The tiles of [`add_expanded`].
struct AddExpanded<'a> {
    narrow: (&'a [f32], usize),
    weights: &'a Matrix,
    wide: &'a mut Matrix,
}

impl<S: Simd> Tiled<S> for AddExpanded<'_> {
    #[inline(always)]
    fn tile<const R: usize, const C: usize>(&mut self, simd: S, row: usize, column: usize) {
        let (scalars, row_step) = self.narrow;
        let stride = vector_stride::<S>(self.wide);
        let stored = &mut vectors_mut::<S>(self.wide.lines_mut())[row * stride + column..];
        let mut sums = [[simd.splat_f32s(0.0); C]; R];
        for r in 0..R {
            sums[r].copy_from_slice(&stored[r * stride..][..C]);
        }
        let strip = Strip::of(self.weights, column);
        let scalars = &scalars[row * row_step..];
        accumulate::<S, MultiplyF32, R, C>(simd, &mut sums, scalars, (row_step, 1), strip);
        for r in 0..R {
            stored[r * stride..][..C].copy_from_slice(&sums[r]);
        }
    }
}

/// Adds some `rows` of `narrow · weights` to `wide`, for small `weights`. `narrow` is given as its
/// cells, and the number of cells from one row to the next.
#[inline(always)]
pub fn add_expanded<S: Simd>(
    simd: S,
    narrow: (&[f32], usize),
    weights: &Matrix,
    wide: &mut Matrix,
    rows: Range<usize>,
) {
    super::outlined(
        simd,
        #[inline(always)]
        || {
            let mut tiles = AddExpanded { narrow, weights, wide };
            cover(simd, rows, 0..vector_width::<S>(weights), &mut tiles);
        },
    )
}

/// The tiles of [`contract`]. Each accumulator is one dot product, whose lanes are added last.
struct Contract<'a, M> {
    multiply: PhantomData<M>,
    wide: &'a Matrix,
    weights: &'a Matrix,
    narrow: &'a mut Matrix,
    /// The vectors of each row that are summed now.
    span: Range<usize>,
    ahead: Prefetcher<'a>,
}

impl<S: Simd, M: Multiply<S>> Tiled<S> for Contract<'_, M> {
    #[inline(always)]
    fn tile<const R: usize, const C: usize>(&mut self, simd: S, example: usize, unit: usize) {
        let span = self.span.clone();
        let stride = vector_stride::<S>(self.weights);
        let examples = &vectors::<S>(self.wide.lines())[example * stride..][..R * stride];
        let weights = &vectors::<S>(self.weights.lines())[unit * stride..][..C * stride];
        let mut sums = [[simd.splat_f32s(0.0); C]; R];
        let continues_sum = span.start > 0;
        self.ahead.advance();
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
        let row_step = self.narrow.cells_per_row();
        let cells = bytemuck::cast_slice_mut::<_, f32>(self.narrow.lines_mut());
        for r in 0..R {
            let row = &mut cells[(example + r) * row_step + unit..][..C];
            for c in 0..C {
                row[c] = if continues_sum { row[c] + totals[r][c] } else { totals[r][c] };
            }
        }
    }
}

/// `narrow[b, n] = Σ_w wide[b, w] * weights[n, w]`. `ahead` is memory to prefetch meanwhile.
#[inline(always)]
pub fn contract<S: Simd>(
    simd: S,
    wide: &Matrix,
    weights: &Matrix,
    narrow: &mut Matrix,
    ahead: &[u8],
) {
    super::outlined(
        simd,
        #[inline(always)]
        || {
            contract_by::<S, MultiplyF32>(simd, wide, weights, narrow, ahead);
        },
    )
}

/// [`contract`] with the multiply-add `M`.
#[inline(always)]
pub fn contract_by<S: Simd, M: Multiply<S>>(
    simd: S,
    wide: &Matrix,
    weights: &Matrix,
    narrow: &mut Matrix,
    ahead: &[u8],
) {
    /// A long row is summed in spans of this size, so that a tile's rows stay in the nearest cache.
    const SPAN_BYTES: usize = 4096;
    assert_eq!((narrow.width(), wide.width()), (weights.rows(), weights.width()));
    narrow.set_rows(wide.rows());
    let depth = vector_width::<S>(weights);
    let spans = (depth * size_of::<S::f32s>()).div_ceil(SPAN_BYTES).max(1);
    let size = depth.div_ceil(spans);
    // A full tile has 6 by 4 sums.
    let tile_count = spans * wide.rows() * weights.rows() / 24;
    let ahead = Prefetcher::new(ahead, tile_count);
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
    /// Announces that these vectors of a row come next, so that what they touch can be prefetched.
    fn expect(&self, row: usize, columns: Range<usize>);
    /// Takes the gradient of `row`, from its vector number `column` on.
    fn take(&mut self, simd: S, row: usize, column: usize, gradient: &[S::f32s]);
}

/// Adds the gradient to its cells.
impl<S: Simd> GradientSink<S> for Matrix {
    #[inline(always)]
    fn expect(&self, _: usize, _: Range<usize>) {}

    #[inline(always)]
    fn take(&mut self, simd: S, row: usize, column: usize, gradient: &[S::f32s]) {
        let start = row * vector_stride::<S>(self) + column;
        let cells = &mut vectors_mut::<S>(self.lines_mut())[start..][..gradient.len()];
        for (cell, &term) in cells.iter_mut().zip(gradient) {
            *cell = simd.add_f32s(*cell, term);
        }
    }
}

/// The tiles of [`outer`].
struct Outer<'a, S: Simd, M, K> {
    multiply: PhantomData<M>,
    parts: &'a [(&'a Matrix, &'a Matrix)],
    /// If they were packed: the wide operand, and the scalars of the current panel of rows.
    packed: Option<(&'a Packed<'a, S>, &'a [[f32; PANEL]])>,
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
            accumulate::<S, M, R, C>(simd, &mut sums, scalars, (1, PANEL), wide.strip::<C>(column));
        } else {
            for &(narrow, wide) in self.parts {
                let (scalars, stride) = scalars_from(narrow, 0, row);
                let strip = Strip::of(wide, column);
                accumulate::<S, M, R, C>(simd, &mut sums, scalars, (1, stride), strip);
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
    super::outlined(
        simd,
        #[inline(always)]
        || {
            outer_by::<S, MultiplyF32>(simd, parts, rows, sink);
        },
    )
}

/// [`outer`] with the multiply-add `M`.
#[inline(always)]
pub fn outer_by<S: Simd, M: Multiply<S>>(
    simd: S,
    parts: &[(&Matrix, &Matrix)],
    rows: Range<usize>,
    sink: &mut impl GradientSink<S>,
) {
    let packs = rows.len() >= MIN_PACKED_ROWS;
    let mut buffers = if packs { PACKED.take() } else { PackingBuffers::default() };
    let PackingBuffers { vectors: wide_buffer, scalars: panels } = &mut buffers;
    let depth: usize = parts.iter().map(|(_, wide)| wide.rows()).sum();
    let width = vector_width::<S>(parts[0].1);
    if packs {
        panels.resize(panels.len().max(depth * (rows.len() / PANEL + 2)), [0.0; PANEL]);
        let narrow_rows = parts
            .iter()
            .flat_map(|(narrow, _)| (0..narrow.rows()).map(|k| scalars_from(narrow, k, 0).0));
        for (k, scalars) in narrow_rows.enumerate() {
            for (panel, (row, height)) in pieces(rows.clone(), tile_height).enumerate() {
                let packed = &mut panels[panel * depth + k];
                // A copy of constant size is faster, and a shorter tile ignores the surplus.
                match scalars[row..].first_chunk() {
                    Some(whole) => *packed = *whole,
                    None => packed[..height].copy_from_slice(&scalars[row..][..height]),
                }
            }
        }
    }
    for columns in blocks::<S>(width, depth) {
        let wide = if packs {
            let wides = parts.iter().map(|&(_, wide)| wide);
            Some(Packed::new(wides, depth, columns.clone(), wide_buffer))
        } else {
            None
        };
        for (panel, (row, height)) in pieces(rows.clone(), tile_height).enumerate() {
            let packed = wide.as_ref().map(|wide| (wide, &panels[panel * depth..]));
            let mut tiles = Outer { multiply: PhantomData::<M>, parts, packed, sink };
            cover(simd, row..row + height, columns.clone(), &mut tiles);
        }
    }
    if packs {
        PACKED.set(buffers);
    }
}

/// Some `rows` of the upper triangle of `matrixᵀ matrix`. A few cells left of the diagonal come
/// too, since tiles are rectangles.
#[inline(always)]
pub fn upper_gram<S: Simd>(
    simd: S,
    matrix: &Matrix,
    rows: Range<usize>,
    sink: &mut impl GradientSink<S>,
) {
    let mut job = Outer {
        multiply: PhantomData::<MultiplyF32>,
        parts: &[(matrix, matrix)],
        packed: None,
        sink,
    };
    for (row, height) in pieces(rows, tile_height) {
        cover(simd, row..row + height, row / S::F32_LANES..vector_width::<S>(matrix), &mut job);
    }
}
