//! The keyword arguments of one listed layer.

use crate::util::text;
use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Every module of `torch.nn` that has these ignores them in what it computes.
const WITHOUT_EFFECT: [&str; 3] = ["inplace", "device", "dtype"];

/// The name of an entry, and its arguments, which are null if it is a bare name.
pub fn split_entry(entry: &Value) -> Result<(&str, &Value)> {
    let only_pair =
        entry.as_object().filter(|pairs| pairs.len() == 1).and_then(|it| it.iter().next());
    match (entry, only_pair) {
        (Value::String(name), _) => Ok((name, &Value::Null)),
        (_, Some((name, arguments))) => Ok((name, arguments)),
        _ => bail!(
            "a layer is a name, or one name with its arguments, as in Linear: {{out_features: 8}}"
        ),
    }
}

/// The arguments of a layer that have not been taken yet.
pub struct Arguments {
    given: Map<String, Value>,
    /// All that were asked for, which an error about another one lists.
    known: Vec<&'static str>,
}

impl Arguments {
    pub fn new(arguments: &Value) -> Result<Self> {
        let given = match arguments {
            Value::Null => Map::new(),
            Value::Object(given) => given.clone(),
            _ => bail!("give its arguments by name, as in Linear: {{out_features: 8}}"),
        };
        Ok(Self { given, known: Vec::new() })
    }

    /// Null counts as not given, as Python's `None` mostly does.
    pub fn optional<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.known.push(name);
        let Some(value) = self.given.shift_remove(name).filter(|it| !it.is_null()) else {
            return Ok(None);
        };
        T::deserialize(&value).map(Some).ok().with_context(|| format!("{name} cannot be {value}"))
    }

    pub fn or<T: DeserializeOwned>(&mut self, name: &'static str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<T> {
        self.optional(name)?.with_context(|| format!("it needs {name}"))
    }

    /// Whether `name` is given as this `value`, which is then taken.
    pub fn take_if(&mut self, name: &str, value: impl Into<Value>) -> bool {
        self.given.get(name) == Some(&value.into()) && self.given.shift_remove(name).is_some()
    }

    /// A list of `count` values, or one value for them all.
    pub fn each<T: DeserializeOwned + Clone>(
        &mut self,
        name: &'static str,
        count: usize,
    ) -> Result<Option<Vec<T>>> {
        if let Some(single) = self.given.get_mut(name).filter(|it| it.is_number()) {
            *single = vec![single.clone(); count].into();
        }
        let values: Option<Vec<T>> = self.optional(name)?;
        let has_count = values.as_ref().is_none_or(|values| values.len() == count);
        ensure!(has_count, "{name} takes one number, or a list of {count}");
        Ok(values)
    }

    /// Values for the height and the width. A signal has no height, and gets `for_height` there.
    pub fn pair(
        &mut self,
        name: &'static str,
        is_1d: bool,
        for_height: usize,
    ) -> Result<Option<[usize; 2]>> {
        let values = self.each(name, if is_1d { 1 } else { 2 })?;
        Ok(values.map(|it| if is_1d { [for_height, it[0]] } else { [it[0], it[1]] }))
    }

    /// An argument that has only one right value here. It may be left out.
    pub fn implied(&mut self, name: &'static str, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        if let Some(given) = self.optional::<Value>(name)? {
            ensure!(given == value, "{name} is {given}, and here it can only be {value}");
        }
        Ok(())
    }

    /// Refuses an argument that no one has asked for.
    pub fn finish(self) -> Result<()> {
        let Some(name) = self.given.keys().find(|it| !WITHOUT_EFFECT.contains(&it.as_str())) else {
            return Ok(());
        };
        let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
        bail!("it has no argument {}; it takes {known}", text::quoted(name))
    }
}
