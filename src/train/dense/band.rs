//! Some rows of a parameter, which the optimiser updates as their gradient arrives.

use crate::kernels::{self, CacheLine, GradientSink, LINE, Lanes, Matrix, vectors, vectors_mut};
use crate::train::optimizer::{LaneUpdate, Update};
use pulp::Simd;
use std::ops::Range;

/// Consecutive rows of a parameter and of the optimiser's two moments. One thread owns each band.
pub struct WeightBand<'a> {
    /// The values, the first moments and the second moments.
    lines: [&'a mut [CacheLine]; 3],
    /// Which rows of the parameter these are.
    pub rows: Range<usize>,
    /// The cache lines from one row to the next.
    stride: usize,
    update: LaneUpdate,
    /// Set for the first layer of a contractive autoencoder.
    pub contraction: Option<Contraction<'a>>,
}

/// The gradient of the contractive penalty, which is each weight times a factor of its unit.
#[derive(Clone, Copy)]
pub struct Contraction<'a> {
    /// `[1, units]`.
    pub factors: &'a Matrix,
    /// Whether the weights are stored as `[inputs, units]`, and not as `[units, inputs]`.
    pub units_are_columns: bool,
}

impl<'a> WeightBand<'a> {
    /// The parameter's values from `row` on, and the number of values from one row to the next.
    pub fn values(&self, row: usize) -> (&[f32], usize) {
        let first_line = (row - self.rows.start) * self.stride;
        (bytemuck::cast_slice(&self.lines[0][first_line..]), self.stride * LINE)
    }

    /// Splits a parameter of one row, with its two moments, into bands of `width` values. `width`
    /// must fill whole cache lines.
    pub fn split_row(
        cells: [&'a mut Matrix; 3],
        update: &Update,
        width: usize,
    ) -> impl Iterator<Item = Self> + use<'a> {
        let update = update.lanes([1, width]);
        let [values, first, second] =
            cells.map(|matrix| matrix.padded_mut(0).chunks_mut(width / LINE));
        values.zip(first).zip(second).map(move |((values, first), second)| Self {
            lines: [values, first, second],
            rows: 0..1,
            stride: 0,
            update,
            contraction: None,
        })
    }

    /// Splits a parameter, with its two moments, into bands of `height` rows.
    pub fn split(
        [values, first, second]: [&'a mut Matrix; 3],
        update: &Update,
        height: usize,
    ) -> impl Iterator<Item = Self> + use<'a> {
        let update = update.lanes([values.rows(), values.width()]);
        let stride = values.stride();
        let [values, first, second] =
            [values, first, second].map(|matrix| matrix.lines_mut().chunks_mut(height * stride));
        values.zip(first).zip(second).enumerate().map(move |(band, ((values, first), second))| {
            let first_row = band * height;
            let rows = first_row..first_row + values.len() / stride;
            Self { lines: [values, first, second], rows, stride, update, contraction: None }
        })
    }
}

impl<S: Simd> GradientSink<S> for WeightBand<'_> {
    #[inline(always)]
    fn expect(&self, row: usize, columns: Range<usize>) {
        let vectors_per_line = size_of::<CacheLine>() / size_of::<S::f32s>();
        for line in columns.start / vectors_per_line..columns.end.div_ceil(vectors_per_line) {
            for lines in &self.lines {
                kernels::prefetch(&lines[(row - self.rows.start) * self.stride + line]);
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, simd: S, row: usize, column: usize, gradient: &[S::f32s]) {
        let vectors_per_line = size_of::<CacheLine>() / size_of::<S::f32s>();
        let start = (row - self.rows.start) * self.stride * vectors_per_line + column;
        let span = start..start + gradient.len();
        let update = self.update;
        let [values, first, second] = &mut self.lines;
        let cells = vectors_mut::<S>(values)[span.clone()]
            .iter_mut()
            .zip(&mut vectors_mut::<S>(first)[span.clone()])
            .zip(&mut vectors_mut::<S>(second)[span])
            .zip(gradient);
        let Some(Contraction { factors, units_are_columns }) = self.contraction else {
            for (((value, first), second), &gradient) in cells {
                update.apply([value, first, second], Lanes(simd, gradient));
            }
            return;
        };
        for (offset, (((value, first), second), &gradient)) in cells.enumerate() {
            let factor = if units_are_columns {
                vectors::<S>(factors.padded(0))[column + offset]
            } else {
                simd.splat_f32s(factors.row(0)[row])
            };
            let gradient = Lanes(simd, *value).mul_add(Lanes(simd, factor), Lanes(simd, gradient));
            update.apply([value, first, second], gradient);
        }
    }
}

/// Sets `sums` to the sum of `rows`, added in their order.
#[inline(always)]
pub fn sum_rows<'a, S: Simd>(
    simd: S,
    rows: impl Iterator<Item = &'a [CacheLine]>,
    sums: &mut Vec<S::f32s>,
) {
    sums.clear();
    let mut rows = rows.map(vectors::<S>).fuse();
    // Four at a time, in their order, so that a sum is loaded and stored once for all of them.
    loop {
        match [rows.next(), rows.next(), rows.next(), rows.next()] {
            [Some(a), Some(b), Some(c), Some(d)] => add_rows(simd, [a, b, c, d], sums),
            last => {
                for row in last.into_iter().flatten() {
                    add_rows(simd, [row], sums);
                }
                return;
            }
        }
    }
}

#[inline(always)]
fn add_rows<S: Simd, const N: usize>(simd: S, rows: [&[S::f32s]; N], sums: &mut Vec<S::f32s>) {
    sums.resize(rows[0].len(), simd.splat_f32s(0.0));
    for (column, sum) in sums.iter_mut().enumerate() {
        let mut total = *sum;
        for row in rows {
            total = simd.add_f32s(total, row[column]);
        }
        *sum = total;
    }
}
