//! The numbers of a data set, read one row at a time.

use anyhow::{Result, ensure};
use std::borrow::Cow;

/// The most features that a row may have, counting each category of a column as one.
pub const MAX_FEATURES: usize = 1 << 20;

/// Sums of larger values, or of their squares in f64, could overflow.
pub const MAX_MAGNITUDE: f64 = 1e30;

/// Row-major cells, as they were stored. NaN is a missing cell.
#[derive(Clone)]
pub enum Values<'a> {
    /// Each cell is `byte * unit`: pixels take a quarter of the memory this way.
    Bytes {
        bytes: Cow<'a, [u8]>,
        unit: f64,
    },
    F32(Cow<'a, [f32]>),
    F64(Cow<'a, [f64]>),
}

impl Values<'_> {
    pub fn pixels(bytes: Vec<u8>) -> Self {
        Self::Bytes { bytes: bytes.into(), unit: 1.0 / 255.0 }
    }

    fn count(&self) -> usize {
        match self {
            Self::Bytes { bytes, .. } => bytes.len(),
            Self::F32(cells) => cells.len(),
            Self::F64(cells) => cells.len(),
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Bytes { bytes, .. } => bytes,
            Self::F32(cells) => bytemuck::cast_slice(cells),
            Self::F64(cells) => bytemuck::cast_slice(cells),
        }
    }
}

/// `(value - shift) * gain` for each feature, computed in f64 so that an offset costs no digits.
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    pub shift: Vec<f64>,
    pub gain: Vec<f64>,
}

/// `f32` or `f64`.
pub trait Real: Copy + Into<f64> + Send + Sync + 'static {
    fn narrow(value: f64) -> Self;
    /// Not NaN, and within [`MAX_MAGNITUDE`].
    fn in_range(self) -> bool;
}

macro_rules! real {
    ($float:ty) => {
        impl Real for $float {
            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as $float
            }
            #[inline(always)]
            fn in_range(self) -> bool {
                self.abs() <= MAX_MAGNITUDE as $float
            }
        }
    };
}
real!(f32);
real!(f64);

/// Rows of *columns* that are read as rows of *features*: a number is one feature, and a category's
/// index becomes one feature for each level.
#[derive(Clone)]
pub struct Rows<'a> {
    values: Values<'a>,
    columns: usize,
    /// For each column its number of levels, or 0 for a number. Empty if all are numbers.
    levels: Vec<usize>,
    features: usize,
    /// Each row's first cell, where rows are windows that overlap.
    starts: Option<Cow<'a, [usize]>>,
}

impl<'a> Rows<'a> {
    pub fn new(values: Values<'a>, columns: usize) -> Result<Self> {
        ensure!(columns > 0, "the rows have no columns");
        ensure!(values.count().is_multiple_of(columns), "the values do not fill rows of {columns}");
        Self { values, columns, levels: Vec::new(), features: columns, starts: None }
            .with_levels(Vec::new())
    }

    /// Row `i` is the `columns` cells from `starts[i]` on.
    pub(super) fn overlapping(
        values: Values<'a>,
        starts: Vec<usize>,
        columns: usize,
    ) -> Result<Self> {
        check_features(columns)?;
        Ok(Self {
            values,
            columns,
            levels: Vec::new(),
            features: columns,
            starts: Some(starts.into()),
        })
    }

    #[inline(always)]
    fn start(&self, row: usize) -> usize {
        self.starts.as_ref().map_or(row * self.columns, |starts| starts[row])
    }

    /// Whether two rows have a cell in common.
    pub(super) fn overlap(&self, a: usize, b: usize) -> bool {
        self.start(a).abs_diff(self.start(b)) < self.columns
    }

    pub fn with_levels(mut self, levels: Vec<usize>) -> Result<Self> {
        self.features = self.columns + levels.iter().map(|&n| n.saturating_sub(1)).sum::<usize>();
        self.levels = if levels.iter().any(|&n| n > 0) { levels } else { Vec::new() };
        check_features(self.features)?;
        Ok(self)
    }

    pub fn count(&self) -> usize {
        self.starts.as_ref().map_or(self.values.count() / self.columns, |starts| starts.len())
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.count()).collect()
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn features(&self) -> usize {
        self.features
    }

    pub fn values(&self) -> &Values<'a> {
        &self.values
    }

    /// The same rows, without a copy of their cells.
    pub fn borrowed(&self) -> Rows<'_> {
        let values = match &self.values {
            Values::Bytes { bytes, unit } => {
                Values::Bytes { bytes: Cow::Borrowed(bytes), unit: *unit }
            }
            Values::F32(cells) => Values::F32(Cow::Borrowed(cells)),
            Values::F64(cells) => Values::F64(Cow::Borrowed(cells)),
        };
        Rows {
            values,
            levels: self.levels.clone(),
            starts: self.starts.as_deref().map(Cow::Borrowed),
            ..*self
        }
    }

    /// A copy of some rows. Windows stay overlapping.
    pub fn select(&self, rows: &[usize]) -> Rows<'static> {
        fn pick<T: Clone + 'static>(
            cells: &[T],
            spans: &[std::ops::Range<usize>],
        ) -> Cow<'static, [T]> {
            spans.iter().flat_map(|span| &cells[span.clone()]).cloned().collect()
        }
        let starts =
            self.starts.as_ref().map(|starts| rows.iter().map(|&row| starts[row]).collect());
        let spans: Vec<_> = match starts {
            Some(_) => std::iter::once(0..self.values.count()).collect(),
            None => rows.iter().map(|&row| self.start(row)..self.start(row + 1)).collect(),
        };
        let values = match &self.values {
            Values::Bytes { bytes, unit } => {
                Values::Bytes { bytes: pick(bytes, &spans), unit: *unit }
            }
            Values::F32(cells) => Values::F32(pick(cells, &spans)),
            Values::F64(cells) => Values::F64(pick(cells, &spans)),
        };
        Rows {
            values,
            levels: self.levels.clone(),
            starts,
            columns: self.columns,
            features: self.features,
        }
    }

    pub fn into_values(self) -> Values<'a> {
        self.values
    }

    pub fn cell(&self, row: usize, column: usize) -> f64 {
        let at = self.start(row) + column;
        match &self.values {
            Values::Bytes { bytes, unit } => f64::from(bytes[at]) * unit,
            Values::F32(cells) => cells[at].into(),
            Values::F64(cells) => cells[at],
        }
    }

    /// The stored bytes of up to `count` rows from `first` on.
    fn bytes(&self, first: usize, count: usize) -> &[u8] {
        let bytes = self.values.as_bytes();
        let (size, end) = (bytes.len() / self.values.count(), self.count().min(first + count));
        if first >= end {
            return &[];
        }
        &bytes[self.start(first) * size..(self.start(end - 1) + self.columns) * size]
    }

    /// The cells of as many rows as `block` has, right after it: where a scan is likely to go next.
    pub fn after(&self, block: &[usize]) -> &[u8] {
        self.bytes(block.last().map_or(0, |last| last + 1), block.len())
    }

    /// Starts to bring `row` into the cache.
    pub fn prefetch(&self, row: usize) {
        self.bytes(row, 1).iter().step_by(64).take(64).for_each(crate::kernels::prefetch);
    }

    /// Writes the features of `row` to `out`. False if any of them is missing or out of range.
    pub fn read<T: Real>(&self, row: usize, affine: Option<&Affine>, out: &mut [T]) -> bool {
        if !self.levels.is_empty() {
            return convert(&self.one_hot(row), 1.0, affine, out);
        }
        let cells = self.start(row)..self.start(row) + self.columns;
        match &self.values {
            Values::Bytes { bytes, unit } => convert(&bytes[cells], *unit, affine, out),
            Values::F32(values) => convert(&values[cells], 1.0, affine, out),
            Values::F64(values) => convert(&values[cells], 1.0, affine, out),
        }
    }

    /// An index outside the levels gives all zeros, and a missing one all NaN.
    fn one_hot(&self, row: usize) -> Vec<f64> {
        let mut features = Vec::with_capacity(self.features);
        for (column, &levels) in self.levels.iter().enumerate() {
            let cell = self.cell(row, column);
            if levels == 0 || !cell.is_finite() {
                features.resize(features.len() + levels.max(1), cell);
            } else {
                features.extend((0..levels).map(|level| f64::from(cell == level as f64)));
            }
        }
        features
    }
}

pub fn check_features(features: usize) -> Result<()> {
    ensure!(
        features <= MAX_FEATURES,
        "{features} values a row are more than the limit of {MAX_FEATURES}"
    );
    Ok(())
}

fn convert<C: Copy + Into<f64>, T: Real>(
    cells: &[C],
    unit: f64,
    affine: Option<&Affine>,
    out: &mut [T],
) -> bool {
    crate::kernels::vectorised(
        #[inline(always)]
        || {
            let pairs = out.iter_mut().zip(cells);
            match affine {
                None if unit == 1.0 => {
                    for (out, &cell) in pairs {
                        *out = T::narrow(cell.into());
                    }
                }
                None => {
                    for (out, &cell) in pairs {
                        *out = T::narrow(cell.into() * unit);
                    }
                }
                Some(Affine { shift, gain }) => {
                    for (((out, &cell), shift), gain) in pairs.zip(shift).zip(gain) {
                        *out = T::narrow((cell.into() * unit - shift) * gain);
                    }
                }
            }
            let mut finite = true;
            for value in out.iter() {
                finite &= value.in_range();
            }
            finite
        },
    )
}
