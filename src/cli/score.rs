//! `score`.

use super::apply::open_model;
use super::args::ScoreArgs;
use super::console::Console;
use super::input::read_for;
use crate::data::write::{self, OutputFormat};
use crate::data::{Dataset, Precision, Schema, Values};
use crate::model::anomaly::{Culprit, MAX_CULPRITS, Scores};
use crate::util::text::{self, aligned, counted, figure};
use crate::util::{files, workers};
use anyhow::Result;
use serde_json::json;
use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

/// The most flagged rows that are described on the screen.
const SHOWN: usize = 10;

/// The scores of some rows, and what is to blame for the highest.
struct ScoredRows<'a> {
    data: &'a Dataset<'a>,
    scores: Scores,
    /// The rows above the threshold, the highest first.
    flagged: Vec<usize>,
    culprits: HashMap<usize, Vec<Culprit>>,
}

pub fn score(ScoreArgs { false_alarm, apply: args }: &ScoreArgs, console: &Console) -> Result<()> {
    let (model, settings) = open_model(args)?;
    let format = OutputFormat::of(&args.out)?;
    let data = &read_for(&args.data, &settings, model.schema()?, console)?;
    let scores = model.score(data, *false_alarm)?;
    if let Some((asked, found)) = false_alarm.zip(scores.threshold)
        && found.false_alarm.is_some_and(|rate| rate > asked)
    {
        let kind = if found.held_out_groups < found.held_out_rows { "groups" } else { "rows" };
        let count = found.held_out_groups;
        workers::warn(format!(
            "{count} held-out {kind} are too few for a false-alarm rate of {asked}"
        ));
    }
    let mut flagged: Vec<_> =
        (0..data.rows.count()).filter(|&row| scores.is_flagged(row)).collect();
    flagged.sort_by(|&a, &b| scores.values[b].total_cmp(&scores.values[a]));
    // Only a CSV file has room for the culprits of every flagged row.
    let explained =
        if format == OutputFormat::Csv { &flagged } else { &flagged[..flagged.len().min(SHOWN)] };
    let culprits = explained.iter().copied().zip(model.blame(data, explained)?).collect();

    let scored = ScoredRows { data, scores, flagged, culprits };
    files::replace(&args.out, |out| scored.write(out, format))?;
    console.result(&scored.summary(&args.out), || {
        json!({
            "out": args.out.display().to_string(),
            "rows": data.rows.count(),
            "flagged": scored.flagged.len(),
            "threshold": scored.scores.threshold,
        })
    })
}

impl ScoredRows<'_> {
    fn summary(&self, out: &Path) -> String {
        let out = out.display();
        let rows = counted(self.data.rows.count(), "row");
        let Some(threshold) = self.scores.threshold else {
            return format!(
                "Wrote the scores of {rows} to {out}. None is flagged: the fit had no unseen rows to set a threshold on (data.validation, or --test with --from).\n"
            );
        };
        let flagged = self.flagged.len();
        let percent = 100.0 * flagged as f64 / self.data.rows.count() as f64;
        let worst: Vec<_> =
            self.flagged.iter().take(SHOWN).map(|&row| self.describe(row)).collect();
        format!(
            "Flagged {flagged} of {rows} ({percent:.1}%), and wrote all scores to {out}.\nThe threshold is {}: {threshold}.\n{}",
            figure(threshold.score.into()),
            aligned(&worst)
        )
    }

    /// The name of `row`, its score, and what is wrong with it.
    fn describe(&self, row: usize) -> Vec<String> {
        let schema = &self.data.schema;
        let reason = |&Culprit { column, observed, expected }: &Culprit| {
            let [observed, expected] =
                [observed, expected].map(|value| schema.spell(column, value, text::quoted));
            format!("{} is {observed}, expected {expected}", text::quoted(&schema.name(column)))
        };
        let id = self.data.ids.first().map(|ids| format!(" {}", text::quoted(ids.cells.get(row))));
        vec![
            format!("  row {}{}", row + 1, id.unwrap_or_default()),
            figure(self.scores.values[row].into()),
            self.culprits[&row].iter().map(reason).collect::<Vec<_>>().join("; "),
        ]
    }

    fn write(&self, out: &mut dyn Write, format: OutputFormat) -> Result<()> {
        let values = &self.scores.values;
        match format {
            OutputFormat::Npy => write::npy(out, &[values.len()], values),
            OutputFormat::Csv => self.write_csv(out),
            OutputFormat::Archive => {
                let one_column = Schema::of_array(vec![1], Precision::Float32);
                self.data
                    .derive(Values::F32(values.clone().into()), one_column)?
                    .write_to(out, format)
            }
        }
    }

    /// The columns are `score`, `flagged`, and for each culprit `blame_N`, `observed_N` and `expected_N`.
    fn write_csv(&self, out: &mut dyn Write) -> Result<()> {
        let Self { data, scores, culprits, .. } = self;
        let mut names = vec!["score".to_owned(), "flagged".to_owned()];
        for rank in 1..=MAX_CULPRITS {
            names.extend(["blame", "observed", "expected"].map(|name| format!("{name}_{rank}")));
        }
        let cell = |column: usize, value: f64, is_single_precision: bool| {
            let mut text = String::new();
            write::push_cell(&mut text, &data.schema, column, value, is_single_precision);
            text
        };
        let ids_and_label: Vec<_> = data.metadata_columns().collect();
        write::csv(out, &ids_and_label, &names, scores.values.len(), |row, record| {
            let end = record.len() + names.len();
            record
                .extend([format!("{:?}", scores.values[row]), scores.is_flagged(row).to_string()]);
            for &Culprit { column, observed, expected } in culprits.get(&row).into_iter().flatten()
            {
                record.push_field(&write::inert(&data.schema.name(column)));
                record.push_field(&cell(column, observed, observed == f64::from(observed as f32)));
                record.push_field(&cell(column, expected, true));
            }
            (record.len()..end).for_each(|_| record.push_field(""));
        })
    }
}
