//! The numbers of a data set, read one row at a time.

use super::{Mask, Real, Values};
use crate::util::store::{Spool, Store};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use std::borrow::Cow;

/// The most features that a row may have, counting each category of a column as one.
pub const MAX_FEATURES: usize = 1 << 20;

/// `(value - shift) * gain` for each feature, computed in f64 so that an offset costs no digits.
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    pub shift: Vec<f64>,
    pub gain: Vec<f64>,
}

/// Rows of *columns* that are read as rows of *features*: a number is one feature, and a category's
/// index becomes one feature for each level.
#[derive(Clone)]
pub struct Rows<'a> {
    /// The cells, each part with the index of its first row. There are several parts where the rows
    /// came from several files.
    shards: Vec<(usize, Values<'a>)>,
    count: usize,
    columns: usize,
    /// For each column its number of levels, or 0 for a number. Empty if all are numbers.
    levels: Vec<usize>,
    features: usize,
    /// Where rows are overlapping windows, the index of each row's first cell. Such rows have one
    /// shard.
    starts: Option<Cow<'a, [usize]>>,
    /// For the windows of a series, the first cell of the step that each row stands for. Empty
    /// otherwise.
    own_steps: Cow<'a, [usize]>,
    mask: Mask,
}

impl<'a> Rows<'a> {
    pub fn new(values: Values<'a>, columns: usize) -> Result<Self> {
        ensure!(columns > 0, "the rows have no columns");
        ensure!(values.count().is_multiple_of(columns), "the values do not fill rows of {columns}");
        check_features(columns)?;
        let count = values.count() / columns;
        let shards = vec![(0, values)];
        Ok(Self {
            shards,
            count,
            columns,
            levels: Vec::new(),
            features: columns,
            starts: None,
            own_steps: Cow::default(),
            mask: Mask::default(),
        })
    }

    /// Row `i` is the `columns` cells from `starts[i]` on.
    pub(super) fn overlapping(
        values: Values<'a>,
        starts: Vec<usize>,
        columns: usize,
    ) -> Result<Self> {
        check_features(columns)?;
        let count = starts.len();
        let starts = Some(starts.into());
        Ok(Self { count, columns, features: columns, starts, ..Self::new(values, 1)? })
    }

    /// Adds rows of the same columns. Neither may be windows.
    pub(super) fn append(&mut self, other: Self) {
        let shards = other.shards.into_iter().map(|(first, values)| (self.count + first, values));
        self.shards.extend(shards);
        self.count += other.count;
    }

    /// Moves the cells that are in memory to temporary files.
    pub(super) fn spill(&mut self) -> Result<()> {
        self.shards.iter_mut().try_for_each(|(_, values)| values.spill())
    }

    /// A row's shard, and its first cell there.
    #[inline(always)]
    fn shard_of(&self, row: usize) -> (&Values<'a>, usize) {
        let shard = self.shards[1..].partition_point(|&(first, _)| first <= row);
        let (first, values) = &self.shards[shard];
        (values, self.starts.as_ref().map_or((row - first) * self.columns, |starts| starts[row]))
    }

    /// For windows over a series: the step of row `i` is the cells from `own_steps[i]` on.
    pub(super) fn with_own_steps(self, own_steps: Vec<usize>) -> Self {
        Self { own_steps: own_steps.into(), ..self }
    }

    /// Whether the rows are the windows of a series.
    pub(super) fn has_steps(&self) -> bool {
        !self.own_steps.is_empty()
    }

    /// For windows over a series, each row's own step of `width` cells.
    pub(super) fn steps(&self, width: usize) -> Rows<'_> {
        Rows {
            columns: width,
            features: width,
            starts: Some(Cow::Borrowed(&self.own_steps)),
            mask: self.mask.first_columns(width),
            ..self.borrowed()
        }
    }

    /// The place of a row's first cell among the cells that are stored, which windows share.
    pub(super) fn start(&self, row: usize) -> usize {
        self.shard_of(row).1
    }

    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    /// The cells that `mask` hides are NaN to every reader.
    pub fn with_mask(self, mask: Mask) -> Self {
        Self { mask, ..self }
    }

    pub(super) fn is_category(&self, column: usize) -> bool {
        self.levels.get(column).is_some_and(|&levels| levels > 0)
    }

    /// Declares the categorical columns. `levels` has each column's number of levels, or 0 for a
    /// number.
    pub fn with_levels(mut self, levels: Vec<usize>) -> Result<Self> {
        self.features = self.columns + levels.iter().map(|&n| n.saturating_sub(1)).sum::<usize>();
        self.levels = if levels.iter().any(|&n| n > 0) { levels } else { Vec::new() };
        check_features(self.features)?;
        Ok(self)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The index of every row.
    pub fn all(&self) -> Vec<usize> {
        (0..self.count()).collect()
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn features(&self) -> usize {
        self.features
    }

    pub fn shards(&self) -> impl Iterator<Item = &Values<'a>> {
        self.shards.iter().map(|(_, values)| values)
    }

    /// Whether any cells lie in a mapped file.
    pub fn is_mapped(&self) -> bool {
        self.shards().any(Values::is_mapped)
    }

    /// The same rows, without a copy of their cells.
    pub fn borrowed(&self) -> Rows<'_> {
        Rows {
            shards: self.shards.iter().map(|(first, values)| (*first, values.borrowed())).collect(),
            levels: self.levels.clone(),
            starts: self.starts.as_deref().map(Cow::Borrowed),
            own_steps: Cow::Borrowed(&self.own_steps),
            mask: self.mask.clone(),
            ..*self
        }
    }

    /// A copy of some rows. Windows stay overlapping.
    pub fn select(&self, rows: &[usize]) -> Result<Rows<'static>> {
        let starts = rows.iter().map(|&row| self.shard_of(row).1);
        let values = match &self.shards[..] {
            [(_, all)] if self.starts.is_some() => all.pick(std::iter::once(0..all.count())),
            [(_, all)] => all.pick(starts.clone().map(|start| start..start + self.columns)),
            _ => Values::F64(collect_in_chunks(rows, self.columns, self.is_mapped(), |rows| {
                let cells = |&row: &usize| {
                    (0..self.columns).map(move |column| self.stored_cell(row, column))
                };
                Ok(rows.iter().flat_map(cells).collect())
            })?),
        };
        Ok(Rows {
            shards: vec![(0, values)],
            count: rows.len(),
            levels: self.levels.clone(),
            starts: self.starts.as_ref().map(|_| starts.collect()),
            own_steps: rows.iter().filter_map(|&row| self.own_steps.get(row).copied()).collect(),
            mask: self.mask.clone(),
            columns: self.columns,
            features: self.features,
        })
    }

    /// Several shards are copied into one.
    pub fn into_values(mut self) -> Result<Values<'a>> {
        if self.shards.len() > 1 {
            self = self.select(&self.all())?;
        }
        Ok(self.shards.swap_remove(0).1)
    }

    pub fn cell(&self, row: usize, column: usize) -> f64 {
        self.mask.cell(column, self.stored_cell(row, column))
    }

    /// A cell as the file has it, whether or not it is hidden.
    pub(super) fn stored_cell(&self, row: usize, column: usize) -> f64 {
        let (values, start) = self.shard_of(row);
        values.get(start + column)
    }

    /// The bytes of a row's cells.
    pub(super) fn stored(&self, row: usize) -> &[u8] {
        self.bytes(row, 1)
    }

    /// The least and the greatest value of each feature among `rows`.
    pub(super) fn ends(&self, rows: &[usize]) -> [Vec<f64>; 2] {
        let empty_range = || [f64::INFINITY, f64::NEG_INFINITY].map(|end| vec![end; self.features]);
        let widen = |[least, most]: &mut [Vec<f64>; 2], lows: &[f64], highs: &[f64]| {
            crate::kernels::vectorised(
                #[inline(always)]
                || {
                    // A comparison with NaN is false, so gaps are passed over.
                    for (least, &low) in least.iter_mut().zip(lows) {
                        *least = if low < *least { low } else { *least };
                    }
                    for (most, &high) in most.iter_mut().zip(highs) {
                        *most = if high > *most { high } else { *most };
                    }
                },
            );
        };
        let scan = |rows: &[usize]| {
            let mut ends = empty_range();
            let mut features = vec![0.0; self.features];
            for &row in rows {
                self.read(row, None, &mut features);
                widen(&mut ends, &features, &features);
            }
            ends
        };
        let size = (1 << 17) / self.features + 256;
        if rows.len() <= size {
            return scan(rows);
        }
        rows.par_chunks(size).map(scan).reduce(empty_range, |mut ends, [lows, highs]| {
            widen(&mut ends, &lows, &highs);
            ends
        })
    }

    /// The stored bytes of about `count` rows from `first` on.
    fn bytes(&self, first: usize, count: usize) -> &[u8] {
        if first >= self.count {
            return &[];
        }
        let (values, start) = self.shard_of(first);
        let count = if self.starts.is_some() { 1 } else { count };
        values.bytes(start..start + self.columns * count)
    }

    /// The stored bytes of as many rows as `block` has, right after it. A scan is likely to go
    /// there next, so they are worth prefetching.
    pub fn after(&self, block: &[usize]) -> &[u8] {
        self.bytes(block.last().map_or(0, |last| last + 1), block.len())
    }

    /// Starts to bring the first 4 KiB of `row` into the cache.
    pub fn prefetch(&self, row: usize) {
        self.bytes(row, 1).iter().step_by(64).take(64).for_each(crate::kernels::prefetch);
    }

    /// Whether no cell of `row` is missing or out of range.
    pub fn is_complete(&self, row: usize) -> bool {
        if self.hidden_by(&self.mask, row).next().is_some() {
            return false;
        }
        let (values, start) = self.shard_of(row);
        crate::kernels::vectorised(
            #[inline(always)]
            || match values {
                Values::Bytes { .. } => true,
                Values::F32(values) => Real::are_in_range(&values[start..][..self.columns]),
                Values::F64(values) => Real::are_in_range(&values[start..][..self.columns]),
            },
        )
    }

    /// Writes the features of `row` to `out`. False if any of them is missing or out of range.
    pub fn read<T: Real>(&self, row: usize, affine: Option<&Affine>, out: &mut [T]) -> bool {
        self.read_stored(row, affine, out) & self.apply_mask(&self.mask, row, out)
    }

    /// The features of `row` that `mask` hides.
    pub fn hidden_by(&self, mask: &Mask, row: usize) -> impl Iterator<Item = usize> {
        mask.hidden(move |column| self.stored_cell(row, column))
    }

    /// Writes NaN over the `features` of `row` that `mask` hides. False if there are any.
    #[inline]
    pub fn apply_mask<T: Real>(&self, mask: &Mask, row: usize, features: &mut [T]) -> bool {
        if mask.is_empty() {
            return true;
        }
        let mut is_complete = true;
        for feature in self.hidden_by(mask, row) {
            features[feature] = T::narrow(f64::NAN);
            is_complete = false;
        }
        is_complete
    }

    #[inline]
    fn read_stored<T: Real>(&self, row: usize, affine: Option<&Affine>, out: &mut [T]) -> bool {
        if !self.levels.is_empty() {
            return convert(&self.one_hot(row), 1.0, affine, out);
        }
        let (values, start) = self.shard_of(row);
        let cells = start..start + self.columns;
        match values {
            Values::Bytes { bytes, unit } => convert(&bytes[cells], *unit, affine, out),
            Values::F32(values) => convert(&values[cells], 1.0, affine, out),
            Values::F64(values) => convert(&values[cells], 1.0, affine, out),
        }
    }

    /// The features of a row with categories. An index outside the levels gives all zeros, and a
    /// missing one all NaN.
    fn one_hot(&self, row: usize) -> Vec<f64> {
        let (values, start) = self.shard_of(row);
        let mut features = Vec::with_capacity(self.features);
        for (column, &levels) in self.levels.iter().enumerate() {
            let cell = values.get(start + column);
            let first = features.len();
            if levels == 0 {
                features.push(cell);
                continue;
            }
            features.resize(first + levels, if cell.is_finite() { 0.0 } else { cell });
            if cell == (cell as usize).min(levels - 1) as f64 {
                features[first + cell as usize] = 1.0;
            }
        }
        features
    }
}

/// Collects what `job` makes of `rows`, which is `width` cells for each. With `may_spill`, `job`
/// gets a chunk of rows at a time, and a large result goes to a temporary file.
pub fn collect_in_chunks<T: bytemuck::Pod>(
    rows: &[usize],
    width: usize,
    may_spill: bool,
    job: impl Fn(&[usize]) -> Result<Vec<T>>,
) -> Result<Store<'static, T>> {
    if !may_spill {
        return Ok(job(rows)?.into());
    }
    let mut spool = Spool::expecting(rows.len() * width);
    rows.chunks((1 << 22) / width + 1).try_for_each(|chunk| spool.push(&job(chunk)?))?;
    spool.finish()
}

/// Refuses more than [`MAX_FEATURES`].
pub fn check_features(features: usize) -> Result<()> {
    ensure!(
        features <= MAX_FEATURES,
        "{features} values a row are more than the limit of {MAX_FEATURES}"
    );
    Ok(())
}

/// Writes `cell * unit`, through `affine` if there is one. False if a result is NaN or out of
/// range.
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
            T::are_in_range(out)
        },
    )
}
