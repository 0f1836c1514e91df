//! `Autoencoder.fit`, `partial_fit` and `judge`, by way of the library's one entry point.

use crate::calls::{interruptibly, raise};
use crate::model::Model;
use crate::rows::Input;
use crate::run::Run;
use anyhow::Result;
use autoenc::internals::{EarlierFit, MetadataColumn, Request, TokenKind, workers};
use autoenc::{Dataset, Fit, Fitting, Method, Progress, Recipe, Settings, TrainingData};
use pyo3::prelude::*;
use std::borrow::Cow;
use std::path::PathBuf;

/// `estimator._FitArguments`, whose fields are described there.
#[derive(FromPyObject)]
pub struct FitArguments {
    labels: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    config: PathBuf,
    overrides: String,
    start: Option<Py<Model>>,
    start_config: Option<Vec<u8>>,
    online: bool,
}

impl FitArguments {
    fn request(&self) -> Result<Request<'_>> {
        let mut recipe = Recipe::load(&self.config)?;
        for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(&self.overrides)? {
            recipe.set(&key, value)?;
        }
        let in_memory = self.start.as_ref().map(|start| EarlierFit {
            model: Cow::Borrowed(&start.get().0),
            config: self.start_config.clone(),
        });
        Request::new(recipe, in_memory)
    }

    /// `rows` with their groups and labels, as the model `start` takes them if there is one.
    fn dataset<'a>(
        &self,
        py: Python,
        rows: &'a Input,
        settings: &Settings,
        start: Option<&autoenc::Model>,
    ) -> PyResult<Dataset<'a>> {
        let fitted = start.map(autoenc::Model::schema).transpose().map_err(raise)?;
        let mut data = rows.as_given(py, &settings.data, fitted, settings.threads.get())?;
        if let Some(groups) = &self.groups {
            data.set_groups(groups).map_err(raise)?;
        }
        let mut data = py.detach(|| data.prepared(&settings.data, fitted)).map_err(raise)?;
        data.warnings.iter().for_each(workers::warn);
        if let Some(labels) = self.labels.as_ref().filter(|_| settings.method == Method::Lda) {
            data.set_labels(MetadataColumn::new("label", labels)).map_err(raise)?;
        }
        Ok(data)
    }
}

/// A later batch of `partial_fit` measures nothing, and so gives an empty run.
#[pyfunction]
pub fn fit(py: Python, rows: Py<PyAny>, arguments: FitArguments) -> PyResult<(Model, Run)> {
    interruptibly(py, move |py, progress| fit_rows(py, &rows.extract(py)?, &arguments, progress))
}

fn fit_rows(
    py: Python,
    rows: &Input,
    arguments: &FitArguments,
    progress: &Progress,
) -> PyResult<(Model, Run)> {
    let Request { mut settings, start } = arguments.request().map_err(raise)?;
    let from = start.as_deref();
    let is_online = arguments.online && !settings.method.is_of_words();
    let data = if settings.method.is_of_words() {
        let usual = if let Input::Table(_) = rows { TokenKind::Cells } else { TokenKind::Words };
        let tokens = settings.words.tokens.settle(|| usual);
        TrainingData::Text(&rows.corpus(py, tokens, &settings.data, &[])?, tokens)
    } else {
        TrainingData::Rows(&arguments.dataset(py, rows, &settings, from)?)
    };
    let settings = if is_online { settings.online() } else { settings };
    let fitting = Fitting { from, progress: Some(progress), ..Fitting::new(settings, data) };
    if is_online && from.is_some() {
        let model = py.detach(|| fitting.adapt()).map_err(raise)?;
        return Ok((Model(model), Run::of_files(Vec::new())));
    }
    let fit = py.detach(|| fitting.run()).map_err(raise)?;
    warn_of(&fit);
    Ok((Model(fit.model.clone()), Run::of_fit(fit)))
}

/// Python prints no summary, so what the command says there is a warning too.
fn warn_of(fit: &Fit) {
    fit.warnings.iter().for_each(workers::warn);
    let remarks = [fit.metrics.split_graph(), fit.metrics.failure(), fit.model.kept_data()];
    remarks.into_iter().flatten().for_each(workers::warn);
}

/// The verdict on `arguments.start` beside a PCA of `rows`, both measured on `test`.
#[pyfunction]
pub fn judge(
    py: Python,
    rows: Py<PyAny>,
    test: Py<PyAny>,
    arguments: FitArguments,
) -> PyResult<(Model, Run)> {
    interruptibly(py, move |py, progress| {
        let Request { settings, start } = arguments.request().map_err(raise)?;
        let from = start.as_deref();
        let (rows, test) = (rows.extract(py)?, test.extract(py)?);
        let data = arguments.dataset(py, &rows, &settings, from)?;
        let test = arguments.dataset(py, &test, &settings, from)?;
        let fitting = Fitting {
            from,
            test: Some(&test),
            progress: Some(progress),
            ..Fitting::new(settings, &data)
        };
        let fit = py.detach(|| fitting.judge()).map_err(raise)?;
        warn_of(&fit);
        Ok((Model(fit.model.clone()), Run::of_fit(fit)))
    })
}
