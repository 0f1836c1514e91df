//! `probe`.

use super::args::{self, set_given};
use super::console::Console;
use super::input::read_labelled;
use crate::data::Share;
use crate::eval::{Accuracy, Probe};
use crate::model::Model;
use crate::util::workers::{self, Progress};
use anyhow::Result;
use serde_json::json;

pub fn probe(args: &args::ProbeArgs, threads: Option<usize>, console: &Console) -> Result<()> {
    let recipe = args.config.recipe(|recipe| {
        set_given(recipe, "threads", threads)?;
        set_given(recipe, "probe.fine_tune", args.fine_tune.then_some(true))?;
        args.reading.apply(recipe)
    })?;
    let settings = recipe.settings()?;
    let model = Model::load(&args.model)?;
    let (data, test) =
        read_labelled(&args.data, &args.labelled, &settings.data, Some(&model), console)?;
    let progress = Progress::default();
    let probe = Probe {
        data: &data,
        test: test.as_ref(),
        unused: Share::Rows(0),
        data_settings: &settings.data,
        settings: &settings.probe.unwrap_or_default(),
        seed: settings.seed,
        progress: &progress,
    };
    let fine_tunes = probe.settings.fine_tune;
    // Word vectors have encoded the text as it was read. The probe gets them only to refuse fine-tuning.
    let encoder = Some(&model).filter(|model| !model.method.is_of_words() || fine_tunes);
    let measure = || workers::run(settings.threads.get(), || probe.accuracy(encoder));
    let Accuracy { percent, frozen, balanced, commonest, train_rows, test_rows, notes } =
        console.watch(&progress, measure)?;

    let tuned = frozen.map(|before| format!(", with the encoder fine-tuned ({before:.2}% before)"));
    let text = format!(
        "Accuracy: {percent:.2}% on {test_rows} rows, after training on {train_rows} others{}.\n\
         The commonest label alone would give {commonest:.2}%. Balanced accuracy, the mean over the labels, is {balanced:.2}%.\n",
        tuned.unwrap_or_default()
    );
    console.notes("", &notes)?;
    console.result(&text, || {
        json!({
            "accuracy": percent,
            "frozen_accuracy": frozen,
            "balanced_accuracy": balanced,
            "commonest_share": commonest,
            "train_rows": train_rows,
            "test_rows": test_rows,
            "fine_tuned": fine_tunes,
            "inferred": notes,
        })
    })
}
