//! What calamine does not tell of an xlsx file.

use std::io::{self, Cursor};

/// Whether the file's writer asks that its formulas be calculated when it is opened. Libraries do,
/// since they cannot calculate, and spreadsheet programs drop the request when they save.
pub fn asks_for_calculation(bytes: &[u8]) -> bool {
    let read = || -> anyhow::Result<String> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
        Ok(io::read_to_string(archive.by_name("xl/workbook.xml")?)?)
    };
    read().is_ok_and(|xml| xml.contains(r#"fullCalcOnLoad="1""#))
}
