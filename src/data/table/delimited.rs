//! CSV, TSV and their kin.

use super::cell::DecimalConvention;
use super::header::Record;
use super::layout;
use super::{HeaderHints, Table};
use crate::data::{DataSettings, Decimal, Note};
use crate::util::text::require;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

/// In order of preference: a comma may be a decimal mark, and a space may be part of any text.
const SEPARATORS: [(u8, &str); 5] =
    [(b'\t', "tab"), (b';', ";"), (b'|', "|"), (b',', ","), (b' ', "space")];

pub fn read_delimited(
    text: &str,
    settings: &DataSettings,
    expected: &HeaderHints,
) -> Result<Table> {
    // Excel reads a first line `sep=;` as the separator.
    let declared = text.strip_prefix("sep=").and_then(|rest| rest.get(..1));
    let separator = match settings.separator.get().as_deref().or(declared) {
        None => sniff(text),
        Some(given) => {
            let known = SEPARATORS.iter().find(|(_, name)| *name == given);
            require!(
                known.is_some() || given.len() == 1,
                "<data.separator> takes one character, tab or space, not {given:?}"
            );
            known.map_or(given.as_bytes()[0], |&(byte, _)| byte)
        }
    };
    let convention = match separator {
        b',' => DecimalConvention::Fixed(Decimal::Point),
        b';' => DecimalConvention::Usually(Decimal::Comma),
        _ => DecimalConvention::Usually(Decimal::Point),
    };
    let body = records(text, separator).skip(usize::from(declared.is_some()));
    let mut table = layout::assemble(body, settings, expected, convention)?;
    table.notes.insert(
        0,
        Note::new("separator", format!("{:?}", char::from(separator)), "--separator CHAR"),
    );
    Ok(table)
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = Result<Record>> {
    let mut builder = csv::ReaderBuilder::new();
    let reader =
        builder.has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    reader.into_records().map(move |cells| {
        let mut cells = cells?;
        // A record's position is where the one before it ended, ahead of any blank lines.
        let (line, byte) =
            cells.position().map_or((0, 0), |position| (position.line(), position.byte() as usize));
        let breaks = text.as_bytes()[byte..].iter().take_while(|byte| b"\r\n".contains(byte));
        let line = line + breaks.filter(|&&byte| byte == b'\n').count() as u64;
        // The parser lets a stray quote run on to the next one, and so would swallow the rows
        // between.
        for cell in cells.iter().filter(|cell| cell.contains('\n')) {
            let written = format!("\"{}\"", cell.replace('"', "\"\""));
            let end =
                text.floor_char_boundary(byte + 2 * cells.as_slice().len() + 3 * cells.len() + 64);
            ensure!(
                text[byte..end].contains(&written),
                "line {line} has a quote that is not closed; double it, or remove it"
            );
        }
        if separator == b' ' {
            cells = cells.iter().filter(|cell| !cell.is_empty() && *cell != "#").collect();
        }
        Ok(Record { line, cells })
    })
}

/// The separator that splits the most of the first lines into the same number of cells.
fn sniff(text: &str) -> u8 {
    let agreement = |separator| {
        let mut widths = BTreeMap::new();
        let lines = records(text, separator)
            .flatten()
            .filter(|record| !record.cells.as_slice().trim().is_empty());
        lines.take(100).for_each(|record| *widths.entry(record.cells.len()).or_insert(0) += 1);
        let agreeing = widths.range(2..).map(|(_, &lines)| lines).max().unwrap_or(0);
        f64::from(agreeing) / f64::from(widths.values().sum::<i32>().max(1))
    };
    let [marks @ .., space] = SEPARATORS.map(|(byte, _)| (agreement(byte), byte));
    let best = marks.into_iter().rev().max_by(|a, b| a.0.total_cmp(&b.0));
    best.into_iter().chain([space]).find(|&(share, _)| share > 0.5).map_or(b',', |(_, byte)| byte)
}

/// The cells of each line, for a file of labels. A space is part of a label.
pub fn read_lines(text: &str) -> Result<Vec<csv::StringRecord>> {
    let separator = Some(sniff(text)).filter(|&byte| byte != b' ').unwrap_or(b',');
    records(text.trim_end(), separator).map(|record| Ok(record?.cells)).collect()
}
