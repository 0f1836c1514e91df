//! Typed columns as a table. Parquet files and the frames of pandas, polars and pyarrow all come
//! this way, so that one frame gives one result however it arrives.

mod chunks;
mod pandas;
mod scalars;
mod vectors;

pub(super) use chunks::ConvertedColumn;

use super::{Kind, NoRows, Table, columns_per_task};
use crate::data::rows::check_features;
use crate::util::text::{listed, quoted};
use crate::util::unwind;
use anyhow::{Context, Result, ensure};
use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, Schema};
use chunks::{cast, row_count};
use rayon::prelude::*;

impl Table {
    /// A frame that lies in memory. `columns` holds the chunks of each field of `schema`. Floats
    /// with no nulls are read where they lie.
    pub fn from_arrow(schema: &Schema, columns: &[Vec<ArrayRef>]) -> Result<Self> {
        let rows = columns.first().map_or(0, |chunks| row_count(chunks));
        let converted = columns
            .par_iter()
            .zip(&schema.fields()[..])
            .with_min_len(columns_per_task(rows))
            .map(|(chunks, field)| convert(field, chunks))
            .collect::<Result<_>>()?;
        let table = assemble(schema, rows, converted)?;
        Ok(Self { stays_in_memory: true, ..table })
    }
}

/// False for records and for lists of other things than numbers, which need not even be decoded.
pub(super) fn may_fit_a_table(data_type: &DataType) -> bool {
    !data_type.is_nested() || vectors::is_list_of_numbers(data_type)
}

/// The table's columns for one typed column: one as a rule, several for vectors, and none for a
/// type that a table cannot hold.
pub(super) fn convert(field: &Field, chunks: &[ArrayRef]) -> Result<Vec<ConvertedColumn>> {
    if !may_fit_a_table(field.data_type()) {
        return Ok(Vec::new());
    }
    unwind::in_decoder(|| convert_by_type(field, chunks))
        .with_context(|| format!("column {}", quoted(field.name())))
}

fn convert_by_type(field: &Field, chunks: &[ArrayRef]) -> Result<Vec<ConvertedColumn>> {
    let decoded = |values: &DataType| {
        let field = field.clone().with_data_type(values.clone());
        convert_by_type(&field, &cast(chunks, values)?)
    };
    match field.data_type() {
        DataType::Dictionary(_, values) => {
            let as_category = |column| ConvertedColumn { kind: Kind::Category, ..column };
            Ok(decoded(values)?.into_iter().map(as_category).collect())
        }
        DataType::RunEndEncoded(_, values) => decoded(values.data_type()),
        other => {
            if let Some(item) = vectors::item_of(other) {
                return vectors::convert(field.name(), item, chunks, convert_by_type);
            }
            let (cells, kind) = scalars::convert(field, chunks)?;
            Ok(vec![ConvertedColumn { name: field.name().clone(), cells, kind }])
        }
    }
}

/// `converted` holds what [`convert`] gave for each field of `schema`.
pub(super) fn assemble(
    schema: &Schema,
    rows: usize,
    converted: Vec<Vec<ConvertedColumn>>,
) -> Result<Table> {
    ensure!(!schema.fields().is_empty(), "the table has no columns");
    ensure!(rows > 0, NoRows("the table has no rows of data".into()));
    let fields = schema.fields().iter().zip(&converted);
    let left_out = fields.filter(|(_, columns)| columns.is_empty()).map(|(field, _)| field.name());
    let left_out: Vec<_> = left_out.collect();
    let warning = (!left_out.is_empty()).then(|| {
        format!(
            "left out {}, whose cells are records, or lists but not of equally many numbers; give each value a column",
            listed(left_out)
        )
    });

    let mut columns: Vec<_> = converted.into_iter().flatten().collect();
    ensure!(!columns.is_empty(), warning.unwrap_or_default());
    check_features(columns.len())?;
    pandas::restore(schema, rows, &mut columns);

    let (names, (cells, kinds)): (Vec<_>, (Vec<_>, Vec<_>)) =
        columns.into_iter().map(|column| (column.name, (column.cells, column.kind))).collect();
    let table = Table::new(names, cells)?;
    Ok(Table { kinds, warnings: Vec::from_iter(warning), ..table })
}
