//! Finds the table among a file's records: below titles, under its header, above totals.

use super::cell::{self, Cell};
use super::numbers::Convention;
use super::{Cells, Table, Texts, fold, roles};
use crate::data::rows::check_features;
use crate::data::{DataSettings, LABEL_NAMES, Note, write};
use crate::text::{counted, quoted};
use anyhow::{Result, bail, ensure};
use csv::StringRecord;
use std::collections::HashSet;

/// Records that are looked at to find the header.
const HEAD: usize = 120;

pub struct Record {
    pub line: u64,
    pub cells: StringRecord,
}

impl Record {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim).filter(|text| !text.is_empty())
    }

    /// Not empty, and not the fence of a Markdown block.
    fn has_content(&self) -> bool {
        self.filled().next().is_some_and(|text| !text.starts_with("```"))
    }
}

/// `names` are column names, folded, that the header is expected to hold.
pub fn assemble(
    records: impl Iterator<Item = Result<Record>>,
    settings: &DataSettings,
    names: &HashSet<String>,
    convention: Convention,
) -> Result<Table> {
    let mut records = records.filter(|record| record.as_ref().map_or(true, Record::has_content));
    let head: Vec<_> = records.by_ref().take(HEAD).collect::<Result<_>>()?;
    ensure!(!head.is_empty(), "the table has no rows of data");
    check_features(head.iter().map(|record| record.cells.len()).max().unwrap_or(0))?;
    let (header, start) = Survey::of(&head).divide(settings.header.get(), names);
    ensure!(start < head.len(), "the table has a header and no rows of data");
    let width = head[header.unwrap_or(start)].cells.len();
    let name = |text: &str| unescaped(text.trim().trim_start_matches("# ")).to_owned();
    let mut names: Vec<_> =
        header.map_or(vec![String::new(); width], |at| head[at].cells.iter().map(name).collect());
    // R writes no name above its row names.
    if header.is_some()
        && head[start..]
            .iter()
            .all(|it| it.cells.len() == width + 1 && !it.cells[width].trim().is_empty())
    {
        names.insert(0, String::new());
    }
    let mut finding = header.map_or("none".into(), |at| format!("line {}", head[at].line));
    let passed = start - usize::from(header.is_some());
    if passed > 0 {
        finding += &format!("; passed over {} above the data", counted(passed, "line"));
    }
    let mut body = Body {
        columns: vec![Texts::default(); names.len()],
        lines: Vec::new(),
        short: None,
        needed: 0,
    };
    body.needed = names.iter().rposition(|name| !name.is_empty()).map_or(width, |last| last + 1);
    for record in head.into_iter().skip(start).map(Ok).chain(records) {
        body.push(&record?)?;
    }
    finding.extend(body.drop_footer()?);
    let mut table = Table::new(names, body.columns.into_iter().map(Cells::Text).collect())?;
    table.lines = body.lines;
    table.convention = settings.decimal.get().map_or(convention, Convention::Fixed);
    table.notes.push(Note::new("header", finding, "--header true|false"));
    Ok(table)
}

/// Undoes [`write::inert`].
fn unescaped(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| write::is_formula(rest)).unwrap_or(text)
}

/// What the first records look like.
struct Survey<'a> {
    head: &'a [Record],
    kinds: Vec<Vec<Cell>>,
    /// Columns that mostly hold numbers.
    numeric: Vec<usize>,
    /// Cells that a full record fills.
    full: usize,
}

impl<'a> Survey<'a> {
    fn of(head: &'a [Record]) -> Self {
        let kinds: Vec<Vec<_>> =
            head.iter().map(|it| it.cells.iter().map(cell::read).collect()).collect();
        let late = &kinds[kinds.len() / 2..];
        let is_numeric = |&column: &usize| {
            let cells = late.iter().filter_map(|row| row.get(column));
            cells.clone().filter(|it| is_number(it)).count()
                > cells.filter(|it| is_word(it)).count()
        };
        let numeric =
            (0..late.iter().map(Vec::len).max().unwrap_or(0)).filter(is_numeric).collect();
        let full = head.iter().map(|record| record.filled().count()).max().unwrap_or(0);
        Self { head, kinds, numeric, full }
    }

    /// How many of a record's cells in the numeric columns are of a kind.
    fn count(&self, at: usize, kind: fn(&Cell) -> bool) -> usize {
        self.numeric.iter().filter(|&&column| self.kinds[at].get(column).is_some_and(kind)).count()
    }

    fn is_wide(&self, at: usize) -> bool {
        self.head[at].filled().count() * 2 > self.full
    }

    /// The header, if there is one, and the first record of the body.
    fn divide(&self, told: Option<bool>, names: &HashSet<String>) -> (Option<usize>, usize) {
        let all = 0..self.head.len();
        let is_title = |&at: &usize| {
            !self.is_wide(at)
                && self.head[at].filled().next().is_some_and(|it| cell::read(it) == Cell::Text)
                && self.count(at, is_number) == 0
        };
        let first = all.clone().find(|at| !is_title(at)).unwrap_or(0);
        let header = match told {
            Some(false) => None,
            Some(true) => self.header(names).or(all.clone().find(|&at| self.is_wide(at))),
            None => self.header(names),
        };
        let Some(header) = header else { return (None, first) };
        // A row of units has words over several columns of numbers, and no number.
        let is_units = |&at: &usize| {
            let words = self.count(at, is_word);
            self.count(at, is_number) == 0
                && words > 0
                && self.numeric.len() > 1
                && at <= header + 2
        };
        (Some(header), (header + 1..all.end).find(|at| !is_units(at)).unwrap_or(all.end))
    }

    fn header(&self, names: &HashSet<String>) -> Option<usize> {
        let all = 0..self.head.len();
        let holds_names = |&at: &usize| {
            self.is_wide(at)
                && self.head[at].filled().filter(|text| names.contains(&fold(text))).count() * 2
                    > names.len()
        };
        let is_data = |&at: &usize| {
            self.is_wide(at) && self.count(at, is_number) > 0 && self.count(at, is_word) == 0
        };
        let data = all.clone().find(is_data);
        if let Some(at) = (0..data.map_or(all.end, |data| data + 1))
            .filter(|_| !names.is_empty())
            .find(holds_names)
        {
            return Some(at);
        }
        let Some(data) = data else { return all.into_iter().find(|&at| self.is_wide(at)) };
        // Of group names, column names and units, the column names differ most from each other.
        let distinct = |&at: &usize| self.head[at].filled().collect::<HashSet<_>>().len();
        let is_worded = |&at: &usize| self.is_wide(at) && self.count(at, is_word) > 0;
        let worded = (0..data).rev().filter(is_worded).max_by_key(distinct);
        worded.or(self.has_numeric_names(data).then_some(data))
    }

    /// Whether a record of numbers names the columns: pandas' `0,1,2`, years or wavelengths.
    fn has_numeric_names(&self, at: usize) -> bool {
        let values = |at: usize| -> Vec<f64> {
            let value = |&column: &usize| match self.kinds[at].get(column) {
                Some(Cell::Number(number)) => Some(number.value),
                _ => None,
            };
            self.numeric.iter().filter_map(value).collect()
        };
        let (own, cells) = (values(at), &self.head[at].cells);
        let below: Vec<_> = (at + 1..self.head.len()).map(values).collect();
        let Some(next) = self.head.get(at + 1) else { return false };
        let ascends = |row: &[f64]| row.windows(2).all(|pair| pair[0] < pair[1]);
        let are_years = |row: &[f64]| row.iter().all(|value| (1800.0..2200.0).contains(value));
        let are_whole = |row: &Vec<f64>| row.iter().all(|value| value.fract() == 0.0);
        let is_known =
            |text: &str| roles::is_id_name(text) || LABEL_NAMES.contains(&fold(text).as_str());

        let beside_a_known_name =
            cells.iter().zip(&next.cells).any(|(name, next)| is_known(name) && name != next);
        let counting = own.len() >= 2
            && self.head[at].filled().zip(0..).all(|(text, n): (_, u32)| text == n.to_string());
        let from_pandas = counting && (cells[0].is_empty() || !below.iter().all(are_whole));
        let years = own.len() >= 2
            && are_whole(&own)
            && are_years(&own)
            && !below.iter().any(|row| are_years(row));
        // Eight measurements ascend by chance once in 40,320 rows.
        let an_axis = own.len() >= 8 && !below.iter().any(|row| ascends(row));
        beside_a_known_name || from_pandas || (ascends(&own) && (years || an_axis))
    }
}

fn is_number(cell: &Cell) -> bool {
    matches!(cell, Cell::Number(_))
}

fn is_word(cell: &Cell) -> bool {
    matches!(cell, Cell::Text | Cell::Date)
}

struct Body {
    columns: Vec<Texts>,
    lines: Vec<u64>,
    /// Cells that a record must have: up to the last named column.
    needed: usize,
    /// The first row with fewer, and how many it has.
    short: Option<(usize, usize)>,
}

impl Body {
    fn push(&mut self, Record { line, cells }: &Record) -> Result<()> {
        let width = self.columns.len();
        if cells.len() > width && cells.iter().skip(width).any(|text| !text.trim().is_empty()) {
            bail!(
                "line {line} has {} cells, and the table has {width} columns; is a separator not quoted?",
                cells.len()
            );
        }
        if cells.len() < self.needed {
            self.short.get_or_insert((self.lines.len(), cells.len()));
        }
        // Padding a file of short lines would take memory out of all proportion.
        self.check_length(self.lines.len().saturating_sub(HEAD))?;
        let padded = cells.iter().chain(std::iter::repeat(""));
        self.columns.iter_mut().zip(padded).for_each(|(column, text)| column.push(unescaped(text)));
        self.lines.push(*line);
        Ok(())
    }

    /// Refuses a short record among the first `rows`.
    fn check_length(&self, rows: usize) -> Result<()> {
        if let Some((row, cells)) = self.short.filter(|&(row, _)| row < rows) {
            let cells = counted(cells, "cell");
            bail!(
                "line {} has {cells}, and the table has {} columns; is the file truncated?",
                self.lines[row],
                self.needed
            );
        }
        Ok(())
    }

    /// Removes totals and remarks from the end, and says which.
    fn drop_footer(&mut self) -> Result<Vec<String>> {
        const TOTALS: [&str; 9] = [
            "total",
            "totals",
            "grand total",
            "sum",
            "mean",
            "average",
            "summe",
            "gesamt",
            "totaal",
        ];
        let mut dropped = Vec::new();
        while self.lines.len() > 1 {
            let last = self.lines.len() - 1;
            let filled: Vec<_> =
                self.columns.iter().filter(|column| !column.get(last).trim().is_empty()).collect();
            let is_total = |column: &&&Texts| {
                let text = column.get(last);
                TOTALS.contains(&fold(text).trim_end_matches(':'))
                    && column.iter().filter(|it| *it == text).count() == 1
            };
            let is_remark = |column: &&&Texts| {
                let text = column.get(last).trim();
                filled.len() == 1
                    && self.columns.len() > 2
                    && text.contains(' ')
                    && cell::read(text) == Cell::Text
            };
            let Some(column) = filled.iter().find(|column| is_total(column) || is_remark(column))
            else {
                break;
            };
            dropped.push(format!(
                "; left out line {}, {}",
                self.lines[last],
                quoted(column.get(last))
            ));
            self.columns.iter_mut().for_each(Texts::pop);
            self.lines.pop();
        }
        self.check_length(self.lines.len())?;
        Ok(dropped)
    }
}
