//! Python's arrays and tables as data sets.

use crate::{compute, raise};
use anyhow::anyhow;
use autoenc::data::table::{Cells, Table};
use autoenc::data::{Corpus, DataSettings, Dataset, Real, Schema, Tokens, Values};
use numpy::{Element, PyArrayDyn, PyReadonlyArray1, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;
use std::borrow::Cow;

#[derive(FromPyObject)]
pub enum Column<'py> {
    Numbers(PyReadonlyArray1<'py, f64>),
    Text(Vec<PyBackedStr>),
}

/// Arrays are aligned, and C-contiguous ones are read where they lie. Those of bytes always are.
pub enum Input<'py> {
    Single(PyReadonlyArrayDyn<'py, f32>),
    Double(PyReadonlyArrayDyn<'py, f64>),
    Bytes(PyReadonlyArrayDyn<'py, u8>),
    Table(Vec<String>, Vec<Column<'py>>),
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
            let (names, columns) = given.extract()?;
            Self::Table(names, columns)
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

fn table(names: &[String], columns: &[Column]) -> PyResult<Table> {
    let cells = |column: &Column| match column {
        Column::Numbers(values) => Cells::Numbers(values.as_array().to_vec().into()),
        Column::Text(texts) => Cells::Text(texts.iter().collect()),
    };
    Table::new(names.to_vec(), columns.iter().map(cells).collect()).map_err(raise)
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
            Self::Table(names, columns) => {
                table(names, columns)?.into_corpus(settings, fitted).map_err(raise)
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
            Self::Table(names, columns) => {
                let table = table(names, columns)?;
                Ok(compute(py, usize::MAX, threads, || {
                    table.into_dataset(settings, fitted.map(Schema::of_file))
                })?)
            }
            Self::Lines(_) => {
                Err(anyhow!("X is text, which only the recipes skip-gram and cbow take"))
            }
        };
        Ok(Dataset { name: "X".into(), ..data.map_err(raise)? })
    }
}
