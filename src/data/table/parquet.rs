//! Parquet files as typed columns, a few at a time, so that a file may be larger than the memory.

use super::arrow::{self, ConvertedColumn};
use super::{Cells, Table, is_large};
use crate::data::rows::check_features;
use crate::util::files;
use crate::util::store::Store;
use crate::util::unwind;
use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{IntervalDayTimeType, IntervalYearMonthType};
use arrow_array::{ArrayRef, IntervalMonthDayNanoArray};
use arrow_buffer::IntervalMonthDayNano;
use arrow_schema::{DataType, IntervalUnit, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use rayon::prelude::*;
use std::sync::Arc;

/// Cells that are decoded at once. Each reader looks at the whole schema, so the short columns of a
/// wide file share one.
const BATCH: usize = 1 << 16;

#[derive(Clone)]
struct File {
    bytes: Bytes,
    metadata: ArrowReaderMetadata,
}

pub fn read_parquet(bytes: Store<'static, u8>) -> Result<Table> {
    let bytes = Bytes::from_owner(bytes);
    let load = || Ok(ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new())?);
    let metadata = unwind::in_decoder(load).context("truncated or damaged")?;
    let schema = metadata.schema().clone();
    let fields = schema.fields();
    let rows =
        usize::try_from(metadata.metadata().file_metadata().num_rows()).context("damaged")?;
    check_features(fields.len())?;
    files::check_size((rows as u64).saturating_mul(8 * fields.len() as u64))?;

    // The library cannot pack every type into a dictionary, and we would only unpack it again.
    let file = File { bytes, metadata }.retyped(|data_type| match data_type {
        DataType::Dictionary(_, values) => Some(DataType::clone(values)),
        _ => None,
    })?;
    let convert = |places: &[usize]| {
        let mut converted = Vec::new();
        for (&field, chunks) in places.iter().zip(file.decode(places, rows)?) {
            let chunks = match fields[field].data_type() {
                DataType::Interval(IntervalUnit::DayTime) => {
                    file.with_months(field, &chunks, rows)?
                }
                _ => chunks,
            };
            let mut columns = arrow::convert(&fields[field], &chunks)?;
            if is_large(rows, fields.len() - 1 + columns.len()) {
                Cells::spill(columns.iter_mut().map(|column| &mut column.cells))?;
            }
            converted.push((field, columns));
        }
        Ok(converted)
    };
    let wanted =
        (0..fields.len()).filter(|&field| arrow::may_fit_a_table(fields[field].data_type()));
    let wanted: Vec<_> = wanted.collect();
    let together = BATCH / rows.max(1) + 1;
    let groups: Vec<_> = wanted.par_chunks(together).map(convert).collect::<Result<_>>()?;
    let mut converted: Vec<Vec<ConvertedColumn>> = fields.iter().map(|_| Vec::new()).collect();
    for (field, columns) in groups.into_iter().flatten() {
        converted[field] = columns;
    }
    arrow::assemble(&schema, rows, converted)
}

impl File {
    /// The same file, whose columns are decoded as the type that `replacement` gives, if any.
    fn retyped(&self, replacement: impl Fn(&DataType) -> Option<DataType>) -> Result<Self> {
        let mut fields = self.metadata.schema().fields().to_vec();
        for field in &mut fields {
            if let Some(data_type) = replacement(field.data_type()) {
                Arc::make_mut(field).set_data_type(data_type);
            }
        }
        if fields[..] == self.metadata.schema().fields()[..] {
            return Ok(self.clone());
        }
        let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?;
        Ok(Self { bytes: self.bytes.clone(), metadata })
    }

    /// The chunks of each of these fields.
    fn decode(&self, places: &[usize], rows: usize) -> Result<Vec<Vec<ArrayRef>>> {
        let decode = || {
            let Self { bytes, metadata } = self.clone();
            let projection =
                ProjectionMask::roots(metadata.parquet_schema(), places.iter().copied());
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata)
                .with_projection(projection)
                .with_batch_size(BATCH)
                .build()?;
            let mut columns = vec![Vec::new(); places.len()];
            let mut found = 0;
            for batch in reader {
                let batch = batch?;
                found += batch.num_rows();
                ensure!(found <= rows, "it states {rows} rows, and has more");
                for (chunks, chunk) in columns.iter_mut().zip(batch.columns()) {
                    chunks.push(chunk.clone());
                }
            }
            ensure!(found == rows, "it states {rows} rows, and has {found}");
            Ok(columns)
        };
        unwind::in_decoder(decode).context("truncated or damaged")
    }

    /// Parquet's intervals have months, days and milliseconds. The library gives either the months
    /// or the rest, so the column is read a second time.
    fn with_months(&self, field: usize, rests: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let as_months = |data_type: &DataType| {
            let is_interval = matches!(data_type, DataType::Interval(_));
            is_interval.then_some(DataType::Interval(IntervalUnit::YearMonth))
        };
        let months = self.retyped(as_months)?.decode(&[field], rows)?;
        let months =
            months[0].iter().flat_map(|chunk| chunk.as_primitive::<IntervalYearMonthType>());
        let rests = rests.iter().flat_map(|chunk| chunk.as_primitive::<IntervalDayTimeType>());
        let whole = months.zip(rests).map(|(months, rest)| {
            let nanoseconds = 1_000_000 * i64::from(rest?.milliseconds);
            Some(IntervalMonthDayNano::new(months?, rest?.days, nanoseconds))
        });
        Ok(vec![Arc::new(whole.collect::<IntervalMonthDayNanoArray>())])
    }
}
