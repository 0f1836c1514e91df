//! The tables of several files as one, before any column's meaning is settled.

use super::{Cells, Kind, Table, is_large};
use crate::data::Note;
use crate::util::store::held_bytes;
use crate::util::text::{listed, quoted};
use anyhow::{Context, Result, ensure};

/// Collects the tables of several files.
#[derive(Default)]
pub struct TableJoiner {
    /// The first file's table, without its cells.
    table: Option<Table>,
    /// For each column, its cells in each file.
    parts: Vec<Vec<Cells>>,
    rows: usize,
}

impl TableJoiner {
    pub fn is_empty(&self) -> bool {
        self.table.is_none()
    }

    /// Adds the table of the file `name`, whose columns are found by name. With `spills`, its cells
    /// go to temporary files.
    pub fn push(&mut self, mut next: Table, name: &str, spills: bool) -> Result<()> {
        let rows = next.rows();
        if spills {
            Cells::spill(&mut next.columns)?;
        }
        let mut columns = Vec::from_iter(next.columns.drain(..).map(Some));
        let table = self.table.get_or_insert_with(|| Table {
            names: next.names.clone(),
            kinds: next.kinds.clone(),
            notes: next.notes.clone(),
            named: next.named,
            convention: next.convention,
            ..Table::default()
        });
        ensure!(
            table.convention == next.convention,
            "it has another separator than the first file, and so maybe another decimal mark; give <data.decimal>"
        );
        self.parts.resize_with(table.names.len(), Vec::new);
        let places: Vec<_> = table.names.iter().map(String::as_str).map(next.finder()).collect();
        for (column, place) in places.into_iter().enumerate() {
            let lacks =
                || format!("it lacks the first file's column {}", quoted(&table.names[column]));
            let in_next = place.with_context(lacks)?;
            self.parts[column].push(columns[in_next].take().with_context(lacks)?);
            // A column that is empty in the first file may have no type there.
            if table.kinds[column] == Kind::Plain {
                table.kinds[column] = next.kinds[in_next];
            }
        }
        let unmatched = next.names.iter().zip(&columns).filter(|(_, cells)| cells.is_some());
        let extra: Vec<_> = unmatched.map(|(name, _)| name).collect();
        ensure!(extra.is_empty(), "the first file lacks its columns {}", listed(&extra));
        table.warnings.extend(next.warnings.iter().map(|warning| format!("{name}: {warning}")));
        table.files.push((self.rows, name.into()));
        if !next.lines.is_empty() {
            // Earlier files that have no lines, such as Parquet, get the line 0.
            table.lines.resize(self.rows, 0);
        }
        table.lines.append(&mut next.lines);
        table.has_lost_rows |= next.has_lost_rows;
        self.rows += rows;
        Ok(())
    }

    pub fn finish(self, note: Note) -> Result<Table> {
        let mut table = self.table.context("none of its files has rows of data")?;
        let room = if is_large(self.rows, self.parts.len()) { 0 } else { held_bytes() };
        for parts in self.parts {
            table.columns.push(Cells::concatenated(parts, room)?);
        }
        table.notes.insert(0, note);
        Ok(table)
    }
}
