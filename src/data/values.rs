//! Cells in the type in which they were stored.

use super::Real;
use crate::kernels::on_huge_pages;
use crate::util::store::Store;
use anyhow::Result;
use rayon::prelude::*;
use std::borrow::Cow;
use std::ops::Range;

/// The cells of a data set, row-major. NaN is a missing cell.
#[derive(Clone)]
pub enum Values<'a> {
    /// Each cell is `byte * unit`: pixels take a quarter of the memory this way.
    Bytes {
        /// One for each cell.
        bytes: Store<'a, u8>,
        /// The scale of the bytes.
        unit: f64,
    },
    /// Single precision.
    F32(Store<'a, f32>),
    /// Double precision.
    F64(Store<'a, f64>),
}

/// Evaluates `$result` with `$cells` bound to the store, whatever its type.
macro_rules! with_store {
    ($values:expr, $cells:ident => $result:expr) => {
        match $values {
            Values::Bytes { bytes: $cells, .. } => $result,
            Values::F32($cells) => $result,
            Values::F64($cells) => $result,
        }
    };
}

/// As `with_store`, but `$result` is a store, which becomes values of the same type.
macro_rules! map_store {
    ($values:expr, $cells:ident => $result:expr) => {
        match $values {
            Values::Bytes { bytes: $cells, unit } => Values::Bytes { bytes: $result, unit: *unit },
            Values::F32($cells) => Values::F32($result),
            Values::F64($cells) => Values::F64($result),
        }
    };
}

impl<'a> Values<'a> {
    pub(super) fn into_doubles(self) -> Store<'a, f64> {
        match self {
            Self::Bytes { bytes, unit } => {
                bytes.iter().map(|&byte| f64::from(byte) * unit).collect()
            }
            Self::F32(cells) => cells.iter().map(|&cell| f64::from(cell)).collect(),
            Self::F64(cells) => cells,
        }
    }

    /// Bytes that stand for 0 to 1.
    pub fn pixels(bytes: Vec<u8>) -> Self {
        Self::Bytes { bytes: bytes.into(), unit: 1.0 / 255.0 }
    }

    pub(super) fn count(&self) -> usize {
        with_store!(self, cells => cells.len())
    }

    pub(super) fn get(&self, index: usize) -> f64 {
        match self {
            Self::Bytes { bytes, unit } => f64::from(bytes[index]) * unit,
            Self::F32(cells) => cells[index].into(),
            Self::F64(cells) => cells[index],
        }
    }

    /// The stored bytes of the cells in `span`, as far as there are any.
    pub(super) fn bytes(&self, span: Range<usize>) -> &[u8] {
        with_store!(self, cells => bytemuck::cast_slice(&cells[span.start..span.end.min(cells.len())]))
    }

    pub(super) fn is_mapped(&self) -> bool {
        with_store!(self, cells => cells.is_mapped())
    }

    pub(super) fn spill(&mut self) -> Result<()> {
        with_store!(self, cells => Store::spill([cells]))
    }

    pub(super) fn borrowed(&self) -> Values<'_> {
        map_store!(self, cells => cells.borrowed())
    }

    /// A copy of the cells in `spans`, one after another.
    pub(super) fn pick(&self, spans: impl Iterator<Item = Range<usize>>) -> Values<'static> {
        map_store!(self, cells => spans.flat_map(|span| &cells[span]).copied().collect())
    }
}

/// A row-major `[rows, width]` array, from the first `rows` cells that `column` gives for each
/// index.
pub(super) fn interleaved<'a, T: Real>(
    [rows, width]: [usize; 2],
    column: impl Fn(usize) -> &'a [T] + Sync,
) -> Vec<T> {
    /// Rows that stay in the cache while the columns pass.
    const BLOCK: usize = 64;
    let mut cells = on_huge_pages(vec![T::zeroed(); rows * width]);
    let blocks = cells.par_chunks_mut(BLOCK * width).with_min_len(512 / width + 1);
    blocks.enumerate().for_each(|(block, cells)| {
        // Eight columns at a time fill a cache line. One at a time, rows of 2ⁿ cells would evict
        // each other's lines before those are full.
        for first in (0..width).step_by(8) {
            let columns: [&[T]; 8] = std::array::from_fn(|offset| {
                &column((first + offset).min(width - 1))[block * BLOCK..]
            });
            for (index, row) in cells.chunks_exact_mut(width).enumerate() {
                for (cell, column) in row[first..].iter_mut().zip(columns) {
                    *cell = column[index];
                }
            }
        }
    });
    cells
}

impl<'a> From<Cow<'a, [f32]>> for Values<'a> {
    fn from(cells: Cow<'a, [f32]>) -> Self {
        Self::F32(Store::Held(cells))
    }
}

impl<'a> From<Cow<'a, [f64]>> for Values<'a> {
    fn from(cells: Cow<'a, [f64]>) -> Self {
        Self::F64(Store::Held(cells))
    }
}
