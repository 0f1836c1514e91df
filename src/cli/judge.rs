//! `judge`.

use super::args::{JudgeArgs, LabelArgs, set_given};
use super::console::Console;
use super::input::read_labelled;
use crate::config::{Recipe, Request};
use crate::exchange::folder::Destination;
use crate::fit::Fitting;
use anyhow::Result;
use serde_json::json;

pub fn judge(args: &JudgeArgs, threads: Option<usize>, console: &Console) -> Result<()> {
    let mut recipe = Recipe::load("auto")?;
    recipe.set("from", &args.model)?;
    set_given(&mut recipe, "threads", threads)?;
    args.reading.apply(&mut recipe)?;
    args.assignments.iter().try_for_each(|assignment| recipe.assign(assignment))?;
    let Request { settings, start } = Request::new(recipe, None)?;
    let model = start.as_deref();

    let destination =
        args.out.as_ref().map(|out| Destination::claim(out, args.force)).transpose()?;
    if let Some(destination) = &destination {
        destination.check_spares(&args.data)?;
        destination.check_spares(&args.test)?;
    }
    let inputs = LabelArgs { labels: None, test: Some(args.test.clone()), test_labels: None };
    let (data, test) = read_labelled(&args.data, &inputs, &settings.data, model, console)?;
    let fit =
        Fitting { test: test.as_ref(), from: model, ..Fitting::new(settings, &data) }.judge()?;
    console.warn(&data, &fit.warnings);

    let mut text = fit.metrics.to_string();
    let mut result = json!(fit.metrics.as_file());
    if let Some(destination) = destination {
        destination.write(&fit.model, &fit.files(Some(&data))?)?;
        let out = destination.path().display().to_string();
        text += &format!("Saved in {out}: report.html, and the model with an anomaly threshold.\n");
        result["out"] = json!(out);
    }
    console.result(&text, || result)
}
