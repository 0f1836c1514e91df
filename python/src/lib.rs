//! `autoenc._native`: converts arguments and results, and nothing else. `_native.pyi` has the types.

mod calls;
mod cluster;
mod fit;
mod frames;
mod measures;
mod model;
mod rows;
mod run;

use autoenc::internals;
use pyo3::prelude::*;
use std::ffi::OsString;

/// Runs the command `autoenc`, and gives its exit status.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| internals::run_command(arguments))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<model::Model>()?;
    module.add_class::<run::Run>()?;
    module.add_function(wrap_pyfunction!(fit::fit, module)?)?;
    module.add_function(wrap_pyfunction!(fit::judge, module)?)?;
    module.add_function(wrap_pyfunction!(measures::trustworthiness, module)?)?;
    module.add_function(wrap_pyfunction!(measures::dimensions, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    cluster::register(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
