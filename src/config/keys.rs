//! The names of the settings, such as `seed` and `train.lr`.

use super::settings::Settings;
use super::yaml::spell;
use crate::eval::ProbeSettings;
use crate::util::text;
use serde_yaml::Value;
use std::sync::LazyLock;

/// They are read off the schema, so a new field needs no entry here.
static KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut settings = Settings { probe: Some(ProbeSettings::default()), ..Settings::default() };
    // An empty list of layers would be left out.
    settings.model.encoder.push("Linear".into());
    settings.model.decoder.push("Linear".into());
    let template = serde_yaml::to_value(settings);
    let mut keys = Vec::new();
    for (key, value) in template.iter().filter_map(Value::as_mapping).flatten() {
        match value.as_mapping() {
            Some(section) => {
                keys.extend(section.keys().map(|name| format!("{}.{}", spell(key), spell(name))));
            }
            None => keys.push(spell(key)),
        }
    }
    keys
});

pub fn is_key(key: &str) -> bool {
    KEYS.iter().any(|known| known == key)
}

pub fn is_section(name: &str) -> bool {
    KEYS.iter().any(|key| key.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')))
}

/// The key that an `unknown` one most likely means. The right name in the wrong section counts for
/// more than a similar spelling.
pub fn suggestion(unknown: &str) -> &'static str {
    let name = |key: &str| key.rsplit('.').next().map(str::to_lowercase);
    let has_same_name = |key: &&str| name(key) == name(unknown);
    let mut keys = KEYS.iter().map(String::as_str);
    let nearest = text::nearest(unknown, keys.clone());
    let nearest_with_name = nearest.filter(|key| has_same_name(key) && unknown.contains('.'));
    nearest_with_name.or_else(|| keys.find(has_same_name)).or(nearest).unwrap_or("")
}
