//! How a product is cut into tiles for the registers, and into blocks for the caches.
//!
//! A *tile* is `R` rows by `C` vectors of the result, whose sums stay in registers. A *panel* is a
//! row of tiles, and its rows of one operand stay in the first-level cache. A *block* is the
//! columns of the other operand that stay in the second-level cache while all panels pass over
//! them. The *depth* is the number of terms in each sum.

use super::{CacheLine, Matrix, vectors, vectors_mut};
use pulp::Simd;
use std::ops::Range;

/// The cache lines in a block, 192 KiB.
pub const BLOCK_LINES: usize = 3072;

/// Work that is done in tiles of `R` by `C` accumulators.
pub trait Tiled<S: Simd> {
    /// Computes the tile whose top left corner is at `row` and the vector `column`.
    fn tile<const R: usize, const C: usize>(&mut self, simd: S, row: usize, column: usize);
}

/// The vectors in the widest tile that fits the registers and the columns that are `left`.
#[inline(always)]
fn tile_width<S: Simd>(left: usize) -> usize {
    match left {
        4.. if S::REGISTER_COUNT >= 32 => 4,
        2.. => 2,
        _ => 1,
    }
}

/// The rows in the next tile, when so many are `left`. Eight rows go as 4 + 4 and not as 6 + 2,
/// since a tile of two rows waits for its loads.
#[inline(always)]
pub fn tile_height(left: usize) -> usize {
    match left {
        8 | 4 | 5 => 4,
        6.. => 6,
        2 | 3 => 2,
        _ => 1,
    }
}

/// Cuts `span` into pieces, and gives the start and the length of each. `size` tells the length of
/// the next piece from the length that is left.
#[inline(always)]
pub fn pieces(
    mut span: Range<usize>,
    size: impl Fn(usize) -> usize,
) -> impl Iterator<Item = (usize, usize)> {
    std::iter::from_fn(move || {
        if span.is_empty() {
            return None;
        }
        let start = span.start;
        let length = size(span.len());
        span.start += length;
        Some((start, length))
    })
}

/// Covers `rows` by `columns` with tiles, a panel of rows at a time.
#[inline(always)]
pub fn cover<S: Simd>(simd: S, rows: Range<usize>, columns: Range<usize>, job: &mut impl Tiled<S>) {
    for (row, height) in pieces(rows, tile_height) {
        match height {
            6 => panel::<S, 6>(simd, row, columns.clone(), job),
            4 => panel::<S, 4>(simd, row, columns.clone(), job),
            2 => panel::<S, 2>(simd, row, columns.clone(), job),
            _ => panel::<S, 1>(simd, row, columns.clone(), job),
        }
    }
}

#[inline(always)]
fn panel<S: Simd, const R: usize>(
    simd: S,
    row: usize,
    columns: Range<usize>,
    job: &mut impl Tiled<S>,
) {
    for (column, width) in pieces(columns, tile_width::<S>) {
        match width {
            4 if S::REGISTER_COUNT >= 32 => job.tile::<R, 4>(simd, row, column),
            2 => job.tile::<R, 2>(simd, row, column),
            _ => job.tile::<R, 1>(simd, row, column),
        }
    }
}

/// Cuts `columns` vectors into blocks of about equal width, each of which stays in the cache with
/// `depth` rows.
#[inline(always)]
pub fn blocks<S: Simd>(columns: usize, depth: usize) -> impl Iterator<Item = Range<usize>> {
    let capacity = BLOCK_LINES * size_of::<CacheLine>() / size_of::<S::f32s>();
    let mut size = columns;
    if columns * depth > capacity {
        let count = columns.div_ceil((capacity / depth).max(1));
        size = columns.div_ceil(count).next_multiple_of(tile_width::<S>(4));
    }
    pieces(0..columns, move |left| left.min(size)).map(|(first, size)| first..first + size)
}

/// A block of an operand, copied so that the vectors of each tile lie one after another.
pub struct Packed<'a, S: Simd> {
    vectors: &'a [S::f32s],
    /// The block's first column in the operand.
    first: usize,
    depth: usize,
}

impl<'a, S: Simd> Packed<'a, S> {
    /// Copies `columns` of `parts`, which have `depth` rows in all, into `memory`.
    #[inline(always)]
    pub fn new<'m>(
        parts: impl Iterator<Item = &'m Matrix>,
        depth: usize,
        columns: Range<usize>,
        memory: &'a mut Vec<CacheLine>,
    ) -> Self {
        let lines = (depth * columns.len() * size_of::<S::f32s>()).div_ceil(size_of::<CacheLine>());
        memory.resize(memory.len().max(lines), bytemuck::Zeroable::zeroed());
        let packed = vectors_mut::<S>(memory);
        let first = columns.start;
        let full_width = tile_width::<S>(4);
        let mut k = 0;
        let in_full_tiles = columns.len() / full_width * full_width;
        for part in parts {
            let stride = vector_stride::<S>(part);
            for row in vectors::<S>(part.lines()).chunks_exact(stride) {
                let row = &row[columns.clone()];
                for (tile, from) in row.chunks_exact(full_width).enumerate() {
                    packed[(tile * depth + k) * full_width..][..full_width].copy_from_slice(from);
                }
                for (start, width) in pieces(in_full_tiles..row.len(), tile_width::<S>) {
                    for c in 0..width {
                        packed[start * depth + k * width + c] = row[start + c];
                    }
                }
                k += 1;
            }
        }
        Self { vectors: packed, first, depth }
    }

    /// The strip of the tile that is `C` vectors wide and starts at `column`.
    #[inline(always)]
    pub fn strip<const C: usize>(&self, column: usize) -> Strip<'a, S> {
        Strip {
            vectors: &self.vectors[(column - self.first) * self.depth..],
            stride: C,
            depth: self.depth,
        }
    }
}

/// The columns of an operand that one tile reads: `depth` rows that are `stride` vectors apart.
pub struct Strip<'a, S: Simd> {
    pub vectors: &'a [S::f32s],
    pub stride: usize,
    pub depth: usize,
}

impl<'a, S: Simd> Strip<'a, S> {
    /// Straight from a matrix that was not packed, from the vector `column` on.
    #[inline(always)]
    pub fn of(matrix: &'a Matrix, column: usize) -> Self {
        let vectors = vectors::<S>(matrix.lines()).get(column..).unwrap_or_default();
        Self { vectors, stride: vector_stride::<S>(matrix), depth: matrix.rows() }
    }
}

/// The vectors that hold a row's values.
#[inline(always)]
pub fn vector_width<S: Simd>(matrix: &Matrix) -> usize {
    matrix.width().div_ceil(S::F32_LANES)
}

/// The vectors from the start of one row to the start of the next.
#[inline(always)]
pub fn vector_stride<S: Simd>(matrix: &Matrix) -> usize {
    matrix.stride() * size_of::<CacheLine>() / size_of::<S::f32s>()
}
