//! The cells of one sheet of a workbook.

use anyhow::Result;
use calamine::{Cell, Data, DataRef, Dimensions, Range, Reader, Sheets, Xlsx};
use std::io::Cursor;

pub type Workbook<'a> = Sheets<Cursor<&'a [u8]>>;

/// A row and a column, both counted from 0.
pub type Position = (u32, u32);

/// The cells of one sheet of a workbook.
pub struct Sheet {
    pub name: String,
    pub cells: Range<Data>,
    /// The cells that hold a formula, row by row.
    formulas: Vec<Position>,
}

impl Sheet {
    pub fn read(workbook: &mut Workbook, name: &str) -> Result<Self> {
        if let Sheets::Xlsx(xlsx) = workbook {
            return Self::read_xlsx(xlsx, name);
        }
        let cells = workbook.worksheet_range(name)?;
        let formulas = workbook.worksheet_formula(name)?;
        let (top, left) = formulas.start().unwrap_or_default();
        let formulas = formulas
            .used_cells()
            .map(|(row, column, _)| (top + row as u32, left + column as u32))
            .collect();
        Ok(Self { name: name.to_owned(), cells, formulas })
    }

    /// Takes values and formulas in one pass, since each pass unpacks and parses the sheet again.
    fn read_xlsx(xlsx: &mut Xlsx<Cursor<&[u8]>>, name: &str) -> Result<Self> {
        let mut reader = xlsx.worksheet_cells_reader(name)?;
        let mut filled = Vec::new();
        let mut formulas = Vec::new();
        while let Some(cell) = reader.next_cell_with_formula_metadata()? {
            if cell.formula.is_some() {
                formulas.push(cell.pos);
            }
            if cell.value != DataRef::Empty {
                filled.push(Cell::new(cell.pos, Data::from(cell.value)));
            }
        }
        Ok(Self { name: name.to_owned(), cells: Range::from_sparse(filled)?, formulas })
    }

    /// The formulas with no stored value, as libraries such as openpyxl write them.
    pub fn uncalculated(&self) -> Vec<Position> {
        let is_empty = |&position: &Position| {
            matches!(self.cells.get_value(position), None | Some(Data::Empty))
        };
        self.formulas.iter().copied().filter(is_empty).collect()
    }

    /// Whether there are formulas, and `value` is stored for every one of them.
    pub fn formulas_all_hold(&self, value: &Data) -> bool {
        let holds = |&position: &Position| self.cells.get_value(position) == Some(value);
        !self.formulas.is_empty() && self.formulas.iter().all(holds)
    }

    pub fn clear_formulas(&mut self) {
        for &position in &self.formulas {
            self.cells.set_value(position, Data::Empty);
        }
    }

    /// The number that a spreadsheet shows beside the first row of `cells`.
    pub fn first_line(&self) -> u64 {
        self.cells.start().map_or(0, |(row, _)| u64::from(row)) + 1
    }

    /// Gives a merged cell's value, which only its first row holds, to each of its rows.
    pub fn fill_down(&mut self, merged: &[Dimensions]) {
        let (last_row, _) = self.cells.end().unwrap_or_default();
        for area in merged {
            let Some(value) = self.cells.get_value(area.start).cloned() else { continue };
            let (top, column) = area.start;
            for row in (top..=area.end.0.min(last_row)).skip(1) {
                self.cells.set_value((row, column), value.clone());
            }
        }
    }
}

/// A position as a spreadsheet names it, such as `C7`.
pub fn address((row, column): Position) -> String {
    let mut letters = String::new();
    let mut rest = u64::from(column) + 1;
    while rest > 0 {
        letters.insert(0, char::from(b'A' + ((rest - 1) % 26) as u8));
        rest = (rest - 1) / 26;
    }
    format!("{letters}{}", u64::from(row) + 1)
}
