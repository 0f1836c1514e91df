//! Python's frames as Arrow's columns. What the columns mean is the library's affair.

use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::{Field, Schema, SchemaRef};
use autoenc::internals::Table;
use numpy::{PyArrayDescrMethods, PyReadonlyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3_arrow::buffer::AnyBufferProtocol;
use pyo3_arrow::{PyChunkedArray, PyTable};
use std::sync::Arc;

pub struct Frame {
    schema: SchemaRef,
    /// The chunks of each field. They point into Python's memory, and keep it alive.
    columns: Vec<Vec<ArrayRef>>,
}

impl Frame {
    /// From a table with `__arrow_c_stream__`.
    pub fn of_stream(table: &Bound<PyAny>) -> PyResult<Self> {
        let unreadable = |why: PyErr| {
            PyValueError::new_err(format!("X cannot be read as a table: {}", why.value(table.py())))
        };
        let (batches, schema) = table.extract::<PyTable>().map_err(unreadable)?.into_inner();
        let chunks = |at| batches.iter().map(|batch| batch.column(at).clone()).collect();
        let columns = (0..schema.fields().len()).map(chunks).collect();
        Ok(Self { schema, columns })
    }

    /// From `_inputs.Columns`, whose arrays are NumPy's or have `__arrow_c_stream__`.
    pub fn of_columns(given: &Bound<PyAny>) -> PyResult<Self> {
        let (names, arrays, index): (Vec<String>, Vec<Bound<PyAny>>, Vec<String>) =
            given.extract()?;
        let mut fields = Vec::with_capacity(names.len());
        let mut columns = Vec::with_capacity(names.len());
        for (name, array) in names.into_iter().zip(arrays) {
            if let Ok(numbers) = array.cast::<PyUntypedArray>() {
                let chunk = share(numbers)?;
                fields.push(Field::new(name, chunk.data_type().clone(), true));
                columns.push(vec![chunk]);
            } else {
                let (chunks, field) = array.extract::<PyChunkedArray>()?.into_inner();
                fields.push(Field::clone(&field).with_name(name));
                columns.push(chunks);
            }
        }
        // The index is described as pandas describes it in a Parquet file.
        let description = serde_json::json!({"index_columns": index}).to_string();
        let schema = Schema::new(fields).with_metadata([("pandas".to_owned(), description)]);
        Ok(Self { schema: schema.into(), columns })
    }

    pub fn cell_count(&self) -> usize {
        self.columns.iter().flatten().map(|chunk| chunk.len()).sum()
    }

    pub fn table(&self) -> anyhow::Result<Table> {
        Table::from_arrow(&self.schema, &self.columns)
    }
}

/// A contiguous vector of NumPy's as one of Arrow's, without a copy. Left to itself the library tries
/// the types in turn, which for the commonest ones costs more than encoding a row.
fn share(vector: &Bound<PyUntypedArray>) -> PyResult<ArrayRef> {
    let dtype = vector.dtype();
    let buffer = match (dtype.kind(), dtype.itemsize()) {
        // Arrow packs its booleans into bits.
        (b'b', _) => {
            let flags = vector.extract::<PyReadonlyArray1<bool>>()?.as_slice()?.to_vec();
            return Ok(Arc::new(BooleanArray::from(flags)));
        }
        (b'f', 8) => AnyBufferProtocol::Float64(vector.extract()?),
        (b'f', 4) => AnyBufferProtocol::Float32(vector.extract()?),
        (b'i', 8) => AnyBufferProtocol::Int64(vector.extract()?),
        _ => vector.extract()?,
    };
    Ok(buffer.into_arrow_array()?)
}
