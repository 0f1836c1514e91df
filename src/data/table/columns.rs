//! A table as every format's reader gives it: named columns of cells.

use super::cell::DecimalConvention;
use super::cells::{Cells, Kind};
use super::names::fold;
use super::texts::Texts;
use crate::data::classes::canonical;
use crate::data::schema::positional_name;
use crate::data::{MetadataColumn, Note};
use crate::util::store::{Store, held_bytes};
use crate::util::text::{self, WrongCall};
use anyhow::{Result, bail, ensure};
use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

/// A table of up to so many cells is read on one thread.
pub const SMALL_TABLE: usize = 1 << 15;
/// The name of the id that tells each row's line, where rows were left out between them.
pub const LINE_ID: &str = "source_line_id";

/// The error for a file that is sound but has no rows, which among shards is no error.
#[derive(Debug)]
pub struct NoRows(pub String);

impl std::fmt::Display for NoRows {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

/// The fewest columns that are worth handing to another thread.
pub fn columns_per_task(rows: usize) -> usize {
    SMALL_TABLE / 2 / rows.max(1) + 1
}

/// Whether a table's columns of numbers go to temporary files. Each file takes one of the memory
/// maps, of which a process may have only so many.
pub fn is_large(rows: usize, columns: usize) -> bool {
    columns <= 10_000 && rows.saturating_mul(8 * columns) > held_bytes()
}

/// Named columns whose meaning is still open.
#[derive(Default)]
pub struct Table {
    pub(super) names: Vec<String>,
    pub(super) columns: Vec<Cells>,
    /// Whether the names came from the file.
    pub(super) named: bool,
    /// Each row's line in the file, where there are lines.
    pub(super) lines: Vec<u64>,
    /// Where it was joined from several files, each one's first row and name.
    pub(super) files: Vec<(usize, String)>,
    /// How to read a decimal mark that could also group thousands.
    pub(super) convention: DecimalConvention,
    /// What the format declares each column to be.
    pub(super) kinds: Vec<Kind>,
    /// Whether it is a frame, whose cells are in memory anyway.
    pub(super) stays_in_memory: bool,
    /// Whether rows of the file were left out between those that are here.
    pub(super) has_lost_rows: bool,
    /// Texts that mean missing among numbers and categories, besides the usual ones.
    pub(super) markers: Vec<String>,
    pub(super) notes: Vec<Note>,
    pub(super) warnings: Vec<String>,
}

impl Table {
    /// Blank names become `column_N`, and repeated ones `name.1`, `name.2`.
    pub(super) fn new(mut names: Vec<String>, columns: Vec<Cells>) -> Result<Self> {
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
    pub(in crate::data) fn add_partition(&mut self, name: String, value: &str) {
        if let Some(column) = self.names.iter().position(|existing| *existing == name) {
            self.kinds[column] = Kind::Category;
        } else if self.named {
            self.columns.push(Cells::Text(std::iter::repeat_n(value, self.rows()).collect()));
            self.names.push(name);
            self.kinds.push(Kind::Category);
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.columns[0].count()
    }

    pub(in crate::data) fn cell_count(&self) -> usize {
        self.rows() * self.columns.len()
    }

    /// Moves one column's numbers to a temporary file, if the table is large.
    pub(super) fn spill_if_large(
        &self,
        mut values: Store<'static, f64>,
    ) -> Result<Store<'static, f64>> {
        if !self.stays_in_memory && is_large(self.rows(), self.columns.len()) {
            Store::spill([&mut values])?;
        }
        Ok(values)
    }

    /// In a table that was joined, the first row and the name of the file that `row` is from.
    pub(super) fn file_of(&self, row: usize) -> Option<(usize, &str)> {
        let later = self.files.partition_point(|(first, _)| *first <= row);
        self.files[..later].last().map(|(first, name)| (*first, name.as_str()))
    }

    /// `row 3 (line 4), column "age"`.
    pub(super) fn locate(&self, row: usize, column: usize) -> String {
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
    pub(super) fn finder(&self) -> impl Fn(&str) -> Option<usize> {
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
    pub(super) fn vector_of(&self, column: usize) -> Option<&str> {
        let is_element = self.kinds[column] == Kind::VectorElement;
        is_element.then(|| without_places(&self.names[column]))
    }

    /// The columns that a setting names. `none` names no column, unless one is called that. The
    /// name of a column of vectors stands for all its places.
    pub(super) fn require(&self, names: &[String], setting: &str) -> Result<Vec<usize>> {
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
    pub(super) fn is_marker(&self, text: &str) -> bool {
        !self.markers.is_empty() && self.markers.contains(&fold(canonical(text)))
    }

    /// The cells of a column of categories, with those that mean missing empty.
    pub(super) fn categories(&self, column: usize) -> Cow<'_, Texts> {
        let cells = self.columns[column].texts();
        if self.markers.is_empty() {
            return cells;
        }
        Cow::Owned(cells.iter().map(|text| if self.is_marker(text) { "" } else { text }).collect())
    }

    pub(super) fn metadata_column(&self, column: usize) -> MetadataColumn {
        MetadataColumn {
            name: self.names[column].clone(),
            cells: self.columns[column].texts().into_owned(),
        }
    }
}

/// `embedding` for `embedding[3]`.
pub fn without_places(mut name: &str) -> &str {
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
