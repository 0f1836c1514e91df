//! Finds the merged cells of an OpenDocument spreadsheet.

use anyhow::{Context, Result};
use calamine::Dimensions;
use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};
use std::collections::HashMap;
use std::io::{Cursor, Read};

const ROWS_SPANNED: &str = "table:number-rows-spanned";
/// No spreadsheet program has more.
const MAX_COLUMNS: u32 = 1 << 14;

/// For each sheet's name, the first column of each cell that spans several rows.
pub fn merged_cells(bytes: &[u8]) -> Result<HashMap<String, Vec<Dimensions>>> {
    let mut content = String::new();
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    archive.by_name("content.xml")?.read_to_string(&mut content).context("truncated or damaged")?;
    let mut merged: HashMap<_, Vec<_>> = HashMap::new();
    // Most sheets have no merged cell, and need not be parsed a second time.
    if !content.contains(ROWS_SPANNED) {
        return Ok(merged);
    }

    let mut reader = quick_xml::Reader::from_str(&content);
    // This pass only counts cells, so it need not pay to match end tags.
    reader.config_mut().check_end_names = false;
    let mut sheet = String::new();
    let mut row: u32 = 0;
    let mut next_row: u32 = 0;
    let mut column: u32 = 0;
    loop {
        let element = match reader.read_event()? {
            Event::Start(element) | Event::Empty(element) => element,
            Event::Eof => return Ok(merged),
            _ => continue,
        };
        match element.name().as_ref() {
            "table:table" => {
                sheet = attribute(&element, "table:name")?.unwrap_or_default();
                next_row = 0;
            }
            "table:table-row" => {
                row = next_row;
                next_row = row.saturating_add(count(&element, "table:number-rows-repeated")?);
                column = 0;
            }
            "table:table-cell" | "table:covered-table-cell" => {
                let rows = count(&element, ROWS_SPANNED)?;
                let repeats = count(&element, "table:number-columns-repeated")?;
                let next_column = column.saturating_add(repeats);
                if rows > 1 {
                    let bottom = row.saturating_add(rows - 1);
                    let areas = (column..next_column.min(MAX_COLUMNS))
                        .map(|column| Dimensions::new((row, column), (bottom, column)));
                    merged.entry(sheet.clone()).or_default().extend(areas);
                }
                column = next_column;
            }
            _ => {}
        }
    }
}

fn attribute(element: &BytesStart, name: &str) -> Result<Option<String>> {
    let Some(attribute) = element.try_get_attribute(name)? else { return Ok(None) };
    Ok(Some(attribute.normalized_value(XmlVersion::Implicit1_0)?.into_owned()))
}

/// A number of rows or columns, which is 1 unless it is given.
fn count(element: &BytesStart, name: &str) -> Result<u32> {
    // Nearly every cell lacks it, and a search is much faster than parsing the attributes.
    if !element.attributes_raw().contains(name) {
        return Ok(1);
    }
    let Some(text) = attribute(element, name)? else { return Ok(1) };
    text.parse().with_context(|| format!("damaged: {name} is not a count"))
}
