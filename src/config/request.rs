//! Settings together with the model that they go on from. The command and Python both start here.

use super::recipe::{Origin, Recipe};
use super::settings::Settings;
use super::yaml::{parse_mapping, spell};
use crate::exchange::folder;
use crate::model::{EncoderDecoder, Model};
use crate::util::text::require;
use anyhow::Result;
use serde_yaml::Value;
use std::borrow::Cow;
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

    /// `None` if there is no record of them, or one that cannot be read.
    fn settings(&self) -> Option<Settings> {
        let mapping = parse_mapping(str::from_utf8(self.config.as_ref()?).ok()?).ok()?;
        let mut recipe = Recipe::default();
        recipe.merge(mapping).ok()?;
        recipe.settings().ok()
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
            recipe.set_value(&format!("objective.{name}"), value.clone(), Origin::Default)?;
        }
    }
    Ok(())
}

/// Refuses a `model.*` or a `data.scale` that would be ignored, since the model keeps its own.
/// Repeating what the model was fitted with is no change, and neither is `auto`.
fn check_keeps_layers(recipe: &Recipe, settings: &Settings, earlier: &EarlierFit) -> Result<()> {
    let requested = serde_yaml::to_value(settings)?;
    let layer_settings = serde_yaml::to_value(&earlier.model.encoder_decoder()?.layer_settings)?;
    let earlier_settings = std::cell::LazyCell::new(|| serde_yaml::to_value(earlier.settings()));
    for (key, origin) in recipe.origins() {
        let Some((section, name)) = key.split_once('.') else { continue };
        // The number of codes is checked when it is resolved, whichever layer has set it.
        let is_kept = (section == "model" && name != "dim") || key == "data.scale";
        let value = &requested[section][name];
        if !is_kept || origin == Origin::Default || value == "auto" {
            continue;
        }
        let in_model = layer_settings.get(name).filter(|_| section == "model");
        // A stored run lists these keys unasked, so only the model itself can contradict it.
        if in_model == Some(value) || (origin == Origin::StoredRun && in_model.is_none()) {
            continue;
        }
        let in_earlier_run = earlier_settings.as_ref().ok().and_then(|all| all[section].get(name));
        require!(
            in_earlier_run == Some(value),
            "<from> keeps the model's layers and scaling; leave out <{key}>"
        );
    }
    Ok(())
}
