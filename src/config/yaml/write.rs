//! Writes settings as YAML that means the same in versions 1.1 and 1.2.
//!
//! We read version 1.2 and PyYAML reads 1.1, where a bare `no` is false, `12:30` is 750, `2024-01-31`
//! is a date and `1e-7` is text. serde_yaml leaves all of those bare, and has no option to quote them.

use serde_json::{Map, Number, Value};

/// The words that some version of YAML takes for a truth value or for null.
const RESERVED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// A line for each key, and indented lines for the keys of a section.
pub fn document(settings: &Map<String, Value>) -> String {
    let mut lines = String::new();
    for (key, value) in settings {
        match value {
            // Only a list of layers holds mappings. Each layer gets a line.
            Value::Array(layers) if layers.iter().any(Value::is_object) => {
                lines += &format!("{key}:\n");
                lines.extend(layers.iter().map(|layer| format!("  - {}\n", entries(layer))));
            }
            Value::Object(section) => {
                lines += &format!("{key}:\n");
                lines.extend(document(section).lines().map(|line| format!("  {line}\n")));
            }
            _ => lines += &format!("{key}: {}\n", inline(value)),
        }
    }
    lines
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) if is_plain_word(text) => text.clone(),
        Value::String(text) => format!("\"{}\"", text.chars().map(escaped).collect::<String>()),
        Value::Number(value) => number(value),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(_) => format!("{{{}}}", entries(value)),
        Value::Null | Value::Bool(_) => value.to_string(),
    }
}

/// The same, but a mapping gets no braces.
fn entries(value: &Value) -> String {
    let Value::Object(mapping) = value else { return inline(value) };
    let entry =
        |(key, value): (&String, _)| format!("{}: {}", inline(&key.as_str().into()), inline(value));
    Vec::from_iter(mapping.iter().map(entry)).join(", ")
}

fn is_plain_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '-')
        && !RESERVED.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Beyond ASCII only letters and digits stand as they are, since the versions disagree on which other
/// characters break a line.
fn escaped(character: char) -> String {
    match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.into(),
        _ if character.is_alphanumeric() => character.into(),
        ..='\u{ffff}' => format!("\\u{:04x}", u32::from(character)),
        _ => format!("\\U{:08x}", u32::from(character)),
    }
}

/// In version 1.1, a number with an exponent needs a point, and a sign on that exponent.
fn number(value: &Number) -> String {
    let text = value.to_string();
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    let point = if digits.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['-', '+']) { "" } else { "+" };
    format!("{digits}{point}e{sign}{exponent}")
}
