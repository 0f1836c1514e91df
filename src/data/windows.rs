//! Rows that are overlapping windows over a series of steps.

use super::groups::Partition;
use super::{DataSettings, Dataset, Mask, Note, Passenger, Precision, Rows, Schema, Values};
use crate::util::auto::Auto;
use crate::util::text::{self, counted, require};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const USUAL_WINDOW: usize = 32;

/// How a file becomes windows, whose shape is `[steps, features]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Framing {
    /// Each row of a table or an array is a step, and its window ends with it. The first rows,
    /// which have too short a past, share the first whole window.
    Series {
        step: Box<Schema>,
        /// The id that tells several series in one file apart. No window spans two of them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        group: Option<String>,
    },
    /// Each frame is in the middle of its window.
    Speech { sample_rate: Option<u32>, deltas: bool },
}

impl Schema {
    /// Of the rows of a file: that of one step for a series, and otherwise this.
    pub fn of_file(&self) -> &Self {
        match &self.framing {
            Some(Framing::Series { step, .. }) => step,
            Some(Framing::Speech { .. }) | None => self,
        }
    }

    pub(super) fn of_file_mut(&mut self) -> &mut Self {
        match self.framing {
            Some(Framing::Series { ref mut step, .. }) => step,
            Some(Framing::Speech { .. }) | None => self,
        }
    }
}

impl<'a> Dataset<'a> {
    /// Row `i` is the cells from `starts[i]` on.
    pub(super) fn of_windows(
        values: Values<'a>,
        starts: Vec<usize>,
        schema: Schema,
    ) -> Result<Self> {
        Ok(Self::of_rows(Rows::overlapping(values, starts, schema.width())?, schema))
    }

    /// Makes rows that have just been read those of a fit or, if there is one, of a `fitted` model.
    pub fn prepared(self, settings: &DataSettings, fitted: Option<&Schema>) -> Result<Self> {
        let Some(fitted) = fitted else {
            return match settings.window.filter(|_| self.schema.framing.is_none()) {
                Some(Auto::Is(length)) => self.windowed(length, settings, None),
                Some(Auto::Auto) if !self.schema.columns.is_empty() || self.schema.width() == 1 => {
                    let length = USUAL_WINDOW.min(self.rows.count().div_ceil(20));
                    self.windowed(length, settings, None)
                }
                Some(Auto::Auto) | None => Ok(self),
            };
        };
        if let Some(Auto::Is(length)) = settings.window {
            let own = fitted.framing.as_ref().map(|_| fitted.shape[0]);
            require!(
                own == Some(length),
                "the model takes {}; leave out <data.window>",
                own.map_or("no windows".into(), |own| format!("windows of {own}"))
            );
        }
        let are_windows = self.schema.columns.is_empty() && self.schema.width() == fitted.width();
        let mut data = match &fitted.framing {
            Some(Framing::Series { step, group }) if !are_windows => {
                self.conform(step)?.windowed(fitted.shape[0], settings, group.as_deref())?
            }
            _ => self.conform(fitted)?,
        };
        let told = settings.told_sentinels(fitted.of_file());
        data.rows = data.rows.with_mask(Mask::of_sentinels(fitted).with(fitted, &told, &[]));
        Ok(data)
    }

    /// The rows of the file: for windows over a series each row's own step, and else the rows.
    pub(super) fn steps(&self) -> Rows<'_> {
        match &self.schema.framing {
            Some(Framing::Series { step, .. }) if self.rows.has_steps() => {
                self.rows.steps(step.width())
            }
            _ => self.rows.borrowed(),
        }
    }

    /// `row 3, column "age"` of the file, for a cell of a row that may be a window.
    pub(super) fn locate(&self, row: usize, column: usize) -> String {
        if !self.rows.has_steps() {
            return self.schema.locate(row, column);
        }
        let steps = self.steps();
        let width = steps.columns();
        let start = self.rows.start(row) + column / width * width;
        let owner = (0..steps.count()).find(|&other| steps.start(other) == start);
        self.schema.of_file().locate(owner.unwrap_or(row), column % width)
    }

    /// The column that tells the series in a file apart: as the settings say, as a model was `fitted`,
    /// or as the rows show.
    fn series_column(
        &self,
        length: usize,
        settings: &DataSettings,
        fitted: Option<&str>,
    ) -> Result<Option<&Passenger>> {
        let inferred = || (settings.group == Auto::Auto).then(|| self.series_id(length)).flatten();
        let told = self.named_groups(settings)?;
        Ok(told.or_else(|| self.passenger_named(fitted?)).or_else(inferred))
    }

    fn windowed(
        self,
        length: usize,
        settings: &DataSettings,
        fitted_group: Option<&str>,
    ) -> Result<Self> {
        let count = self.rows.count();
        let width = self.rows.columns();
        let categories = self.schema.columns.iter().filter(|column| !column.levels.is_empty());
        require!(
            !self.schema.has_categories(),
            "{}: a window holds only numbers; <data.drop={}>, or give <data.group> for one that names the series",
            self.name,
            text::listed(categories.map(|column| &column.name))
        );
        ensure!(
            count >= length,
            "{}: its {} are too few for a window of {length}",
            self.name,
            counted(count, "row")
        );
        let column = self.series_column(length, settings, fitted_group)?;
        let group = column.map(|column| column.name.clone());
        let series = column
            .map_or_else(|| vec![self.rows.all()], |it| Partition::by_text(&it.cells).members());

        // The steps are stored series by series. One that is shorter than a window is padded in front
        // with its first step.
        let mut stored = Vec::with_capacity(count);
        let mut starts = vec![0; count];
        let mut own_steps = vec![0; count];
        for rows in &series {
            let first = stored.len();
            stored.extend(std::iter::repeat_n(rows[0], length.saturating_sub(rows.len())));
            for &row in rows {
                own_steps[row] = stored.len() * width;
                stored.push(row);
                starts[row] = stored.len().saturating_sub(length).max(first) * width;
            }
        }
        crate::util::files::check_size((stored.len() - count) as u64 * 8 * width as u64)?;
        let is_in_place = stored.iter().copied().eq(0..count);
        let steps = if is_in_place { self.rows } else { self.rows.select(&stored)? };

        let mut notes = self.notes;
        let finding = format!("{length} rows that end at each; the first {length} share one");
        notes.push(Note::new("window", finding, "--window N"));
        if let Some(name) = group.as_ref().filter(|_| series.len() > 1) {
            let finding = format!("{}, by {}", series.len(), text::quoted(name));
            notes.push(Note::new("series", finding, "--group COLUMN|none"));
        }
        let shape = Schema::of_array(vec![length, width], self.schema.precision);
        let schema = Schema {
            ids: self.schema.ids.clone(),
            label: self.schema.label.clone(),
            framing: Some(Framing::Series { step: self.schema.into(), group }),
            ..shape
        };
        let Self { rows, schema, .. } = Self::of_windows(steps.into_values()?, starts, schema)?;
        Ok(Self { rows: rows.with_own_steps(own_steps), schema, notes, ..self })
    }

    /// For a series, what `rebuild` makes of its windows, as steps again: each is the mean over the
    /// windows that hold it. `rebuild` gives the cells of some rows. `None` for other data.
    pub fn merge_windows(
        &self,
        rebuild: impl Fn(&[usize]) -> Result<Vec<f64>>,
    ) -> Result<Option<Dataset<'static>>> {
        let Some(Framing::Series { step, .. }) = &self.schema.framing else { return Ok(None) };
        let steps = self.steps();
        let size = self.rows.columns();
        // The first rows of a series share a window, which counts once.
        let mut whole = self.rows.all();
        whole.sort_by_key(|&row| self.rows.start(row));
        whole.dedup_by_key(|row| self.rows.start(*row));
        let stored = whole.last().map_or(0, |&row| self.rows.start(row) + size);
        let mut sums = vec![0.0; stored];
        let mut holders = vec![0_u32; stored / step.width()];
        for rows in whole.chunks((1 << 22) / size + 1) {
            for (&row, window) in rows.iter().zip(rebuild(rows)?.chunks(size)) {
                let start = self.rows.start(row);
                sums[start..].iter_mut().zip(window).for_each(|(sum, cell)| *sum += cell);
                let own = &mut holders[start / step.width()..][..self.schema.shape[0]];
                own.iter_mut().for_each(|holders| *holders += 1);
            }
        }
        let cells = (0..steps.count()).flat_map(|row| (steps.start(row)..).take(step.width()));
        let means = cells.map(|cell| sums[cell] / f64::from(holders[cell / step.width()]));
        let values = match step.precision {
            Precision::Float32 => Values::F32(means.map(|mean| mean as f32).collect()),
            Precision::Float64 => Values::F64(means.collect()),
        };
        self.derive(values, (**step).clone()).map(Some)
    }
}
