//! Helpers for one of Arrow's columns, which comes as a list of chunks.

use crate::data::table::{Cells, Kind, Texts};
use anyhow::Result;
use arrow_array::ArrayRef;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;

/// One column of a table, made from a typed column.
pub struct ConvertedColumn {
    pub name: String,
    pub cells: Cells,
    pub kind: Kind,
}

pub fn row_count(chunks: &[ArrayRef]) -> usize {
    chunks.iter().map(|chunk| chunk.len()).sum()
}

/// A value that does not fit the type is an error. Arrow's default would make it a null.
pub fn cast(chunks: &[ArrayRef], to: &DataType) -> Result<Vec<ArrayRef>> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    chunks.iter().map(|chunk| Ok(cast_with_options(chunk, to, &options)?)).collect()
}

/// As Arrow prints the values, after `amend` has had each text.
pub fn formatted(chunks: &[ArrayRef], amend: impl Fn(&mut String)) -> Result<Texts> {
    let options = FormatOptions::new().with_display_error(false);
    let mut texts = Texts::default();
    let mut text = String::new();
    for chunk in chunks {
        let formatter = ArrayFormatter::try_new(chunk, &options)?;
        for row in 0..chunk.len() {
            text.clear();
            // A date beyond the calendar, such as a database's `infinity`, is a missing cell.
            if formatter.value(row).write(&mut text).is_err() {
                text.clear();
            }
            amend(&mut text);
            texts.push(&text);
        }
    }
    Ok(texts)
}
