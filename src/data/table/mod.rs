//! Tables: CSV, workbooks, Parquet and frames, as people really save them.
//!
//! A format's reader gives a [`Table`] of cells. `header` and `layout` find its body, `cell` and
//! `numbers` read the cells, and `roles` (for a fit) or `matching` (for a model) make a data set.

#[cfg(feature = "parquet")]
mod arrow;
mod assembly;
mod categories;
mod cell;
mod cells;
mod columns;
mod delimited;
mod empty_rows;
mod header;
mod joining;
mod layout;
mod matching;
pub(super) mod names;
mod numbers;
#[cfg(feature = "parquet")]
mod parquet;
mod roles;
mod symbols;
mod texts;
#[cfg(feature = "workbooks")]
mod workbook;

pub(super) use columns::{LINE_ID, NoRows};
pub use columns::{SMALL_TABLE, Table};
pub(super) use delimited::{read_delimited, read_lines};
pub(super) use header::{HeaderHints, columns_named_in};
pub(super) use joining::TableJoiner;
pub(super) use names::fold;
#[cfg(feature = "parquet")]
pub(super) use parquet::read_parquet;
pub use texts::Texts;
#[cfg(feature = "workbooks")]
pub(super) use workbook::read_workbook;

use super::{DataSettings, Dataset, Schema};
use anyhow::Result;
use cells::{Cells, Kind};
use columns::{columns_per_task, is_large, without_places};

impl Table {
    /// Infers each column's role or, for a model that was `fitted`, finds the model's columns.
    pub fn into_dataset(
        mut self,
        settings: &DataSettings,
        fitted: Option<&Schema>,
    ) -> Result<Dataset<'static>> {
        self.markers = fitted.map_or(Vec::new(), |fitted| fitted.markers.clone());
        self.markers.extend(settings.markers().iter().map(|marker| fold(marker)));
        match fitted {
            None => roles::infer(self, settings),
            Some(fitted) => matching::find(self, settings, fitted),
        }
    }
}

#[cfg(not(feature = "parquet"))]
pub(super) fn read_parquet(_bytes: crate::util::store::Store<'static, u8>) -> Result<Table> {
    Err(super::missing_feature("reading Parquet", "parquet"))
}

#[cfg(not(feature = "workbooks"))]
pub(super) fn read_workbook(
    _bytes: &[u8],
    _settings: &DataSettings,
    _fitted: Option<&Schema>,
) -> Result<Table> {
    Err(super::missing_feature("reading a workbook", "workbooks"))
}
