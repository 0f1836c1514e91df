//! `inspect`.

use super::console::Console;
use crate::experiment::Metrics;
use crate::files;
use crate::model::Model;
use crate::net::Layer;
use crate::text::{self, aligned, counted, figure, keyword, listed};
use anyhow::Result;
use serde_json::json;
use std::path::Path;

pub fn inspect(folder: &Path, console: &Console) -> Result<()> {
    let model = Model::load(folder)?;
    let (plan, preprocess, schema) =
        (model.network.plan(), model.network.preprocess(), model.schema());
    let record = folder.join("metrics.json");
    let metrics: Option<Metrics> =
        record.exists().then(|| files::read_json(&record)).transpose()?;
    let threshold = model.threshold();

    let layer = |layer: &Layer| match layer {
        Layer::Linear { inputs, outputs } => format!("linear {inputs} -> {outputs}"),
        Layer::Activation { function } => keyword(function),
    };
    let layers = |layers: &[Layer]| layers.iter().map(layer).collect::<Vec<_>>().join(", ");
    let scaling = match (preprocess.scaling(), preprocess.common_scale()) {
        (None, _) => "none".into(),
        (Some(_), Some(scale)) => format!("shifted, and divided by {}", figure(scale)),
        (Some(_), None) => "a shift and a scale for each column".into(),
    };
    let categorical = schema.columns.iter().filter(|column| !column.levels.is_empty());
    let lines = [
        (
            "method",
            format!(
                "{}, {}, {}",
                keyword(&model.method),
                counted(model.dim(), "code"),
                counted(plan.parameter_count(), "parameter")
            ),
        ),
        ("rows", format!("{} values, {}", text::shape(&schema.shape), keyword(&schema.precision))),
        ("columns", listed(schema.columns.iter().map(|column| &column.name))),
        ("categories", listed(categorical.map(|column| &column.name))),
        ("id", listed(&schema.ids)),
        ("label", listed(&schema.label)),
        ("scaling", scaling),
        ("missing", if preprocess.fill.is_some() { "filled" } else { "refused" }.into()),
        ("encoder", layers(&plan.encoder)),
        (
            "decoder",
            layers(&plan.decoder) + if preprocess.clamp.is_some() { ", clamp" } else { "" },
        ),
        (
            "threshold",
            threshold.map_or(String::new(), |it| {
                format!(
                    "{}, for {:.1}% false alarms",
                    figure(it.score.into()),
                    100.0 * it.false_alarm
                )
            }),
        ),
    ];
    let table: Vec<_> = lines
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(name, text)| vec![name.into(), text])
        .collect();
    let text =
        aligned(&table) + &metrics.as_ref().map_or(String::new(), |metrics| format!("\n{metrics}"));
    console.result(&text, || {
        json!({
            "method": model.method, "dim": model.dim(), "parameters": plan.parameter_count(), "layers": plan,
            "data": schema, "threshold": threshold, "metrics": metrics,
        })
    })
}
