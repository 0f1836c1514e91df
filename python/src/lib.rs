//! `autoenc._native`: converts arguments and results, and nothing else. `_native.pyi` has the types.

mod rows;

use autoenc::data::{Dataset, Values};
use autoenc::folder::Destination;
use autoenc::interop::{self, State};
use autoenc::workers::{self, Progress};
use autoenc::{Fitting, Recipe};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::{PyOSError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use rows::Input;
use std::ffi::{CString, OsString};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

fn raise(why: anyhow::Error) -> PyErr {
    let message = format!("{why:#}");
    if why.root_cause().is::<std::io::Error>() {
        PyOSError::new_err(message)
    } else {
        PyValueError::new_err(message)
    }
}

/// `level` is the `stacklevel` of Python's `warnings.warn`.
fn warn(py: Python, messages: &[String], level: i32) -> PyResult<()> {
    messages.iter().try_for_each(|message| {
        PyErr::warn(py, &py.get_type::<PyUserWarning>(), &CString::new(&message[..])?, level)
    })
}

/// Runs `job` without the GIL. The pool is kept between calls, but not across a fork, which its
/// threads do not survive.
fn compute<T: Send>(
    py: Python,
    rows: usize,
    threads: Option<usize>,
    job: impl FnOnce() -> anyhow::Result<T> + Send,
) -> PyResult<T> {
    type Kept = ((u32, Option<usize>), Arc<rayon::ThreadPool>);
    static POOL: Mutex<Option<Kept>> = Mutex::new(None);
    if rows <= autoenc::net::BLOCK {
        return py.detach(job).map_err(raise);
    }
    let key = (std::process::id(), threads);
    let pool = match &mut *POOL.lock().unwrap_or_else(|poisoned| poisoned.into_inner()) {
        Some((kept, pool)) if *kept == key => pool.clone(),
        slot => {
            if let Some(inherited) = slot.take_if(|((process, _), _)| *process != key.0) {
                std::mem::forget(inherited);
            }
            slot.insert((key, Arc::new(workers::pool(threads).map_err(raise)?))).1.clone()
        }
    };
    py.detach(|| pool.install(job)).map_err(raise)
}

/// Hands the cells to NumPy without a copy.
fn to_numpy<'py>(py: Python<'py>, data: Dataset) -> PyResult<Bound<'py, PyAny>> {
    let shape = data.shape();
    Ok(match data.rows.into_values() {
        Values::Bytes { bytes, .. } => {
            PyArray1::from_vec(py, bytes.into_owned()).reshape(shape)?.into_any()
        }
        Values::F32(cells) => PyArray1::from_vec(py, cells.into_owned()).reshape(shape)?.into_any(),
        Values::F64(cells) => PyArray1::from_vec(py, cells.into_owned()).reshape(shape)?.into_any(),
    })
}

#[pyclass(frozen, module = "autoenc._native")]
struct Model(autoenc::Model);

impl Model {
    /// Reads `rows` as the model takes them, and runs `job` on them.
    fn apply<T: Send>(
        &self,
        py: Python,
        rows: &Input,
        threads: Option<usize>,
        job: impl FnOnce(&Dataset) -> anyhow::Result<T> + Send,
    ) -> PyResult<T> {
        let data = rows.read(py, &Default::default(), Some(self.0.schema()), threads)?;
        warn(py, &data.warnings, 3)?;
        compute(py, data.rows.count(), threads, || job(&data))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(description: &str, weights: &[u8]) -> PyResult<Self> {
        autoenc::Model::from_parts(description, weights).map(Self).map_err(raise)
    }

    fn __getnewargs__(&self) -> PyResult<(String, Vec<u8>)> {
        self.0.to_parts().map_err(raise)
    }

    #[staticmethod]
    fn load(folder: PathBuf) -> PyResult<Self> {
        autoenc::Model::load(folder).map(Self).map_err(raise)
    }

    fn save(&self, folder: PathBuf, force: bool, records: Vec<(String, Vec<u8>)>) -> PyResult<()> {
        Destination::claim(&folder, force)
            .and_then(|place| place.write(&self.0, &records))
            .map_err(raise)
    }

    fn describe(&self) -> String {
        let threshold = self.0.threshold();
        serde_json::json!({"method": self.0.method, "dim": self.0.dim(), "data": self.0.schema(), "threshold": threshold}).to_string()
    }

    fn torch_parts(&self) -> PyResult<(String, Vec<u8>)> {
        Ok((
            interop::python_module(&self.0.network),
            State::of(&self.0.network).to_safetensors().map_err(raise)?,
        ))
    }

    fn encode<'py>(
        &self,
        py: Python<'py>,
        rows: Input,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        to_numpy(py, self.apply(py, &rows, threads, |data| self.0.encode(data))?)
    }

    fn decode<'py>(
        &self,
        py: Python<'py>,
        codes: Input,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let codes = codes.read(py, &Default::default(), Some(&self.0.code_schema()), threads)?;
        to_numpy(py, compute(py, codes.rows.count(), threads, || self.0.decode(&codes))?)
    }

    fn error(&self, py: Python, rows: Input, threads: Option<usize>) -> PyResult<f64> {
        self.apply(py, &rows, threads, |data| self.0.error(data))
    }

    fn score<'py>(
        &self,
        py: Python<'py>,
        rows: Input,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        Ok(PyArray1::from_vec(
            py,
            self.apply(py, &rows, threads, |data| self.0.score(data, None))?.values,
        ))
    }
}

/// The model, and the run's files by name.
type Fitted = (Model, Vec<(String, Vec<u8>)>);

/// `settings` is a JSON mapping, over the recipe or file `config`.
#[pyfunction]
fn fit(
    py: Python,
    rows: Input,
    config: PathBuf,
    settings: &str,
    start: Option<&Model>,
) -> PyResult<Fitted> {
    let resolve = || {
        let mut recipe = Recipe::load(config)?;
        for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(settings)? {
            recipe.set(&key, value)?;
        }
        recipe.settings()
    };
    let mut settings = resolve().map_err(raise)?;
    let stored = settings
        .from
        .as_ref()
        .filter(|_| start.is_none())
        .map(autoenc::Model::load)
        .transpose()
        .map_err(raise)?;
    let from = start.map(|start| &start.0).or(stored.as_ref());
    if start.is_some() {
        // So that config.yaml does not pass for a run from scratch.
        settings.from = Some("a model in memory".into());
    }
    let threads = settings.threads.get();
    let data = rows.read(py, &settings.data, from.map(autoenc::Model::schema), threads)?;
    warn(py, &data.warnings, 3)?;
    let (progress, mut interruption) = (Progress::default(), None);
    let fitting = Fitting { from, progress: Some(&progress), ..Fitting::new(settings, &data) };
    let check_signals = || {
        if let Err(signal) = Python::attach(|py| py.check_signals()) {
            interruption = Some(signal);
            progress.cancel();
        }
    };
    let outcome = py.detach(|| progress.watch(|| fitting.run(), check_signals));
    let fit = interruption.map_or(outcome.map_err(raise), Err)?;
    let records = compute(py, data.rows.count(), threads, || fit.records())?;
    warn(py, fit.metrics.failure().as_slice(), 2)?;
    Ok((Model(fit.model), records))
}

/// `metrics.json` as the command prints it.
#[pyfunction]
fn verdict(metrics: &[u8]) -> PyResult<String> {
    let metrics: autoenc::experiment::Metrics =
        serde_json::from_slice(metrics).map_err(|why| raise(why.into()))?;
    Ok(metrics.to_string())
}

#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| autoenc::cli::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Model>()?;
    module.add_function(wrap_pyfunction!(fit, module)?)?;
    module.add_function(wrap_pyfunction!(verdict, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
