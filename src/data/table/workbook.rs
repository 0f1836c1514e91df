//! Spreadsheet workbooks: xlsx, and also xls and ods.

mod ods;
mod sheet;
mod xlsx;

use super::cell::{self, Cell, DecimalConvention};
use super::header::Record;
use super::layout;
use super::{Cells, HeaderHints, Table};
use crate::data::{DataSettings, Decimal, Note, Schema};
use crate::util::text::{counted, listed, quoted};
use crate::util::unwind;
use anyhow::{Context, Result, bail, ensure};
use calamine::{Data, DataType, Reader, SheetType, SheetVisible, Sheets};
use csv::StringRecord;
use sheet::{Sheet, Workbook};
use std::collections::HashSet;
use std::io::Cursor;

pub fn read_workbook(
    bytes: &[u8],
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Table> {
    let (sheet, sheet_count) = unwind::in_decoder(|| read_sheet(bytes, settings))?;
    let uncalculated = describe_uncalculated(&sheet);
    if let Some(message) = &uncalculated
        && !sheet.cells.cells().any(|(_, _, cell)| cell.is_float() || cell.is_int())
    {
        bail!("{message}");
    }
    let padded = fitted.map(padded_numbers).unwrap_or_default();
    let record = |(cells, line): (&[Data], u64)| {
        let mut texts = StringRecord::with_capacity(8 * cells.len(), cells.len());
        texts.extend(cells.iter().map(|cell| spell(cell, &padded)));
        Ok(Record { line, cells: texts })
    };
    let records = sheet.cells.rows().zip(sheet.first_line()..).map(record);
    let expected = HeaderHints::new(settings, fitted);
    let mut table =
        layout::assemble(records, settings, &expected, DecimalConvention::Usually(Decimal::Point))?;
    protect_numbers(&mut table, &sheet);
    table.warnings.extend(uncalculated);
    let finding = format!("{}, of {sheet_count}", quoted(&sheet.name));
    table.notes.insert(0, Note::new("sheet", finding, "--sheet NAME"));
    Ok(table)
}

/// The sheet of data, with its merged cells filled in, and how many sheets the workbook has.
fn read_sheet(bytes: &[u8], settings: &DataSettings) -> Result<(Sheet, usize)> {
    // calamine does not give the merged cells of an .ods file, so they are sought beside it.
    let (opened, merged_in_ods) = rayon::join(
        || unwind::in_decoder(|| Ok(calamine::open_workbook_auto_from_rs(Cursor::new(bytes))?)),
        || ods::merged_cells(bytes),
    );
    let mut workbook = opened.context("damaged, protected by a password, or not a workbook")?;
    let mut sheet = choose_sheet(&mut workbook, settings)?;
    // Libraries cannot calculate, so XlsxWriter stores 0 for every formula, and xlwt empty text.
    let has_placeholders = match workbook {
        Sheets::Xlsx(_) => {
            sheet.formulas_all_hold(&Data::Float(0.0)) && xlsx::asks_for_calculation(bytes)
        }
        Sheets::Xls(_) => sheet.formulas_all_hold(&Data::String(String::new())),
        _ => false,
    };
    if has_placeholders {
        sheet.clear_formulas();
    }
    let merged = match &mut workbook {
        Sheets::Xlsx(xlsx) => xlsx.merge_cells_by_sheet_name(&sheet.name)?,
        Sheets::Xlsb(xlsb) => xlsb.merge_cells_by_sheet_name(&sheet.name)?,
        Sheets::Xls(xls) => xls.merge_cells_by_sheet_name(&sheet.name)?,
        Sheets::Ods(_) => merged_in_ods?.remove(&sheet.name).unwrap_or_default(),
    };
    sheet.fill_down(&merged);
    Ok((sheet, workbook.sheet_names().len()))
}

/// The sheet that the settings name, or else the fullest visible one, the others being notes.
fn choose_sheet(workbook: &mut Workbook, settings: &DataSettings) -> Result<Sheet> {
    let candidates = match settings.sheet.get() {
        Some(name) => {
            let all = workbook.sheet_names();
            ensure!(all.contains(&name), "no sheet {}; it has {}", quoted(&name), listed(&all));
            vec![name]
        }
        None => workbook
            .sheets_metadata()
            .iter()
            .filter(|sheet| {
                sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet
            })
            .map(|sheet| sheet.name.clone())
            .collect(),
    };
    let mut fullest: Option<(usize, Sheet)> = None;
    for name in candidates {
        let sheet =
            Sheet::read(workbook, &name).with_context(|| format!("sheet {}", quoted(&name)))?;
        let filled = sheet.cells.used_cells().count() + sheet.uncalculated().len();
        if fullest.as_ref().is_none_or(|(most, _)| filled > *most) {
            fullest = Some((filled, sheet));
        }
    }
    let (_, sheet) = fullest.context("it has no visible sheet of cells; give <data.sheet=NAME>")?;
    Ok(sheet)
}

fn describe_uncalculated(sheet: &Sheet) -> Option<String> {
    let uncalculated = sheet.uncalculated();
    let first = uncalculated.first()?;
    Some(format!(
        "sheet {} has {} with no stored value, the first in {}; to calculate them, open and save the file in a spreadsheet program",
        quoted(&sheet.name),
        counted(uncalculated.len(), "formula"),
        sheet::address(*first),
    ))
}

/// The numbers of three decimals that a model knows with a fourth, as a name or a category. Models
/// of version 0.1 know the cell 400.125 as `400.1250`, and must still find it.
fn padded_numbers(fitted: &Schema) -> HashSet<&str> {
    let names = fitted.layout.iter();
    let levels = fitted.columns.iter().flat_map(|column| &column.levels);
    let unpadded = names.chain(levels).filter_map(|text| text.strip_suffix('0'));
    unpadded.filter(|text| has_three_decimals(text)).collect()
}

/// A cell as it would be typed, or with a fourth decimal if it is one of `padded`.
fn spell(cell: &Data, padded: &HashSet<&str>) -> String {
    let without_midnight = |moment: String| moment.trim_end_matches(" 00:00:00").to_owned();
    match cell {
        Data::DateTime(moment) if moment.is_datetime() => without_midnight(
            moment.as_datetime().map_or(moment.to_string(), |time| time.to_string()),
        ),
        Data::DateTimeIso(moment) => without_midnight(moment.replace('T', " ")),
        // Each program has its own words for errors, and all of them mean that there is no value.
        Data::Error(_) => "#N/A".into(),
        Data::Float(value) => {
            let text = value.to_string();
            if padded.contains(text.as_str()) { text + "0" } else { text }
        }
        other => other.to_string(),
    }
}

/// The text `1.234` may mean 1234, but a cell that holds the number 1.234 never does. This keeps
/// the rules for decimal marks away from such cells.
fn protect_numbers(table: &mut Table, sheet: &Sheet) {
    let first_line = sheet.first_line();
    for (column, cells) in table.columns.iter_mut().enumerate() {
        let Cells::Text(texts) = &*cells else { continue };
        let stored = || {
            let rows = table.lines.iter().map(|line| (line - first_line) as usize);
            rows.map(|row| &sheet.cells[(row, column)]).zip(texts.iter())
        };
        if !stored().any(|(cell, text)| looks_like_thousands(cell, text)) {
            continue;
        }
        let others: Vec<_> = stored()
            .filter(|(cell, _)| number(cell).is_none())
            .map(|(_, text)| cell::read(text))
            .collect();
        if others.iter().all(|cell| *cell == Cell::Missing) {
            let values = stored().map(|(cell, _)| number(cell).unwrap_or(f64::NAN));
            *cells = Cells::Numbers(values.collect());
        } else if !others.contains(&Cell::Text) {
            // Beside numbers that were typed as text, a fourth decimal shows the point to be
            // decimal.
            let padded = stored().map(|(cell, text)| {
                if looks_like_thousands(cell, text) { format!("{text}0") } else { text.to_owned() }
            });
            *cells = Cells::Text(padded.collect());
        }
    }
}

fn number(cell: &Data) -> Option<f64> {
    match *cell {
        Data::Float(value) => Some(value),
        Data::Int(value) => Some(value as f64),
        _ => None,
    }
}

/// Whether `cell` holds a number that is spelled `text` with three decimals.
fn looks_like_thousands(cell: &Data, text: &str) -> bool {
    cell.is_float() && has_three_decimals(text)
}

fn has_three_decimals(text: &str) -> bool {
    matches!(text.as_bytes(), [.., b'.', _, _, _])
}
