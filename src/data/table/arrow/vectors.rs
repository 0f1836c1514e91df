//! A column of lists of equally many numbers, as embeddings are stored, as a column for each place.

use super::chunks::{ConvertedColumn, cast, row_count};
use crate::data::rows::check_features;
use crate::data::table::{Cells, Kind};
use crate::util::files;
use crate::util::store::Store;
use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::ArrowNativeType;
use arrow_schema::{DataType, Field, FieldRef};
use bytemuck::Pod;

/// The lists of a column, one after the other.
struct Flattened {
    items: Vec<ArrayRef>,
    /// Where each row's list starts among the items. A null or empty list is missing.
    starts: Vec<Option<usize>>,
    /// Unknown if every list is missing.
    length: Option<usize>,
}

/// What a list holds. `None` for any other type.
pub fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// Also true for a list of such lists.
pub fn is_list_of_numbers(data_type: &DataType) -> bool {
    item_of(data_type).map(|item| item.data_type()).is_some_and(|item| {
        item.is_numeric() || *item == DataType::Boolean || is_list_of_numbers(item)
    })
}

/// The columns `name[0]`, `name[1]`, ... There are none if the lists are not such vectors, and if
/// all are missing there is one empty column `name`. `convert_items` converts the lists' items,
/// which may be lists themselves.
pub fn convert(
    name: &str,
    item: &FieldRef,
    chunks: &[ArrayRef],
    convert_items: fn(&Field, &[ArrayRef]) -> Result<Vec<ConvertedColumn>>,
) -> Result<Vec<ConvertedColumn>> {
    let item_type = match item.data_type() {
        decimal if decimal.is_decimal() => DataType::Float64,
        other => other.clone(),
    };
    let Some(Flattened { items, starts, length }) = flatten(item, chunks)? else {
        return Ok(Vec::new());
    };
    let Some(length) = length else {
        let cells = Cells::Singles(vec![f32::NAN; starts.len()].into());
        return Ok(vec![ConvertedColumn { name: name.to_owned(), cells, kind: Kind::Plain }]);
    };
    // The items of a matrix are vectors themselves, and give the columns `[0]`, `[1]`, ...
    let item = Field::new("", item_type, true);
    let inner = convert_items(&item, &cast(&items, item.data_type())?)?;
    let width = length.saturating_mul(inner.len());
    check_features(width)?;
    files::check_size((starts.len() as u64).saturating_mul(8 * width as u64))?;

    let mut places: Vec<Vec<ConvertedColumn>> = (0..length).map(|_| Vec::new()).collect();
    for column in inner {
        let cells: Vec<_> = match &column.cells {
            Cells::Text(_) => return Ok(Vec::new()),
            Cells::Numbers(items) => {
                split(items, &starts, length, f64::NAN).map(Cells::Numbers).collect()
            }
            Cells::Singles(items) | Cells::Booleans(items) => {
                split(items, &starts, length, f32::NAN).map(Cells::Singles).collect()
            }
        };
        for (place, cells) in cells.into_iter().enumerate() {
            let name = format!("{name}[{place}]{}", column.name);
            places[place].push(ConvertedColumn { name, cells, kind: Kind::VectorElement });
        }
    }
    Ok(places.into_iter().flatten().collect())
}

/// `None` if the lists differ in length.
fn flatten(item: &FieldRef, chunks: &[ArrayRef]) -> Result<Option<Flattened>> {
    let mut items = Vec::new();
    let mut starts = Vec::with_capacity(row_count(chunks));
    let mut length = None;
    let mut earlier_items = 0;
    for chunk in cast(chunks, &DataType::LargeList(item.clone()))? {
        let lists = chunk.as_list::<i64>();
        let offsets = lists.value_offsets();
        // A slice of a table still holds the items of all its rows.
        let first = offsets[0] as usize;
        let count = offsets[lists.len()] as usize - first;
        for (row, ends) in offsets.windows(2).enumerate() {
            let row_length = (ends[1] - ends[0]) as usize;
            let is_present = lists.is_valid(row) && row_length > 0;
            if is_present && *length.get_or_insert(row_length) != row_length {
                return Ok(None);
            }
            starts.push(is_present.then(|| earlier_items + ends[0] as usize - first));
        }
        items.push(lists.values().slice(first, count));
        earlier_items += count;
    }
    Ok(Some(Flattened { items, starts, length }))
}

/// For each place in a list, the values that the rows have there.
fn split<T: Pod + ArrowNativeType>(
    items: &[T],
    starts: &[Option<usize>],
    length: usize,
    nan: T,
) -> impl Iterator<Item = Store<'static, T>> {
    /// Rows whose items stay in the cache while the places pass.
    const BLOCK: usize = 64;
    let mut columns: Vec<_> = (0..length).map(|_| Vec::with_capacity(starts.len())).collect();
    for block in starts.chunks(BLOCK) {
        for (place, column) in columns.iter_mut().enumerate() {
            column
                .extend(block.iter().map(|start| start.map_or(nan, |start| items[start + place])));
        }
    }
    columns.into_iter().map(|column| Store::Shared(column.into()))
}
