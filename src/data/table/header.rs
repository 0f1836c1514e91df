//! Finds the header and the start of the data among a file's first records.

use super::cell::{self, Cell};
use super::names::{self, fold};
use crate::data::{DataSettings, LABEL_NAMES, Schema};
use csv::StringRecord;
use std::collections::HashSet;

/// One row of a file, as text.
pub struct Record {
    pub line: u64,
    pub cells: StringRecord,
}

impl Record {
    /// The cells that are not empty, trimmed.
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim).filter(|text| !text.is_empty())
    }

    /// Not empty, and not the fence of a Markdown block.
    pub fn has_content(&self) -> bool {
        self.filled().next().is_some_and(|text| !text.starts_with("```"))
    }
}

/// The columns that the settings name.
pub fn columns_named_in(settings: &DataSettings) -> Vec<String> {
    let single = [&settings.label, &settings.id].into_iter().filter_map(|name| name.get());
    let lists = [&settings.drop, &settings.keep, &settings.categorical].into_iter().flatten();
    single.filter(|name| name != "none").chain(lists.cloned()).collect()
}

/// What the settings and a fitted model say about the header.
pub struct HeaderHints {
    /// Folded names that mark a row as the header.
    names: HashSet<String>,
    /// The model's table had no header, so a row of numbers is not one.
    headerless: bool,
}

impl HeaderHints {
    pub fn new(settings: &DataSettings, fitted: Option<&Schema>) -> Self {
        let columns =
            fitted.filter(|schema| schema.named).into_iter().flat_map(|schema| &schema.columns);
        let names = columns.map(|column| column.name.clone()).chain(columns_named_in(settings));
        let headerless = fitted.is_some_and(|schema| !schema.named && !schema.layout.is_empty());
        Self { names: names.map(|name| fold(&name)).collect(), headerless }
    }
}

/// What the first records of a file look like. A record is named by its index among them.
pub struct HeaderSurvey<'a> {
    head: &'a [Record],
    /// What each cell of each record is.
    kinds: Vec<Vec<Cell>>,
    /// Columns that mostly hold numbers.
    numeric: Vec<usize>,
    /// The number of cells in a record of the body.
    width: usize,
    /// The most cells that any record fills.
    most_filled: usize,
}

fn is_number(cell: &Cell) -> bool {
    matches!(cell, Cell::Number(_))
}

fn is_word(cell: &Cell) -> bool {
    matches!(cell, Cell::Text | Cell::Date)
}

impl<'a> HeaderSurvey<'a> {
    pub fn of(head: &'a [Record]) -> Self {
        let kinds: Vec<Vec<_>> =
            head.iter().map(|record| record.cells.iter().map(cell::read).collect()).collect();
        let second_half = &kinds[kinds.len() / 2..];
        let lengths = || second_half.iter().map(Vec::len);
        let width = lengths()
            .max_by_key(|&length| (lengths().filter(|&other| other == length).count(), length))
            .unwrap_or(0);
        let is_numeric = |&column: &usize| {
            let cells = second_half.iter().filter_map(|row| row.get(column));
            cells.clone().filter(|cell| is_number(cell)).count()
                > cells.filter(|cell| is_word(cell)).count()
        };
        let numeric = (0..width).filter(is_numeric).collect();
        let most_filled =
            head.iter().map(|record| record.filled().count().min(width)).max().unwrap_or(0);
        Self { head, kinds, numeric, width, most_filled }
    }

    /// How many of a record's cells in the numeric columns are of a kind.
    fn count(&self, index: usize, kind: fn(&Cell) -> bool) -> usize {
        self.numeric
            .iter()
            .filter(|&&column| self.kinds[index].get(column).is_some_and(kind))
            .count()
    }

    /// Whether a record spans the table. A header may be one cell off: R's lacks the first.
    fn is_wide(&self, index: usize) -> bool {
        let cells = &self.head[index].cells;
        let filled = self.head[index].filled().count();
        let leads_blank = cells[0].trim().is_empty() && filled + 1 == self.most_filled;
        cells.len().abs_diff(self.width) <= 1 && (filled * 2 > self.most_filled || leads_blank)
    }

    /// The header, if there is one, and the first record of the body.
    pub fn find_header_and_body(
        &self,
        has_header: Option<bool>,
        expected: &HeaderHints,
    ) -> (Option<usize>, usize) {
        let all = 0..self.head.len();
        let header = match has_header {
            Some(false) => None,
            Some(true) => self.header(expected).or(all.clone().find(|&index| self.is_wide(index))),
            None => self.header(expected),
        };
        let is_title = |&index: &usize| {
            let first = self.head[index].filled().next().unwrap_or("");
            let alone = self.head[index].filled().count() * 2 <= self.most_filled
                && cell::read(first) == Cell::Text;
            let is_comment = first.starts_with('#') && !self.is_wide(index);
            is_comment || (alone && self.count(index, is_number) == 0)
        };
        let Some(header) = header else {
            return (None, all.into_iter().find(|index| !is_title(index)).unwrap_or(0));
        };
        // Up to two rows of units may follow the header.
        let start =
            (header + 1..all.end).find(|&index| index > header + 2 || !self.is_units(index));
        (Some(header), start.unwrap_or(all.end))
    }

    /// Whether a record is a row of units: words over columns of numbers, and nothing that would
    /// make it data. That is no number, no limit such as `<0.5`, and no id or category.
    fn is_units(&self, index: usize) -> bool {
        let is_unit = |(column, text): (usize, &str)| match self.numeric.binary_search(&column) {
            Ok(_) => !text.trim_start().starts_with(['<', '>', '≤', '≥']),
            Err(_) => {
                let text = fold(text);
                self.kinds[index][column] == Cell::Missing
                    || text.starts_with(['[', '('])
                    || text.starts_with("unit")
                    || text.contains("yy")
            }
        };
        // A dash stands for no unit.
        let dashed =
            self.head[index].filled().all(|text| matches!(text.trim(), "-" | "--" | "\u{2014}"));
        let worded = self.count(index, is_number) == 0
            && (dashed || self.count(index, is_word) > 0)
            && self.numeric.len() > 1;
        worded && self.head[index].cells.iter().enumerate().all(is_unit)
    }

    /// Whether a record has most of the names that the settings or a model know.
    fn holds_names(&self, index: usize, expected: &HeaderHints) -> bool {
        let found =
            self.head[index].filled().filter(|text| expected.names.contains(&fold(text))).count();
        found * 2 > expected.names.len() && self.head[index].filled().count() * 2 > self.most_filled
    }

    fn is_data(&self, index: usize) -> bool {
        self.is_wide(index) && self.count(index, is_number) > self.count(index, is_word)
    }

    /// A record's numbers, among the numeric columns.
    fn values(&self, index: usize) -> Vec<f64> {
        let value = |&column: &usize| match self.kinds[index].get(column) {
            Some(Cell::Number(number)) => Some(number.value),
            _ => None,
        };
        self.numeric.iter().filter_map(value).collect()
    }

    /// Whether a record has a cell such as `id` or `label`, which the next one does not repeat.
    fn has_a_known_name(&self, index: usize) -> bool {
        let is_known =
            |text: &str| names::is_id(text) || LABEL_NAMES.contains(&fold(text).as_str());
        let below = self.head.get(index + 1).into_iter().flat_map(|next| &next.cells);
        self.head[index].cells.iter().zip(below).any(|(name, next)| is_known(name) && name != next)
    }

    /// A warning if a first record of numbers could as well be the other thing: a header that was
    /// taken for data, or a row of data that was taken for the `header`.
    pub fn header_warning(
        &self,
        header: Option<usize>,
        start: usize,
        expected: &HeaderHints,
    ) -> Option<String> {
        let Some(index) = header else {
            // pandas names a single column `0`, and a signal may also start at zero.
            let is_zero = self.width == 1 && &self.head[start].cells[0] == "0";
            let is_doubtful = is_zero && !expected.headerless && self.has_fractions_below(start);
            let line = self.head[start].line;
            return is_doubtful.then(|| {
                format!("took the 0 on line {line} for a value; if it is the column's name, give <data.header=true>")
            });
        };
        let is_sure = !self.is_data(index)
            || self.holds_names(index, expected)
            || self.has_a_known_name(index)
            || self.head[index].cells[0].is_empty() && self.values(index).first() == Some(&0.0)
            || self.is_a_scale(index);
        let line = self.head[index].line;
        (!is_sure).then(|| {
            format!("took the numbers on line {line} for the columns' names; if they are a row of data, give <data.header=false>")
        })
    }

    fn has_fractions_below(&self, index: usize) -> bool {
        let mut below = (index + 1..self.head.len()).flat_map(|row| self.values(row));
        below.any(|value| value.fract() != 0.0)
    }

    /// Whether a record goes in even steps and is unlike those below it, as no row does by chance.
    fn is_a_scale(&self, index: usize) -> bool {
        let values = self.values(index);
        let [first, second, _, ..] = values[..] else { return false };
        let is_even = values
            .windows(2)
            .all(|pair| ((pair[1] - pair[0]) / (second - first) - 1.0).abs() < 0.05);
        let below = (index + 1..self.head.len()).flat_map(|row| self.values(row));
        let low = below.clone().fold(f64::INFINITY, f64::min);
        let high = below.fold(f64::NEG_INFINITY, f64::max);
        let is_outside = values.iter().any(|value| !(low..=high).contains(value));
        let is_whole = values.iter().all(|value| value.fract() == 0.0);
        is_even && (is_outside || (is_whole && self.has_fractions_below(index)))
    }

    /// The record that names the columns, if any does.
    fn header(&self, expected: &HeaderHints) -> Option<usize> {
        let all = 0..self.head.len();
        let data = all.clone().find(|&index| self.is_data(index));
        let mut candidates = 0..data.map_or(all.end, |data| data + 1);
        if let Some(index) = candidates.find(|&index| self.holds_names(index, expected)) {
            return Some(index);
        }
        let Some(data) = data else {
            return all
                .into_iter()
                .find(|&index| self.is_wide(index))
                .filter(|&index| !self.recurs(index));
        };
        // Of group names, column names and units, the column names differ most from each other.
        let rank = |&index: &usize| {
            (
                self.head[index].cells.len() == self.width,
                self.head[index].filled().collect::<HashSet<_>>().len(),
            )
        };
        let is_worded = |&index: &usize| self.is_wide(index) && self.count(index, is_word) > 0;
        let worded = (0..data).rev().filter(is_worded).max_by_key(rank);
        worded.or((!expected.headerless && self.has_numeric_names(data)).then_some(data))
    }

    /// Whether most of a record's cells come again in their columns, as categories do.
    fn recurs(&self, index: usize) -> bool {
        let again = |&(column, text): &(usize, &str)| {
            self.head[index + 1..].iter().any(|record| record.cells.get(column) == Some(text))
        };
        self.head[index].cells.iter().enumerate().filter(again).count() * 2 > self.width
    }

    /// Whether a record of numbers names the columns: pandas' `0,1,2`, years or wavelengths.
    fn has_numeric_names(&self, index: usize) -> bool {
        let values = self.values(index);
        let cells = &self.head[index].cells;
        let below: Vec<_> = (index + 1..self.head.len()).map(|row| self.values(row)).collect();
        let Some(next) = self.head.get(index + 1) else { return false };
        // Whether this record passes a test that none below it does.
        let only_here = |test: &dyn Fn(&[f64]) -> bool| {
            values.len() >= 2 && test(&values) && !below.iter().any(|row| test(row))
        };
        let ordered =
            |row: &[f64]| row.is_sorted_by(|a, b| a < b) || row.is_sorted_by(|a, b| a > b);
        let whole = |row: &[f64]| row.iter().all(|value| value.fract() == 0.0);
        let counts = |row: &[f64]| {
            matches!(row.first(), Some(0.0 | 1.0)) && row.is_sorted_by(|a, b| b - a == 1.0)
        };
        let spelled_whole = !self
            .numeric
            .iter()
            .any(|&column| cells.get(column).is_some_and(|text| text.contains(['.', ','])));
        // `1,2` over `3,4.5` is likelier data; pandas starts at 0.
        let over_fractions = !below.iter().all(|row| whole(row))
            && (values.first() == Some(&0.0) || (values.len() >= 3 && below.len() >= 10));
        let telling = over_fractions || (values.len() >= 4 && below.len() >= 10);
        let beside_an_index = cells[0].is_empty()
            && values.first() == Some(&0.0)
            && counts(&values)
            && &next.cells[0] == "0";
        let counting = spelled_whole
            && (beside_an_index || ((telling || cells[0].is_empty()) && only_here(&counts)));
        let years = ordered(&values)
            && whole(&values)
            && only_here(&|row| row.iter().all(|value| (1800.0..2200.0).contains(value)));
        // Eight measurements are in order by chance once in 20,160 rows.
        let an_axis = values.len() >= 8 && below.len() >= 5 && only_here(&ordered);
        // `compound,0.1,1,10` over `c1`, `c2`, ...
        let is_numbered = |text: &str| {
            cell::read(text) == Cell::Text && text.contains(|c: char| c.is_ascii_digit())
        };
        let over_numbered_rows = below.len() >= 5
            && self.head[index + 1..].iter().all(|record| is_numbered(&record.cells[0]));
        let over_ids =
            over_numbered_rows && !is_numbered(&cells[0]) && values.len() >= 3 && ordered(&values);
        self.has_a_known_name(index) || over_ids || counting || years || an_axis
    }
}
