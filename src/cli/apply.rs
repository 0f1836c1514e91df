//! `encode`, `decode`, `reconstruct`, `sample` and `score`.

use super::args::{Apply, Sample, Score};
use super::console::Console;
use crate::config::Recipe;
use crate::data::write::{self, Format};
use crate::data::{DataSettings, Dataset, Precision, Schema, Values};
use crate::exchange::folder;
use crate::model::anomaly::{self, Culprit, Scores};
use crate::model::{Body, Model};
use crate::util::files;
use crate::util::text::{self, aligned, counted, figure, require};
use anyhow::Result;
use serde_json::json;
use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

/// Flagged rows that are described on the screen.
const SHOWN: usize = 10;

/// Refuses an output that is one of `inputs`, a file of any model, or read-only.
pub fn check_output(out: &Path, inputs: &[&Path]) -> Result<()> {
    let Ok(real) = out.canonicalize() else { return Ok(()) };
    let parts: Vec<_> = inputs.iter().flat_map(|input| crate::data::files_behind(input)).collect();
    let is_input = inputs
        .iter()
        .copied()
        .chain(parts.iter().map(AsRef::as_ref))
        .any(|input| files::same_file(input, out));
    require!(!is_input, "--out {} would replace the input; choose another name", out.display());
    let in_model = real
        .parent()
        .is_some_and(|parent| folder::own_files(parent).iter().any(|name| real.ends_with(name)));
    require!(!in_model, "--out {} is a file of a model; choose another name", out.display());
    files::check_writable(out)
}

/// The model, and how to read its input.
fn open(args: &Apply) -> Result<(Model, DataSettings)> {
    Format::of(&args.out)?;
    check_output(&args.out, &[&args.data])?;
    let (model, mut recipe) = (Model::load(&args.model)?, Recipe::default());
    args.reading.apply(&mut recipe)?;
    Ok((model, recipe.settings()?.data))
}

fn read(
    path: &Path,
    settings: &DataSettings,
    schema: &Schema,
    console: &Console,
) -> Result<Dataset<'static>> {
    Dataset::load_for(path, settings, schema).inspect(|data| console.warn_about(data))
}

fn deliver(result: &Dataset, out: &Path, console: &Console) -> Result<()> {
    result.write(out)?;
    let text = format!(
        "Wrote {} of {} values to {}.\n",
        counted(result.rows.count(), "row"),
        text::shape(&result.schema.shape),
        out.display()
    );
    console.result(&text, || json!({"out": out.to_string_lossy(), "shape": result.shape()}))
}

pub fn encode(args: &Apply, console: &Console) -> Result<()> {
    let (model, settings) = open(args)?;
    let codes = match &model.body {
        Body::Words(words) => words.encode(&words.read(&args.data, &settings)?)?,
        _ => model.encode(&read(&args.data, &settings, model.schema()?, console)?)?,
    };
    console.warn_about(&codes);
    deliver(&codes, &args.out, console)
}

pub fn decode(args: &Apply, console: &Console) -> Result<()> {
    let (model, settings) = open(args)?;
    deliver(
        &model.decode(&read(&args.data, &settings, &model.code_schema(), console)?)?,
        &args.out,
        console,
    )
}

pub fn reconstruct(args: &Apply, console: &Console) -> Result<()> {
    let (model, settings) = open(args)?;
    deliver(
        &model.reconstruct(&read(&args.data, &settings, model.schema()?, console)?)?,
        &args.out,
        console,
    )
}

pub fn sample(args: &Sample, console: &Console) -> Result<()> {
    Format::of(&args.out)?;
    check_output(&args.out, args.near.as_deref().as_slice())?;
    let model = Model::load(&args.model)?;
    let near = args
        .near
        .as_ref()
        .map(|path| read(path, &DataSettings::default(), model.schema()?, console));
    deliver(&model.sample(args.count, args.seed, near.transpose()?.as_ref())?, &args.out, console)
}

pub fn score(Score { false_alarm, apply: args }: &Score, console: &Console) -> Result<()> {
    let (model, settings) = open(args)?;
    let data = read(&args.data, &settings, model.schema()?, console)?;
    let (scores, format) = (model.score(&data, *false_alarm)?, Format::of(&args.out)?);
    if let Some((asked, found)) = false_alarm.zip(scores.threshold)
        && found.false_alarm.is_some_and(|rate| rate > asked)
    {
        let kind = if found.held_out_groups < found.held_out_rows { "groups" } else { "rows" };
        let count = found.held_out_groups;
        tracing::warn!("{count} held-out {kind} are too few for a false-alarm rate of {asked}");
    }
    let mut flagged: Vec<_> =
        (0..data.rows.count()).filter(|&row| scores.is_flagged(row)).collect();
    flagged.sort_by(|&a, &b| scores.values[b].total_cmp(&scores.values[a]));
    let worst = &flagged[..flagged.len().min(SHOWN)];
    let explained = if format == Format::Csv { &flagged } else { worst };
    let culprits: HashMap<_, _> =
        explained.iter().copied().zip(model.blame(&data, explained)?).collect();
    files::replace(&args.out, |out| match format {
        Format::Npy => write::npy(out, &[scores.values.len()], &scores.values),
        Format::Csv => write_scores(out, &data, &scores, &culprits),
        Format::Archive => {
            let column = Schema::of_array(vec![1], Precision::Float32);
            data.derive(Values::F32(scores.values.clone().into()), column)?.write_to(out, format)
        }
    })?;

    let (count, out) = (counted(data.rows.count(), "row"), args.out.display());
    let mut text = match scores.threshold {
        None => format!(
            "Wrote the scores of {count} to {out}. None is flagged: the fit had no unseen rows to set a threshold on (data.validation, or --test with --from).\n"
        ),
        Some(threshold) => format!(
            "Flagged {} of {count} ({:.1}%), and wrote all scores to {out}.\nThe threshold is {}: {threshold}.\n",
            flagged.len(),
            100.0 * flagged.len() as f64 / data.rows.count() as f64,
            figure(threshold.score.into()),
        ),
    };
    let shown = |column, value| data.schema.spell(column, value, text::quoted);
    let reason = |it: &Culprit| {
        format!(
            "{} is {}, expected {}",
            text::quoted(&data.schema.name(it.column)),
            shown(it.column, it.observed),
            shown(it.column, it.expected)
        )
    };
    let line = |&row: &usize| {
        let id = data
            .ids
            .first()
            .map_or(String::new(), |ids| format!(" {}", text::quoted(ids.cells.get(row))));
        let reasons: Vec<_> = culprits[&row].iter().map(reason).collect();
        vec![
            format!("  row {}{id}", row + 1),
            figure(scores.values[row].into()),
            reasons.join("; "),
        ]
    };
    text += &aligned(&worst.iter().map(line).collect::<Vec<_>>());
    console.result(&text, || json!({"out": out.to_string(), "rows": data.rows.count(), "flagged": flagged.len(), "threshold": scores.threshold}))
}

/// `score`, `flagged`, and for each culprit `blame_N`, `observed_N` and `expected_N`.
fn write_scores(
    out: &mut dyn Write,
    data: &Dataset,
    scores: &Scores,
    culprits: &HashMap<usize, Vec<Culprit>>,
) -> Result<()> {
    let mut names = vec!["score".to_owned(), "flagged".to_owned()];
    names.extend(
        (1..=anomaly::MAX_CULPRITS)
            .flat_map(|at| ["blame", "observed", "expected"].map(|name| format!("{name}_{at}"))),
    );
    write::csv(
        out,
        &data.metadata_columns().collect::<Vec<_>>(),
        &names,
        scores.values.len(),
        |row, record| {
            let end = record.len() + names.len();
            record
                .extend([format!("{:?}", scores.values[row]), scores.is_flagged(row).to_string()]);
            for &Culprit { column, observed, expected } in culprits.get(&row).into_iter().flatten()
            {
                record.push_field(&write::inert(&data.schema.name(column)));
                for (value, single) in
                    [(observed, observed == f64::from(observed as f32)), (expected, true)]
                {
                    let mut text = String::new();
                    write::push_cell(&mut text, &data.schema, column, value, single);
                    record.push_field(&text);
                }
            }
            (record.len()..end).for_each(|_| record.push_field(""));
        },
    )
}
