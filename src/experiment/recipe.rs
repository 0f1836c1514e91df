//! Settings as layers of YAML: a recipe, then a file, then flags, then `--set`.

use super::Settings;
use crate::eval::ProbeSettings;
use crate::files;
use crate::text::{self, WrongCall, require};
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_yaml::{Mapping, Value};
use std::path::Path;

const BUILT_IN: [(&str, &str); 5] = [
    ("auto", include_str!("../../experiments/recipes/auto.yaml")),
    ("plain", include_str!("../../experiments/recipes/plain.yaml")),
    ("bourlard-2022", include_str!("../../experiments/recipes/bourlard-2022.yaml")),
    ("overcomplete", include_str!("../../experiments/recipes/overcomplete.yaml")),
    ("bourlard-2022-speech", include_str!("../../experiments/recipes/bourlard-2022-speech.yaml")),
];
const MAX_BASES: usize = 8;
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The settings that have been given so far. The default is `plain`.
#[derive(Clone, Debug, Default)]
pub struct Recipe(Mapping);

/// A YAML file's top mapping, with `<<` merged.
pub(super) fn read_mapping(path: &Path) -> Result<Mapping> {
    let size = path.metadata()?.len();
    ensure!(size <= MAX_FILE_BYTES, "{size} bytes are more than the limit of 4 MiB for settings");
    parse_mapping(&files::decode_text(&std::fs::read(path)?)?)
}

fn parse_mapping(yaml: &str) -> Result<Mapping> {
    let at = |found: &dyn Fn(&str) -> bool| yaml.lines().position(found).map(|line| line + 1);
    let hint = |why: serde_yaml::Error| match (
        at(&|line| line.starts_with('\t')),
        at(&|line| line.starts_with("```")),
    ) {
        (Some(line), _) => {
            WrongCall(format!("line {line} is indented with a tab; YAML takes spaces"))
        }
        (_, Some(line)) => {
            WrongCall(format!("line {line} is the fence of a Markdown block; remove it"))
        }
        _ => WrongCall(why.to_string()),
    };
    let mut value: Value = serde_yaml::from_str(&yaml.replace('\u{a0}', " ")).map_err(hint)?;
    value.apply_merge()?;
    match value {
        Value::Null => Ok(Mapping::new()),
        Value::Mapping(mapping) => Ok(mapping),
        _ => bail!(WrongCall("settings are lines of `key: value`".into())),
    }
}

impl Recipe {
    /// A built-in recipe by its name, or a YAML file.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_from(Path::new(""), source.as_ref(), 0)
    }

    fn load_from(folder: &Path, source: &Path, depth: usize) -> Result<Self> {
        let path = folder.join(source);
        let attempt = || {
            require!(
                depth < MAX_BASES,
                "more than {MAX_BASES} bases in a row; does one name itself?"
            );
            let mapping = match BUILT_IN.iter().find(|(name, _)| Path::new(name) == source) {
                Some((_, yaml)) => parse_mapping(yaml)?,
                None if path.is_file() => read_mapping(&path)?,
                None => bail!(WrongCall(format!(
                    "no such file, and none of the recipes {}",
                    BUILT_IN.map(|it| it.0).join(", ")
                ))),
            };
            Self::on_its_base(mapping, path.parent().unwrap_or(folder), depth)
        };
        attempt().with_context(|| source.display().to_string())
    }

    /// `mapping` over the recipe that its `base` names, which a file in `folder` may be.
    pub(super) fn on_its_base(mut mapping: Mapping, folder: &Path, depth: usize) -> Result<Self> {
        let mut recipe = match mapping.shift_remove("base") {
            None => Self::default(),
            Some(Value::String(base)) => Self::load_from(folder, Path::new(&base), depth + 1)?,
            Some(_) => bail!(WrongCall("base must name a recipe or a file".into())),
        };
        recipe.merge("", mapping)?;
        Ok(recipe)
    }

    pub(super) fn merge(&mut self, prefix: &str, mapping: Mapping) -> Result<()> {
        mapping
            .into_iter()
            .try_for_each(|(key, value)| self.set(&format!("{prefix}{}", spell(&key)), value))
    }

    /// Sets `train.lr`, say, or merges a mapping into a section. An unknown key is an error.
    pub fn set(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        let known = known_keys();
        let is_section =
            known.iter().any(|it| it.strip_prefix(key).is_some_and(|rest| rest.starts_with('.')));
        match serde_yaml::to_value(value)? {
            Value::Mapping(mapping) if is_section => {
                self.section(key);
                return self.merge(&format!("{key}."), mapping);
            }
            Value::Null if is_section => {}
            _ if is_section => bail!(WrongCall(format!(
                "{key} is a section of settings, and takes no single value"
            ))),
            value if known.iter().any(|it| it == key) => match key.split_once('.') {
                Some((section, name)) => _ = self.section(section).insert(name.into(), value),
                None => _ = self.0.insert(key.into(), value),
            },
            value => {
                let inner = value.as_mapping().and_then(|mapping| mapping.keys().next());
                let key = inner.map_or(key.to_owned(), |name| format!("{key}.{}", spell(name)));
                let last = |key: &str| key.rsplit('.').next().map(str::to_lowercase);
                let mut known = known.iter().map(String::as_str);
                let nearest = text::nearest(&key, known.clone());
                let nearest = nearest
                    .filter(|it| last(it) == last(&key) && key.contains('.'))
                    .or(known.find(|it| last(it) == last(&key)))
                    .or(nearest);
                bail!(WrongCall(format!(
                    "unknown setting {}; did you mean {}?",
                    text::quoted(&key),
                    nearest.unwrap_or("")
                )));
            }
        }
        Ok(())
    }

    fn section(&mut self, name: &str) -> &mut Mapping {
        let section = self.0.entry(name.into()).or_insert_with(|| Mapping::new().into());
        section.as_mapping_mut().expect("only mappings are stored under a section's name")
    }

    /// `KEY=VALUE`, where the value is YAML.
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        let wrong = |why: String| WrongCall(format!("--set {}: {why}", text::quoted(assignment)));
        let (key, value) =
            assignment.split_once('=').ok_or_else(|| wrong("expected KEY=VALUE".into()))?;
        self.set(
            key.trim(),
            serde_yaml::from_str::<Value>(value).map_err(|why| wrong(why.to_string()))?,
        )
    }

    /// Whether a layer has set `section.name`.
    pub fn has(&self, section: &str, name: &str) -> bool {
        self.0.get(section).and_then(|section| section.get(name)).is_some()
    }

    pub fn settings(&self) -> Result<Settings> {
        let parsed =
            serde_path_to_error::deserialize::<_, Settings>(Value::Mapping(self.0.clone()));
        let settings = parsed.map_err(|why| WrongCall(in_plain_words(why.to_string())))?;
        settings.check().map(|()| settings)
    }
}

/// serde's message, without Rust's names for types.
fn in_plain_words(message: String) -> String {
    let words = [
        ("expected usize", "expected a whole number"),
        ("expected u64", "expected a whole number"),
        ("expected f64", "expected a number"),
        ("invalid type: unit value", "no value"),
        ("a Value::Tagged enum", "a keyword"),
        ("unknown variant", "unknown keyword"),
    ];
    words.into_iter().fold(message, |message, (theirs, ours)| message.replace(theirs, ours))
}

/// `seed`, `train.lr`, ...
fn known_keys() -> Vec<String> {
    let template = serde_yaml::to_value(Settings {
        probe: Some(ProbeSettings::default()),
        ..Settings::default()
    });
    let mut keys = Vec::new();
    for (key, value) in template.iter().filter_map(Value::as_mapping).flatten() {
        match value.as_mapping() {
            Some(section) => {
                keys.extend(section.keys().map(|name| format!("{}.{}", spell(key), spell(name))))
            }
            None => keys.push(spell(key)),
        }
    }
    keys
}

/// A value on one line: text as it is, and the rest as JSON, which is YAML too.
pub(super) fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| serde_json::to_string(value).unwrap_or_default(), str::to_owned)
}
