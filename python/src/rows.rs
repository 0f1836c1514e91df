//! Python's arrays and tables as data sets, and data sets as NumPy's arrays.

use crate::calls::{MANY_ROWS, compute, raise};
use crate::frames::Frame;
use anyhow::anyhow;
use autoenc::internals::{Corpus, Real, SMALL_TABLE, Schema, TokenKind, Values};
use autoenc::{DataSettings, Dataset};
use numpy::{
    Element, PyArray1, PyArrayDyn, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArrayMethods,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::borrow::Cow;

/// An `X`, as `_inputs.convert` has prepared it.
///
/// Arrays are aligned, and C-contiguous ones are read where they lie. Those of bytes always are.
pub enum Input<'py> {
    Single(PyReadonlyArrayDyn<'py, f32>),
    Double(PyReadonlyArrayDyn<'py, f64>),
    Bytes(PyReadonlyArrayDyn<'py, u8>),
    Table(Frame),
    Lines(Vec<String>),
}

/// The derived form raises an exception for each variant that fails, which costs more than encoding a row.
impl<'py> FromPyObject<'_, 'py> for Input<'py> {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(if given.is_instance_of::<PyArrayDyn<f32>>() {
            Self::Single(given.extract()?)
        } else if given.is_instance_of::<PyArrayDyn<f64>>() {
            Self::Double(given.extract()?)
        } else if given.is_instance_of::<PyArrayDyn<u8>>() {
            Self::Bytes(given.extract()?)
        } else if given.is_instance_of::<PyTuple>() {
            Self::Table(Frame::of_columns(&given)?)
        } else if given.hasattr(intern!(given.py(), "__arrow_c_stream__"))? {
            Self::Table(Frame::of_stream(&given)?)
        } else {
            Self::Lines(given.extract()?)
        })
    }
}

fn floats<'a, T: Real + Element>(
    py: Python,
    array: &'a PyReadonlyArrayDyn<T>,
    threads: Option<usize>,
) -> PyResult<Dataset<'a>>
where
    Values<'a>: From<Cow<'a, [T]>>,
{
    if array.is_c_contiguous() {
        return Dataset::new(Cow::from(array.as_slice()?).into(), array.shape()).map_err(raise);
    }
    let view = array.as_array();
    compute(py, view.shape()[0], threads, || Dataset::from_view(view))
}

impl Input<'_> {
    /// The input as sentences. A table gives its `fitted` columns.
    pub fn corpus(
        &self,
        py: Python,
        tokens: TokenKind,
        settings: &DataSettings,
        fitted: &[String],
    ) -> PyResult<Corpus> {
        match self {
            Self::Lines(lines) => {
                compute(py, MANY_ROWS, None, || Ok(Corpus::of_lines(lines, tokens)))
            }
            Self::Table(frame) => {
                compute(py, MANY_ROWS, None, || frame.table()?.into_corpus(settings, fitted))
            }
            _ => Err(raise(anyhow!(
                "word vectors take a list of sentences or a DataFrame, and X is numbers"
            ))),
        }
    }

    /// The input as rows, with the columns and the windows of a `fitted` model if there is one.
    pub fn read(
        &self,
        py: Python,
        settings: &DataSettings,
        fitted: Option<&Schema>,
        threads: Option<usize>,
    ) -> PyResult<Dataset<'_>> {
        self.as_given(py, settings, fitted, threads)?.prepared(settings, fitted).map_err(raise)
    }

    /// The rows before any windows are cut from them.
    pub fn as_given(
        &self,
        py: Python,
        settings: &DataSettings,
        fitted: Option<&Schema>,
        threads: Option<usize>,
    ) -> PyResult<Dataset<'_>> {
        let data = match self {
            Self::Single(array) => Ok(floats(py, array, threads)?),
            Self::Double(array) => Ok(floats(py, array, threads)?),
            Self::Bytes(array) => Dataset::new(
                Values::Bytes { bytes: array.as_slice()?.into(), unit: 1.0 },
                array.shape(),
            ),
            Self::Table(frame) => {
                // Waking the threads takes longer than reading a small table.
                let work = if frame.cell_count() <= SMALL_TABLE { 0 } else { MANY_ROWS };
                Ok(compute(py, work, threads, || {
                    frame.table()?.into_dataset(settings, fitted.map(Schema::of_file))
                })?)
            }
            Self::Lines(_) => {
                Err(anyhow!("X is text, which only the recipes skip-gram and cbow take"))
            }
        };
        Ok(Dataset { name: "X".into(), ..data.map_err(raise)? })
    }
}

/// Hands the cells to NumPy without a copy.
pub fn to_numpy(py: Python, data: Dataset) -> PyResult<Py<PyAny>> {
    let shape = data.shape();
    let array = match data.rows.into_values().map_err(raise)? {
        Values::Bytes { bytes, .. } => {
            PyArray1::from_vec(py, bytes.into_owned()).reshape(shape)?.into_any()
        }
        Values::F32(cells) => PyArray1::from_vec(py, cells.into_owned()).reshape(shape)?.into_any(),
        Values::F64(cells) => PyArray1::from_vec(py, cells.into_owned()).reshape(shape)?.into_any(),
    };
    Ok(array.unbind())
}
