//! `fit`.

use super::args::{self, LabelArgs, set_given};
use super::console::Console;
use super::input::read_labelled;
use crate::config::{Request, Settings};
use crate::data::{Corpus, Dataset, Note, TokenKind};
use crate::exchange::folder::{CheckpointPolicy, Destination};
use crate::fit::{Fit, Fitting, TrainingData};
use crate::model::Model;
use crate::report::Files;
use crate::train::Checkpoints;
use crate::util::text::{self, counted, require};
use crate::util::workers::{self, Progress};
use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

/// What was read for a fit.
#[expect(clippy::large_enum_variant, reason = "a command has one")]
enum Input {
    Rows { data: Dataset<'static>, test: Option<Dataset<'static>> },
    Text { corpus: Corpus, tokens: TokenKind },
}

pub fn fit(
    args: &args::FitArgs,
    threads: Option<usize>,
    progress: &Progress,
    console: &Console,
) -> Result<()> {
    let Request { mut settings, start } = request(args, threads)?;
    let start = start.as_deref();
    settings.train.device.open()?;
    let destination = claim_folder(args)?;
    let input = Input::read(args, &mut settings, start, console)?;

    let fingerprint = input.fingerprint(&settings, start)?;
    let earlier = match (args.resume, args.folder.force) {
        (true, false) => CheckpointPolicy::Resume,
        (true, true) => CheckpointPolicy::ResumeIfSame,
        (false, _) => CheckpointPolicy::Discard,
    };
    if destination.is_finished(&fingerprint, earlier)? {
        return print_finished(&destination, console);
    }
    let checkpoints = destination.checkpoints(fingerprint, earlier)?;
    let (data, test) = match &input {
        Input::Rows { data, test } => (TrainingData::Rows(data), test.as_ref()),
        Input::Text { corpus, tokens } => (TrainingData::Text(corpus, *tokens), None),
    };
    let fitting = Fitting {
        test,
        from: start,
        progress: Some(progress),
        checkpoints: Some(&checkpoints),
        ..Fitting::new(settings, data)
    };
    let fit = console.watch(progress, || fitting.run())?;

    save_and_print(&fit, &input, &destination, &checkpoints, console)?;
    ensure!(
        !fit.metrics.interrupted,
        "interrupted: the model is the best so far, and --resume goes on"
    );
    fit.metrics.failure().map_or(Ok(()), |failure| bail!(failure))
}

fn request(args: &args::FitArgs, threads: Option<usize>) -> Result<Request<'static>> {
    let recipe = args.config.recipe(|recipe| {
        set_given(recipe, "threads", threads)?;
        set_given(recipe, "model.dim", args.dim)?;
        set_given(recipe, "from", args.from.as_ref())?;
        set_given(recipe, "method", args.method.as_ref())?;
        set_given(recipe, "train.device", args.device.as_ref())?;
        args.preparing.apply(recipe)?;
        args.reading.apply(recipe)
    })?;
    Request::new(recipe, None)
}

/// Locks `--out`, and checks that writing there would replace none of the inputs.
fn claim_folder(args: &args::FitArgs) -> Result<Destination> {
    let destination = Destination::claim(&args.folder.out, args.folder.force || args.resume)?;
    let LabelArgs { labels, test, test_labels } = &args.labelled;
    let inputs = [Some(&args.data), labels.as_ref(), test.as_ref(), test_labels.as_ref()];
    inputs.into_iter().flatten().try_for_each(|input| destination.check_spares(input))?;
    Ok(destination)
}

impl Input {
    /// Also prints what was read. For text it resolves `words.tokens`, from the file's name.
    fn read(
        args: &args::FitArgs,
        settings: &mut Settings,
        start: Option<&Model>,
        console: &Console,
    ) -> Result<Self> {
        if !settings.method.is_of_words() {
            let (data, test) =
                read_labelled(&args.data, &args.labelled, &settings.data, start, console)?;
            console.introduce(&data)?;
            return Ok(Self::Rows { data, test });
        }
        require!(
            args.labelled.test.is_none() && args.labelled.labels.is_none(),
            "word vectors have no error, and take no --test or --labels"
        );
        let tokens = settings.words.tokens.settle(|| TokenKind::suiting(&args.data));
        let corpus = Corpus::load(&args.data, tokens, &settings.data, &[])?;
        let (finding, flag) = match tokens {
            TokenKind::Cells => {
                (text::listed(&corpus.columns), "--categorical COLUMN, --drop COLUMN")
            }
            _ => (text::keyword(&tokens), "--set words.tokens=words|whitespace|cells"),
        };
        let heading = format!("{}: {}\n", corpus.name, counted(corpus.sentences().len(), "line"));
        console.notes(&heading, &[Note::new("symbols", finding, flag)])?;
        Ok(Self::Text { corpus, tokens })
    }

    /// All that the result depends on, by which `--resume` knows its own checkpoints.
    fn fingerprint(&self, settings: &Settings, start: Option<&Model>) -> Result<Value> {
        let (data, test) = match self {
            Self::Rows { data, test } => (data, test),
            Self::Text { corpus, .. } => return Ok(settings.fingerprint(&corpus.digest())),
        };
        let model_digest = |model: &Model| {
            let (description, weights) = model.to_parts()?;
            anyhow::Ok(xxh3_64(&[description.into_bytes(), weights].concat()))
        };
        let mut fingerprint = settings.fingerprint(&data.digest()?);
        fingerprint["model in --from digest"] = start.map(model_digest).transpose()?.into();
        fingerprint["test data digest"] = test.as_ref().map(Dataset::digest).transpose()?.into();
        Ok(fingerprint)
    }
}

fn print_finished(destination: &Destination, console: &Console) -> Result<()> {
    let out = destination.path().display().to_string();
    let text =
        format!("\nNothing to do: {out} has the finished model of these data and settings.\n");
    console.result(&text, || {
        let mut result = destination.metrics();
        result["out"] = json!(out);
        result
    })
}

fn save_and_print(
    fit: &Fit,
    input: &Input,
    destination: &Destination,
    checkpoints: &Checkpoints,
    console: &Console,
) -> Result<()> {
    let mut result = json!(fit.metrics.as_file());
    let files = match input {
        Input::Rows { data, .. } => {
            console.warn(data, &fit.warnings);
            result["inferred"] = json!([&data.notes[..], &fit.notes].concat());
            // Showing the worst rows takes another pass over them all, for which Ctrl-C should not wait.
            fit.files((!fit.metrics.interrupted).then_some(data))?
        }
        // The report's scatter plot shows the symbols, which are the ids of the codes.
        Input::Text { .. } => fit.files(Some(&fit.codes))?,
    };
    fit.model.kept_data().into_iter().for_each(workers::warn);
    let highlights = highlights(&fit.model, &files);
    let out = save(fit, files, destination, checkpoints)?;
    if let Input::Rows { .. } = input {
        result["out"] = json!(out);
    }
    console.notes("", &fit.notes)?;
    console.result(&format!("\n{}Saved in {out}: {highlights} and more.\n", fit.metrics), || result)
}

/// The files that a user is most likely to want.
fn highlights(model: &Model, files: &Files) -> String {
    if model.method.is_of_words() {
        return "vectors.txt, which gensim opens, codes.npy".into();
    }
    let has_report = files.iter().any(|(name, _)| name == "report.html");
    let report = if has_report { "report.html, " } else { "" };
    let exports = if model.encoder_decoder().is_ok() { "model.pt, model.py, " } else { "" };
    format!("{report}codes.npy, {exports}weights.safetensors")
}

/// Gives the folder that it wrote. An interrupted run keeps its checkpoints.
fn save(
    fit: &Fit,
    files: Files,
    destination: &Destination,
    checkpoints: &Checkpoints,
) -> Result<String> {
    let interrupted = fit.metrics.interrupted;
    let aside = if interrupted { destination.aside()? } else { None };
    let target = aside.as_ref().unwrap_or(destination);
    target.write_run(&fit.model, files, checkpoints.given()).map_err(|why| {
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
