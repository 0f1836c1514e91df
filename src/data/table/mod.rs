//! Tables: CSV, workbooks and Parquet, as people really save them.
//!
//! A format's reader gives a [`Table`] of cells. `header` and `layout` find its body, `cell` and
//! `numbers` read the cells, and `roles` (for a fit) or `matching` (for a model) make a data set.

mod categories;
mod cell;
mod delimited;
mod header;
mod joining;
mod layout;
mod matching;
pub(super) mod names;
mod numbers;
mod parquet;
mod roles;
mod symbols;
mod texts;
mod workbook;

pub(super) use delimited::{read_delimited, read_lines};
pub(super) use joining::Joining;
pub(super) use parquet::read_parquet;
pub use texts::Texts;
pub(super) use workbook::read_workbook;

use super::schema::positional_name;
use super::values::interleaved;
use super::{Column, DataSettings, Dataset, Note, Passenger, Schema, Values, in_waves};
use crate::store::{Store, held_bytes};
use crate::text::{self, WrongCall};
use anyhow::{Result, ensure};
use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use unicode_normalization::UnicodeNormalization;

/// The cells of one column.
pub enum Cells {
    Text(Texts),
    /// NaN is a missing cell.
    Numbers(Store<'static, f64>),
}

/// Whether a table's columns of numbers go to temporary files. Each takes one of the system's maps.
fn is_large(rows: usize, columns: usize) -> bool {
    columns <= 10_000 && rows.saturating_mul(8 * columns) > held_bytes()
}

impl Cells {
    fn spill(columns: &mut [Self]) -> Result<()> {
        let (mut texts, mut numbers) = (Vec::new(), Vec::new());
        for column in columns {
            match column {
                Self::Text(cells) => texts.push(cells),
                Self::Numbers(cells) => numbers.push(cells),
            }
        }
        Texts::spill(texts).and_then(|()| Store::spill(numbers))
    }

    fn count(&self) -> usize {
        match self {
            Self::Text(texts) => texts.len(),
            Self::Numbers(values) => values.len(),
        }
    }

    fn texts(&self) -> Cow<'_, Texts> {
        let spell = |value: &f64| if value.is_nan() { String::new() } else { value.to_string() };
        match self {
            Self::Text(texts) => Cow::Borrowed(texts),
            Self::Numbers(values) => Cow::Owned(values.iter().map(spell).collect()),
        }
    }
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
    convention: numbers::Convention,
    /// Columns that the format marks as naming the rows.
    index: Vec<String>,
    /// Texts that mean missing among numbers and categories, besides the usual ones.
    markers: Vec<String>,
    notes: Vec<Note>,
    warnings: Vec<String>,
}

impl Table {
    /// Blank names become `column_N`, and repeated ones `name.1`, `name.2`.
    pub fn new(names: Vec<String>, columns: Vec<Cells>) -> Result<Self> {
        let rows = columns.first().map_or(0, Cells::count);
        ensure!(rows > 0, "the table has no rows of data");
        ensure!(
            names.len() == columns.len() && columns.iter().all(|it| it.count() == rows),
            "ragged columns"
        );
        let named = names.iter().any(|name| !name.is_empty());
        let mut taken = HashSet::new();
        let mut repeats = HashMap::new();
        let unique = |(at, name): (usize, String)| {
            let stem = if name.is_empty() { positional_name(at) } else { name };
            let mut name = stem.clone();
            while !taken.insert(name.clone()) {
                let repeat = repeats.entry(stem.clone()).and_modify(|n| *n += 1).or_insert(1);
                name = format!("{stem}.{repeat}");
            }
            name
        };
        let names = names.into_iter().enumerate().map(unique).collect();
        Ok(Self { names, columns, named, ..Self::default() })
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

    /// One column's numbers, in a temporary file if the table is large.
    fn shelve(&self, mut values: Store<'static, f64>) -> Result<Store<'static, f64>> {
        Store::spill(is_large(self.rows(), self.columns.len()).then_some(&mut values))?;
        Ok(values)
    }

    /// `row 3 (line 4), column "age"`.
    fn locate(&self, row: usize, column: usize) -> String {
        let line = self
            .lines
            .get(row)
            .filter(|&&line| line > 0)
            .map_or(String::new(), |line| format!(" (line {line})"));
        let file = self.files.iter().rfind(|(first, _)| *first <= row);
        let (first, file) =
            file.map_or((0, String::new()), |(first, name)| (*first, format!(" of {name}")));
        format!("row {}{line}{file}, column {}", row - first + 1, text::quoted(&self.names[column]))
    }

    /// Finds columns by their exact name, or else whatever its case and spacing.
    fn finder(&self) -> impl Fn(&str) -> Option<usize> + use<> {
        let exact: HashMap<_, _> = self.names.iter().cloned().zip(0..).collect();
        let mut loose = HashMap::new();
        for (at, name) in self.names.iter().enumerate() {
            loose.entry(fold(name)).and_modify(|only| *only = None).or_insert(Some(at));
        }
        move |name| exact.get(name).copied().or_else(|| *loose.get(&fold(name))?)
    }

    /// The columns that a setting names. `none` names no column, unless one is called that.
    fn require(&self, names: &[String], setting: &str) -> Result<Vec<usize>> {
        let find = self.finder();
        let column = |name: &String| {
            let nearest =
                || text::nearest(name, self.names.iter().map(String::as_str)).unwrap_or("");
            let absent = || {
                format!(
                    "{setting}: no column {}; the nearest is {}",
                    text::quoted(name),
                    text::quoted(nearest())
                )
            };
            find(name).ok_or_else(|| WrongCall(absent()).into())
        };
        names.iter().filter(|name| *name != "none" || find(name).is_some()).map(column).collect()
    }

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

    fn passenger(&self, column: usize) -> Passenger {
        Passenger {
            name: self.names[column].clone(),
            cells: self.columns[column].texts().into_owned(),
        }
    }

    /// `features` holds each column's description and its values.
    fn assemble(
        self,
        features: Vec<(Column, Store<f64>)>,
        ids: &[usize],
        label: Option<usize>,
    ) -> Result<Dataset<'static>> {
        ensure!(
            !features.is_empty(),
            "no column is left to fit on: all are ids, labels, text or empty"
        );
        let (rows, width) = (self.rows(), features.len());
        let ids: Vec<_> = ids.iter().map(|&column| self.passenger(column)).collect();
        let labels = label.map(|column| self.passenger(column));
        drop(self.columns);
        let spools = features.iter().any(|(_, values)| values.is_mapped());
        let cells = in_waves(&Vec::from_iter(0..rows), width, spools, |wave| {
            Ok(interleaved([wave.len(), width], |at| &features[at].1[wave[0]..]))
        })?;
        let mut data = Dataset::new(Values::F64(cells), &[rows, width])?;
        data.schema.columns = features.into_iter().map(|(column, _)| column).collect();
        data.schema.named = self.named;
        data.schema.layout = self.names;
        data.schema.markers = self.markers;
        data.schema.ids = ids.iter().map(|id| id.name.clone()).collect();
        data.schema.label = labels.as_ref().map(|labels| labels.name.clone());
        data.rows = data.rows.with_levels(data.schema.levels())?;
        let times =
            ids.iter().filter(|id| roles::holds_times(id)).map(|id| id.name.clone()).collect();
        Ok(Dataset { ids, labels, times, notes: self.notes, warnings: self.warnings, ..data })
    }
}

/// The form in which two spellings of a name or a category are equal.
pub(super) fn fold(text: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    words.join(" ").nfkc().collect::<String>().to_lowercase()
}

/// The columns that the settings name.
pub(super) fn columns_named_in(settings: &DataSettings) -> Vec<String> {
    let single = [&settings.label, &settings.id].into_iter().filter_map(|name| name.get());
    let lists = [&settings.drop, &settings.keep, &settings.categorical].into_iter().flatten();
    single.filter(|name| name != "none").chain(lists.cloned()).collect()
}

/// What the settings and a fitted model say about the header.
pub(super) struct Expected {
    /// Folded names that mark a row as the header.
    names: HashSet<String>,
    /// The model's table had none, so a row of numbers is not one.
    headerless: bool,
}

impl Expected {
    pub(super) fn new(settings: &DataSettings, fitted: Option<&Schema>) -> Self {
        let columns =
            fitted.filter(|schema| schema.named).into_iter().flat_map(|schema| &schema.columns);
        let names = columns.map(|column| column.name.clone()).chain(columns_named_in(settings));
        let headerless = fitted.is_some_and(|schema| !schema.named && !schema.layout.is_empty());
        Self { names: names.map(|name| fold(&name)).collect(), headerless }
    }
}
