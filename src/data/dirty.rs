//! Finds sentinels and wild cells, and hides them from a fit. A *sentinel* is a number such as -999
//! that stands for a missing value. A *wild* cell is a gross outlier, such as a slipped decimal
//! point.
//!
//! Both are judged by the gap between them and the column's next values, and not by how many
//! deviations out they lie. An honest long tail goes far, but it gets there in small steps.

use super::mask::OutlierFence;
use super::{
    DataSettings, Dataset, Note, Rows, Schema, Sentinel, Values, WindowKind, median, scattered,
    thinned,
};
use crate::util::auto::Auto;
use crate::util::text::{counted, figure};
use rayon::prelude::*;

const FLAG: &str = "--na VALUE|none";
/// Fewer rows do not show what is usual in a column.
const MIN_ROWS: usize = 12;
/// A wild cell is at least this many times as far from the median as the next cell.
const MIN_GAP: f64 = 6.0;
/// The same where one value fills over half the column, and the others are few and of any size.
const MIN_SPARSE_GAP: f64 = 50.0;
/// A tail like the column's own leaves such a gap with a chance of at most `exp(-9)`.
const MIN_LOG_ODDS: f64 = 9.0;
/// The cells after a gap that show how heavy the tail is.
const TAIL_CELLS: usize = 20;
/// Fewer columns may span one range by chance.
const MANY_COLUMNS: usize = 24;
/// Wild cells that a message names.
const MAX_NAMED: usize = 6;

/// Data with their bad cells hidden, and what to tell of those.
pub struct ScreenedData<'a> {
    pub data: Dataset<'a>,
    pub notes: Vec<Note>,
    pub warnings: Vec<String>,
}

impl Dataset<'_> {
    /// Hides the values that `data.na` names and, as the settings allow, sentinels and wild cells
    /// that it finds. A `fitted` model has settled the sentinels. `None` if no cell is to be
    /// hidden.
    pub fn screened(
        &self,
        settings: &DataSettings,
        fitted: Option<&Schema>,
    ) -> Option<ScreenedData<'_>> {
        let schema = self.schema.of_file();
        let mut sentinels = fitted.map_or(schema, Schema::of_file).sentinels.clone();
        sentinels.extend(settings.told_sentinels(schema));
        // Bytes have no room for either, and the features of speech are computed.
        let can_be_dirty = !self.rows.shards().all(|values| matches!(values, Values::Bytes { .. }))
            && !matches!(self.schema.framing, Some(WindowKind::Speech { .. }))
            && self.rows.count() >= MIN_ROWS;
        let seeks_sentinels = settings.na == Auto::Auto && fitted.is_none();
        let mut columns = Vec::new();
        if can_be_dirty && (seeks_sentinels || settings.hides_wild_cells()) {
            let steps = self.steps();
            let mask = steps.mask().clone().with(schema, &sentinels, &[]);
            let steps = steps.with_mask(mask);
            columns = suspect_columns(&steps, schema)
                .into_par_iter()
                .map(|column| SortedColumn::of(&steps, column, seeks_sentinels))
                .collect();
        }
        let found = recurring(&columns, self.rows.count());
        let common = (!columns.is_empty()).then(|| common_extent(&self.steps(), schema)).flatten();
        let find_wild = |column: &SortedColumn| column.wild_cells(&self.steps(), &found, common);
        let wild: Vec<_> = match settings.hides_wild_cells() {
            true => columns.par_iter().filter_map(find_wild).collect(),
            false => Vec::new(),
        };
        sentinels.extend(found.iter().map(|candidate| candidate.sentinel));
        sentinels.sort_by(|a, b| a.column.cmp(&b.column).then(a.value.total_cmp(&b.value)));
        sentinels.dedup();
        if sentinels.is_empty() && wild.is_empty() {
            return None;
        }

        let fences: Vec<_> = wild.iter().map(|column| column.fence).collect();
        let mask = self.rows.mask().clone().with(&self.schema, &sentinels, &fences);
        let mut data = self.borrowed();
        data.rows = data.rows.with_mask(mask);
        data.schema.of_file_mut().sentinels = sentinels;
        let mut screened = ScreenedData { data, notes: Vec::new(), warnings: Vec::new() };
        screened.report_sentinels(&found);
        screened.report_wild_cells(&wild);
        Some(screened)
    }
}

impl ScreenedData<'_> {
    fn report_sentinels(&mut self, found: &[Candidate]) {
        let mut found = found.to_vec();
        found.sort_by(|a, b| a.sentinel.value.total_cmp(&b.sentinel.value));
        for same in found.chunk_by(|a, b| a.sentinel.value == b.sentinel.value) {
            let schema = self.data.schema.of_file();
            let value = same[0].sentinel.value as f32;
            let cells = counted(same.iter().map(|found| found.cells).sum(), "cell");
            let names = crate::util::text::listed(
                same.iter().map(|found| schema.name(found.sentinel.column)),
            );
            let columns = counted(same.len(), "column");
            self.notes.push(Note::new(
                "sentinel",
                format!("{value} in {cells} of {columns}"),
                FLAG,
            ));
            self.warnings.push(format!(
                "{value} is read as missing, in {cells} of {names}; <data.na=none> keeps it as a number"
            ));
        }
    }

    fn report_wild_cells(&mut self, wild: &[WildCells]) {
        let count: usize = wild.iter().map(|column| column.cells.len()).sum();
        if count == 0 {
            return;
        }
        let schema = self.data.schema.of_file();
        let named = wild.iter().flat_map(|column| {
            let name = |&(row, value): &(usize, f64)| {
                format!("{} is {}", schema.locate(row, column.fence.column), figure(value))
            };
            column.cells.iter().map(name)
        });
        let mut named: Vec<_> = named.take(MAX_NAMED).collect();
        let cells = counted(count, "cell");
        self.notes.push(Note::new(
            "wild",
            format!("{cells}: {}", named[0]),
            "--set data.wild=false",
        ));
        named.extend((count > MAX_NAMED).then(|| format!("and {} more", count - MAX_NAMED)));
        self.warnings.push(format!(
            "the fit leaves out {cells} far beyond all others in the column: {}",
            named.join("; ")
        ));
    }
}

/// The numeric columns that are worth reading whole: an end of theirs is spelled as a sentinel is,
/// or lies far from a sample of the other cells.
fn suspect_columns(rows: &Rows, schema: &Schema) -> Vec<usize> {
    let [least, most] = rows.ends(&rows.all());
    let spans = schema.spans();
    let sample = scattered(rows.count(), 96);
    let columns = schema.numeric_columns();
    let range = |column: usize| most[spans[column].start] - least[spans[column].start];
    let usual_range =
        median(columns.iter().map(|&column| range(column)).filter(|&range| range > 0.0));
    let is_suspect = |&column: &usize| {
        let ends = [least[spans[column].start], most[spans[column].start]];
        if range(column) <= 0.0 || ends.into_iter().any(is_missing_code) {
            return range(column) > 0.0;
        }
        let mut inner: Vec<_> = sample.iter().map(|&row| rows.cell(row, column)).collect();
        inner.retain(|cell| !cell.is_nan() && !ends.contains(cell));
        inner.sort_unstable_by(f64::total_cmp);
        let trimmed = inner.len() / 12;
        match inner.get(trimmed).zip(inner.iter().nth_back(trimmed)) {
            Some((low, high)) if high > low => range(column) > MIN_GAP * (high - low) / 2.0,
            // A column that is nearly all one value has only the others to be compared with.
            _ => range(column) > MIN_GAP * usual_range || columns.len() < 60,
        }
    };
    columns.par_iter().copied().with_min_len(32).filter(is_suspect).collect()
}

/// The values that any column may have, if many columns share one unit, as pixels do. Most of them
/// then span about the same range, once the outer twentieth of their cells is set aside.
fn common_extent(rows: &Rows, schema: &Schema) -> Option<[f64; 2]> {
    let columns = thinned(&schema.numeric_columns(), 256);
    let sample = scattered(rows.count(), 200);
    let span = |&column: &usize| {
        let mut cells = Vec::from_iter(sample.iter().map(|&row| rows.cell(row, column)));
        cells.retain(|cell| !cell.is_nan());
        cells.sort_unstable_by(f64::total_cmp);
        let trimmed = cells.len() / 20;
        Some([*cells.get(trimmed)?, *cells.iter().nth_back(trimmed)?])
    };
    let spans: Vec<_> = columns.iter().filter_map(span).collect();
    let [low, high] = [0, 1].map(|side| median(spans.iter().map(|span| span[side])));
    let slack = (high - low) / 2.0;
    let agrees = |span: &&[f64; 2]| (span[0] - low).abs() < slack && (span[1] - high).abs() < slack;
    let are_many = spans.len() >= MANY_COLUMNS;
    (are_many && 2 * spans.iter().filter(agrees).count() > spans.len())
        .then_some([low - slack, high + slack])
}

/// Whether a value is of those that people and instruments write for "missing": -999, 9999, 99.9,
/// -998, -888, or the end of an integer type.
fn is_missing_code(value: f64) -> bool {
    const ENDS: [f64; 6] = [-32768.0, -32767.0, 32767.0, 65535.0, -2147483648.0, 2147483647.0];
    let size = value.abs() as f32;
    if size < 77.0 || ENDS.contains(&value) {
        return size >= 77.0;
    }
    let digits = size.to_string().replace('.', "");
    let (body, last) = digits.split_at(digits.len() - 1);
    let are_all = |digit: char| digits.chars().all(|other| other == digit);
    let ends_nines =
        body.len() > 1 && body.chars().all(|other| other == '9') && "678".contains(last);
    are_all('9') || ends_nines || (digits.len() > 2 && (are_all('8') || are_all('7')))
}

/// A value that may be a sentinel, and the cells that have it.
#[derive(Clone)]
struct Candidate {
    sentinel: Sentinel,
    cells: usize,
}

/// A column's values, and those at its ends that stand apart.
struct SortedColumn {
    column: usize,
    /// Sorted, with no NaN.
    values: Vec<f64>,
    candidates: Vec<Candidate>,
}

struct WildCells {
    fence: OutlierFence,
    /// Their rows and values.
    cells: Vec<(usize, f64)>,
}

impl SortedColumn {
    fn of(rows: &Rows, column: usize, seeks_sentinels: bool) -> Self {
        let cells = (0..rows.count()).map(|row| rows.cell(row, column));
        let mut values: Vec<_> = cells.filter(|cell| cell.is_finite()).collect();
        values.sort_unstable_by(f64::total_cmp);
        let runs: Vec<_> = values.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
        let apart = if seeks_sentinels { outlying_end_values(&runs) } else { Vec::new() };
        let candidate = |(value, cells)| Candidate { sentinel: Sentinel { column, value }, cells };
        Self { column, candidates: apart.into_iter().map(candidate).collect(), values }
    }

    /// The cells, other than `sentinels`, beyond the last gap that the column's tail cannot
    /// explain. None is wild within an extent that is `common` to the columns: a pixel at an
    /// image's border is rarely lit, and yet it is data when it is.
    fn wild_cells(
        &self,
        rows: &Rows,
        sentinels: &[Candidate],
        common: Option<[f64; 2]>,
    ) -> Option<WildCells> {
        let candidates = Vec::from_iter(
            sentinels.iter().filter(|candidate| candidate.sentinel.column == self.column),
        );
        let is_sentinel =
            |value: f64| candidates.iter().any(|candidate| candidate.sentinel.matches(value));
        let values =
            Vec::from_iter(self.values.iter().copied().filter(|&value| !is_sentinel(value)));
        let centre = *values.get(values.len() / 2)?;
        let most_wild = (values.len() / 100).max(3).min(values.len() / 10);
        let mut distances: Vec<_> = values.iter().map(|value| (value - centre).abs()).collect();
        distances.retain(|&distance| distance > 0.0);
        let min_gap = if 2 * distances.len() < values.len() { MIN_SPARSE_GAP } else { MIN_GAP };
        distances.sort_by(|a, b| b.total_cmp(a));
        // Whether there is a gap after the `wild_count` farthest cells.
        let is_gap = |&wild_count: &usize| {
            let nearer = &distances[wild_count.min(distances.len())..];
            let tail = &nearer[..TAIL_CELLS.min(nearer.len() / 2)];
            let Some(&last) = tail.last().filter(|_| tail.len() >= 4) else { return false };
            // Hill's estimate of 1 / alpha for a tail that falls as x^-alpha. In such a tail, the
            // logarithm of the k-th gap is exponential with the mean 1 / (k alpha).
            let heaviness = tail.iter().map(|distance| (distance / last).ln()).sum::<f64>()
                / (tail.len() - 1) as f64;
            let gap = distances[wild_count - 1] / nearer[0];
            gap >= min_gap && wild_count as f64 * gap.ln() >= MIN_LOG_ODDS * heaviness
        };
        let radius = 2.0 * distances[(1..=most_wild).rev().find(is_gap)?];
        let [low, high] = common.unwrap_or([centre; 2]);
        let low = low.min(centre - radius);
        let high = high.max(centre + radius);
        let cells = (0..rows.count()).map(|row| (row, rows.cell(row, self.column)));
        let is_wild = |&(_, cell): &(usize, f64)| (cell < low || cell > high) && !is_sentinel(cell);
        let cells: Vec<_> = cells.filter(is_wild).collect();
        let fence = OutlierFence { column: self.column, low, high };
        (!cells.is_empty()).then_some(WildCells { fence, cells })
    }
}

/// Of a column's distinct values in order, each with its count, up to three at each end that stand
/// apart as sentinels do. Zero never does.
fn outlying_end_values(runs: &[(f64, usize)]) -> Vec<(f64, usize)> {
    let cells: usize = runs.iter().map(|(_, count)| count).sum();
    // An ordinary number that fills much of its column is a state, such as "off", and not a gap.
    let could_be = |&&(value, count): &&(f64, usize)| {
        value != 0.0 && (is_missing_code(value) || (3..=cells / 5).contains(&count))
    };
    // A wild cell beyond a sentinel must not hide it, so up to three values are trimmed from each
    // end in turn.
    let mut found = Vec::new();
    for (below, above) in [(3, 3), (2, 2), (1, 1), (3, 0), (0, 3), (2, 0), (0, 2), (1, 0), (0, 1)] {
        let Some(inner) = runs.get(below..runs.len().saturating_sub(above)) else { continue };
        let &[(low, _), .., (high, _)] = inner else { continue };
        // Values must really be trimmed from a spread of them, or any three would look apart.
        let is_spread = inner.len() >= 8;
        if !is_spread && below + above > 1 {
            continue;
        }
        let is_apart = |&&(value, _): &&(f64, usize)| {
            // The distance from the inner values, in units of their range.
            let gap = (low - value).max(value - high) / (high - low);
            let is_lone_negative = value < 0.0 && low >= 0.0;
            match (is_missing_code(value), is_spread) {
                (true, true) => gap > 1.0 || is_lone_negative,
                (true, false) => gap > 8.0,
                (false, true) => gap > MIN_GAP,
                (false, false) => false,
            }
        };
        let ends = runs[..below].iter().chain(&runs[runs.len() - above..]);
        found.extend(ends.filter(could_be).filter(is_apart));
    }
    found.sort_by(|a: &(f64, usize), b| a.0.total_cmp(&b.0));
    found.dedup();
    found
}

/// The candidates whose value comes too often, over all columns, to be a slip.
fn recurring(columns: &[SortedColumn], rows: usize) -> Vec<Candidate> {
    let mut all = Vec::from_iter(columns.iter().flat_map(|column| &column.candidates).cloned());
    all.sort_by(|a, b| a.sentinel.value.total_cmp(&b.sentinel.value));
    let recurs = |same: &&[Candidate]| {
        let cells: usize = same.iter().map(|candidate| candidate.cells).sum();
        cells >= 5 || (cells >= 3 && 50 * cells >= rows)
    };
    let by_value = all.chunk_by(|a, b| a.sentinel.value == b.sentinel.value);
    by_value.filter(recurs).flatten().cloned().collect()
}
