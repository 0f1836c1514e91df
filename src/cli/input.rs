//! Reads the files that a command is given, and warns of what is odd in them.

use super::args::LabelArgs;
use super::console::Console;
use crate::data::{DataSettings, Dataset, Schema};
use crate::model::Model;
use anyhow::Result;
use std::path::Path;

/// The data and the test rows, each with its labels. Where there is a `model`, they are read as it
/// takes them, and word vectors encode their text at once.
pub fn read_labelled(
    path: &Path,
    labelled: &LabelArgs,
    settings: &DataSettings,
    model: Option<&Model>,
    console: &Console,
) -> Result<(Dataset<'static>, Option<Dataset<'static>>)> {
    let words = model.and_then(Model::word_vectors);
    let data = match (words, model) {
        (Some(words), _) => words.encode(&words.read(path, settings)?)?,
        (None, Some(model)) => Dataset::load_for(path, settings, model.schema()?)?,
        (None, None) => Dataset::load(path, settings)?,
    };
    let data = data.with_labels(labelled.labels.as_deref())?;
    let read_test = |path: &Path| {
        let test = match words {
            Some(words) => words.encode(&words.read(path, settings)?)?,
            None => Dataset::load_test(path, settings, &data.schema)?,
        };
        test.with_labels(labelled.test_labels.as_deref())
    };
    let test = labelled.test.as_deref().map(read_test).transpose()?;
    std::iter::once(&data).chain(&test).for_each(|data| console.warn_about(data));
    Ok((data, test))
}

/// Rows with the columns of `schema`.
pub fn read_for(
    path: &Path,
    settings: &DataSettings,
    schema: &Schema,
    console: &Console,
) -> Result<Dataset<'static>> {
    Dataset::load_for(path, settings, schema).inspect(|data| console.warn_about(data))
}
