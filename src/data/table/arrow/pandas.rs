//! What pandas records beside the columns of a frame: its index, its categories and its periods.

use super::chunks::{ConvertedColumn, cast, formatted};
use crate::data::table::{Cells, Kind};
use anyhow::Result;
use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::{DataType, Field, Schema};
use serde::Deserialize;
use std::collections::HashSet;

#[derive(Deserialize)]
struct Description {
    index_columns: Vec<IndexLevel>,
    #[serde(default)]
    columns: Vec<ColumnDescription>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum IndexLevel {
    /// The name of the column that holds it.
    Stored(String),
    /// A `RangeIndex` is only described.
    Range { name: Option<String>, start: i64, stop: i64, step: i64 },
}

#[derive(Deserialize)]
struct ColumnDescription {
    field_name: Option<String>,
    pandas_type: String,
}

/// Marks the index and the categories among `columns`, and adds an index that is a named range.
pub fn restore(schema: &Schema, rows: usize, columns: &mut Vec<ConvertedColumn>) {
    let json = schema.metadata().get("pandas");
    let Some(description) = json.and_then(|json| serde_json::from_str::<Description>(json).ok())
    else {
        return;
    };
    let categories =
        description.columns.iter().filter(|column| column.pandas_type == "categorical");
    let categories: HashSet<_> =
        categories.filter_map(|column| column.field_name.as_ref()).collect();
    for column in columns.iter_mut().filter(|column| categories.contains(&column.name)) {
        column.kind = Kind::Category;
    }
    for level in description.index_columns {
        match level {
            IndexLevel::Stored(name) => {
                let stored = columns.iter_mut().filter(|column| column.name == name);
                stored.for_each(|column| column.kind = Kind::Index);
            }
            IndexLevel::Range { name: Some(name), start, stop, step } => {
                let [start, stop, step] = [start, stop, step].map(|bound| bound as f64);
                // A part of a frame keeps the description of the whole, which no longer fits it.
                let fits = ((stop - start) / step).ceil() == rows as f64;
                if fits && columns.iter().all(|column| column.name != name) {
                    let values = (0..rows).map(|row| start + step * row as f64).collect();
                    let cells = Cells::Numbers(values);
                    columns.push(ConvertedColumn { name, cells, kind: Kind::Index });
                }
            }
            IndexLevel::Range { name: None, .. } => {}
        }
    }
}

/// Periods are stored as counts from 1970. Years, quarters, months and days are spelled as pandas
/// does. The others stay counts, which date the rows and are no feature.
pub fn periods(field: &Field, chunks: &[ArrayRef]) -> Result<(Cells, Kind)> {
    let metadata: serde_json::Value =
        serde_json::from_str(field.extension_type_metadata().unwrap_or("{}"))?;
    let frequency = metadata["freq"].as_str().unwrap_or("");
    let spell: fn(i64) -> String = match frequency.split('-').next() {
        Some("Y" | "A") => |count| count.saturating_add(1970).to_string(),
        Some("Q") => |count| format!("{}Q{}", 1970 + count.div_euclid(4), count.rem_euclid(4) + 1),
        Some("M") => {
            |count| format!("{}-{:02}", 1970 + count.div_euclid(12), count.rem_euclid(12) + 1)
        }
        Some("D") => {
            let dates = cast(&cast(chunks, &DataType::Int32)?, &DataType::Date32)?;
            return Ok((Cells::Text(formatted(&dates, |_| {})?), Kind::Plain));
        }
        _ => return Ok((Cells::Text(formatted(chunks, |_| {})?), Kind::Index)),
    };
    let counts = chunks.iter().flat_map(|chunk| chunk.as_primitive::<Int64Type>());
    let texts = counts.map(|count| count.map(spell).unwrap_or_default()).collect();
    Ok((Cells::Text(texts), Kind::Plain))
}
