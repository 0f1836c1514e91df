//! `autoenc._native`: converts arguments and results, and nothing else. `_native.pyi` has the types.

mod cluster;
mod frames;
mod rows;

use autoenc::data::{Dataset, Passenger, Tokens, Values};
use autoenc::eval::Space;
use autoenc::experiment::{Dimensions, Records, WordFit};
use autoenc::folder::Destination;
use autoenc::interop::{self, Portable};
use autoenc::model::Body;
use autoenc::workers::{self, Progress};
use autoenc::{Fitting, Recipe};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::{PyOSError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use rows::Input;
use std::ffi::{CString, OsString};
use std::path::PathBuf;

/// [`Records`], as Python has them.
type Files = Vec<(String, Vec<u8>)>;

fn files(records: Records) -> Files {
    records.into_iter().map(|(name, bytes)| (name, bytes.into_owned())).collect()
}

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

/// Runs `job` without the GIL, and for few `rows` on the calling thread.
fn compute<T: Send>(
    py: Python,
    rows: usize,
    threads: Option<usize>,
    job: impl FnOnce() -> anyhow::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| if rows <= autoenc::net::BLOCK { job() } else { workers::run(threads, job) })
        .map_err(raise)
}

/// Hands the cells to NumPy without a copy.
fn to_numpy<'py>(py: Python<'py>, data: Dataset) -> PyResult<Bound<'py, PyAny>> {
    let shape = data.shape();
    Ok(match data.rows.into_values().map_err(raise)? {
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
        let data =
            rows.read(py, &Default::default(), Some(self.0.schema().map_err(raise)?), threads)?;
        warn(py, &data.warnings, 3)?;
        // A search for neighbours is parallel even for one row.
        let work =
            if let Body::Neighbors(_) = self.0.body { usize::MAX } else { data.rows.count() };
        compute(py, work, threads, || job(&data))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, description: &str, weights: &[u8]) -> PyResult<Self> {
        compute(py, usize::MAX, None, || autoenc::Model::from_parts(description, weights).map(Self))
    }

    fn __getnewargs__(&self) -> PyResult<(String, Vec<u8>)> {
        self.0.to_parts().map_err(raise)
    }

    #[staticmethod]
    fn load(py: Python, folder: PathBuf) -> PyResult<Self> {
        compute(py, usize::MAX, None, || autoenc::Model::load(folder).map(Self))
    }

    fn save(&self, py: Python, folder: PathBuf, force: bool, records: Files) -> PyResult<()> {
        let records = records.into_iter().map(|(name, bytes)| (name, bytes.into())).collect();
        compute(py, usize::MAX, None, || {
            Destination::claim(&folder, force)?
                .write(&self.0, &autoenc::experiment::with_report(&self.0, records, None)?)
        })
    }

    fn describe(&self) -> String {
        let vocabulary =
            if let Body::Words(words) = &self.0.body { Some(&words.vocabulary) } else { None };
        let (method, dim, data, threshold) =
            (self.0.method, self.0.dim(), self.0.schema().ok(), self.0.threshold());
        serde_json::json!({"method": method, "dim": dim, "data": data, "vocabulary": vocabulary, "threshold": threshold}).to_string()
    }

    fn torch_parts(&self) -> PyResult<(String, Vec<u8>)> {
        let model = Portable::of(&self.0).map_err(raise)?;
        Ok((interop::python_module(&model), model.state.to_safetensors().map_err(raise)?))
    }

    fn sample<'py>(
        &self,
        py: Python<'py>,
        count: usize,
        seed: u64,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        to_numpy(py, compute(py, usize::MAX, threads, || self.0.sample(count, seed, None))?)
    }

    fn reconstruct<'py>(
        &self,
        py: Python<'py>,
        rows: Input,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        to_numpy(py, self.apply(py, &rows, threads, |data| self.0.reconstruct(data))?)
    }

    fn encode<'py>(
        &self,
        py: Python<'py>,
        rows: Input,
        threads: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let Body::Words(words) = &self.0.body {
            let corpus = rows.corpus(
                py,
                words.vocabulary.tokens,
                &Default::default(),
                &words.vocabulary.columns,
            )?;
            let codes = words.encode(&corpus).map_err(raise)?;
            warn(py, &codes.warnings, 3)?;
            return to_numpy(py, codes);
        }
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

/// Runs `job` without the GIL, and cancels it on Ctrl-C.
fn interruptibly<T: Send>(
    py: Python,
    job: impl FnOnce(&Progress) -> anyhow::Result<T> + Send,
) -> PyResult<T> {
    let (progress, mut interruption) = (Progress::default(), None);
    let check_signals = || {
        if let Err(signal) = Python::attach(|py| py.check_signals()) {
            interruption = Some(signal);
            progress.cancel();
        }
    };
    let outcome = py.detach(|| progress.watch(|| job(&progress), check_signals));
    interruption.map_or(outcome.map_err(raise), Err)
}

/// A text for each row, where the caller gives `y` and `groups`.
#[derive(FromPyObject)]
struct RowTexts(Option<Vec<String>>, Option<Vec<String>>);

/// `settings` is a JSON mapping, over the recipe or file `config`. `online` is one step of `partial_fit`.
#[pyfunction]
fn fit(
    py: Python,
    rows: Input,
    texts: RowTexts,
    config: PathBuf,
    settings: &str,
    start: Option<&Model>,
    online: bool,
) -> PyResult<(Model, Files)> {
    let resolve = || {
        let mut recipe = Recipe::load(config)?;
        for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(settings)? {
            recipe.set(&key, value)?;
        }
        let stored =
            recipe.start().filter(|_| start.is_none()).map(autoenc::Model::load).transpose()?;
        if let Some(model) = start.map(|start| &start.0).or(stored.as_ref()) {
            recipe.inherit(model)?;
        }
        anyhow::Ok((recipe.settings()?, stored))
    };
    let (mut settings, stored) = resolve().map_err(raise)?;
    let (from, threads) = (start.map(|start| &start.0).or(stored.as_ref()), settings.threads.get());
    if start.is_some() {
        // So that config.yaml does not pass for a run from scratch.
        settings.from = Some("a model in memory".into());
    }
    if settings.method.is_of_words() {
        let tokens = settings
            .words
            .tokens
            .settle(|| if let Input::Table(..) = rows { Tokens::Cells } else { Tokens::Words });
        let corpus = rows.corpus(py, tokens, &settings.data, &[])?;
        let fit = interruptibly(py, |progress| WordFit::run(settings, &corpus, progress, None))?;
        let records = fit.records().map_err(raise)?;
        return Ok((Model(fit.model), files(records)));
    }
    let RowTexts(labels, groups) = texts;
    let fitted = from.map(autoenc::Model::schema).transpose().map_err(raise)?;
    let mut data = rows.as_given(py, &settings.data, fitted, threads)?;
    groups.map(|groups| data.set_groups(groups)).transpose().map_err(raise)?;
    let mut data = data.prepared(&settings.data, fitted).map_err(raise)?;
    warn(py, &data.warnings, 3)?;
    if let Some(labels) = labels.filter(|_| settings.method == autoenc::Method::Lda) {
        data.set_labels(Passenger::new("label", labels)).map_err(raise)?;
    }
    let settings = if online { settings.online() } else { settings };
    if online && from.is_some() {
        let adapted = interruptibly(py, |progress| {
            Fitting { from, progress: Some(progress), ..Fitting::new(settings, &data) }.adapt()
        });
        return Ok((Model(adapted?), Vec::new()));
    }
    let fit = interruptibly(py, |progress| {
        Fitting { from, progress: Some(progress), ..Fitting::new(settings, &data) }.run()
    })?;
    let records = compute(py, data.rows.count(), threads, || fit.records())?;
    warn(py, &fit.warnings, 3)?;
    warn(py, fit.metrics.failure().as_slice(), 2)?;
    Ok((Model(fit.model), files(records)))
}

#[pyfunction]
fn trustworthiness(py: Python, rows: Input, codes: Input, neighbors: usize) -> PyResult<f64> {
    let [rows, codes] = [&rows, &codes].map(|it| it.read(py, &Default::default(), None, None));
    let (rows, codes) = (rows?, codes?);
    interruptibly(py, |progress| {
        workers::run(None, || {
            Space::of(&rows)?.agreement(
                &Space::of(&codes)?.neighbors(neighbors, progress)?,
                neighbors,
                progress,
            )
        })
    })
}

/// As JSON.
#[pyfunction]
fn dimensions(py: Python, rows: Input, scale: &str) -> PyResult<String> {
    let mut recipe = Recipe::default();
    let settings =
        recipe.set("data.scale", scale).and_then(|()| recipe.settings()).map_err(raise)?;
    let data = rows.read(py, &settings.data, None, None)?;
    interruptibly(py, |progress| {
        Ok(serde_json::to_string(&workers::run(None, || {
            Dimensions::of(&data, &settings, progress)
        })?)?)
    })
}

/// `metrics.json` as the command prints it.
#[pyfunction]
fn verdict(metrics: &[u8]) -> PyResult<String> {
    autoenc::experiment::summary(metrics).map_err(raise)
}

#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| autoenc::cli::main(arguments))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Model>()?;
    module.add_function(wrap_pyfunction!(fit, module)?)?;
    module.add_function(wrap_pyfunction!(trustworthiness, module)?)?;
    module.add_function(wrap_pyfunction!(dimensions, module)?)?;
    module.add_function(wrap_pyfunction!(verdict, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    cluster::register(module)?;
    module.add("RECORDS", autoenc::folder::RECORDS)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
