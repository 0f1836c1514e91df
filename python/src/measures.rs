//! The measures of `autoenc.metrics`.

use crate::calls::{MANY_ROWS, compute, interruptibly, raise};
use crate::rows::Input;
use autoenc::Recipe;
use autoenc::internals::{DimensionFindings, NeighborSpace, workers};
use pyo3::prelude::*;

#[pyfunction]
pub fn trustworthiness(
    py: Python,
    rows: Py<PyAny>,
    codes: Py<PyAny>,
    neighbors: usize,
) -> PyResult<f64> {
    interruptibly(py, move |py, progress| {
        let rows: Input = rows.extract(py)?;
        let codes: Input = codes.extract(py)?;
        let rows = rows.read(py, &Default::default(), None, None)?;
        let codes = codes.read(py, &Default::default(), None, None)?;
        compute(py, MANY_ROWS, None, || {
            let among_codes = NeighborSpace::of(&codes)?.neighbors(neighbors, progress)?;
            NeighborSpace::of(&rows)?.agreement(&among_codes, neighbors, progress)
        })
    })
}

/// Gives the estimates as JSON.
#[pyfunction]
pub fn dimensions(py: Python, rows: Py<PyAny>, scale: &str) -> PyResult<String> {
    let mut recipe = Recipe::default();
    recipe.set("data.scale", scale).map_err(raise)?;
    let settings = recipe.settings().map_err(raise)?;
    interruptibly(py, move |py, progress| {
        let rows: Input = rows.extract(py)?;
        let data = rows.read(py, &settings.data, None, None)?;
        data.all_warnings().into_iter().for_each(workers::warn);
        compute(py, MANY_ROWS, None, || {
            Ok(serde_json::to_string(&DimensionFindings::of(&data, &settings, progress)?)?)
        })
    })
}
