//! The files of a model folder that record its run.

use super::{Metrics, WordMetrics};
use crate::config::Settings;
use crate::data::Dataset;
use crate::data::write::Format;
use crate::model::Model;
use crate::train::Epoch;
use crate::util::store::{Spool, Store, held_bytes};
use anyhow::{Context, Result};
use serde::Serialize;

/// Files by name.
pub type Records = Vec<(String, Store<'static, u8>)>;

pub(super) fn of_run(
    settings: &Settings,
    metrics: &impl Serialize,
    history: &[Epoch],
    codes: &Dataset,
    as_csv: bool,
) -> Result<Records> {
    let mut epochs = csv::Writer::from_writer(Vec::new());
    history.iter().try_for_each(|epoch| epochs.serialize(epoch))?;
    let mut records = vec![
        ("config.yaml".into(), settings.to_yaml()?.into()),
        ("metrics.json".into(), serde_json::to_vec_pretty(metrics)?.into()),
    ];
    if !history.is_empty() {
        records.push(("history.csv".into(), epochs.into_inner()?.into()));
    }
    for (name, format) in [("codes.npy", Format::Npy), ("codes.csv", Format::Csv)] {
        if format == Format::Npy || as_csv {
            let mut bytes =
                Spool::holding(if codes.rows.is_mapped() { held_bytes() } else { usize::MAX });
            codes.write_to(&mut bytes, format)?;
            records.push((name.into(), bytes.finish()?));
        }
    }
    Ok(records)
}

pub fn with_report(model: &Model, mut records: Records, data: Option<&Dataset>) -> Result<Records> {
    records.extend(crate::report::of_fit(model, &records, data)?);
    Ok(records)
}

/// `config.yaml` as JSON. PyYAML may misread that of an earlier release, or one that was edited.
pub fn settings_as_json(config: &[u8]) -> Result<String> {
    Ok(serde_yaml::from_slice::<serde_json::Value>(config).context("config.yaml")?.to_string())
}

/// `metrics.json` as `fit` prints it.
pub fn summary(metrics: &[u8]) -> Result<String> {
    let of_words = serde_json::from_slice::<WordMetrics>(metrics).map(|it| it.to_string());
    Ok(of_words.or_else(|_| serde_json::from_slice::<Metrics>(metrics).map(|it| it.to_string()))?)
}
