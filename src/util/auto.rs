//! A setting that may be left to the data.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_yaml::Value;

/// The word `auto`, or a value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Auto<T> {
    #[default]
    Auto,
    Is(T),
}

impl<T: Clone> Auto<T> {
    pub fn get(&self) -> Option<T> {
        match self {
            Self::Auto => None,
            Self::Is(value) => Some(value.clone()),
        }
    }

    /// Replaces `auto` by `choice`, and gives the value that now holds.
    pub fn settle(&mut self, choice: impl FnOnce() -> T) -> T {
        let value = self.get().unwrap_or_else(choice);
        *self = Self::Is(value.clone());
        value
    }
}

impl<T: Serialize> Serialize for Auto<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => out.serialize_str("auto"),
            Self::Is(value) => value.serialize(out),
        }
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Auto<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(source)?;
        if value.as_str() == Some("auto") {
            return Ok(Self::Auto);
        }
        T::deserialize(value)
            .map(Self::Is)
            .map_err(|why| Error::custom(format!("{why}, or `auto`")))
    }
}
