//! Spreadsheet workbooks: xlsx, and also xls and ods.

use super::layout::{self, Record};
use super::numbers::Convention;
use super::{Expected, Table};
use crate::data::{DataSettings, Decimal, Note};
use crate::text::{listed, quoted};
use anyhow::{Context, Result, ensure};
use calamine::{Data, Range, Reader, SheetVisible, Sheets};
use std::io::Cursor;

pub fn read_workbook(bytes: &[u8], settings: &DataSettings, expected: &Expected) -> Result<Table> {
    let opened = calamine::open_workbook_auto_from_rs(Cursor::new(bytes));
    let mut workbook = opened.context("damaged, protected by a password, or not a workbook")?;
    let all = workbook.sheet_names();
    let candidates = match settings.sheet.get() {
        Some(name) => {
            ensure!(all.contains(&name), "no sheet {}; it has {}", quoted(&name), listed(&all));
            vec![name]
        }
        None => {
            let visible =
                workbook.sheets_metadata().iter().filter(|it| it.visible == SheetVisible::Visible);
            visible.map(|sheet| sheet.name.clone()).collect()
        }
    };
    // The fullest sheet is the data, and the others are notes. Of equals, the first.
    let mut best = (0, String::new(), Range::empty());
    for name in candidates {
        let range =
            workbook.worksheet_range(&name).with_context(|| format!("sheet {}", quoted(&name)))?;
        let filled = range.used_cells().count();
        if filled > best.0 {
            best = (filled, name, range);
        }
    }
    let (_, name, mut range) = best;
    // Cells that are merged down a column hold their value in the first alone.
    if let Sheets::Xlsx(xlsx) = &mut workbook {
        for merged in xlsx.merge_cells_by_sheet_name(&name).unwrap_or_default() {
            let ((top, column), bottom) =
                (merged.start, merged.end.0.min(range.end().map_or(0, |end| end.0)));
            if let Some(value) = range.get_value(merged.start).cloned() {
                (top + 1..=bottom).for_each(|row| range.set_value((row, column), value.clone()));
            }
        }
    }
    let first_line = range.start().map_or(0, |(row, _)| u64::from(row)) + 1;
    let record = |(cells, line): (&[Data], u64)| {
        Ok(Record { line, cells: cells.iter().map(spell).collect() })
    };
    let records = range.rows().zip(first_line..).map(record);
    let mut table =
        layout::assemble(records, settings, expected, Convention::Usually(Decimal::Point))?;
    table.notes.insert(
        0,
        Note::new("sheet", format!("{}, of {}", quoted(&name), all.len()), "--sheet NAME"),
    );
    Ok(table)
}

fn spell(cell: &Data) -> String {
    match cell {
        Data::DateTime(moment) if moment.is_datetime() => {
            let text = moment.as_datetime().map_or(moment.to_string(), |it| it.to_string());
            text.trim_end_matches(" 00:00:00").to_owned()
        }
        // A fourth decimal keeps a true number from being taken for thousands, as `1.234` may be.
        Data::Float(value)
            if value.to_string().rsplit_once('.').is_some_and(|(_, it)| it.len() == 3) =>
        {
            format!("{value}0")
        }
        other => other.to_string(),
    }
}
