//! Cells in the type in which they were stored.

use super::Real;
use crate::kernels::on_huge_pages;
use crate::util::store::Store;
use anyhow::Result;
use rayon::prelude::*;
use std::borrow::Cow;
use std::ops::Range;

/// Row-major. NaN is a missing cell.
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

/// `$result`, for the store of any type as `$cells`.
macro_rules! with_store {
    ($values:expr, $cells:ident => $result:expr) => {
        match $values {
            Values::Bytes { bytes: $cells, .. } => $result,
            Values::F32($cells) => $result,
            Values::F64($cells) => $result,
        }
    };
}

/// Values of the same type, whose store is `$result`.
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
            Self::Bytes { bytes, unit } => bytes.iter().map(|&it| f64::from(it) * unit).collect(),
            Self::F32(cells) => cells.iter().map(|&cell| f64::from(cell)).collect(),
            Self::F64(cells) => cells,
        }
    }

    /// Bytes that stand for values from 0 to 1.
    pub fn pixels(bytes: Vec<u8>) -> Self {
        Self::Bytes { bytes: bytes.into(), unit: 1.0 / 255.0 }
    }

    pub(super) fn count(&self) -> usize {
        with_store!(self, cells => cells.len())
    }

    pub(super) fn get(&self, at: usize) -> f64 {
        match self {
            Self::Bytes { bytes, unit } => f64::from(bytes[at]) * unit,
            Self::F32(cells) => cells[at].into(),
            Self::F64(cells) => cells[at],
        }
    }

    /// Of the cells in `span`, as far as there are any.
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

    pub(super) fn pick(&self, spans: impl Iterator<Item = Range<usize>>) -> Values<'static> {
        map_store!(self, cells => spans.flat_map(|span| &cells[span]).copied().collect())
    }
}

/// So many `rows` of `width` cells, from what each `column` starts with.
pub(super) fn interleaved<'a, T: Real>(
    [rows, width]: [usize; 2],
    column: impl Fn(usize) -> &'a [T] + Sync,
) -> Vec<T> {
    /// Rows that stay in the cache while the columns pass.
    const BLOCK: usize = 64;
    let mut cells = on_huge_pages(vec![T::zeroed(); rows * width]);
    let blocks = cells.par_chunks_mut(BLOCK * width).with_min_len(512 / width + 1);
    blocks.enumerate().for_each(|(block, cells)| {
        // Eight at a time fill a cache line, which rows of 2ⁿ cells would evict between single ones.
        for first in (0..width).step_by(8) {
            let columns: [&[T]; 8] =
                std::array::from_fn(|at| &column((first + at).min(width - 1))[block * BLOCK..]);
            for (at, row) in cells.chunks_exact_mut(width).enumerate() {
                row[first..].iter_mut().zip(columns).for_each(|(cell, column)| *cell = column[at]);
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
