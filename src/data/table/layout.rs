//! Makes a table of a file's records: below titles, under its header, above totals.

use super::cell::{self, Cell, DecimalConvention};
use super::header::{HeaderSurvey, Record};
use super::{Cells, HeaderHints, NoRows, Table, Texts, fold};
use crate::data::rows::check_features;
use crate::data::{DataSettings, Note, write};
use crate::util::store::held_bytes;
use crate::util::text::{counted, quoted};
use anyhow::{Result, bail, ensure};
use std::collections::HashSet;

/// Records that are looked at to find the header.
const HEAD: usize = 120;

/// `convention` is the format's own way to read a doubtful decimal mark.
pub fn assemble(
    records: impl Iterator<Item = Result<Record>>,
    settings: &DataSettings,
    expected: &HeaderHints,
    convention: DecimalConvention,
) -> Result<Table> {
    // The line and the number of cells of each record that is all empty.
    let mut blanks = Vec::new();
    let mut records = records.filter(|record| {
        let Ok(record) = record else { return true };
        if record.filled().next().is_none() {
            blanks.push((record.line, record.cells.len()));
        }
        record.has_content()
    });
    let head: Vec<_> = records.by_ref().take(HEAD).collect::<Result<_>>()?;
    ensure!(!head.is_empty(), NoRows("the table has no rows of data".into()));
    check_features(head.iter().map(|record| record.cells.len()).max().unwrap_or(0))?;
    let survey = HeaderSurvey::of(&head);
    let (header, start) = survey.find_header_and_body(settings.header.get(), expected);
    ensure!(start < head.len(), NoRows("the table has a header and no rows of data".into()));
    let width = head[header.unwrap_or(start)].cells.len();
    let name = |text: &str| unescaped(text.trim().trim_start_matches("# ")).to_owned();
    let mut names: Vec<_> = header
        .map_or(vec![String::new(); width], |index| head[index].cells.iter().map(name).collect());
    let mut finding = header.map_or("none".into(), |index| format!("line {}", head[index].line));
    if header.is_some() && has_row_names(&head[start..], width) {
        names.insert(0, String::new());
        finding += ", with no name for the first column";
    }
    let above = header.unwrap_or(start);
    if above > 0 {
        finding += &format!(", below {} of titles", counted(above, "line"));
    }
    let as_units = |record: &Record| format!("left out line {} as a row of units", record.line);
    let mut warnings: Vec<_> =
        head[header.map_or(start, |index| index + 1)..start].iter().map(as_units).collect();
    if settings.header.get().is_none() {
        warnings.extend(survey.header_warning(header, start, expected));
    }
    let above_body = start.checked_sub(1).map_or(0, |index| head[index].line);

    let needed = names.iter().rposition(|name| !name.is_empty()).map_or(width, |last| last + 1);
    let mut body = Body {
        columns: vec![Texts::default(); names.len()],
        lines: Vec::new(),
        short: None,
        held_bytes_so_far: 0,
        needed,
    };
    for record in head.into_iter().skip(start).map(Ok).chain(records) {
        body.push(&record?)?;
    }
    let mut below_body = u64::MAX;
    while let Some((kind, text)) = body.footer() {
        below_body = body.lines[body.lines.len() - 1];
        warnings.push(format!("left out line {below_body}, {text}, as {kind}"));
        body.columns.iter_mut().for_each(Texts::pop);
        body.lines.pop();
    }
    body.check_length(body.lines.len())?;
    // A line of spaces is a row only where a row is one cell.
    let is_row = |&(line, cells): &(u64, usize)| {
        above_body < line && line < below_body && (cells > 1 || names.len() == 1)
    };
    let blanks = blanks.into_iter().filter(is_row).map(|(line, _)| line).collect();
    let mut table = Table::new(names, body.columns.into_iter().map(Cells::Text).collect())?;
    table.lines = body.lines;
    table.warnings = warnings;
    table.settle_empty_rows(blanks, settings.window.is_some())?;
    table.convention = settings.decimal.get().map_or(convention, DecimalConvention::Fixed);
    table.notes.push(Note::new("header", finding, "--header true|false"));
    Ok(table)
}

/// R writes no name above its row names, so each row is one cell longer than the header.
fn has_row_names(body: &[Record], width: usize) -> bool {
    let longer = body
        .iter()
        .all(|record| record.cells.len() == width + 1 && !record.cells[width].trim().is_empty());
    let names: HashSet<_> = body.iter().map(|record| &record.cells[0]).collect();
    let measured = |name: &&str| match cell::read(name) {
        Cell::Number(number) => number.value.fract() != 0.0,
        _ => false,
    };
    longer && body.len() >= 3 && names.len() == body.len() && !names.iter().any(measured)
}

/// Undoes [`write::inert`].
fn unescaped(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| write::is_formula(rest)).unwrap_or(text)
}

/// The rows of data, as they are collected.
struct Body {
    columns: Vec<Texts>,
    lines: Vec<u64>,
    /// Cells that a record must have: up to the last named column.
    needed: usize,
    /// The first row with fewer, and how many it has.
    short: Option<(usize, usize)>,
    /// The columns' bytes in memory.
    held_bytes_so_far: usize,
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
        self.held_bytes_so_far += cells.as_slice().len() + width * size_of::<usize>();
        if self.held_bytes_so_far > held_bytes() {
            self.held_bytes_so_far = 0;
            Texts::spill(&mut self.columns)?;
        }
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

    /// What the last row is, and its text, if it is no row of data.
    fn footer(&self) -> Option<(&'static str, String)> {
        const TOTALS: [&str; 7] =
            ["total", "grand total", "sum", "mean", "average", "gesamt", "totaal"];
        const REMARKS: [&str; 5] = ["source", "note", "*", "©", "#"];
        let last = self.lines.len().checked_sub(1).filter(|&last| last > 0)?;
        let filled: Vec<_> = self
            .columns
            .iter()
            .map(|column| column.get(last).trim())
            .filter(|text| !text.is_empty())
            .collect();
        let text = filled.iter().copied().find(|text| cell::read(text) == Cell::Text);
        if let Some(text) = text
            && filled.len() == 1
            && self.columns.len() >= 2
        {
            let is_short = self.short.is_some_and(|(row, _)| row <= last) && text.contains(' ');
            if is_short
                || text.contains(": ")
                || REMARKS.iter().any(|start| fold(text).starts_with(start))
            {
                return Some(("a remark", quoted(text)));
            }
        }
        let numbers =
            || self.columns.iter().filter(|column| both_readings(column.get(last)).is_some());
        let Some(total) =
            filled.iter().find(|text| TOTALS.iter().any(|word| fold(text).starts_with(word)))
        else {
            // With no word for it, every number must be the sum, and of enough rows to be no
            // chance.
            let adds_up = last >= 5 && numbers().all(|column| sums_up(column, false));
            let sizeable = numbers().filter(|column| {
                both_readings(column.get(last)).is_some_and(|values| values[0].abs() > 1.0)
            });
            return (adds_up && sizeable.count() >= 2)
                .then(|| ("a row of totals", quoted(filled[0])));
        };
        let adds_up =
            numbers().filter(|column| sums_up(column, true)).count() * 2 >= filled.len() - 1;
        adds_up.then(|| ("a row of totals", quoted(total)))
    }
}

/// A cell's number if a doubtful mark is decimal, and if it groups thousands.
fn both_readings(text: &str) -> Option<[f64; 2]> {
    let Cell::Number(number) = cell::read(text) else { return None };
    let factor = if matches!(number.mark, cell::DecimalEvidence::Either(_)) { 1000.0 } else { 1.0 };
    Some([number.value, number.value * factor])
}

/// Whether the last cell is the sum of those above it or, with `or_mean`, their mean. It may be off
/// by a thousandth, or by its last digit.
fn sums_up(column: &Texts, or_mean: bool) -> bool {
    let text = column.get(column.len() - 1);
    let Some(last) = both_readings(text) else { return false };
    let decimals = text.rsplit_once(['.', ',']).map_or(0, |(_, decimals)| decimals.len());
    let above: Vec<_> = column.iter().take(column.len() - 1).filter_map(both_readings).collect();
    (0..2).any(|reading| {
        let sum: f64 = above.iter().map(|values| values[reading]).sum();
        let slack = |wanted: f64| (1e-3 * wanted.abs()).max(0.5 * 0.1_f64.powi(decimals as i32));
        let near = |wanted: f64| (last[reading] - wanted).abs() <= slack(wanted);
        near(sum) || (or_mean && near(sum / above.len() as f64))
    })
}
