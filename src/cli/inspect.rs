//! `inspect`.

use super::console::Console;
use crate::data::Sentinel;
use crate::model::anomaly::Threshold;
use crate::model::{Body, Codec, Model};
use crate::nn::objective::ObjectiveSettings;
use crate::nn::{Layer, Plan, Preprocess};
use crate::util::text::{self, aligned, counted, figure, keyword, listed};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::path::Path;

type Lines = Vec<(&'static str, String)>;

pub fn inspect(folder: &Path, console: &Console) -> Result<()> {
    let model = Model::load(folder)?;
    let record = folder.join("metrics.json");
    let metrics = record.exists().then(|| std::fs::read(&record)).transpose()?;
    let summary = metrics
        .as_deref()
        .map(crate::fit::summary)
        .transpose()
        .with_context(|| record.display().to_string())?;
    let mut lines =
        vec![("method", format!("{}, {}", keyword(&model.method), counted(model.dim(), "code")))];
    let plan = match &model.body {
        Body::Codec(codec) => {
            lines.extend(of_codec(codec));
            Some(codec.network.plan().clone())
        }
        Body::Words(words) => {
            lines.extend([
                ("symbols", listed(&words.vocabulary.symbols)),
                ("columns", listed(&words.vocabulary.columns)),
            ]);
            Some(words.plan())
        }
        Body::Neighbors(map) => {
            lines.extend(of_preprocess(&map.preprocess));
            lines.push((
                "holds",
                format!(
                    "{}, of which a new one takes its {} nearest",
                    counted(map.rows(), "row"),
                    map.neighbors
                ),
            ));
            None
        }
    };
    lines.extend(plan.iter().flat_map(of_plan));
    let threshold = model.threshold();
    let promise = |it: Threshold| format!("{}, with {it}", figure(it.score.into()));
    lines.extend(threshold.map(|it| ("threshold", promise(it))));
    let table: Vec<_> = lines
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(name, text)| vec![name.into(), text])
        .collect();
    console.result(&(aligned(&table) + &summary.map_or(String::new(), |summary| format!("\n{summary}"))), || {
        let metrics: Option<Value> = metrics.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        json!({
            "method": model.method, "dim": model.dim(), "parameters": plan.as_ref().map(Plan::parameter_count), "layers": plan,
            "data": model.schema().ok(), "threshold": threshold, "metrics": metrics,
        })
    })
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

fn of_codec(codec: &Codec) -> Lines {
    let (objective, plain) = (json!(codec.objective), json!(ObjectiveSettings::default()));
    let unusual =
        objective.as_object().into_iter().flatten().filter(|(key, value)| plain[key] != **value);
    let objective = unusual
        .map(|(key, value)| format!("{key} {}", keyword(value)))
        .collect::<Vec<_>>()
        .join(", ");
    [of_preprocess(codec.network.preprocess()), vec![("objective", objective)]].concat()
}

fn of_preprocess(preprocess: &Preprocess) -> Lines {
    let (schema, file) = (&preprocess.schema, preprocess.schema.of_file());
    let scaling = match (preprocess.scaling(), preprocess.common_scale()) {
        (None, _) => "none".into(),
        (Some(_), Some(scale)) => format!("shifted, and divided by {}", figure(scale)),
        (Some(_), None) => "a shift and a scale for each column".into(),
    };
    let categorical = schema.columns.iter().filter(|column| !column.levels.is_empty());
    let sentinel = |it: &Sentinel| format!("{} in {}", it.value as f32, file.name(it.column));
    let windows = if schema.framing.is_some() { ", in sliding windows" } else { "" };
    vec![
        (
            "rows",
            format!(
                "{} values, {}{windows}",
                text::shape(&schema.shape),
                keyword(&schema.precision)
            ),
        ),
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
