//! Whether rows are fit for use, and whether they are like those that a model was fitted on.

use super::real::MAX_MAGNITUDE;
use super::{Dataset, Mask, Missing, Schema};
use crate::util::text;
use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

/// Rows that are compared with the fitted ranges.
const SAMPLE: usize = 256;

impl Dataset<'_> {
    /// Refuses infinite cells, and missing ones unless they are to be filled. True if any is
    /// missing.
    pub fn check_cells(&self, missing: Missing) -> Result<bool> {
        let rows = (0..self.rows.count())
            .into_par_iter()
            .with_min_len((1 << 17) / self.rows.columns() + 1);
        let doubtful: Vec<_> = rows.filter(|&row| !self.rows.is_complete(row)).collect();
        doubtful.iter().try_for_each(|&row| self.check_row(row, missing))?;
        Ok(missing == Missing::Fill && !doubtful.is_empty())
    }

    pub(crate) fn check_row(&self, row: usize, missing: Missing) -> Result<()> {
        for column in 0..self.rows.columns() {
            let cell = self.rows.cell(row, column);
            let fault = match cell {
                // A cell that the mask hides is always filled.
                _ if cell.is_nan() && !self.rows.stored_cell(row, column).is_nan() => continue,
                _ if cell.is_infinite() => format!("{cell}, which is not finite"),
                _ if cell.abs() > MAX_MAGNITUDE => format!("{cell:e}, beyond the limit of ±1e30"),
                _ if cell.is_nan() && missing == Missing::Refuse => {
                    "NaN or empty; a model fitted with <data.missing=fill> takes such cells".into()
                }
                _ => continue,
            };
            bail!("{}: {} is {fault}", self.name, self.locate(row, column));
        }
        Ok(())
    }

    /// Makes these the rows of a model that was fitted on `fitted`. They must have its shape, or
    /// the same number of cells in a flat row.
    pub fn conform(mut self, fitted: &Schema) -> Result<Self> {
        let sides =
            |schema: &Schema| schema.shape.iter().copied().filter(|&n| n != 1).collect::<Vec<_>>();
        let given = sides(&self.schema);
        let expected = sides(fitted);
        ensure!(
            self.schema.width() == fitted.width()
                && (given == expected || given.len() < 2 || expected.len() < 2),
            "{}: its rows have the shape {}, and the model takes {}",
            self.name,
            text::shape(&self.schema.shape),
            text::shape(&fitted.shape)
        );
        self.rows = self.rows.with_levels(fitted.levels())?;
        self.schema.columns.clone_from(&fitted.columns);
        self.rows = self.rows.with_mask(Mask::of_sentinels(fitted));
        if !fitted.ranges.is_empty() {
            self.warn_of_changed_units(fitted);
        }
        Ok(self)
    }

    /// Warns of each column, or of a whole array, whose values lie far outside the fitted range or
    /// are over 50 times smaller.
    fn warn_of_changed_units(&mut self, fitted: &Schema) {
        let count = self.rows.count();
        let width = self.rows.columns();
        let is_array = fitted.columns.is_empty();
        let sample: Vec<_> = (0..count).step_by(count.div_ceil(SAMPLE)).collect();
        let [lows, highs] = self.rows.ends(&sample);
        for (index, (&[low, high], span)) in
            fitted.ranges.iter().zip(fitted.unit_spans()).enumerate()
        {
            let least = lows[span.clone()].iter().copied().fold(f64::INFINITY, f64::min);
            let most = highs[span].iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let margin = 2.0 * (high - low).max(1e-3 * high.abs());
            let is_far = |cell: f64| cell < low - margin || cell > high + margin;
            let size = |a: f64, b: f64| a.abs().max(b.abs());
            let is_small = size(least, most) < size(low, high) / 50.0;
            if !fitted.vocabulary(index).is_empty() || !(is_small || is_far(least) || is_far(most))
            {
                continue;
            }
            let mut non_zero = 0;
            let mut far_cells = 0;
            for &row in &sample {
                for column in if is_array { 0..width } else { index..index + 1 } {
                    let cell = self.rows.cell(row, column);
                    non_zero += usize::from(cell != 0.0 && !cell.is_nan());
                    far_cells += usize::from(is_far(cell));
                }
            }
            let enough_to_tell = if is_array { 8 } else { 30 };
            if (is_small && non_zero >= enough_to_tell)
                || (far_cells > 0 && far_cells * 2 >= non_zero)
            {
                let [least, most, low, high] = [least, most, low, high].map(text::figure);
                let subject = if is_array {
                    "it".into()
                } else {
                    format!("column {}", text::quoted(&fitted.name(index)))
                };
                self.warnings.push(format!(
                    "{subject} has values from {least} to {most}, and the model was fitted on {low} to {high}; has the unit changed?"
                ));
            }
        }
    }
}
