//! Tables: CSV, workbooks, Parquet and frames, as people really save them.
//!
//! A format's reader gives a [`Table`] of cells. `header` and `layout` find its body, `cell` and
//! `numbers` read the cells, and `roles` (for a fit) or `matching` (for a model) make a data set.

#[cfg(feature = "parquet")]
mod arrow;
mod categories;
mod cell;
mod cells;
mod delimited;
mod empty_rows;
mod header;
mod joining;
mod layout;
mod matching;
pub(super) mod names;
mod numbers;
#[cfg(feature = "parquet")]
mod parquet;
mod roles;
mod symbols;
mod texts;
#[cfg(feature = "workbooks")]
mod workbook;

pub(super) use delimited::{read_delimited, read_lines};
pub(super) use header::{HeaderHints, columns_named_in};
pub(super) use joining::TableJoiner;
pub(super) use names::fold;
#[cfg(feature = "parquet")]
pub(super) use parquet::read_parquet;
pub use texts::Texts;
#[cfg(feature = "workbooks")]
pub(super) use workbook::read_workbook;

use cells::{Cells, Kind};

use super::schema::positional_name;
use super::values::interleaved;
use super::{
    Column, DataSettings, Dataset, MetadataColumn, Note, Precision, Real, Schema, Values,
    collect_in_chunks,
};
use crate::util::store::{Store, held_bytes};
use crate::util::text::{self, WrongCall};
use anyhow::{Result, bail, ensure};
use rayon::prelude::*;
use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

/// A table of up to so many cells is read on one thread.
pub const SMALL_TABLE: usize = 1 << 15;
/// The name of the id that tells each row's line, where rows were left out between them.
pub(super) const LINE_ID: &str = "source_line_id";

#[cfg(not(feature = "parquet"))]
pub(super) fn read_parquet(_bytes: Store<'static, u8>) -> Result<Table> {
    Err(super::missing_feature("reading Parquet", "parquet"))
}

#[cfg(not(feature = "workbooks"))]
pub(super) fn read_workbook(
    _bytes: &[u8],
    _settings: &DataSettings,
    _fitted: Option<&Schema>,
) -> Result<Table> {
    Err(super::missing_feature("reading a workbook", "workbooks"))
}

/// The error for a file that is sound but has no rows, which among shards is no error.
#[derive(Debug)]
pub(super) struct NoRows(pub String);

impl std::fmt::Display for NoRows {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

/// The fewest columns that are worth handing to another thread.
fn columns_per_task(rows: usize) -> usize {
    SMALL_TABLE / 2 / rows.max(1) + 1
}

/// Whether a table's columns of numbers go to temporary files. Each file takes one of the memory
/// maps, of which a process may have only so many.
fn is_large(rows: usize, columns: usize) -> bool {
    columns <= 10_000 && rows.saturating_mul(8 * columns) > held_bytes()
}

/// Named columns whose meaning is still open.
#[derive(Default)]
pub struct Table {
    names: Vec<String>,
    columns: Vec<Cells>,
    /// Whether the names came from the file.
    named: bool,
    /// Each row's line in the file, where there are lines.
    lines: Vec<u64>,
    /// Where it was joined from several files, each one's first row and name.
    files: Vec<(usize, String)>,
    /// How to read a decimal mark that could also group thousands.
    convention: numbers::Convention,
    /// What the format declares each column to be.
    kinds: Vec<Kind>,
    /// Whether it is a frame, whose cells are in memory anyway.
    stays_in_memory: bool,
    /// Whether rows of the file were left out between those that are here.
    has_lost_rows: bool,
    /// Texts that mean missing among numbers and categories, besides the usual ones.
    markers: Vec<String>,
    notes: Vec<Note>,
    warnings: Vec<String>,
}

impl Table {
    /// Blank names become `column_N`, and repeated ones `name.1`, `name.2`.
    fn new(mut names: Vec<String>, columns: Vec<Cells>) -> Result<Self> {
        let rows = columns.first().map_or(0, Cells::count);
        ensure!(rows > 0, NoRows("the table has no rows of data".into()));
        ensure!(
            names.len() == columns.len() && columns.iter().all(|column| column.count() == rows),
            "ragged columns"
        );
        let named = names.iter().any(|name| !name.is_empty());
        for (column, name) in names.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
            *name = positional_name(column);
        }
        let kinds = vec![Kind::Plain; columns.len()];
        Ok(Self { names: made_unique(names), columns, kinds, named, ..Self::default() })
    }

    /// Adds a column of categories that has one `value` throughout. If the file holds the column
    /// itself, as polars' partitions do, that one stays.
    pub(super) fn add_partition(&mut self, name: String, value: &str) {
        if let Some(column) = self.names.iter().position(|existing| *existing == name) {
            self.kinds[column] = Kind::Category;
        } else if self.named {
            self.columns.push(Cells::Text(std::iter::repeat_n(value, self.rows()).collect()));
            self.names.push(name);
            self.kinds.push(Kind::Category);
        }
    }

    /// Infers each column's role or, for a model that was `fitted`, finds the model's columns.
    pub fn into_dataset(
        mut self,
        settings: &DataSettings,
        fitted: Option<&Schema>,
    ) -> Result<Dataset<'static>> {
        self.markers = fitted.map_or(Vec::new(), |fitted| fitted.markers.clone());
        self.markers.extend(settings.markers().iter().map(|marker| fold(marker)));
        match fitted {
            None => roles::infer(self, settings),
            Some(fitted) => matching::find(self, settings, fitted),
        }
    }

    fn rows(&self) -> usize {
        self.columns[0].count()
    }

    pub(super) fn cell_count(&self) -> usize {
        self.rows() * self.columns.len()
    }

    /// Moves one column's numbers to a temporary file, if the table is large.
    fn spill_if_large(&self, mut values: Store<'static, f64>) -> Result<Store<'static, f64>> {
        if !self.stays_in_memory && is_large(self.rows(), self.columns.len()) {
            Store::spill([&mut values])?;
        }
        Ok(values)
    }

    /// In a table that was joined, the first row and the name of the file that `row` is from.
    fn file_of(&self, row: usize) -> Option<(usize, &str)> {
        let later = self.files.partition_point(|(first, _)| *first <= row);
        self.files[..later].last().map(|(first, name)| (*first, name.as_str()))
    }

    /// `row 3 (line 4), column "age"`.
    fn locate(&self, row: usize, column: usize) -> String {
        let line = self
            .lines
            .get(row)
            .filter(|&&line| line > 0)
            .map_or(String::new(), |line| format!(" (line {line})"));
        let file = self.file_of(row);
        let (first, file) =
            file.map_or((0, String::new()), |(first, name)| (first, format!(" of {name}")));
        format!("row {}{line}{file}, column {}", row - first + 1, text::quoted(&self.names[column]))
    }

    /// Finds columns by their exact name, or else whatever its case and spacing.
    fn finder(&self) -> impl Fn(&str) -> Option<usize> {
        let exact: HashMap<_, _> = self.names.iter().map(String::as_str).zip(0..).collect();
        let loose = LazyCell::new(|| {
            let mut loose = HashMap::new();
            for (column, name) in self.names.iter().enumerate() {
                loose.entry(fold(name)).and_modify(|only| *only = None).or_insert(Some(column));
            }
            loose
        });
        move |name| exact.get(name).copied().or_else(|| *loose.get(&fold(name))?)
    }

    /// The name of the column of vectors that this column is one element of.
    fn vector_of(&self, column: usize) -> Option<&str> {
        let is_element = self.kinds[column] == Kind::VectorElement;
        is_element.then(|| without_places(&self.names[column]))
    }

    /// The columns that a setting names. `none` names no column, unless one is called that. The
    /// name of a column of vectors stands for all its places.
    fn require(&self, names: &[String], setting: &str) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        if names.is_empty() {
            return Ok(columns);
        }
        let find = self.finder();
        for name in names {
            let elements =
                (0..self.names.len()).filter(|&column| self.vector_of(column) == Some(name));
            let found = find(name).map_or_else(|| elements.collect(), |column| vec![column]);
            if found.is_empty() && name != "none" {
                let nearest = text::nearest(name, self.names.iter().map(String::as_str));
                let nearest = text::quoted(nearest.unwrap_or(""));
                let name = text::quoted(name);
                bail!(WrongCall(format!("{setting}: no column {name}; the nearest is {nearest}")));
            }
            columns.extend(found);
        }
        Ok(columns)
    }

    /// Whether the settings or the model take this text for a missing cell.
    fn is_marker(&self, text: &str) -> bool {
        !self.markers.is_empty() && self.markers.contains(&fold(super::classes::canonical(text)))
    }

    /// The cells of a column of categories, with those that mean missing empty.
    fn categories(&self, column: usize) -> Cow<'_, Texts> {
        let cells = self.columns[column].texts();
        if self.markers.is_empty() {
            return cells;
        }
        Cow::Owned(cells.iter().map(|text| if self.is_marker(text) { "" } else { text }).collect())
    }

    fn metadata_column(&self, column: usize) -> MetadataColumn {
        MetadataColumn {
            name: self.names[column].clone(),
            cells: self.columns[column].texts().into_owned(),
        }
    }

    /// Makes the data set. `features` holds each column's description and its values.
    fn assemble(
        self,
        features: Vec<(Column, Values<'static>)>,
        ids: &[usize],
        label: Option<usize>,
    ) -> Result<Dataset<'static>> {
        ensure!(
            !features.is_empty(),
            "no column is left to fit on: all are ids, labels, text or empty"
        );
        let rows = self.rows();
        let width = features.len();
        let mut ids: Vec<_> = ids.iter().map(|&column| self.metadata_column(column)).collect();
        let labels = label.map(|column| self.metadata_column(column));
        let line_ids = self.has_lost_rows.then(|| self.line_ids());
        drop(self.columns);
        let (columns, values) = features.into_iter().unzip();
        let mut data = Dataset::new(as_rows(values, rows)?, &[rows, width])?;
        data.schema.precision = Precision::Float64;
        data.schema.columns = columns;
        data.schema.named = self.named;
        // A frame's index is not among the columns of an array or a file that has no header.
        let layout =
            self.names.into_iter().zip(self.kinds).filter(|(_, kind)| *kind != Kind::Index);
        data.schema.layout = layout.map(|(name, _)| name).collect();
        data.schema.markers = self.markers;
        data.schema.ids = ids.iter().map(|id| id.name.clone()).collect();
        data.schema.label = labels.as_ref().map(|labels| labels.name.clone());
        data.rows = data.rows.with_levels(data.schema.levels())?;
        let times =
            ids.iter().filter(|id| roles::holds_times(id)).map(|id| id.name.clone()).collect();
        if let Some(cells) = line_ids {
            ids.retain(|id| id.name != LINE_ID);
            ids.push(MetadataColumn { name: LINE_ID.into(), cells });
        }
        Ok(Dataset { ids, labels, times, notes: self.notes, warnings: self.warnings, ..data })
    }
}

/// `embedding` for `embedding[3]`.
fn without_places(mut name: &str) -> &str {
    let is_digit = |c: char| c.is_ascii_digit();
    while let Some(rest) = name.strip_suffix(']')
        && let Some(stem) = rest.trim_end_matches(is_digit).strip_suffix('[')
    {
        name = stem;
    }
    name
}

/// Repeated names become `name.1`, `name.2`.
fn made_unique(names: Vec<String>) -> Vec<String> {
    if names.iter().collect::<HashSet<_>>().len() == names.len() {
        return names;
    }
    let mut taken = HashSet::new();
    let mut repeats = HashMap::new();
    let unique = |stem: String| {
        let mut name = stem.clone();
        while !taken.insert(name.clone()) {
            let repeat = repeats.entry(stem.clone()).and_modify(|n| *n += 1).or_insert(1);
            name = format!("{stem}.{repeat}");
        }
        name
    };
    names.into_iter().map(unique).collect()
}

/// Turns columns of so many `rows` into row-major values. They stay in 32 bits if all of them are.
fn as_rows(columns: Vec<Values<'static>>, rows: usize) -> Result<Values<'static>> {
    fn interleave<T: Real>(
        columns: &[Store<T>],
        rows: usize,
        may_spill: bool,
    ) -> Result<Store<'static, T>> {
        let width = columns.len();
        if !may_spill {
            return Ok(interleaved([rows, width], |column| &columns[column]).into());
        }
        collect_in_chunks(&Vec::from_iter(0..rows), width, may_spill, |chunk| {
            Ok(interleaved([chunk.len(), width], |column| &columns[column][chunk[0]..]))
        })
    }
    let may_spill = columns.iter().any(Values::is_mapped);
    let as_f32 = |column: &Values<'static>| match column {
        Values::F32(cells) => Some(cells.clone()),
        _ => None,
    };
    if let Some(singles) = columns.iter().map(as_f32).collect::<Option<Vec<_>>>() {
        return interleave(&singles, rows, may_spill).map(Values::F32);
    }
    let widen = |column: Values<'static>| {
        let mut cells = column.into_doubles();
        if may_spill && !cells.is_mapped() {
            Store::spill([&mut cells])?;
        }
        Ok(cells)
    };
    let doubles = columns.into_par_iter().with_min_len(columns_per_task(rows)).map(widen);
    interleave(&doubles.collect::<Result<Vec<_>>>()?, rows, may_spill).map(Values::F64)
}
