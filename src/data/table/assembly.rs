//! Makes a data set of a table whose columns have their roles.

use super::cell::{self, Cell};
use super::columns::{LINE_ID, Table, columns_per_task};
use super::{Kind, names};
use crate::data::values::interleaved;
use crate::data::{Column, Dataset, MetadataColumn, Precision, Real, Values, collect_in_chunks};
use crate::util::store::Store;
use anyhow::{Result, ensure};
use rayon::prelude::*;

impl Table {
    /// Makes the data set. `features` holds each column's description and its values.
    pub(super) fn assemble(
        self,
        features: Vec<(Column, Values<'static>)>,
        ids: &[usize],
        label: Option<usize>,
    ) -> Result<Dataset<'static>> {
        ensure!(
            !features.is_empty(),
            "no column is left to fit on: all are ids, labels, text or empty"
        );
        let rows = self.rows();
        let width = features.len();
        let mut ids: Vec<_> = ids.iter().map(|&column| self.metadata_column(column)).collect();
        let labels = label.map(|column| self.metadata_column(column));
        let line_ids = self.has_lost_rows.then(|| self.line_ids());
        drop(self.columns);
        let (columns, values) = features.into_iter().unzip();
        let mut data = Dataset::new(as_rows(values, rows)?, &[rows, width])?;
        data.schema.precision = Precision::Float64;
        data.schema.columns = columns;
        data.schema.named = self.named;
        // A frame's index is not among the columns of an array or a file that has no header.
        let layout =
            self.names.into_iter().zip(self.kinds).filter(|(_, kind)| *kind != Kind::Index);
        data.schema.layout = layout.map(|(name, _)| name).collect();
        data.schema.markers = self.markers;
        data.schema.ids = ids.iter().map(|id| id.name.clone()).collect();
        data.schema.label = labels.as_ref().map(|labels| labels.name.clone());
        data.rows = data.rows.with_levels(data.schema.levels())?;
        let times = ids.iter().filter(|id| holds_times(id)).map(|id| id.name.clone()).collect();
        if let Some(cells) = line_ids {
            ids.retain(|id| id.name != LINE_ID);
            ids.push(MetadataColumn { name: LINE_ID.into(), cells });
        }
        Ok(Dataset { ids, labels, times, notes: self.notes, warnings: self.warnings, ..data })
    }
}

/// Whether an id holds dates or times, by its first cells or by its name.
fn holds_times(id: &MetadataColumn) -> bool {
    let first = id.cells.iter().take(20).map(cell::read).filter(|cell| *cell != Cell::Missing);
    let (dates, others): (Vec<_>, Vec<_>) = first.partition(|cell| *cell == Cell::Date);
    dates.len() > others.len() || (names::mentions_time(&id.name) && !names::is_key(&id.name))
}

/// Turns columns of so many `rows` into row-major values. They stay in 32 bits if all of them are.
fn as_rows(columns: Vec<Values<'static>>, rows: usize) -> Result<Values<'static>> {
    fn interleave<T: Real>(
        columns: &[Store<T>],
        rows: usize,
        may_spill: bool,
    ) -> Result<Store<'static, T>> {
        let width = columns.len();
        if !may_spill {
            return Ok(interleaved([rows, width], |column| &columns[column]).into());
        }
        collect_in_chunks(&Vec::from_iter(0..rows), width, may_spill, |chunk| {
            Ok(interleaved([chunk.len(), width], |column| &columns[column][chunk[0]..]))
        })
    }
    let may_spill = columns.iter().any(Values::is_mapped);
    let as_f32 = |column: &Values<'static>| match column {
        Values::F32(cells) => Some(cells.clone()),
        _ => None,
    };
    if let Some(singles) = columns.iter().map(as_f32).collect::<Option<Vec<_>>>() {
        return interleave(&singles, rows, may_spill).map(Values::F32);
    }
    let widen = |column: Values<'static>| {
        let mut cells = column.into_doubles();
        if may_spill && !cells.is_mapped() {
            Store::spill([&mut cells])?;
        }
        Ok(cells)
    };
    let doubles = columns.into_par_iter().with_min_len(columns_per_task(rows)).map(widen);
    interleave(&doubles.collect::<Result<Vec<_>>>()?, rows, may_spill).map(Values::F64)
}
