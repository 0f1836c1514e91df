//! Settings together with the model that they go on from. The command and Python both start here.

use super::recipe::{KeyOrigin, Recipe};
use super::settings::Settings;
use super::yaml::{parse_mapping, spell};
use crate::exchange::folder;
use crate::model::{EncoderDecoder, Model};
use crate::util::text::require;
use anyhow::Result;
use serde_yaml::Value;
use std::borrow::Cow;
use std::cell::LazyCell;
use std::path::Path;

/// Each amount of the objective, and the key that says what it is an amount of.
const AMOUNTS: [(&str, &str); 4] = [
    ("bandwidth", "loss"),
    ("binarize", "loss"),
    ("noise_level", "noise"),
    ("prior_weight", "latent"),
];

/// A model to go on training.
pub struct EarlierFit<'a> {
    /// It keeps its layers and its scaling.
    pub model: Cow<'a, Model>,
    /// The `config.yaml` of the run that made it, where that is known.
    pub config: Option<Vec<u8>>,
}

impl EarlierFit<'_> {
    fn load(folder: &Path) -> Result<Self> {
        let model = Cow::Owned(Model::load(folder)?);
        let config = folder::read_records(folder, &["config.yaml"])?.pop();
        Ok(Self { model, config: config.map(|(_, bytes)| bytes) })
    }

    /// The keys of its `config.yaml`. With no such file, or one that cannot be read, there are none.
    fn recipe(&self) -> Option<Recipe> {
        let mapping = parse_mapping(str::from_utf8(self.config.as_ref()?).ok()?).ok()?;
        let mut recipe = Recipe::default();
        recipe.merge(mapping).ok()?;
        Some(recipe)
    }
}

/// What a front end hands to [`Fitting`](crate::Fitting), apart from the data.
pub struct Request<'a> {
    /// They have taken over the objective of `start`, where no layer has set it.
    pub settings: Settings,
    /// The model to go on training.
    pub start: Option<Cow<'a, Model>>,
}

impl<'a> Request<'a> {
    /// Goes on from the fit `in_memory`, or else from the folder in the setting `from`, if any.
    pub fn new(mut recipe: Recipe, in_memory: Option<EarlierFit<'a>>) -> Result<Self> {
        let is_in_memory = in_memory.is_some();
        let earlier = match (in_memory, recipe.get("from").and_then(Value::as_str)) {
            (Some(earlier), _) => earlier,
            (None, Some(folder)) => EarlierFit::load(Path::new(folder))?,
            (None, None) => return Ok(Self { settings: recipe.settings()?, start: None }),
        };
        inherit_objective(&mut recipe, earlier.model.encoder_decoder()?)?;
        let mut settings = recipe.settings()?;
        check_keeps_layers(&recipe, &settings, &earlier)?;
        if is_in_memory {
            // Without this, config.yaml would pass for that of a run from scratch.
            settings.from = Some("a model in memory".into());
        }
        Ok(Self { settings, start: Some(earlier.model) })
    }
}

/// Takes from `model` the parts of its objective that no layer has set. An amount does not carry
/// over to another kind of loss, noise or prior.
fn inherit_objective(recipe: &mut Recipe, model: &EncoderDecoder) -> Result<()> {
    let inherited = serde_yaml::to_value(&model.objective)?;
    let requested = recipe.clone();
    let requested_value =
        |name: &str| requested.get(&format!("objective.{name}")).filter(|value| *value != "auto");
    for (name, value) in inherited.as_mapping().into_iter().flatten() {
        let name = spell(name);
        let changes_kind = AMOUNTS.iter().any(|&(amount, kind)| {
            amount == name && requested_value(kind).is_some_and(|value| *value != inherited[kind])
        });
        if requested_value(&name).is_none() && !changes_kind {
            recipe.set_value(&format!("objective.{name}"), value.clone(), KeyOrigin::Default)?;
        }
    }
    Ok(())
}

/// Refuses a `model.*` or a `data.scale` that would be ignored, since the model keeps its own.
/// Repeating what the model was fitted with is no change, and neither is `auto`.
fn check_keeps_layers(recipe: &Recipe, settings: &Settings, earlier: &EarlierFit) -> Result<()> {
    // The number of codes is checked when it is resolved, whichever layer has set it.
    let is_kept =
        |key: &str| (key.starts_with("model.") && key != "model.dim") || key == "data.scale";
    let keys =
        recipe.origins().filter(|&(key, origin)| is_kept(key) && origin != KeyOrigin::Default);
    let requested_layers = serde_yaml::to_value(&settings.model)?;
    let kept_layers = serde_yaml::to_value(&earlier.model.encoder_decoder()?.layer_settings)?;
    let earlier_recipe = LazyCell::new(|| earlier.recipe());
    for (key, origin) in keys {
        let (requested, kept) = match key.strip_prefix("model.") {
            Some(name) => (requested_layers.get(name), kept_layers.get(name)),
            None => (recipe.get(key), None),
        };
        // A stored run lists these keys unasked, so only the model itself can contradict it.
        let is_no_change = requested.is_some_and(|value| value == "auto")
            || requested == kept
            || (origin == KeyOrigin::StoredRun && kept.is_none())
            || earlier_recipe.as_ref().is_some_and(|earlier| earlier.get(key) == requested);
        require!(is_no_change, "<from> keeps the model's layers and scaling; leave out <{key}>");
    }
    Ok(())
}
