//! A fitted model, for Python.

use crate::calls::{MANY_ROWS, compute, directly, interruptibly, raise};
use crate::rows::{Input, to_numpy};
use crate::run::Run;
use autoenc::internals::{
    self, BLOCK, Destination, ForeignNetwork, PortableModel, RECORDS, StateDict, workers,
};
use autoenc::{Dataset, Device, Progress};
use numpy::{PyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use std::path::PathBuf;

/// This many multiplications take a fraction of a second, for which Ctrl-C can wait.
const BRIEF_WORK: usize = 2_000_000_000;

#[pyclass(frozen, module = "autoenc._native")]
pub struct Model(pub autoenc::Model);

impl Model {
    /// Whether `rows` are an array that is so small that a thread for it would cost more than it helps.
    fn is_brief(&self, rows: &Bound<PyAny>) -> bool {
        let (Ok(model), Ok(array)) = (self.0.encoder_decoder(), rows.cast::<PyUntypedArray>())
        else {
            return false;
        };
        let count = array.shape().first().copied().unwrap_or(0);
        // A narrow network spends its time on reading rows, and not on multiplying.
        let work = || count * model.network.plan().multiplications().max(1000);
        count <= BLOCK || work() <= BRIEF_WORK
    }

    /// Runs `job` with the model and the `rows`, where Ctrl-C can stop it.
    fn call<T: Send + 'static>(
        this: Bound<Self>,
        rows: Bound<PyAny>,
        job: impl FnOnce(Python, &Self, &Input) -> PyResult<T> + Send + 'static,
    ) -> PyResult<T> {
        let py = this.py();
        let is_brief = this.get().is_brief(&rows);
        let this = this.unbind();
        let rows = rows.unbind();
        let job = move |py: Python, _: &Progress| job(py, this.get(), &rows.extract(py)?);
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
        let schema = self.0.schema().map_err(raise)?;
        let data = rows.read(py, &Default::default(), Some(schema), threads)?;
        data.warnings.iter().for_each(workers::warn);
        // A search for neighbours is parallel even for one row.
        let searches = matches!(self.0, autoenc::Model::NeighborMap(_));
        let count = if searches { MANY_ROWS } else { data.rows.count() };
        compute(py, count, threads, || job(&self.0, &data))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, description: PyBackedStr, weights: PyBackedBytes) -> PyResult<Self> {
        interruptibly(py, move |py, _| {
            let open = || autoenc::Model::from_parts(&description, &weights);
            compute(py, MANY_ROWS, None, open).map(Self)
        })
    }

    /// From a `ForeignNetwork` as JSON, and its tensors as safetensors, whose names sort in their order.
    #[staticmethod]
    fn of_layers(py: Python, network: PyBackedStr, tensors: PyBackedBytes) -> PyResult<Self> {
        interruptibly(py, move |py, _| {
            compute(py, MANY_ROWS, None, || {
                let tensors = StateDict::from_safetensors(&tensors)?.into_entries();
                serde_json::from_str::<ForeignNetwork>(&network)?.into_model(tensors).map(Self)
            })
        })
    }

    /// The keys in their order, and the tensors as safetensors.
    fn state_dict(&self) -> PyResult<(Vec<String>, Vec<u8>)> {
        let state = StateDict::to_give_back(&self.0).map_err(raise)?;
        Ok((state.keys(), state.to_safetensors().map_err(raise)?))
    }

    fn __getnewargs__(&self) -> PyResult<(String, Vec<u8>)> {
        self.0.to_parts().map_err(raise)
    }

    /// The model in a folder, and the record of its run.
    #[staticmethod]
    fn load(py: Python, folder: PathBuf) -> PyResult<(Self, Run)> {
        interruptibly(py, move |py, _| {
            compute(py, MANY_ROWS, None, || {
                let model = autoenc::Model::load(&folder)?;
                Ok((Self(model), Run::of_files(internals::read_records(&folder, &RECORDS)?)))
            })
        })
    }

    fn save(
        this: Py<Self>,
        py: Python,
        folder: PathBuf,
        force: bool,
        run: Py<Run>,
    ) -> PyResult<()> {
        interruptibly(py, move |py, _| {
            let write = || run.get().write(&this.get().0, &Destination::claim(&folder, force)?);
            compute(py, MANY_ROWS, None, write)
        })
    }

    /// What the estimator's attributes are set from, as JSON.
    fn describe(&self) -> String {
        let description = serde_json::json!({
            "method": self.0.method,
            "dim": self.0.dim(),
            "data": self.0.schema().ok(),
            "vocabulary": self.0.word_vectors().map(|words| &words.vocabulary),
            "threshold": self.0.threshold(),
        });
        description.to_string()
    }

    /// The source of `model.py`, and the weights as safetensors.
    fn torch_parts(&self) -> PyResult<(String, Vec<u8>)> {
        let model = PortableModel::of(&self.0).map_err(raise)?;
        Ok((internals::python_module(&model), model.state.to_safetensors().map_err(raise)?))
    }

    fn sample(
        this: Py<Self>,
        py: Python,
        count: usize,
        seed: u64,
        threads: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        interruptibly(py, move |py, _| {
            let model = &this.get().0;
            to_numpy(py, compute(py, MANY_ROWS, threads, || model.sample(count, seed, None))?)
        })
    }

    fn reconstruct(
        this: Bound<Self>,
        rows: Bound<PyAny>,
        threads: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        Self::call(this, rows, move |py, this, rows| {
            to_numpy(py, this.apply(py, rows, threads, autoenc::Model::reconstruct)?)
        })
    }

    fn encode(
        this: Bound<Self>,
        rows: Bound<PyAny>,
        threads: Option<usize>,
        on_gpu: bool,
    ) -> PyResult<Py<PyAny>> {
        let device = if on_gpu { Device::Cuda } else { Device::Cpu };
        Self::call(this, rows, move |py, this, rows| {
            let Some(words) = this.0.word_vectors() else {
                let codes =
                    this.apply(py, rows, threads, |model, data| model.encode_on(device, data))?;
                return to_numpy(py, codes);
            };
            let vocabulary = &words.vocabulary;
            let corpus =
                rows.corpus(py, vocabulary.tokens, &Default::default(), &vocabulary.columns)?;
            let codes = py.detach(|| words.encode(&corpus)).map_err(raise)?;
            codes.warnings.iter().for_each(workers::warn);
            to_numpy(py, codes)
        })
    }

    fn decode(
        this: Bound<Self>,
        codes: Bound<PyAny>,
        threads: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        Self::call(this, codes, move |py, this, codes| {
            let codes =
                codes.read(py, &Default::default(), Some(&this.0.code_schema()), threads)?;
            to_numpy(py, compute(py, codes.rows.count(), threads, || this.0.decode(&codes))?)
        })
    }

    fn error(this: Bound<Self>, rows: Bound<PyAny>, threads: Option<usize>) -> PyResult<f64> {
        Self::call(this, rows, move |py, this, rows| {
            this.apply(py, rows, threads, autoenc::Model::error)
        })
    }

    fn score(
        this: Bound<Self>,
        rows: Bound<PyAny>,
        threads: Option<usize>,
    ) -> PyResult<Py<PyArray1<f32>>> {
        Self::call(this, rows, move |py, this, rows| {
            let scores = this.apply(py, rows, threads, |model, data| model.score(data, None))?;
            Ok(PyArray1::from_vec(py, scores.values).unbind())
        })
    }
}
