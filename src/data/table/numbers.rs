//! Reads whole columns as numbers, settling the decimal mark from all the evidence in the file.

use super::cell::{self, Cell, DecimalConvention, DecimalEvidence, SECONDS};
use super::{Cells, Kind, Table, columns_per_task};
use crate::data::Decimal;
use crate::util::store::Store;
use crate::util::text;
use anyhow::{Result, bail};
use rayon::prelude::*;
use std::collections::HashSet;

/// A column's cells as numbers, and what stood in the way.
#[derive(Default)]
pub struct ParsedColumn {
    /// NaN where a cell is missing or no number.
    pub values: Store<'static, f64>,
    /// The number of cells that are numbers.
    pub numbers: usize,
    pub dates: usize,
    /// Cells that are neither numbers nor missing, dates included.
    pub texts: usize,
    /// Whether the cells are codes of one length, some with a leading zero.
    pub zero_padded: bool,
    /// The first row that is neither a number nor missing.
    first_text: Option<usize>,
    /// Whether there are cells like `1.234`, and like `1,234`. It is indexed by [`Decimal`].
    undecided: [bool; 2],
    /// The first rows that show a decimal point, and a decimal comma.
    evidence: [Option<usize>; 2],
    unit: Option<String>,
    /// The first row with a second unit.
    other_unit: Option<usize>,
    has_percentages: bool,
    /// The first cell that could not be settled.
    ambiguous: Option<usize>,
}

impl ParsedColumn {
    fn of(table: &Table, column: usize) -> Self {
        if let Some(values) = table.columns[column].values() {
            let values = values.into_doubles();
            let numbers = values.iter().filter(|value| !value.is_nan()).count();
            let is_duration = matches!(table.kinds[column], Kind::Duration { .. });
            let unit = is_duration.then(|| SECONDS.to_owned());
            return Self { values, numbers, unit, ..Self::default() };
        }
        let texts = table.columns[column].texts();
        let mut parsed = Self::default();
        let mut values = vec![f64::NAN; texts.len()];
        // A column of categories repeats a few words, each of which takes long to rule out as a
        // number.
        let mut words = HashSet::new();
        for (row, text) in texts.iter().enumerate() {
            if words.contains(text) {
                parsed.texts += 1;
                continue;
            }
            match cell::read(text) {
                Cell::Missing => {}
                _ if table.is_marker(text) => {}
                Cell::Number(number) => {
                    parsed.zero_padded |= matches!(
                        (number.mark, text.as_bytes()),
                        (DecimalEvidence::Unseen, [b'0', b'0'..=b'9', ..])
                    );
                    values[row] = number.value;
                    parsed.add(row, number);
                }
                other => {
                    parsed.texts += 1;
                    parsed.dates += usize::from(other == Cell::Date);
                    parsed.first_text.get_or_insert(row);
                    words.extend((other == Cell::Text && words.len() < 1000).then_some(text));
                }
            }
        }
        let mut lengths = texts.iter().map(str::len).filter(|&length| length > 0);
        let length = lengths.next();
        parsed.zero_padded = parsed.zero_padded && lengths.all(|other| Some(other) == length);
        Self { values: values.into(), ..parsed }
    }

    /// Records what a number shows of the column's decimal mark and unit.
    fn add(&mut self, row: usize, number: cell::Number) {
        self.numbers += 1;
        match number.mark {
            DecimalEvidence::Unseen => {}
            DecimalEvidence::Is(decimal) => _ = self.evidence[decimal as usize].get_or_insert(row),
            DecimalEvidence::Either(mark) => self.undecided[mark as usize] = true,
        }
        self.has_percentages |= number.unit == "%";
        // A bare number beside `6K` or `6 months` is in another unit. Beside `$6`, or as zero, it
        // is not.
        let bare = number.unit.is_empty();
        let is_currency = |unit: &str| unit.trim_matches(cell::CURRENCIES).is_empty();
        match &mut self.unit {
            _ if bare && number.value == 0.0 => {}
            Some(unit) if *unit == number.unit || (bare && is_currency(unit)) => {}
            Some(unit) if !unit.is_empty() || !is_currency(&number.unit) => {
                _ = self.other_unit.get_or_insert(row)
            }
            unit => *unit = Some(number.unit),
        }
    }

    pub fn unit(&self) -> Option<&str> {
        self.unit.as_deref().filter(|unit| !unit.is_empty())
    }

    /// Corrects the values whose mark turns out to group thousands, and the percentages. `decimal`
    /// is the file's decimal mark, if that is known. If not, only `usual` is taken for one.
    fn settle(&mut self, cells: &Cells, decimal: Option<Decimal>, usual: Decimal) {
        let decimal = match self.evidence {
            [None, None] => decimal,
            seen => sole_mark(seen.map(|row| row.is_some())),
        };
        let decimal_for = |mark| decimal.or((mark == usual).then_some(usual));
        let is_already_right =
            |mark: Decimal| !self.undecided[mark as usize] || decimal_for(mark) == Some(mark);
        if is_already_right(Decimal::Point)
            && is_already_right(Decimal::Comma)
            && !self.has_percentages
        {
            return;
        }
        let mut values = std::mem::take(&mut self.values).into_owned();
        for (row, (value, text)) in values.iter_mut().zip(cells.texts().iter()).enumerate() {
            let Cell::Number(number) = cell::read(text) else { continue };
            if let DecimalEvidence::Either(mark) = number.mark {
                match decimal_for(mark) {
                    Some(decimal) if decimal == mark => {}
                    Some(_) => *value = (*value * 1000.0).round(),
                    None => _ = self.ambiguous.get_or_insert(row),
                }
            }
            *value /= if number.unit == "%" { 100.0 } else { 1.0 };
        }
        self.values = values.into();
    }

    fn spilled_if_large(self, table: &Table) -> Result<Self> {
        Ok(Self { values: table.spill_if_large(self.values)?, ..self })
    }

    pub fn has_several_units(&self) -> bool {
        self.other_unit.is_some()
    }

    /// The values, if every cell of `column` is a number or missing.
    pub fn into_values(
        self,
        table: &Table,
        column: usize,
        advice: &str,
    ) -> Result<Store<'static, f64>> {
        let found = |row| {
            format!(
                "{} is {}",
                table.locate(row, column),
                text::quoted(table.columns[column].texts().get(row))
            )
        };
        if let Some(row) = self.first_text {
            bail!("{}, in a column of numbers; correct it{advice}", found(row));
        }
        if let Some(row) = self.other_unit {
            let others = self
                .unit()
                .map_or("have no unit".into(), |unit| format!("are in {}", text::quoted(unit)));
            bail!("{}, and other rows {others}; use one unit{advice}", found(row));
        }
        if let Some(row) = self.ambiguous {
            bail!(
                "{}, whose mark may be decimal or group thousands; give <data.decimal=point> or <data.decimal=comma>",
                found(row)
            );
        }
        if let Some(row) = self.values.iter().position(|value| value.is_infinite()) {
            bail!("{}, which is not finite", found(row));
        }
        Ok(self.values)
    }
}

/// The mark that was seen, if just one was.
fn sole_mark(seen: [bool; 2]) -> Option<Decimal> {
    match seen {
        [true, false] => Some(Decimal::Point),
        [false, true] => Some(Decimal::Comma),
        _ => None,
    }
}

/// Reads `columns`, and tells their decimal mark if they show one.
pub fn read(table: &Table, columns: &[usize]) -> Result<(Vec<ParsedColumn>, Option<Decimal>)> {
    let together = columns_per_task(table.rows());
    let parsed_columns: Vec<_> = columns
        .par_iter()
        .with_min_len(together)
        .map(|&column| ParsedColumn::of(table, column).spilled_if_large(table))
        .collect::<Result<_>>()?;
    // Only columns that are all numbers count as evidence.
    let numeric = || parsed_columns.iter().filter(|parsed| parsed.texts == 0);
    let seen = [Decimal::Point, Decimal::Comma]
        .map(|mark| numeric().any(|parsed| parsed.evidence[mark as usize].is_some()));
    let (decimal, usual) = match table.convention {
        DecimalConvention::Fixed(decimal) => (Some(decimal), decimal),
        DecimalConvention::Usually(usual) => (sole_mark(seen), usual),
        DecimalConvention::AsFitted(fitted) => (sole_mark(seen).or(Some(fitted)), fitted),
    };
    let marked = seen.contains(&true) || numeric().any(|parsed| parsed.undecided.contains(&true));
    let shown = marked.then(|| sole_mark(seen).or(decimal).unwrap_or(usual));
    let unsettled = parsed_columns.into_par_iter().zip(columns).with_min_len(together);
    let settled = unsettled.map(|(mut parsed, &column)| {
        parsed.settle(&table.columns[column], decimal, usual);
        parsed.spilled_if_large(table)
    });
    Ok((settled.collect::<Result<_>>()?, shown))
}
