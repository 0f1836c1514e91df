//! The pieces of work that `autoenc.dask` hands to its workers.

use crate::calls::{MANY_ROWS, compute, interruptibly, raise};
use crate::model::Model;
use crate::rows::Input;
use autoenc::internals::{FrontEnd, Grid, GridReporter, Moments, RunMode, Runner};
use numpy::{PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;
use std::path::PathBuf;

#[pyfunction]
fn runs(experiment: PathBuf, assignments: Vec<String>) -> PyResult<Vec<String>> {
    Ok(Grid::load(&experiment, &assignments).map_err(raise)?.names())
}

/// Does the run `only`, or with none collects all results. Gives rows of `results.csv` as JSON.
#[pyfunction]
fn run(
    py: Python,
    experiment: PathBuf,
    out: PathBuf,
    assignments: Vec<String>,
    only: Option<String>,
    threads: Option<usize>,
) -> PyResult<String> {
    interruptibly(py, move |py, progress| {
        compute(py, MANY_ROWS, threads, || {
            let mut grid = Grid::load(&experiment, &assignments)?;
            only.iter().try_for_each(|run| grid.keep_only(run))?;
            let runner = Runner {
                grid: &grid,
                out: &out,
                mode: if only.is_some() { RunMode::RunOnly } else { RunMode::CollectOnly },
                threads,
                force: false,
                reporter: &GridReporter,
                progress,
            };
            Ok(serde_json::to_string(&runner.run()?.named_rows(FrontEnd::Python))?)
        })
    })
}

fn moments_in(array: &PyReadonlyArray2<f64>) -> Moments {
    Moments(array.as_array().to_owned())
}

#[pyfunction]
fn moments<'py>(
    py: Python<'py>,
    rows: Input,
    threads: Option<usize>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let data = rows.read(py, &Default::default(), None, threads)?;
    Ok(PyArray2::from_owned_array(py, compute(py, MANY_ROWS, threads, || Moments::of(&data))?.0))
}

#[pyfunction]
fn merge_moments<'py>(
    py: Python<'py>,
    first: PyReadonlyArray2<f64>,
    second: PyReadonlyArray2<f64>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let merged = moments_in(&first).merge(&moments_in(&second)).map_err(raise)?;
    Ok(PyArray2::from_owned_array(py, merged.0))
}

#[pyfunction]
fn pca_of_moments(
    py: Python,
    moments: PyReadonlyArray2<f64>,
    sample: Input,
    scale: &str,
    dim: usize,
) -> PyResult<Model> {
    let moments = moments_in(&moments);
    let sample = sample.read(py, &Default::default(), None, None)?;
    compute(py, MANY_ROWS, None, || {
        let scale = serde_json::from_value(scale.into())?;
        autoenc::Model::of_moments(&moments, &sample, scale, dim).map(Model)
    })
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(runs, module)?)?;
    module.add_function(wrap_pyfunction!(run, module)?)?;
    module.add_function(wrap_pyfunction!(moments, module)?)?;
    module.add_function(wrap_pyfunction!(merge_moments, module)?)?;
    module.add_function(wrap_pyfunction!(pca_of_moments, module)?)
}
