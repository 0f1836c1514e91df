//! Parquet files with flat columns.

use super::{Cells, Table, Texts};
use crate::data::rows::check_features;
use crate::{files, text};
use anyhow::{Context, Result, bail};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

pub fn read_parquet(bytes: Vec<u8>) -> Result<Table> {
    let reader =
        SerializedFileReader::new(bytes::Bytes::from(bytes)).context("truncated or damaged")?;
    let metadata = reader.metadata().file_metadata();
    let fields = metadata.schema().get_fields();
    check_features(fields.len())?;
    files::check_size((metadata.num_rows() as u64).saturating_mul(8 * fields.len() as u64))?;
    let mut columns = Vec::new();
    for field in fields {
        if !field.is_primitive() {
            bail!(
                "column {} holds lists or records; give each value a column of its own",
                text::quoted(field.name())
            );
        }
        use parquet::basic::Type::{DOUBLE, FLOAT};
        let is_float = matches!(field.get_physical_type(), FLOAT | DOUBLE);
        // Whole numbers stay text, so that a long id keeps every digit.
        columns.push(if is_float {
            Cells::Numbers(Vec::new())
        } else {
            Cells::Text(Texts::default())
        });
    }
    for row in reader.get_row_iter(None)? {
        for (column, (_, field)) in
            columns.iter_mut().zip(row.context("damaged")?.get_column_iter())
        {
            match (column, field) {
                (Cells::Numbers(values), Field::Double(value)) => values.push(*value),
                (Cells::Numbers(values), Field::Float(value)) => values.push((*value).into()),
                (Cells::Numbers(values), _) => values.push(f64::NAN),
                (Cells::Text(texts), Field::Null) => texts.push(""),
                (Cells::Text(texts), Field::Str(text)) => texts.push(text),
                (Cells::Text(texts), other) => texts.push(&other.to_string()),
            }
        }
    }
    Table::new(fields.iter().map(|field| field.name().to_owned()).collect(), columns)
}
