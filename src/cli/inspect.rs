//! `inspect`.

use super::console::Console;
use crate::data::Sentinel;
use crate::fit::Metrics;
use crate::model::{EncoderDecoder, Model};
use crate::nn::objective::ObjectiveSettings;
use crate::nn::{Layer, Plan, Preprocess};
use crate::util::text::{self, aligned, counted, figure, keyword, listed};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::path::Path;

/// Topics, each with what there is to say of it. One with nothing is left out.
type Lines = Vec<(&'static str, String)>;

pub fn inspect(folder: &Path, console: &Console) -> Result<()> {
    let model = Model::load(folder)?;
    let path = folder.join("metrics.json");
    let stored = path.exists().then(|| std::fs::read(&path)).transpose()?;
    let metrics = stored.as_deref().map(Metrics::from_file).transpose();
    let metrics = metrics.with_context(|| path.display().to_string())?;

    let (details, plan) = of_model(&model);
    let method = format!("{}, {}", keyword(&model.method), counted(model.dim(), "code"));
    let mut lines = vec![("method", method)];
    lines.extend(details);
    lines.extend(plan.iter().flat_map(of_plan));
    if let Some(threshold) = model.threshold() {
        lines.push(("threshold", format!("{}, with {threshold}", figure(threshold.score.into()))));
    }
    lines.retain(|(_, text)| !text.is_empty());
    let table: Vec<_> = lines.into_iter().map(|(topic, text)| vec![topic.into(), text]).collect();
    let summary = metrics.map(|metrics| format!("\n{metrics}")).unwrap_or_default();
    console.result(&(aligned(&table) + &summary), || {
        json!({
            "method": model.method,
            "dim": model.dim(),
            "parameters": plan.as_ref().map(Plan::parameter_count),
            "layers": plan,
            "data": model.schema().ok(),
            "threshold": model.threshold(),
            "metrics": stored.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()),
        })
    })
}

/// What is particular to the kind of `model`, and its layers if it has any.
fn of_model(model: &Model) -> (Lines, Option<Plan>) {
    match model {
        Model::Autoencoder(model) | Model::Pca(model) | Model::Lda(model) => {
            let mut lines = of_preprocess(model.network.preprocess());
            lines.push(("objective", unusual_objective(model)));
            (lines, Some(model.network.plan().clone()))
        }
        Model::NeighborMap(map) => {
            let mut lines = of_preprocess(&map.preprocess);
            let rows = counted(map.rows(), "row");
            lines.push((
                "holds",
                format!("{rows}, of which a new one takes its {} nearest", map.neighbors),
            ));
            (lines, None)
        }
        Model::SkipGram(words) | Model::Cbow(words) => {
            let symbols = listed(&words.vocabulary.symbols);
            let columns = listed(&words.vocabulary.columns);
            (vec![("symbols", symbols), ("columns", columns)], Some(words.plan()))
        }
    }
}

fn of_plan(plan: &Plan) -> Lines {
    let layers =
        |layers: &[Layer]| layers.iter().map(Layer::to_string).collect::<Vec<_>>().join(", ");
    vec![
        ("encoder", layers(&plan.encoder)),
        ("decoder", layers(&plan.decoder)),
        ("parameters", plan.parameter_count().to_string()),
    ]
}

/// The keys of the objective that differ from the plain squared error.
fn unusual_objective(model: &EncoderDecoder) -> String {
    let objective = json!(model.objective);
    let plain = json!(ObjectiveSettings::default());
    let unusual =
        objective.as_object().into_iter().flatten().filter(|(key, value)| plain[key] != **value);
    unusual.map(|(key, value)| format!("{key} {}", keyword(value))).collect::<Vec<_>>().join(", ")
}

fn of_preprocess(preprocess: &Preprocess) -> Lines {
    let schema = &preprocess.schema;
    let file = schema.of_file();
    let scaling = match (preprocess.scaling(), preprocess.common_scale()) {
        (None, _) => "none".into(),
        (Some(_), Some(scale)) => format!("shifted, and divided by {}", figure(scale)),
        (Some(_), None) => "a shift and a scale for each column".into(),
    };
    let categorical = schema.columns.iter().filter(|column| !column.levels.is_empty());
    let sentinel = |it: &Sentinel| format!("{} in {}", it.value as f32, file.name(it.column));
    let windows = if schema.framing.is_some() { ", in sliding windows" } else { "" };
    let shape = text::shape(&schema.shape);
    vec![
        ("rows", format!("{shape} values, {}{windows}", keyword(&schema.precision))),
        ("columns", listed(file.columns.iter().map(|column| &column.name))),
        ("categories", listed(categorical.map(|column| &column.name))),
        ("id", listed(&schema.ids)),
        ("label", listed(&schema.label)),
        ("scaling", scaling),
        ("missing", if preprocess.fill.is_some() { "filled" } else { "refused" }.into()),
        ("sentinels", listed(file.sentinels.iter().map(sentinel))),
        ("output", if preprocess.clamp.is_some() { "clamped" } else { "" }.into()),
    ]
}
