//! Finds the header and the start of the data among a file's first records.

use super::cell::{self, Cell};
use super::layout::Record;
use super::{Expected, fold, names};
use crate::data::LABEL_NAMES;
use std::collections::HashSet;

/// What the first records look like.
pub struct Survey<'a> {
    head: &'a [Record],
    kinds: Vec<Vec<Cell>>,
    /// Columns that mostly hold numbers.
    numeric: Vec<usize>,
    /// Cells in a record of the body, and the most that any fills.
    width: usize,
    full: usize,
}

fn is_number(cell: &Cell) -> bool {
    matches!(cell, Cell::Number(_))
}

fn is_word(cell: &Cell) -> bool {
    matches!(cell, Cell::Text | Cell::Date)
}

impl<'a> Survey<'a> {
    pub fn of(head: &'a [Record]) -> Self {
        let kinds: Vec<Vec<_>> =
            head.iter().map(|it| it.cells.iter().map(cell::read).collect()).collect();
        let late = &kinds[kinds.len() / 2..];
        let lengths = || late.iter().map(Vec::len);
        let width = lengths()
            .max_by_key(|&length| (lengths().filter(|&it| it == length).count(), length))
            .unwrap_or(0);
        let is_numeric = |&column: &usize| {
            let cells = late.iter().filter_map(|row| row.get(column));
            cells.clone().filter(|it| is_number(it)).count()
                > cells.filter(|it| is_word(it)).count()
        };
        let numeric = (0..width).filter(is_numeric).collect();
        let full = head.iter().map(|record| record.filled().count().min(width)).max().unwrap_or(0);
        Self { head, kinds, numeric, width, full }
    }

    /// How many of a record's cells in the numeric columns are of a kind.
    fn count(&self, at: usize, kind: fn(&Cell) -> bool) -> usize {
        self.numeric.iter().filter(|&&column| self.kinds[at].get(column).is_some_and(kind)).count()
    }

    /// Whether a record spans the table. A header may be one cell off: R's lacks the first.
    fn is_wide(&self, at: usize) -> bool {
        let (cells, filled) = (&self.head[at].cells, self.head[at].filled().count());
        let leads_blank = cells[0].trim().is_empty() && filled + 1 == self.full;
        cells.len().abs_diff(self.width) <= 1 && (filled * 2 > self.full || leads_blank)
    }

    /// The header, if there is one, and the first record of the body.
    pub fn divide(&self, told: Option<bool>, expected: &Expected) -> (Option<usize>, usize) {
        let all = 0..self.head.len();
        let header = match told {
            Some(false) => None,
            Some(true) => self.header(expected).or(all.clone().find(|&at| self.is_wide(at))),
            None => self.header(expected),
        };
        let is_title = |&at: &usize| {
            let first = self.head[at].filled().next().unwrap_or("");
            let alone =
                self.head[at].filled().count() * 2 <= self.full && cell::read(first) == Cell::Text;
            first.starts_with('#') && !self.is_wide(at) || alone && self.count(at, is_number) == 0
        };
        let Some(header) = header else {
            return (None, all.into_iter().find(|at| !is_title(at)).unwrap_or(0));
        };
        let start = (header + 1..all.end).find(|&at| at > header + 2 || !self.is_units(at));
        (Some(header), start.unwrap_or(all.end))
    }

    /// Words over columns of numbers, and nothing that would make it a row: no number, no limit such
    /// as `<0.5`, and no id or category.
    fn is_units(&self, at: usize) -> bool {
        let is_unit = |(column, text): (usize, &str)| match self.numeric.binary_search(&column) {
            Ok(_) => !text.trim_start().starts_with(['<', '>', '≤', '≥']),
            Err(_) => {
                let text = fold(text);
                self.kinds[at][column] == Cell::Missing
                    || text.starts_with(['[', '('])
                    || text.starts_with("unit")
                    || text.contains("yy")
            }
        };
        // A dash stands for no unit.
        let dashed =
            self.head[at].filled().all(|text| matches!(text.trim(), "-" | "--" | "\u{2014}"));
        let worded = self.count(at, is_number) == 0
            && (dashed || self.count(at, is_word) > 0)
            && self.numeric.len() > 1;
        worded && self.head[at].cells.iter().enumerate().all(is_unit)
    }

    /// Whether a record has most of the names that the settings or a model know.
    fn holds_names(&self, at: usize, expected: &Expected) -> bool {
        let found =
            self.head[at].filled().filter(|text| expected.names.contains(&fold(text))).count();
        found * 2 > expected.names.len() && self.head[at].filled().count() * 2 > self.full
    }

    fn is_data(&self, at: usize) -> bool {
        self.is_wide(at) && self.count(at, is_number) > self.count(at, is_word)
    }

    /// A record's numbers, among the numeric columns.
    fn values(&self, at: usize) -> Vec<f64> {
        let value = |&column: &usize| match self.kinds[at].get(column) {
            Some(Cell::Number(number)) => Some(number.value),
            _ => None,
        };
        self.numeric.iter().filter_map(value).collect()
    }

    /// Whether a record has a cell such as `id` or `label`, which the next one does not repeat.
    fn has_a_known_name(&self, at: usize) -> bool {
        let is_known =
            |text: &str| names::is_id(text) || LABEL_NAMES.contains(&fold(text).as_str());
        let below = self.head.get(at + 1).into_iter().flat_map(|next| &next.cells);
        self.head[at].cells.iter().zip(below).any(|(name, next)| is_known(name) && name != next)
    }

    /// A warning if a first record of numbers could as well be the other thing: a header that was
    /// taken for data, or a row of data that was taken for the `header`.
    pub fn doubt(
        &self,
        header: Option<usize>,
        start: usize,
        expected: &Expected,
    ) -> Option<String> {
        let Some(at) = header else {
            // pandas names a single column `0`, and a signal may also start at zero.
            let is_zero = self.width == 1 && &self.head[start].cells[0] == "0";
            let is_doubtful = is_zero && !expected.headerless && self.has_fractions_below(start);
            let line = self.head[start].line;
            return is_doubtful.then(|| {
                format!("took the 0 on line {line} for a value; if it is the column's name, give <data.header=true>")
            });
        };
        let is_sure = !self.is_data(at)
            || self.holds_names(at, expected)
            || self.has_a_known_name(at)
            || self.head[at].cells[0].is_empty() && self.values(at).first() == Some(&0.0)
            || self.is_a_scale(at);
        let line = self.head[at].line;
        (!is_sure).then(|| {
            format!("took the numbers on line {line} for the columns' names; if they are a row of data, give <data.header=false>")
        })
    }

    fn has_fractions_below(&self, at: usize) -> bool {
        let mut below = (at + 1..self.head.len()).flat_map(|row| self.values(row));
        below.any(|value| value.fract() != 0.0)
    }

    /// Whether a record goes in even steps and is unlike those below it, as no row does by chance.
    fn is_a_scale(&self, at: usize) -> bool {
        let own = self.values(at);
        let [first, second, _, ..] = own[..] else { return false };
        let is_even =
            own.windows(2).all(|it| ((it[1] - it[0]) / (second - first) - 1.0).abs() < 0.05);
        let below = (at + 1..self.head.len()).flat_map(|row| self.values(row));
        let low = below.clone().fold(f64::INFINITY, f64::min);
        let high = below.fold(f64::NEG_INFINITY, f64::max);
        let is_outside = own.iter().any(|value| !(low..=high).contains(value));
        let is_whole = own.iter().all(|value| value.fract() == 0.0);
        is_even && (is_outside || (is_whole && self.has_fractions_below(at)))
    }

    fn header(&self, expected: &Expected) -> Option<usize> {
        let all = 0..self.head.len();
        let data = all.clone().find(|&at| self.is_data(at));
        let mut candidates = 0..data.map_or(all.end, |data| data + 1);
        if let Some(at) = candidates.find(|&at| self.holds_names(at, expected)) {
            return Some(at);
        }
        let Some(data) = data else {
            return all.into_iter().find(|&at| self.is_wide(at)).filter(|&at| !self.recurs(at));
        };
        // Of group names, column names and units, the column names differ most from each other.
        let merit = |&at: &usize| {
            (
                self.head[at].cells.len() == self.width,
                self.head[at].filled().collect::<HashSet<_>>().len(),
            )
        };
        let is_worded = |&at: &usize| self.is_wide(at) && self.count(at, is_word) > 0;
        let worded = (0..data).rev().filter(is_worded).max_by_key(merit);
        worded.or((!expected.headerless && self.has_numeric_names(data)).then_some(data))
    }

    /// Whether most of a record's cells come again in their columns, as categories do.
    fn recurs(&self, at: usize) -> bool {
        let again = |&(column, text): &(usize, &str)| {
            self.head[at + 1..].iter().any(|it| it.cells.get(column) == Some(text))
        };
        self.head[at].cells.iter().enumerate().filter(again).count() * 2 > self.width
    }

    /// Whether a record of numbers names the columns: pandas' `0,1,2`, years or wavelengths.
    fn has_numeric_names(&self, at: usize) -> bool {
        let (own, cells) = (self.values(at), &self.head[at].cells);
        let below: Vec<_> = (at + 1..self.head.len()).map(|row| self.values(row)).collect();
        let Some(next) = self.head.get(at + 1) else { return false };
        let alone = |test: &dyn Fn(&[f64]) -> bool| {
            own.len() >= 2 && test(&own) && !below.iter().any(|row| test(row))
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
            .any(|&column| cells.get(column).is_some_and(|it| it.contains(['.', ','])));
        // `1,2` over `3,4.5` is likelier data; pandas starts at 0.
        let over_fractions = !below.iter().all(|row| whole(row))
            && (own.first() == Some(&0.0) || (own.len() >= 3 && below.len() >= 10));
        let telling = over_fractions || (own.len() >= 4 && below.len() >= 10);
        let beside_an_index = cells[0].is_empty()
            && own.first() == Some(&0.0)
            && counts(&own)
            && &next.cells[0] == "0";
        let counting = spelled_whole
            && (beside_an_index || ((telling || cells[0].is_empty()) && alone(&counts)));
        let years = ordered(&own)
            && whole(&own)
            && alone(&|row| row.iter().all(|it| (1800.0..2200.0).contains(it)));
        // Eight measurements are in order by chance once in 20,160 rows.
        let an_axis = own.len() >= 8 && below.len() >= 5 && alone(&ordered);
        // `compound,0.1,1,10` over `c1`, `c2`, ...
        let is_numbered = |text: &str| {
            cell::read(text) == Cell::Text && text.contains(|c: char| c.is_ascii_digit())
        };
        let over_numbered_rows =
            below.len() >= 5 && self.head[at + 1..].iter().all(|it| is_numbered(&it.cells[0]));
        let over_ids =
            over_numbered_rows && !is_numbered(&cells[0]) && own.len() >= 3 && ordered(&own);
        self.has_a_known_name(at) || over_ids || counting || years || an_axis
    }
}
