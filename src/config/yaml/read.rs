//! Reads a mapping of settings, with hints for the usual slips.

use crate::util::files;
use crate::util::text::WrongCall;
use anyhow::{Context, Result, bail, ensure};
use serde_yaml::{Mapping, Value};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// A YAML file's top mapping, with `<<` merged.
pub fn read_mapping(path: &Path) -> Result<Mapping> {
    let size = path.metadata()?.len();
    ensure!(size <= MAX_FILE_BYTES, "{size} bytes are more than the limit of 4 MiB for settings");
    parse_mapping(&files::decode_text(&std::fs::read(path)?)?)
}

pub fn parse_mapping(yaml: &str) -> Result<Mapping> {
    // Text that was copied from a web page may be indented with no-break spaces.
    let parsed = serde_yaml::from_str(&yaml.replace('\u{a0}', " "));
    let mut value: Value =
        parsed.map_err(|why| WrongCall(hint(yaml).unwrap_or(why.to_string())))?;
    value.apply_merge()?;
    match value {
        Value::Null => Ok(Mapping::new()),
        Value::Mapping(mapping) => Ok(mapping),
        _ => bail!(WrongCall("settings are lines of `key: value`".into())),
    }
}

/// The likely reason why `yaml` cannot be parsed, where the parser's own message would not tell.
fn hint(yaml: &str) -> Option<String> {
    let first_line_with =
        |start: &str| Some(yaml.lines().position(|it| it.starts_with(start))? + 1);
    if let Some(line) = first_line_with("\t") {
        return Some(format!("line {line} is indented with a tab; YAML takes spaces"));
    }
    let line = first_line_with("```")?;
    Some(format!("line {line} is the fence of a Markdown block; remove it"))
}

/// A value on one line: text as it is, and the rest as JSON, which is YAML too.
pub fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| serde_json::to_string(value).unwrap_or_default(), str::to_owned)
}

/// A `config.yaml` as JSON. PyYAML may misread that of an earlier release, or one that was edited.
pub fn to_json(config: &[u8]) -> Result<String> {
    Ok(serde_yaml::from_slice::<serde_json::Value>(config).context("config.yaml")?.to_string())
}
