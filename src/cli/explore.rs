//! `compare` and `dim`.

use super::args::{CompareArgs, DimArgs, set_given};
use super::console::Console;
use super::input::read_labelled;
use super::output::check_output;
use crate::data::Dataset;
use crate::report::{self, COMPARISON_FILES};
use crate::study::{Comparison, DimensionFindings};
use crate::util::files::{self, Lock, ResultFolder};
use crate::util::text::require;
use crate::util::workers::{self, Progress};
use anyhow::Result;
use serde_json::json;

pub fn compare(args: &CompareArgs, threads: Option<usize>, console: &Console) -> Result<()> {
    let recipe = args.config.recipe(|recipe| {
        set_given(recipe, "threads", threads)?;
        let methods = Some(&args.methods).filter(|methods| !methods.is_empty());
        set_given(recipe, "compare.methods", methods)?;
        args.preparing.apply(recipe)?;
        args.reading.apply(recipe)
    })?;
    let settings = recipe.settings()?;
    let folder = ResultFolder {
        path: &args.folder.out,
        marker: ".autoenc-comparison",
        names: &COMPARISON_FILES,
    };
    let _lock = Lock::take(folder.path)?;
    folder.check(|| args.folder.force)?;
    for name in COMPARISON_FILES {
        check_output(&folder.path.join(name), &[&args.data])?;
    }
    let (data, test) = read_labelled(&args.data, &args.labelled, &settings.data, None, console)?;
    console.introduce(&data)?;
    let features = data.rows.features();
    let dims = if args.dim.is_empty() {
        [2, 5, 10].map(|dim| dim.min(features.max(2) - 1)).to_vec()
    } else {
        args.dim.clone()
    };
    let progress = Progress::default();
    let compare = || Comparison::run(&settings, &data, test.as_ref(), &dims, &progress);
    let comparison = console.watch(&progress, || workers::run(settings.threads.get(), compare))?;
    console.warn(&data, &comparison.warnings);
    console.notes("", &comparison.notes)?;
    folder.write(&report::comparison_files(&comparison)?)?;
    let text = format!(
        "\n{comparison}Saved in {}: report.html, comparison.csv and the figures.\n",
        folder.path.display()
    );
    console.result(&text, || {
        json!({
            "recommendation": comparison.recommendation(),
            "entries": comparison.scores,
            "neighbors": comparison.neighbors,
        })
    })
}

pub fn dim(args: &DimArgs, console: &Console) -> Result<()> {
    let recipe = args.config.recipe(|recipe| {
        args.preparing.apply(recipe)?;
        args.reading.apply(recipe)
    })?;
    if let Some(out) = &args.out {
        require!(
            files::extension(out) == "svg",
            "--out {} must end in .svg; --json gives the curve's numbers",
            out.display()
        );
        check_output(out, &[&args.data])?;
    }
    let settings = recipe.settings()?;
    let data = Dataset::load(&args.data, &settings.data)?;
    console.warn_about(&data);
    console.introduce(&data)?;
    let dimensions = DimensionFindings::of(&data, &settings, &Progress::default())?;
    console.notes("", &dimensions.notes)?;
    args.out
        .iter()
        .try_for_each(|out| files::replace_with(out, report::l_curve_svg(&dimensions)))?;
    console.result(&format!("\n{dimensions}"), || json!(dimensions))
}
