//! A row-major matrix whose rows are whole cache lines.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};
use pulp::Simd;

/// The cells in a [`CacheLine`].
pub const LINE: usize = 16;

/// A cache line, which is also a whole number of vectors in every instruction set.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct CacheLine([f32; LINE]);

/// Cache lines as vectors of the instruction set `S`.
#[inline(always)]
pub fn vectors<S: Simd>(lines: &[CacheLine]) -> &[S::f32s] {
    cast_slice(lines)
}

#[inline(always)]
pub fn vectors_mut<S: Simd>(lines: &mut [CacheLine]) -> &mut [S::f32s] {
    cast_slice_mut(lines)
}

/// A matrix of f32. Rows are padded with zeros, so that kernels never handle part of a vector.
#[derive(Clone, Default)]
pub struct Matrix {
    lines: Vec<CacheLine>,
    rows: usize,
    /// The cells in a row, without its padding.
    width: usize,
    /// The cache lines from the start of one row to the start of the next.
    stride: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, width: usize) -> Self {
        // An odd stride spreads a column over all cache sets. Short rows lose more by the gap.
        let lines = width.div_ceil(LINE);
        let stride = if matches!(lines, 2 | 4) { lines } else { lines | 1 };
        Self { lines: vec![CacheLine::zeroed(); rows * stride], rows, width, stride }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Lines from the start of one row to the start of the next.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The stride, counted in cells.
    pub fn cells_per_row(&self) -> usize {
        self.stride * LINE
    }

    /// Changes the shape and keeps the memory. The caller must then write each row, with its
    /// padding.
    pub fn reshape(&mut self, rows: usize, width: usize) {
        self.width = width;
        self.stride = Self::zeros(0, width).stride;
        self.set_rows(rows);
    }

    /// Changes the shape, and sets every cell to zero.
    pub fn reset(&mut self, rows: usize, width: usize) {
        self.reshape(rows, width);
        self.lines_mut().fill(CacheLine::zeroed());
    }

    pub fn transpose_into(&self, other: &mut Self) {
        other.reshape(self.width, self.rows);
        let cells = self.cells();
        let stride = self.cells_per_row();
        for column in 0..self.width {
            for (row, cell) in other.row_mut(column).iter_mut().enumerate() {
                *cell = cells[row * stride + column];
            }
            other.clear_padding(column);
        }
    }

    /// Makes a square matrix symmetric, from its upper triangle.
    pub fn mirror_upper(&mut self) {
        let rows = self.rows;
        let stride = self.cells_per_row();
        let cells = cast_slice_mut::<_, f32>(self.lines_mut());
        for row in 0..rows {
            (0..row).for_each(|column| cells[row * stride + column] = cells[column * stride + row]);
        }
    }

    /// Changes the number of rows. It keeps its memory when it shrinks, so rows that come back hold
    /// their old values.
    pub fn set_rows(&mut self, rows: usize) {
        if self.lines.len() < rows * self.stride {
            self.lines.resize(rows * self.stride, CacheLine::zeroed());
        }
        self.rows = rows;
    }

    #[inline(always)]
    pub fn lines(&self) -> &[CacheLine] {
        &self.lines[..self.rows * self.stride]
    }

    #[inline(always)]
    pub fn lines_mut(&mut self) -> &mut [CacheLine] {
        &mut self.lines[..self.rows * self.stride]
    }

    /// All cells with the padding, so rows are [`Self::cells_per_row`] apart.
    #[inline(always)]
    pub fn cells(&self) -> &[f32] {
        cast_slice(self.lines())
    }

    /// A row with its padding.
    #[inline(always)]
    pub fn padded(&self, row: usize) -> &[CacheLine] {
        &self.lines()[row * self.stride..][..self.width.div_ceil(LINE)]
    }

    #[inline(always)]
    pub fn padded_mut(&mut self, row: usize) -> &mut [CacheLine] {
        let start = row * self.stride;
        let length = self.width.div_ceil(LINE);
        &mut self.lines_mut()[start..][..length]
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &cast_slice(self.padded(row))[..self.width]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let width = self.width;
        &mut cast_slice_mut(self.padded_mut(row))[..width]
    }

    #[inline(always)]
    pub fn clear_padding(&mut self, row: usize) {
        let width = self.width;
        cast_slice_mut::<_, f32>(self.padded_mut(row))[width..].fill(0.0);
    }

    pub fn view(&self) -> ArrayView2<'_, f32> {
        let shape = (self.rows, self.width).strides((self.stride * LINE, 1));
        ArrayView2::from_shape(shape, self.cells()).expect("rows fit their stride")
    }

    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, f32> {
        let shape = (self.rows, self.width).strides((self.stride * LINE, 1));
        ArrayViewMut2::from_shape(shape, cast_slice_mut(self.lines_mut()))
            .expect("rows fit their stride")
    }

    pub fn from_view(view: ArrayView2<f32>) -> Self {
        let mut matrix = Self::zeros(view.nrows(), view.ncols());
        for (row, values) in view.rows().into_iter().enumerate() {
            ndarray::aview_mut1(matrix.row_mut(row)).assign(&values);
        }
        matrix
    }

    /// A copy of these rows, in this order.
    pub fn select(&self, rows: &[u32]) -> Self {
        let mut chosen = Self::zeros(rows.len(), self.width);
        for (position, &row) in rows.iter().enumerate() {
            chosen.padded_mut(position).copy_from_slice(self.padded(row as usize));
        }
        chosen
    }

    /// A matrix of one row.
    pub fn from_row(values: &[f32]) -> Self {
        Self::from_view(ndarray::aview1(values).insert_axis(ndarray::Axis(0)))
    }
}
