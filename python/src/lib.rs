//! `autoenc._native`: converts arguments and results, and nothing else. `_native.pyi` has the types.

mod calls;
mod cluster;
mod frames;
mod rows;

use autoenc::data::{Dataset, MetadataColumn, Tokens, Values};
use autoenc::eval::Space;
use autoenc::exchange::folder::{self, Destination};
use autoenc::exchange::{self, Portable};
use autoenc::fit::{Records, WordFit};
use autoenc::model::Body;
use autoenc::study::Dimensions;
use autoenc::util::workers::{self, Progress};
use autoenc::{Fitting, Recipe};
use calls::{compute, directly, interruptibly, raise};
use numpy::{PyArray1, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use rows::Input;
use std::ffi::OsString;
use std::path::PathBuf;

/// So many multiplications take a fraction of a second, for which Ctrl-C can wait.
const BRIEF_WORK: usize = 2_000_000_000;

/// [`Records`], as Python has them.
type Files = Vec<(String, Vec<u8>)>;

fn files(records: Records) -> Files {
    records.into_iter().map(|(name, bytes)| (name, bytes.into_owned())).collect()
}

/// Hands the cells to NumPy without a copy.
fn to_numpy(py: Python, data: Dataset) -> PyResult<Py<PyAny>> {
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

#[pyclass(frozen, module = "autoenc._native")]
struct Model(autoenc::Model);

impl Model {
    /// Whether `rows` are an array that is so small that a thread for it would cost more than it helps.
    fn is_brief(&self, rows: &Bound<PyAny>) -> bool {
        let (Body::Codec(codec), Ok(array)) = (&self.0.body, rows.cast::<PyUntypedArray>()) else {
            return false;
        };
        let count = array.shape().first().copied().unwrap_or(0);
        // A narrow network spends its time on reading rows, and not on multiplying.
        let work = || count * codec.network.plan().multiplications().max(1000);
        count <= autoenc::nn::BLOCK || work() <= BRIEF_WORK
    }

    /// Runs `job` with the model and the `rows`, where Ctrl-C can stop it.
    fn call<T: Send + 'static>(
        own: Bound<Self>,
        rows: Bound<PyAny>,
        job: impl FnOnce(Python, &Self, &Input) -> PyResult<T> + Send + 'static,
    ) -> PyResult<T> {
        let py = own.py();
        let is_brief = own.get().is_brief(&rows);
        let own = own.unbind();
        let rows = rows.unbind();
        let job = move |py: Python, _: &Progress| job(py, own.get(), &rows.extract(py)?);
        if is_brief { directly(py, job) } else { interruptibly(py, job) }
    }

    /// Reads `rows` as the model takes them, and runs `job` on them.
    fn apply<T: Send>(
        &self,
        py: Python,
        rows: &Input,
        threads: Option<usize>,
        job: impl FnOnce(&autoenc::Model, &Dataset) -> anyhow::Result<T> + Send,
    ) -> PyResult<T> {
        let data =
            rows.read(py, &Default::default(), Some(self.0.schema().map_err(raise)?), threads)?;
        data.warnings.iter().for_each(workers::warn);
        // A search for neighbours is parallel even for one row.
        let work =
            if let Body::Neighbors(_) = self.0.body { usize::MAX } else { data.rows.count() };
        compute(py, work, threads, || job(&self.0, &data))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, description: PyBackedStr, weights: PyBackedBytes) -> PyResult<Self> {
        interruptibly(py, move |py, _| {
            let open = || autoenc::Model::from_parts(&description, &weights);
            compute(py, usize::MAX, None, open).map(Self)
        })
    }

    fn __getnewargs__(&self) -> PyResult<(String, Vec<u8>)> {
        self.0.to_parts().map_err(raise)
    }

    /// The model in a folder, and the records of its run.
    #[staticmethod]
    fn load(py: Python, folder: PathBuf) -> PyResult<(Self, Files)> {
        interruptibly(py, move |py, _| {
            compute(py, usize::MAX, None, || {
                let model = autoenc::Model::load(&folder)?;
                Ok((Self(model), folder::read_records(&folder, &folder::RECORDS)?))
            })
        })
    }

    fn save(
        own: Py<Self>,
        py: Python,
        folder: PathBuf,
        force: bool,
        records: Files,
    ) -> PyResult<()> {
        let records = records.into_iter().map(|(name, bytes)| (name, bytes.into())).collect();
        interruptibly(py, move |py, _| {
            let model = &own.get().0;
            compute(py, usize::MAX, None, || {
                Destination::claim(&folder, force)?
                    .write(model, &autoenc::fit::with_report(model, records, None)?)
            })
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
        Ok((exchange::python_module(&model), model.state.to_safetensors().map_err(raise)?))
    }

    fn sample(
        own: Py<Self>,
        py: Python,
        count: usize,
        seed: u64,
        threads: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        interruptibly(py, move |py, _| {
            let model = &own.get().0;
            to_numpy(py, compute(py, usize::MAX, threads, || model.sample(count, seed, None))?)
        })
    }

    fn reconstruct(
        own: Bound<Self>,
        rows: Bound<PyAny>,
        threads: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        Self::call(own, rows, move |py, own, rows| {
            to_numpy(py, own.apply(py, rows, threads, autoenc::Model::reconstruct)?)
        })
    }

    fn encode(own: Bound<Self>, rows: Bound<PyAny>, threads: Option<usize>) -> PyResult<Py<PyAny>> {
        Self::call(own, rows, move |py, own, rows| {
            let Body::Words(words) = &own.0.body else {
                return to_numpy(py, own.apply(py, rows, threads, autoenc::Model::encode)?);
            };
            let corpus = rows.corpus(
                py,
                words.vocabulary.tokens,
                &Default::default(),
                &words.vocabulary.columns,
            )?;
            let codes = py.detach(|| words.encode(&corpus)).map_err(raise)?;
            codes.warnings.iter().for_each(workers::warn);
            to_numpy(py, codes)
        })
    }

    fn decode(
        own: Bound<Self>,
        codes: Bound<PyAny>,
        threads: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        Self::call(own, codes, move |py, own, codes| {
            let codes = codes.read(py, &Default::default(), Some(&own.0.code_schema()), threads)?;
            to_numpy(py, compute(py, codes.rows.count(), threads, || own.0.decode(&codes))?)
        })
    }

    fn error(own: Bound<Self>, rows: Bound<PyAny>, threads: Option<usize>) -> PyResult<f64> {
        Self::call(own, rows, move |py, own, rows| {
            own.apply(py, rows, threads, autoenc::Model::error)
        })
    }

    fn score(
        own: Bound<Self>,
        rows: Bound<PyAny>,
        threads: Option<usize>,
    ) -> PyResult<Py<PyArray1<f32>>> {
        Self::call(own, rows, move |py, own, rows| {
            let scores = own.apply(py, rows, threads, |model, data| model.score(data, None))?;
            Ok(PyArray1::from_vec(py, scores.values).unbind())
        })
    }
}

/// A text for each row, where the caller gives `y` and `groups`.
#[derive(FromPyObject)]
struct RowTexts(Option<Vec<String>>, Option<Vec<String>>);

/// `settings` is a JSON mapping, over the recipe or file `config`. `online` is one step of `partial_fit`.
#[pyfunction]
fn fit(
    py: Python,
    rows: Py<PyAny>,
    texts: RowTexts,
    config: PathBuf,
    settings: String,
    start: Option<Py<Model>>,
    online: bool,
) -> PyResult<(Model, Files)> {
    interruptibly(py, move |py, progress| {
        let start = start.as_ref().map(Py::get);
        let request = Request { config, settings: &settings, start, online };
        let (model, records) = train(py, &rows.extract(py)?, texts, request, progress)?;
        model.0.kept_data().into_iter().for_each(workers::warn);
        Ok((model, records))
    })
}

/// The arguments of [`fit`] that are not data.
struct Request<'a> {
    config: PathBuf,
    settings: &'a str,
    start: Option<&'a Model>,
    online: bool,
}

fn train(
    py: Python,
    rows: &Input,
    texts: RowTexts,
    request: Request,
    progress: &Progress,
) -> PyResult<(Model, Files)> {
    let Request { config, settings, start, online } = request;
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
        let fit = py.detach(|| WordFit::run(settings, &corpus, progress, None)).map_err(raise)?;
        let records = py.detach(|| fit.records()).map_err(raise)?;
        return Ok((Model(fit.model), files(records)));
    }
    let RowTexts(labels, groups) = texts;
    let fitted = from.map(autoenc::Model::schema).transpose().map_err(raise)?;
    let mut data = rows.as_given(py, &settings.data, fitted, threads)?;
    groups.map(|groups| data.set_groups(groups)).transpose().map_err(raise)?;
    let mut data = py.detach(|| data.prepared(&settings.data, fitted)).map_err(raise)?;
    data.warnings.iter().for_each(workers::warn);
    if let Some(labels) = labels.filter(|_| settings.method == autoenc::Method::Lda) {
        data.set_labels(MetadataColumn::new("label", labels)).map_err(raise)?;
    }
    let settings = if online { settings.online() } else { settings };
    let fitting = Fitting { from, progress: Some(progress), ..Fitting::new(settings, &data) };
    if online && from.is_some() {
        return Ok((Model(py.detach(|| fitting.adapt()).map_err(raise)?), Vec::new()));
    }
    let fit = py.detach(|| fitting.run()).map_err(raise)?;
    let records = compute(py, data.rows.count(), threads, || fit.records())?;
    fit.warnings.iter().for_each(workers::warn);
    fit.metrics.split_graph().into_iter().chain(fit.metrics.failure()).for_each(workers::warn);
    Ok((Model(fit.model), files(records)))
}

#[pyfunction]
fn trustworthiness(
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
        compute(py, usize::MAX, None, || {
            let among_codes = Space::of(&codes)?.neighbors(neighbors, progress)?;
            Space::of(&rows)?.agreement(&among_codes, neighbors, progress)
        })
    })
}

/// As JSON.
#[pyfunction]
fn dimensions(py: Python, rows: Py<PyAny>, scale: &str) -> PyResult<String> {
    let mut recipe = Recipe::default();
    let settings =
        recipe.set("data.scale", scale).and_then(|()| recipe.settings()).map_err(raise)?;
    interruptibly(py, move |py, progress| {
        let rows: Input = rows.extract(py)?;
        let data = rows.read(py, &settings.data, None, None)?;
        compute(py, usize::MAX, None, || {
            Ok(serde_json::to_string(&Dimensions::of(&data, &settings, progress)?)?)
        })
    })
}

/// `config.yaml` as JSON.
#[pyfunction]
fn stored_settings(config: &[u8]) -> PyResult<String> {
    autoenc::fit::settings_as_json(config).map_err(raise)
}

/// The records that say nothing of any one row.
#[pyfunction]
fn shareable(records: Files) -> PyResult<Files> {
    folder::shareable(records).map_err(raise)
}

/// `metrics.json` as the command prints it.
#[pyfunction]
fn verdict(metrics: &[u8]) -> PyResult<String> {
    autoenc::fit::summary(metrics).map_err(raise)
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
    module.add_function(wrap_pyfunction!(stored_settings, module)?)?;
    module.add_function(wrap_pyfunction!(shareable, module)?)?;
    module.add_function(wrap_pyfunction!(verdict, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    cluster::register(module)?;
    module.add("SHAREABLE_RECORDS", folder::SHAREABLE_RECORDS)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
