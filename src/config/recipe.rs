//! Settings as layers of YAML: a recipe, then a file, then flags, then `--set`.

use super::keys;
use super::settings::Settings;
use super::yaml::{parse_mapping, read_mapping, spell};
use crate::nn::objective::Latent;
use crate::util::auto::Auto;
use crate::util::text::{self, WrongCall, require};
use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_yaml::{Mapping, Value};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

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

/// The keys that say what kind of model it is. In `a+b`, `b` cannot take back what `a` made them.
const KIND_KEYS: [&str; 4] =
    ["model.architecture", "model.hidden", "objective.loss", "objective.latent"];

/// Every `config.yaml` that a fit has written has all of these, which a person's file would not.
const STORED_KEYS: [&str; 10] = [
    "method",
    "seed",
    "threads",
    "from",
    "report",
    "data",
    "model",
    "objective",
    "train",
    "verdict",
];

/// The layer that a key's value came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyOrigin {
    /// A recipe that is compiled in, or a model that is trained further. Its values are defaults.
    Default,
    /// The `config.yaml` of an earlier fit, which holds every key whether or not it was asked for.
    StoredRun,
    /// The user's own file, a flag, or a parameter in Python.
    User,
}

/// Builds [`Settings`] from layers, each of which overrides those before it. The default has no
/// layers, and so is the recipe `plain`.
///
/// ```
/// let mut recipe = autoenc::Recipe::load("deep+denoising")?;
/// recipe.set("train.epochs", 20)?;
/// assert_eq!(recipe.settings()?.train.epochs, Some(20));
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// The keys that have been set, by their full names.
    values: BTreeMap<String, (Value, KeyOrigin)>,
    /// The sections that have been named. Even an empty `probe` turns the probe on.
    sections: Vec<String>,
}

impl Settings {
    /// The recipe `auto`, with `dim` codes.
    pub fn auto(dim: usize) -> Self {
        let mut settings = Recipe::load("auto")
            .and_then(|recipe| recipe.settings())
            .expect("the recipe is compiled in");
        settings.model.dim = Auto::Is(dim);
        settings
    }
}

impl Recipe {
    /// A built-in recipe by its name, several as in `convolutional+denoising`, or a YAML file.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        let mut loader = Loader::default();
        loader.add(Path::new(""), source.as_ref(), 0)?;
        Ok(loader.recipe)
    }

    /// `mapping` over the recipes that its `base` names, which may be files in `folder`.
    pub(crate) fn on_its_base(mapping: Mapping, folder: &Path) -> Result<Self> {
        let mut loader = Loader::default();
        loader.add_mapping(mapping, KeyOrigin::User, folder, 0)?;
        Ok(loader.recipe)
    }

    /// Sets a key such as `train.lr`, or merges a mapping into a section. An unknown key is an error.
    pub fn set(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        self.set_value(key, serde_yaml::to_value(value)?, KeyOrigin::User)
    }

    /// Takes `KEY=VALUE`, where the value is YAML.
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        let wrong = |why: String| WrongCall(format!("<set> {}: {why}", text::quoted(assignment)));
        let (key, value) =
            assignment.split_once('=').ok_or_else(|| wrong("expected KEY=VALUE".into()))?;
        let value: Value = serde_yaml::from_str(value).map_err(|why| wrong(why.to_string()))?;
        self.set(key.trim(), value)
    }

    /// The settings that the layers give together. A value that is out of range is an error.
    pub fn settings(&self) -> Result<Settings> {
        let mut document = Value::Mapping(Mapping::new());
        for section in &self.sections {
            document[section.as_str()] = Mapping::new().into();
        }
        for (key, (value, _)) in &self.values {
            match key.split_once('.') {
                Some((section, name)) => document[section][name] = value.clone(),
                None => document[key.as_str()] = value.clone(),
            }
        }
        let parsed = serde_path_to_error::deserialize::<_, Settings>(document);
        let mut settings = parsed.map_err(|why| WrongCall(in_plain_words(why.to_string())))?;
        if settings.model.lists_layers() {
            self.follow_listed_layers(&mut settings)?;
        }
        settings.check()?;
        Ok(settings)
    }

    /// Refuses the user's keys that listed layers leave without effect. A `Gaussian` layer makes the
    /// model variational.
    fn follow_listed_layers(&self, settings: &mut Settings) -> Result<()> {
        let requested = serde_yaml::to_value(&settings.model)?;
        settings.model.reset_shorthand();
        let effective = serde_yaml::to_value(&settings.model)?;
        for (key, _) in self.origins().filter(|&(_, origin)| origin == KeyOrigin::User) {
            let has_effect = |name: &str| requested.get(name) == effective.get(name);
            require!(
                key.strip_prefix("model.").is_none_or(has_effect),
                "model.encoder and model.decoder list all the layers; leave out <{key}>"
            );
        }
        let is_variational = settings.model.layer_lists().is_variational();
        if is_variational && self.get("objective.latent").is_none() {
            settings.objective.latent = Latent::Variational;
        }
        require!(
            is_variational == (settings.objective.latent == Latent::Variational),
            "objective.latent is variational exactly if model.encoder ends with the layer Gaussian, after a layer of twice as many outputs as there are codes"
        );
        Ok(())
    }

    /// Sets each entry of `mapping`, as the user's own.
    pub(crate) fn merge(&mut self, mapping: Mapping) -> Result<()> {
        self.merge_under("", mapping, KeyOrigin::User)
    }

    /// The value of `key`, if a layer has set it.
    pub(crate) fn get(&self, key: &str) -> Option<&Value> {
        self.values.get(key).map(|(value, _)| value)
    }

    /// The keys that have been set, each with the last layer that did so.
    pub(crate) fn origins(&self) -> impl Iterator<Item = (&str, KeyOrigin)> {
        self.values.iter().map(|(key, (_, origin))| (key.as_str(), *origin))
    }

    pub(super) fn set_value(&mut self, key: &str, value: Value, origin: KeyOrigin) -> Result<()> {
        if keys::is_section(key) {
            return self.set_section(key, value, origin);
        }
        if keys::is_key(key) {
            self.values.insert(key.to_owned(), (value, origin));
            return Ok(());
        }
        // Under an unknown section, the first key helps to find what was meant.
        let unknown = match value.as_mapping().and_then(|mapping| mapping.keys().next()) {
            Some(name) => format!("{key}.{}", spell(name)),
            None => key.to_owned(),
        };
        let suggestion = keys::suggestion(&unknown);
        let unknown = text::quoted(&unknown);
        bail!(WrongCall(format!("unknown setting {unknown}; did you mean {suggestion}?")))
    }

    fn set_section(&mut self, section: &str, value: Value, origin: KeyOrigin) -> Result<()> {
        match value {
            Value::Mapping(mapping) => {
                self.sections.push(section.to_owned());
                self.merge_under(&format!("{section}."), mapping, origin)
            }
            Value::Null => Ok(()),
            _ => bail!(WrongCall(format!(
                "{section} is a section of settings, and takes no single value"
            ))),
        }
    }

    fn merge_under(&mut self, prefix: &str, mapping: Mapping, origin: KeyOrigin) -> Result<()> {
        for (key, value) in mapping {
            self.set_value(&format!("{prefix}{}", spell(&key)), value, origin)?;
        }
        Ok(())
    }

    /// The value of one of the [`KIND_KEYS`], unless it leaves the kind open.
    fn kind(&self, key: &str) -> Option<(Value, KeyOrigin)> {
        let (value, origin) = self.values.get(key)?;
        let is_open = value == "auto" || value.as_sequence().is_some_and(Vec::is_empty);
        (!is_open).then(|| (value.clone(), *origin))
    }
}

/// Follows recipes and files to their bases, and adds each as a layer.
#[derive(Default)]
struct Loader {
    recipe: Recipe,
    /// A base that is named again is passed over, so that it does not undo what came after it.
    added: Vec<PathBuf>,
}

impl Loader {
    /// `source` is a recipe's name, several joined by `+`, or a file's path from `folder`.
    fn add(&mut self, folder: &Path, source: &Path, depth: usize) -> Result<()> {
        let path = folder.join(source);
        if let Some(names) = source.to_str().filter(|name| name.contains('+') && !path.is_file()) {
            return self.mix(folder, names.split('+'), depth);
        }
        let built_in = BUILT_IN.iter().find(|(name, _)| Path::new(name) == source);
        let identity = if built_in.is_some() { source } else { &path };
        if self.added.iter().any(|added| added == identity) {
            return Ok(());
        }
        let mut attempt = || {
            require!(
                depth < MAX_BASES,
                "more than {MAX_BASES} bases in a row; does one name itself?"
            );
            let (mapping, origin) = match built_in {
                Some((_, yaml)) => (parse_mapping(yaml)?, KeyOrigin::Default),
                None => read_file(&path)?,
            };
            self.add_mapping(mapping, origin, path.parent().unwrap_or(folder), depth)
        };
        attempt().with_context(|| source.display().to_string())?;
        self.added.push(identity.to_owned());
        Ok(())
    }

    /// Adds recipes in turn. A later one overrides an earlier one, except in the [`KIND_KEYS`].
    fn mix<'a>(
        &mut self,
        folder: &Path,
        names: impl Iterator<Item = &'a str>,
        depth: usize,
    ) -> Result<()> {
        for (position, name) in names.enumerate() {
            require!(!name.is_empty(), "a recipe's name is empty");
            let kinds = KIND_KEYS.map(|key| self.recipe.kind(key).filter(|_| position > 0));
            self.add(folder, Path::new(name), depth)?;
            for (key, earlier) in KIND_KEYS.into_iter().zip(kinds) {
                let Some((earlier, origin)) = earlier else { continue };
                match self.recipe.kind(key) {
                    None => self.recipe.set_value(key, earlier, origin)?,
                    Some((later, _)) => require!(
                        later == earlier || key == "model.hidden",
                        "{name} makes {key} {}, and an earlier recipe made it {}; a model has only one",
                        spell(&later),
                        spell(&earlier)
                    ),
                }
            }
        }
        Ok(())
    }

    fn add_mapping(
        &mut self,
        mut mapping: Mapping,
        origin: KeyOrigin,
        folder: &Path,
        depth: usize,
    ) -> Result<()> {
        let bases = match mapping.shift_remove("base") {
            Some(Value::Sequence(bases)) => bases,
            base => base.into_iter().collect(),
        };
        let Some(names) = bases.iter().map(Value::as_str).collect::<Option<Vec<_>>>() else {
            bail!(WrongCall("base must name a recipe or a file, or list some".into()));
        };
        self.mix(folder, names.into_iter(), depth + 1)?;
        self.recipe.merge_under("", mapping, origin)
    }
}

fn read_file(path: &Path) -> Result<(Mapping, KeyOrigin)> {
    if !path.is_file() {
        let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
        bail!(WrongCall(format!("no such file, and none of the recipes {}", names.join(", "))));
    }
    let mapping = read_mapping(path)?;
    let is_stored = STORED_KEYS.iter().all(|key| mapping.contains_key(key));
    Ok((mapping, if is_stored { KeyOrigin::StoredRun } else { KeyOrigin::User }))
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
