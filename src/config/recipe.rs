//! Settings as layers of YAML: a recipe, then a file, then flags, then `--set`.

use super::Settings;
use crate::eval::ProbeSettings;
use crate::model::Model;
use crate::util::files;
use crate::util::text::{self, WrongCall, require};
use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_yaml::{Mapping, Value};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

macro_rules! recipes {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../experiments/recipes/", $name, ".yaml")))),*]
    };
}
const BUILT_IN: &[(&str, &str)] = recipes![
    "auto",
    "plain",
    "network",
    "bourlard-2022",
    "bourlard-2022-speech",
    "deep",
    "expansion",
    "overcomplete",
    "overcomplete-deep",
    "sparse-l1",
    "sparse-kl",
    "contractive",
    "denoising",
    "dictionary",
    "variational",
    "adversarial",
    "binary",
    "convolutional",
    "lstm",
    "robust",
    "record-30",
    "record-50",
    "map",
    "skip-gram",
    "cbow"
];
const MAX_BASES: usize = 8;
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The settings that have been given so far. The default is `plain`.
#[derive(Clone, Debug, Default)]
pub struct Recipe(Mapping);

/// A YAML file's top mapping, with `<<` merged.
pub(crate) fn read_mapping(path: &Path) -> Result<Mapping> {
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
    /// A built-in recipe by its name, several as in `convolutional+denoising`, or a YAML file.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        let mut recipe = Self::default();
        recipe.add(Path::new(""), source.as_ref(), 0, &mut Vec::new()).map(|()| recipe)
    }

    /// `mapping` over the recipes that its `base` names, which may be files in `folder`.
    pub(crate) fn on_its_base(mapping: Mapping, folder: &Path) -> Result<Self> {
        let mut recipe = Self::default();
        recipe.add_mapping(mapping, folder, 0, &mut Vec::new()).map(|()| recipe)
    }

    /// A base that is already `added` is passed over, so that it does not undo what came after it.
    fn add(
        &mut self,
        folder: &Path,
        source: &Path,
        depth: usize,
        added: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let (path, built_in) =
            (folder.join(source), BUILT_IN.iter().find(|(name, _)| Path::new(name) == source));
        if let Some(parts) = source.to_str().filter(|name| name.contains('+') && !path.is_file()) {
            return self.mix(folder, parts.split('+'), depth, added);
        }
        let identity = if built_in.is_some() { source } else { &path };
        if added.iter().any(|it| it == identity) {
            return Ok(());
        }
        let mut attempt = || {
            require!(
                depth < MAX_BASES,
                "more than {MAX_BASES} bases in a row; does one name itself?"
            );
            let mapping = match built_in {
                Some((_, yaml)) => parse_mapping(yaml)?,
                None if path.is_file() => read_mapping(&path)?,
                None => {
                    let names: Vec<_> = BUILT_IN.iter().map(|it| it.0).collect();
                    bail!(WrongCall(format!(
                        "no such file, and none of the recipes {}",
                        names.join(", ")
                    )))
                }
            };
            self.add_mapping(mapping, path.parent().unwrap_or(folder), depth, added)
        };
        attempt().with_context(|| source.display().to_string())?;
        added.push(identity.to_owned());
        Ok(())
    }

    /// Adds recipes in turn. A later one overrides an earlier one, except in what kind of model it is.
    fn mix<'a>(
        &mut self,
        folder: &Path,
        names: impl Iterator<Item = &'a str>,
        depth: usize,
        added: &mut Vec<PathBuf>,
    ) -> Result<()> {
        const KINDS: [(&str, &str); 4] = [
            ("model", "architecture"),
            ("model", "hidden"),
            ("objective", "loss"),
            ("objective", "latent"),
        ];
        let opinion = |recipe: &Self, (section, key): (&str, &str)| {
            let value = recipe.0.get(section)?.get(key)?;
            (value != "auto" && value.as_sequence().is_none_or(|widths| !widths.is_empty()))
                .then(|| value.clone())
        };
        for (at, name) in names.enumerate() {
            require!(!name.is_empty(), "a recipe's name is empty");
            let before = KINDS.map(|kind| opinion(self, kind).filter(|_| at > 0));
            self.add(folder, Path::new(name), depth, added)?;
            for (kind @ (section, key), earlier) in KINDS.into_iter().zip(before) {
                match (earlier, opinion(self, kind)) {
                    (Some(earlier), None) => _ = self.section(section).insert(key.into(), earlier),
                    (Some(earlier), Some(later)) if key != "hidden" => {
                        require!(
                            earlier == later,
                            "{name} makes {section}.{key} {}, and an earlier recipe made it {}; a model has only one",
                            spell(&later),
                            spell(&earlier)
                        )
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn add_mapping(
        &mut self,
        mut mapping: Mapping,
        folder: &Path,
        depth: usize,
        added: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let bases = match mapping.shift_remove("base") {
            Some(Value::Sequence(bases)) => bases,
            base => base.into_iter().collect(),
        };
        let names = bases.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
        let names =
            names.ok_or(WrongCall("base must name a recipe or a file, or list some".into()))?;
        self.mix(folder, names.into_iter(), depth + 1, added)?;
        self.merge("", mapping)
    }

    pub(crate) fn merge(&mut self, prefix: &str, mapping: Mapping) -> Result<()> {
        mapping
            .into_iter()
            .try_for_each(|(key, value)| self.set(&format!("{prefix}{}", spell(&key)), value))
    }

    /// Sets `train.lr`, say, or merges a mapping into a section. An unknown key is an error.
    pub fn set(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        static KNOWN: LazyLock<Vec<String>> = LazyLock::new(known_keys);
        let known = &*KNOWN;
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

    /// The keys of `section` that a layer has set.
    pub fn given(&self, section: &str) -> Vec<String> {
        self.0
            .get(section)
            .and_then(Value::as_mapping)
            .into_iter()
            .flat_map(Mapping::keys)
            .map(spell)
            .collect()
    }

    /// Takes from a model that is to be trained further the parts of its objective that no layer has
    /// set. An amount does not carry over to another kind of loss, noise or prior.
    pub fn inherit(&mut self, model: &Model) -> Result<()> {
        const AMOUNTS: [(&str, &str); 4] = [
            ("bandwidth", "loss"),
            ("binarize", "loss"),
            ("noise_level", "noise"),
            ("prior_weight", "latent"),
        ];
        let (theirs, own) =
            (serde_yaml::to_value(&model.codec()?.objective)?, self.section("objective"));
        let is_open = |own: &Mapping, key: &str| own.get(key).is_none_or(|value| value == "auto");
        let asked = own.clone();
        for (key, value) in theirs.as_mapping().into_iter().flatten() {
            let kind = AMOUNTS.iter().find(|(amount, _)| key == *amount).map(|(_, kind)| *kind);
            if is_open(&asked, &spell(key))
                && kind
                    .is_none_or(|kind| is_open(&asked, kind) || asked.get(kind) == theirs.get(kind))
            {
                own.insert(key.clone(), value.clone());
            }
        }
        Ok(())
    }

    /// The folder in the setting `from`.
    pub fn start(&self) -> Option<&str> {
        self.0.get("from")?.as_str()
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
pub(crate) fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| serde_json::to_string(value).unwrap_or_default(), str::to_owned)
}
