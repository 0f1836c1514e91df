//! `encode`, `decode`, `reconstruct` and `sample`.

use super::args::{ApplyArgs, EncodeArgs, SampleArgs};
use super::console::Console;
use super::input::read_for;
use super::output::check_output;
use crate::config::Recipe;
use crate::data::write::OutputFormat;
use crate::data::{DataSettings, Dataset};
use crate::model::Model;
use crate::util::text::{self, counted};
use anyhow::Result;
use serde_json::json;
use std::path::Path;

/// Checks the output, and gives the model and how to read its input.
pub fn open_model(args: &ApplyArgs) -> Result<(Model, DataSettings)> {
    OutputFormat::of(&args.out)?;
    check_output(&args.out, &[&args.data])?;
    let model = Model::load(&args.model)?;
    let mut recipe = Recipe::default();
    args.reading.apply(&mut recipe)?;
    Ok((model, recipe.settings()?.data))
}

fn write_result(result: &Dataset, out: &Path, console: &Console) -> Result<()> {
    result.write(out)?;
    let text = format!(
        "Wrote {} of {} values to {}.\n",
        counted(result.rows.count(), "row"),
        text::shape(&result.schema.shape),
        out.display()
    );
    console.result(&text, || json!({"out": out.to_string_lossy(), "shape": result.shape()}))
}

pub fn encode(EncodeArgs { device, apply: args }: &EncodeArgs, console: &Console) -> Result<()> {
    let device = serde_json::from_value(json!(device))?;
    let (model, settings) = open_model(args)?;
    let codes = match model.word_vectors() {
        Some(words) => words.encode(&words.read(&args.data, &settings)?)?,
        None => {
            model.encode_on(device, &read_for(&args.data, &settings, model.schema()?, console)?)?
        }
    };
    console.warn_about(&codes);
    write_result(&codes, &args.out, console)
}

pub fn decode(args: &ApplyArgs, console: &Console) -> Result<()> {
    let (model, settings) = open_model(args)?;
    let codes = read_for(&args.data, &settings, &model.code_schema(), console)?;
    write_result(&model.decode(&codes)?, &args.out, console)
}

pub fn reconstruct(args: &ApplyArgs, console: &Console) -> Result<()> {
    let (model, settings) = open_model(args)?;
    let data = read_for(&args.data, &settings, model.schema()?, console)?;
    write_result(&model.reconstruct(&data)?, &args.out, console)
}

pub fn sample(args: &SampleArgs, console: &Console) -> Result<()> {
    OutputFormat::of(&args.out)?;
    check_output(&args.out, args.near.as_deref().as_slice())?;
    let model = Model::load(&args.model)?;
    let read = |path: &Path| read_for(path, &DataSettings::default(), model.schema()?, console);
    let near = args.near.as_deref().map(read).transpose()?;
    write_result(&model.sample(args.count, args.seed, near.as_ref())?, &args.out, console)
}
