//! The rows of a file that have no cell filled. In a series each is a step whose values are
//! missing. Other tables leave them out, and then say which line each of their rows came from.

use super::{Cells, Table, Texts, is_large};
use crate::util::text::counted;
use anyhow::Result;

impl Table {
    /// `blanks` are the lines below the header whose cells are all empty, in ascending order.
    pub(super) fn settle_empty_rows(
        &mut self,
        mut blanks: Vec<u64>,
        is_series: bool,
    ) -> Result<()> {
        let first = self.lines[0];
        let last = self.lines[self.lines.len() - 1];
        let has_one_column = self.columns.len() == 1;
        if has_one_column {
            blanks.extend(self.skipped_lines());
            blanks.sort_unstable();
            blanks.dedup();
        }
        if !is_series {
            // Above and below the data they are only the table's margins.
            blanks.retain(|line| (first..last).contains(line));
            self.has_lost_rows = !blanks.is_empty();
            self.warn_of_blanks(
                &blanks,
                "left out",
                "; CSV output has each row's line, as source_line_id",
            );
            return Ok(());
        }
        // A spreadsheet pads the end of a table with empty cells. It writes a single column with
        // nothing on such lines, so there a line that has a cell is a step.
        if !has_one_column {
            let below = blanks.split_off(blanks.partition_point(|&line| line < last));
            self.warn_of_blanks(&below, "left out the series' last", "");
        }
        self.warn_of_blanks(&blanks, "kept", ", as steps with missing values");
        self.insert_rows(&blanks)
    }

    fn warn_of_blanks(&mut self, blanks: &[u64], action: &str, ending: &str) {
        if let Some(line) = blanks.first() {
            let rows = counted(blanks.len(), "row");
            let warning =
                format!("{action} {rows} of empty cells, the first on line {line}{ending}");
            self.warnings.push(warning);
        }
    }

    /// In a single column, polars, R and Excel write a missing cell as a line with nothing on it,
    /// which the parser skips. A file with such a line after every row is only double-spaced.
    fn skipped_lines(&self) -> Vec<u64> {
        let texts = self.columns[0].texts();
        let gaps = self.lines.windows(2).zip(texts.iter()).map(|(pair, text)| {
            let lines_in_cell = 1 + text.matches('\n').count() as u64;
            pair[0] + lines_in_cell..pair[1]
        });
        if gaps.clone().all(|gap| !gap.is_empty()) { Vec::new() } else { gaps.flatten().collect() }
    }

    fn insert_rows(&mut self, blanks: &[u64]) -> Result<()> {
        if blanks.is_empty() {
            return Ok(());
        }
        self.lines.extend(blanks);
        self.lines.sort();
        let spills = is_large(self.lines.len(), self.columns.len());
        for column in &mut self.columns {
            let texts: Texts = {
                let filled = column.texts();
                let mut filled = filled.iter();
                let mut blanks = blanks.iter().peekable();
                let cell = |line| match blanks.next_if_eq(&line) {
                    Some(_) => "",
                    None => filled.next().unwrap_or(""),
                };
                self.lines.iter().map(cell).collect()
            };
            *column = Cells::Text(texts);
            Cells::spill(spills.then_some(column))?;
        }
        Ok(())
    }

    /// Each row's line, with its file if there are several, as in `day-2.csv:14`.
    pub(super) fn line_ids(&self) -> Texts {
        let line_id = |row: usize| {
            // A Parquet file among the shards has rows and no lines.
            let (first, file) = self.file_of(row).unzip();
            let line = self.lines.get(row).copied().filter(|&line| line > 0);
            let line = line.unwrap_or((row - first.unwrap_or(0) + 1) as u64);
            file.map_or(line.to_string(), |file| format!("{file}:{line}"))
        };
        (0..self.rows()).map(line_id).collect()
    }
}
