//! Columns of single values as numbers, or as the text that a CSV file would hold.

use super::chunks::{cast, formatted, row_count};
use super::pandas;
use crate::data::table::{Cells, Kind, Texts};
use crate::kernels::on_huge_pages;
use crate::util::store::Store;
use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type, IntervalMonthDayNanoType};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_buffer::IntervalMonthDayNano;
use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};
use bytemuck::Pod;

/// From here on, an f64 no longer holds every whole number.
const FIRST_INEXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
const SECONDS_A_DAY: i64 = 86_400;

pub fn convert(field: &Field, chunks: &[ArrayRef]) -> Result<(Cells, Kind)> {
    use DataType::*;
    let cells = match field.data_type() {
        Int64 if field.extension_type_name() == Some("pandas.period") => {
            return pandas::periods(field, chunks);
        }
        Duration(unit) => return durations(chunks, *unit),
        Interval(_) => return intervals(chunks),
        Boolean => Cells::Booleans(floats::<Float32Type>(chunks, f32::NAN)?),
        Null | Int8 | UInt8 | Int16 | UInt16 | Float16 | Float32 => {
            Cells::Singles(floats::<Float32Type>(chunks, f32::NAN)?)
        }
        Int32 | UInt32 | Float64 => Cells::Numbers(floats::<Float64Type>(chunks, f64::NAN)?),
        Int64 | UInt64 => long_integers(chunks)?,
        Utf8 | LargeUtf8 | Utf8View => Cells::Text(strings(chunks)),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            let are_uuids = field.extension_type_name() == Some("arrow.uuid");
            Cells::Text(binaries(chunks, are_uuids)?)
        }
        Timestamp(unit, zone) => Cells::Text(timestamps(chunks, *unit, zone.is_some())?),
        Date64 => Cells::Text(formatted(&cast(chunks, &Date32)?, |_| {})?),
        // Dates, times of day, and decimals, whose text keeps every digit of an id.
        _ => Cells::Text(formatted(chunks, |_| {})?),
    };
    Ok((cells, Kind::Plain))
}

/// The values as floats of type `T`, with `nan` for each null.
fn floats<T>(chunks: &[ArrayRef], nan: T::Native) -> Result<Store<'static, T::Native>>
where
    T: ArrowPrimitiveType<Native: Pod>,
{
    if let [only] = chunks
        && only.logical_null_count() == 0
    {
        let shared = |array: &ArrayRef| array.as_primitive::<T>().values().inner().clone();
        return Ok(Store::Shared(match *only.data_type() == T::DATA_TYPE {
            true => shared(only),
            false => shared(&cast(chunks, &T::DATA_TYPE)?[0]),
        }));
    }
    let mut values = on_huge_pages(Vec::with_capacity(row_count(chunks)));
    for chunk in cast(chunks, &T::DATA_TYPE)? {
        let first = values.len();
        values.extend_from_slice(chunk.as_primitive::<T>().values());
        if let Some(validity) = chunk.nulls() {
            let nulls = !validity.inner();
            nulls.set_indices().for_each(|row| values[first + row] = nan);
        }
    }
    Ok(Store::Shared(values.into()))
}

/// Numbers, unless one is too long for a float. Those are ids, and as text they keep every digit.
fn long_integers(chunks: &[ArrayRef]) -> Result<Cells> {
    let values = floats::<Float64Type>(chunks, f64::NAN)?;
    if values.iter().any(|value| value.abs() >= FIRST_INEXACT) {
        return Ok(Cells::Text(formatted(chunks, |_| {})?));
    }
    Ok(Cells::Numbers(values))
}

fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// In seconds, since each library and each version of pandas counts in a unit of its own.
fn durations(chunks: &[ArrayRef], unit: TimeUnit) -> Result<(Cells, Kind)> {
    let ticks_per_second = ticks_per_second(unit);
    let ticks = floats::<Float64Type>(&cast(chunks, &DataType::Int64)?, f64::NAN)?;
    let seconds = ticks.iter().map(|ticks| ticks / ticks_per_second as f64).collect();
    Ok((Cells::Numbers(seconds), Kind::Duration { ticks_per_second }))
}

/// In seconds, with a month of 30 days, as in DuckDB and PostgreSQL.
fn intervals(chunks: &[ArrayRef]) -> Result<(Cells, Kind)> {
    let in_seconds = |interval: IntervalMonthDayNano| {
        let days = 30 * i64::from(interval.months) + i64::from(interval.days);
        (days * SECONDS_A_DAY) as f64 + interval.nanoseconds as f64 / 1e9
    };
    let chunks = cast(chunks, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let cells = chunks.iter().flat_map(|chunk| chunk.as_primitive::<IntervalMonthDayNanoType>());
    let seconds = cells.map(|cell| cell.map_or(f64::NAN, in_seconds)).collect();
    Ok((Cells::Numbers(seconds), Kind::Duration { ticks_per_second: 1 }))
}

fn strings(chunks: &[ArrayRef]) -> Texts {
    let mut texts = Texts::default();
    for chunk in chunks {
        let push = |cell: Option<&str>| texts.push(cell.unwrap_or(""));
        match chunk.data_type() {
            DataType::Utf8 => chunk.as_string::<i32>().iter().for_each(push),
            DataType::LargeUtf8 => chunk.as_string::<i64>().iter().for_each(push),
            _ => chunk.as_string_view().iter().for_each(push),
        }
    }
    texts
}

/// In hexadecimal, unless the bytes are text: Impala and older Spark store their strings so.
fn binaries(chunks: &[ArrayRef], are_uuids: bool) -> Result<Texts> {
    let spell = |bytes: &[u8]| match str::from_utf8(bytes) {
        _ if are_uuids && bytes.len() == 16 => {
            [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
        }
        Ok(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => hex::encode(bytes),
    };
    let chunks = cast(chunks, &DataType::LargeBinary)?;
    let cells = chunks.iter().flat_map(|chunk| chunk.as_binary::<i64>());
    Ok(cells.map(|cell| cell.map(spell).unwrap_or_default()).collect())
}

/// As pandas writes them: with an offset only if they have a zone, and as dates if all are
/// midnights.
fn timestamps(chunks: &[ArrayRef], unit: TimeUnit, has_zone: bool) -> Result<Texts> {
    let ticks_per_day = SECONDS_A_DAY * ticks_per_second(unit);
    let ticks = cast(chunks, &DataType::Int64)?;
    let mut ticks = ticks.iter().flat_map(|chunk| chunk.as_primitive::<Int64Type>()).flatten();
    let are_dates = !has_zone && ticks.all(|ticks| ticks % ticks_per_day == 0);
    formatted(chunks, |text| {
        let Some(separator) = text.find('T') else { return };
        text.replace_range(separator..=separator, " ");
        if are_dates {
            text.truncate(separator);
        } else if text.ends_with('Z') {
            text.replace_range(text.len() - 1.., "+00:00");
        }
    })
}
