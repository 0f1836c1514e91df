//! Rows that are overlapping windows over a series of steps.

use super::groups::Partition;
use super::{
    DataSettings, Dataset, Mask, MetadataColumn, Note, Precision, Rows, Schema, Values, WindowKind,
};
use crate::util::auto::Auto;
use crate::util::text::{self, counted, require};
use anyhow::{Result, ensure};

/// The steps in a window if `auto` is asked for. A short series gets a twentieth of its length.
const USUAL_WINDOW: usize = 32;

impl<'a> Dataset<'a> {
    /// Row `i` is the cells from `starts[i]` on.
    pub(super) fn of_windows(
        values: Values<'a>,
        starts: Vec<usize>,
        schema: Schema,
    ) -> Result<Self> {
        Ok(Self::of_rows(Rows::overlapping(values, starts, schema.width())?, schema))
    }

    /// Cuts rows that have just been read into windows, if that is asked for. For a `fitted` model,
    /// it also checks their shape and hides the model's sentinels.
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
            let fitted_length = fitted.framing.as_ref().map(|_| fitted.shape[0]);
            require!(
                fitted_length == Some(length),
                "the model takes {}; leave out <data.window>",
                fitted_length.map_or("no windows".into(), |steps| format!("windows of {steps}"))
            );
        }
        let are_windows = self.schema.columns.is_empty() && self.schema.width() == fitted.width();
        let mut data = match &fitted.framing {
            Some(WindowKind::Series { step, group }) if !are_windows => {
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
            Some(WindowKind::Series { step, .. }) if self.rows.has_steps() => {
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

    /// The column that tells the series in a file apart: as the settings say, as a model was
    /// `fitted`, or as the rows show.
    fn series_column(
        &self,
        length: usize,
        settings: &DataSettings,
        fitted: Option<&str>,
    ) -> Result<Option<&MetadataColumn>> {
        let inferred = || (settings.group == Auto::Auto).then(|| self.series_id(length)).flatten();
        let told = self.named_groups(settings)?;
        Ok(told.or_else(|| self.metadata_column_named(fitted?)).or_else(inferred))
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
            .map_or_else(|| vec![self.rows.all()], |ids| Partition::by_text(&ids.cells).members());

        // The steps are stored series by series. One that is shorter than a window is padded in
        // front with its first step.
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
            framing: Some(WindowKind::Series { step: self.schema.into(), group }),
            ..shape
        };
        let Self { rows, schema, .. } = Self::of_windows(steps.into_values()?, starts, schema)?;
        Ok(Self { rows: rows.with_own_steps(own_steps), schema, notes, ..self })
    }

    /// Turns the reconstructed windows of a series back into steps, each the mean over the windows
    /// that hold it. `rebuild` gives the reconstruction of some rows. `None` for other data.
    pub fn merge_windows(
        &self,
        rebuild: impl Fn(&[usize]) -> Result<Vec<f64>>,
    ) -> Result<Option<Dataset<'static>>> {
        let Some(WindowKind::Series { step, .. }) = &self.schema.framing else { return Ok(None) };
        let steps = self.steps();
        let size = self.rows.columns();
        // The first rows of a series share a window, which counts once.
        let mut distinct = self.rows.all();
        distinct.sort_by_key(|&row| self.rows.start(row));
        distinct.dedup_by_key(|row| self.rows.start(*row));
        let stored = distinct.last().map_or(0, |&row| self.rows.start(row) + size);
        let mut sums = vec![0.0; stored];
        let mut window_counts = vec![0_u32; stored / step.width()];
        for rows in distinct.chunks((1 << 22) / size + 1) {
            for (&row, window) in rows.iter().zip(rebuild(rows)?.chunks(size)) {
                let start = self.rows.start(row);
                sums[start..].iter_mut().zip(window).for_each(|(sum, cell)| *sum += cell);
                let covered = &mut window_counts[start / step.width()..][..self.schema.shape[0]];
                covered.iter_mut().for_each(|count| *count += 1);
            }
        }
        let cells = (0..steps.count()).flat_map(|row| (steps.start(row)..).take(step.width()));
        let means = cells.map(|cell| sums[cell] / f64::from(window_counts[cell / step.width()]));
        let values = match step.precision {
            Precision::Float32 => Values::F32(means.map(|mean| mean as f32).collect()),
            Precision::Float64 => Values::F64(means.collect()),
        };
        self.derive(values, (**step).clone()).map(Some)
    }
}
