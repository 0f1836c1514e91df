//! `fit`, `probe` and `run`.

use super::args::{self, Labelled, set_given};
use super::console::Console;
use crate::config::Settings;
use crate::data::{Corpus, DataSettings, Dataset, Note, Share, Tokens};
use crate::eval::{Accuracy, Probe};
use crate::exchange::folder::{Destination, Earlier};
use crate::fit::{Fitting, Records, WordFit};
use crate::model::{Body, Model};
use crate::study::{Duty, Grid, Runner};
use crate::train::Checkpoints;
use crate::util::text::{self, counted, require};
use crate::util::workers::{self, Progress};
use anyhow::{Result, anyhow, bail, ensure};
use serde_json::json;
use std::path::Path;

const INTERRUPTED: &str = "interrupted: the model is the best so far, and --resume goes on";

/// The data and the test rows, each with its labels; as `model` takes them, if there is one.
pub fn load(
    path: &Path,
    labelled: &Labelled,
    settings: &DataSettings,
    model: Option<&Model>,
    console: &Console,
) -> Result<(Dataset<'static>, Option<Dataset<'static>>)> {
    let read = |path: &Path, fitted: Option<&Dataset>| match (model, fitted) {
        (Some(Model { body: Body::Words(words), .. }), _) => {
            words.encode(&words.read(path, settings)?)
        }
        (Some(model), None) => Dataset::load_for(path, settings, model.schema()?),
        (_, Some(fitted)) => Dataset::load_test(path, settings, &fitted.schema),
        (None, None) => Dataset::load(path, settings),
    };
    let data = read(path, None)?.with_labels(labelled.labels.as_deref())?;
    let read_test =
        |path: &Path| read(path, Some(&data))?.with_labels(labelled.test_labels.as_deref());
    let test = labelled.test.as_deref().map(read_test).transpose()?;
    std::iter::once(&data).chain(&test).for_each(|data| console.warn_about(data));
    Ok((data, test))
}

pub fn fit(
    args: &args::Fit,
    threads: Option<usize>,
    progress: &Progress,
    console: &Console,
) -> Result<()> {
    let mut recipe = args.config.recipe("auto", |recipe| {
        set_given(recipe, "threads", threads)?;
        set_given(recipe, "model.dim", args.dim)?;
        set_given(recipe, "from", args.from.as_ref())?;
        set_given(recipe, "method", args.method.as_ref())?;
        set_given(recipe, "train.device", args.device.as_ref())?;
        args.preparing.apply(recipe)?;
        args.reading.apply(recipe)
    })?;
    let from = recipe.start().map(Model::load).transpose()?;
    from.iter().try_for_each(|model| recipe.inherit(model))?;
    let settings = recipe.settings()?;
    settings.train.device.open()?;
    let destination = Destination::claim(&args.folder.out, args.folder.force || args.resume)?;
    let Labelled { labels, test, test_labels } = &args.labelled;
    let inputs = [Some(&args.data), labels.as_ref(), test.as_ref(), test_labels.as_ref()];
    inputs.into_iter().flatten().try_for_each(|input| destination.check_spares(input))?;
    if settings.method.is_of_words() {
        return fit_words(args, settings, &destination, progress, console);
    }
    let reshapes = |assignment: &String| {
        assignment.starts_with("model") || assignment.starts_with("data.scale")
    };
    let reshaped = args.preparing.scale.is_some() || args.config.assignments.iter().any(reshapes);
    require!(
        from.is_none() || !reshaped,
        "--from keeps the model's layers and scaling; leave out --scale and model.*"
    );
    let (data, test) = load(&args.data, &args.labelled, &settings.data, from.as_ref(), console)?;
    console.introduce(&data)?;
    let fitting = Fitting {
        test: test.as_ref(),
        from: from.as_ref(),
        progress: Some(progress),
        ..Fitting::new(settings, &data)
    };
    let mut given = fitting.given()?;
    given["test data digest"] = test.as_ref().map(Dataset::digest).transpose()?.into();
    if destination.is_finished(&given, earlier(args))? {
        return report_finished(&destination, console);
    }
    let checkpoints = destination.checkpoints(given, earlier(args))?;
    let fit =
        console.watch(progress, || Fitting { checkpoints: Some(&checkpoints), ..fitting }.run())?;
    // Showing the worst rows takes another pass over all of them, for which Ctrl-C should not wait.
    let files = fit.files(Some(&data).filter(|_| !fit.metrics.interrupted))?;
    console.warn(&data, &fit.warnings);
    fit.model.kept_data().into_iter().for_each(workers::warn);
    let has_report = files.iter().any(|(name, _)| name == "report.html");
    let out = save(&destination, &checkpoints, &fit.model, files, fit.metrics.interrupted)?;
    console.notes("", &fit.notes)?;
    let shown = [
        ("report.html, ", has_report),
        ("codes.npy, ", true),
        ("model.pt, model.py, ", fit.model.codec().is_ok()),
    ];
    let highlights: String = shown.into_iter().filter(|it| it.1).map(|it| it.0).collect();
    console.result(
        &format!("\n{}Saved in {out}: {}weights.safetensors and more.\n", fit.metrics, highlights),
        || {
            let mut result = json!(fit.metrics);
            result["inferred"] = json!([&data.notes[..], &fit.notes].concat());
            result["out"] = json!(out);
            result
        },
    )?;
    ensure!(!fit.metrics.interrupted, INTERRUPTED);
    fit.metrics.failure().map_or(Ok(()), |failure| bail!(failure))
}

fn earlier(args: &args::Fit) -> Earlier {
    match (args.resume, args.folder.force) {
        (true, false) => Earlier::Resume,
        (true, true) => Earlier::ResumeIfSame,
        (false, _) => Earlier::Discard,
    }
}

fn report_finished(destination: &Destination, console: &Console) -> Result<()> {
    let out = destination.path().display().to_string();
    let text =
        format!("\nNothing to do: {out} has the finished model of these data and settings.\n");
    console.result(&text, || {
        let mut result = destination.metrics();
        result["out"] = json!(out);
        result
    })
}

/// Gives the folder that it wrote. An `interrupted` run keeps its checkpoints.
fn save(
    destination: &Destination,
    checkpoints: &Checkpoints,
    model: &Model,
    files: Records,
    interrupted: bool,
) -> Result<String> {
    let aside = if interrupted { destination.aside()? } else { None };
    let target = aside.as_ref().unwrap_or(destination);
    target.write_run(model, files, checkpoints.given()).map_err(|why| {
        if checkpoints.exist() {
            anyhow!("{why:#}; --resume goes on from the last checkpoint")
        } else {
            why
        }
    })?;
    if !interrupted {
        checkpoints.clear()?;
    }
    Ok(target.path().display().to_string())
}

fn fit_words(
    args: &args::Fit,
    mut settings: Settings,
    destination: &Destination,
    progress: &Progress,
    console: &Console,
) -> Result<()> {
    require!(
        args.labelled.test.is_none() && args.labelled.labels.is_none(),
        "word vectors have no error, and take no --test or --labels"
    );
    let tokens = settings.words.tokens.settle(|| Tokens::suiting(&args.data));
    let corpus = Corpus::load(&args.data, tokens, &settings.data, &[])?;
    let source = match tokens {
        Tokens::Cells => Note::new(
            "symbols",
            text::listed(&corpus.columns),
            "--categorical COLUMN, --drop COLUMN",
        ),
        _ => Note::new(
            "symbols",
            text::keyword(&tokens),
            "--set words.tokens=words|whitespace|cells",
        ),
    };
    console.notes(
        &format!("{}: {}\n", corpus.name, counted(corpus.sentences().len(), "line")),
        &[source],
    )?;
    let given = settings.given(&corpus.digest());
    if destination.is_finished(&given, earlier(args))? {
        return report_finished(destination, console);
    }
    let checkpoints = destination.checkpoints(given, earlier(args))?;
    let fit = console
        .watch(progress, || WordFit::run(settings, &corpus, progress, Some(&checkpoints)))?;
    fit.model.kept_data().into_iter().for_each(workers::warn);
    let out = save(destination, &checkpoints, &fit.model, fit.files()?, fit.metrics.interrupted)?;
    let text = format!(
        "\n{}Saved in {out}: vectors.txt, which gensim opens, codes.npy and more.\n",
        fit.metrics
    );
    console.result(&text, || json!(fit.metrics))?;
    ensure!(!fit.metrics.interrupted, INTERRUPTED);
    Ok(())
}

pub fn probe(args: &args::Probe, threads: Option<usize>, console: &Console) -> Result<()> {
    let recipe = args.config.recipe("auto", |recipe| {
        set_given(recipe, "threads", threads)?;
        set_given(recipe, "probe.fine_tune", args.fine_tune.then_some(true))?;
        args.reading.apply(recipe)
    })?;
    let (settings, model) = (recipe.settings()?, Model::load(&args.model)?);
    let (data, test) = load(&args.data, &args.labelled, &settings.data, Some(&model), console)?;
    let progress = Progress::default();
    let probe = Probe {
        data: &data,
        test: test.as_ref(),
        unused: Share::Rows(0),
        splitting: &settings.data,
        settings: &settings.probe.unwrap_or_default(),
        seed: settings.seed,
        progress: &progress,
    };

    // Text has been encoded as it was read.
    let encoder =
        Some(&model).filter(|model| !model.method.is_of_words() || probe.settings.fine_tune);
    let accuracy = console
        .watch(&progress, || workers::run(settings.threads.get(), || probe.accuracy(encoder)))?;
    let Accuracy { percent, frozen, balanced, commonest, train_rows, test_rows, notes } = accuracy;
    let tuned = frozen
        .map_or(String::new(), |it| format!(", with the encoder fine-tuned ({it:.2}% before)"));
    let text = format!(
        "Accuracy: {percent:.2}% on {test_rows} rows, after training on {train_rows} others{tuned}.\n\
         The commonest label alone would give {commonest:.2}%. Balanced accuracy, the mean over the labels, is {balanced:.2}%.\n"
    );
    console.notes("", &notes)?;
    console.result(&text, || {
        json!({
            "accuracy": percent, "frozen_accuracy": frozen, "balanced_accuracy": balanced,
            "commonest_share": commonest, "train_rows": train_rows, "test_rows": test_rows,
            "fine_tuned": probe.settings.fine_tune, "inferred": notes,
        })
    })
}

pub fn run(args: &args::Run, threads: Option<usize>, console: &Console) -> Result<()> {
    let (mut grid, progress) =
        (Grid::load(&args.experiment, &args.assignments)?, Progress::default());
    let Some(out) = args.out.as_deref().filter(|_| !args.list) else {
        return console.result(&(grid.names().join("\n") + "\n"), || json!(grid.names()));
    };
    args.only.iter().try_for_each(|run| grid.keep_only(run))?;
    let duty = match &args.only {
        Some(_) => Duty::Runs,
        None if args.collect => Duty::Results,
        None => Duty::Both,
    };
    let runner = Runner { grid: &grid, out, duty, threads, force: args.force, progress: &progress };
    let results = console.watch(&progress, || runner.run())?;
    console.result(&results.to_string(), || json!(results.rows()))?;
    match &results.failures()[..] {
        [] => Ok(()),
        all @ [first, ..] => {
            bail!("{} of {} failed, first {first}", all.len(), counted(grid.runs.len(), "run"))
        }
    }
}
