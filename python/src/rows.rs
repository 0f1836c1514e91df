//! Python's arrays and tables as data sets.

use crate::frames::Frame;
use crate::{compute, raise};
use anyhow::anyhow;
use autoenc::data::table::SMALL_TABLE;
use autoenc::data::{Corpus, DataSettings, Dataset, Real, Schema, Tokens, Values};
use numpy::{Element, PyArrayDyn, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::borrow::Cow;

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
    /// As sentences. A table gives its `fitted` columns.
    pub fn corpus(
        &self,
        py: Python,
        tokens: Tokens,
        settings: &DataSettings,
        fitted: &[String],
    ) -> PyResult<Corpus> {
        match self {
            Self::Lines(lines) => {
                compute(py, usize::MAX, None, || Ok(Corpus::of_lines(lines, tokens)))
            }
            Self::Table(frame) => {
                compute(py, usize::MAX, None, || frame.table()?.into_corpus(settings, fitted))
            }
            _ => Err(raise(anyhow!(
                "word vectors take a list of sentences or a DataFrame, and X is numbers"
            ))),
        }
    }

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
                let work = if frame.cell_count() <= SMALL_TABLE { 0 } else { usize::MAX };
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
