//! Parquet files with flat columns.

use super::{Cells, Table, Texts};
use crate::data::rows::check_features;
use crate::{files, text};
use anyhow::{Context, Result};
use parquet::basic::{LogicalType, Type};
use parquet::file::metadata::FileMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

pub fn read_parquet(bytes: Vec<u8>) -> Result<Table> {
    let reader =
        SerializedFileReader::new(bytes::Bytes::from(bytes)).context("truncated or damaged")?;
    let metadata = reader.metadata().file_metadata();
    let (fields, nested): (Vec<_>, Vec<_>) =
        metadata.schema().get_fields().iter().cloned().partition(|it| it.is_primitive());
    check_features(fields.len())?;
    files::check_size((metadata.num_rows() as u64).saturating_mul(8 * fields.len() as u64))?;
    // Whole numbers stay text, so that a long id keeps every digit.
    let empty = |kind| match kind {
        Type::FLOAT | Type::DOUBLE => Cells::Numbers(Vec::new()),
        _ => Cells::Text(Texts::default()),
    };
    let mut columns: Vec<_> = fields.iter().map(|field| empty(field.get_physical_type())).collect();
    let flat = parquet::schema::types::Type::group_type_builder(metadata.schema().name())
        .with_fields(fields.clone());
    for row in reader.get_row_iter(Some(flat.build()?))? {
        let row = row.context("damaged")?;
        for ((column, (_, cell)), field) in
            columns.iter_mut().zip(row.get_column_iter()).zip(&fields)
        {
            // The library gives a timestamp in nanoseconds as a plain number.
            let is_time = || {
                matches!(field.get_basic_info().logical_type_ref(), Some(LogicalType::Timestamp(_)))
            };
            match (column, cell) {
                (Cells::Numbers(values), Field::Double(value)) => values.push(*value),
                (Cells::Numbers(values), Field::Float(value)) => values.push((*value).into()),
                (Cells::Numbers(values), _) => values.push(f64::NAN),
                (Cells::Text(texts), Field::Null) => texts.push(""),
                (Cells::Text(texts), Field::Str(text)) => texts.push(text),
                (Cells::Text(texts), Field::Long(nanos)) if is_time() => {
                    texts.push(&Field::TimestampMicros(nanos / 1000).to_string())
                }
                (Cells::Text(texts), other) => texts.push(&other.to_string()),
            }
        }
    }
    let lists = text::listed(nested.iter().map(|field| field.name()));
    let warning =
        format!("left out {lists}, whose cells are lists or records; give each value a column");
    anyhow::ensure!(!fields.is_empty(), warning);
    let mut table =
        Table::new(fields.iter().map(|field| field.name().to_owned()).collect(), columns)?;
    table.index = pandas_index(metadata).unwrap_or_default();
    table.warnings.extend((!nested.is_empty()).then_some(warning));
    Ok(table)
}

/// The columns that were a DataFrame's index.
fn pandas_index(metadata: &FileMetaData) -> Option<Vec<String>> {
    let entry = metadata.key_value_metadata()?.iter().find(|entry| entry.key == "pandas")?;
    let description: serde_json::Value = serde_json::from_str(entry.value.as_ref()?).ok()?;
    Some(
        description["index_columns"]
            .as_array()?
            .iter()
            .filter_map(|name| Some(name.as_str()?.to_owned()))
            .collect(),
    )
}
