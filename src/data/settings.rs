//! The `data` section of the settings.

use super::{Decimal, Schema, Sentinel};
use crate::util::auto::Auto;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_yaml::Value;

/// How rows are read, scaled and split: the `data` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataSettings {
    /// How the features are scaled.
    pub scale: Auto<Scale>,
    /// The rows that choose the epoch.
    pub validation: Auto<Share>,
    /// Whether missing cells are filled or refused.
    pub missing: Auto<Missing>,
    /// The values that mean missing. `auto` finds sentinels such as -999.
    pub na: Auto<MissingMarkers>,
    /// Whether a fit leaves out cells that lie far beyond all others. `na: none` turns it off too.
    pub wild: bool,
    /// The column whose value keeps rows on one side of every split, or `none`.
    pub group: Auto<String>,
    /// Whether the order of the rows is time.
    pub ordered: Auto<bool>,
    /// A column's name, or `none`.
    pub label: Auto<String>,
    /// A column's name, or `none`.
    pub id: Auto<String>,
    /// Columns to leave out.
    pub drop: Vec<String>,
    /// Features, whatever they look like.
    pub keep: Vec<String>,
    /// Columns whose values are categories.
    pub categorical: Vec<String>,
    /// Whether a table has a row of names.
    pub header: Auto<bool>,
    /// One character, `tab` or `space`.
    pub separator: Auto<String>,
    /// The decimal mark.
    pub decimal: Auto<Decimal>,
    /// The sheet of a workbook, or the array of an .npz file.
    pub sheet: Auto<String>,
    /// Height and width of images.
    pub resize: Auto<[u32; 2]>,
    /// The steps of a time series, or the frames of speech, that make one row. `auto` takes a
    /// table or a single signal for a series, and leaves other arrays as they are.
    pub window: Option<Auto<usize>>,
    /// Whether speech features get their first and second differences.
    pub deltas: Auto<bool>,
}

impl Default for DataSettings {
    fn default() -> Self {
        Self {
            scale: Auto::Is(Scale::None),
            validation: Auto::Is(Share::Rows(0)),
            missing: Auto::Auto,
            na: Auto::Is(MissingMarkers::default()),
            wild: false,
            group: Auto::Is("none".into()),
            ordered: Auto::Is(false),
            label: Auto::Auto,
            id: Auto::Auto,
            drop: Vec::new(),
            keep: Vec::new(),
            categorical: Vec::new(),
            header: Auto::Auto,
            separator: Auto::Auto,
            decimal: Auto::Auto,
            sheet: Auto::Auto,
            resize: Auto::Auto,
            window: None,
            deltas: Auto::Auto,
        }
    }
}

impl DataSettings {
    /// The column that `group` names, if it names one.
    pub fn group_column(&self) -> Option<String> {
        self.group.get().filter(|name| name != "none")
    }

    /// Whether `wild` is on, and `na` has not turned it off.
    pub fn hides_wild_cells(&self) -> bool {
        self.wild && self.na != Auto::Is(MissingMarkers::default())
    }

    /// The values that `na` names, as they were typed.
    pub fn markers(&self) -> Vec<String> {
        self.na.get().unwrap_or_default().0
    }

    /// The numbers that `na` names, for every numeric column of `schema`.
    pub fn told_sentinels(&self, schema: &Schema) -> Vec<Sentinel> {
        let numbers = self.markers().into_iter().filter_map(|text| text.trim().parse().ok());
        let in_columns = |value: f64| {
            schema.numeric_columns().into_iter().map(move |column| Sentinel { column, value })
        };
        numbers.filter(|value: &f64| value.is_finite()).flat_map(in_columns).collect()
    }
}

/// Values that mean missing: `none`, one number or word, or a list of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MissingMarkers(pub Vec<String>);

impl Serialize for MissingMarkers {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if self.0.is_empty() { out.serialize_str("none") } else { self.0.serialize(out) }
    }
}

impl<'de> Deserialize<'de> for MissingMarkers {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let values = match Value::deserialize(source)? {
            Value::Null => Vec::new(),
            Value::Sequence(values) => values,
            value => vec![value],
        };
        let text = |value: Value| match value {
            Value::String(text) => Ok(text),
            Value::Number(number) => Ok(number.to_string()),
            _ => Err(serde::de::Error::custom("expected numbers or words, or `none`")),
        };
        let mut markers = values.into_iter().map(text).collect::<Result<Vec<_>, _>>()?;
        markers.retain(|marker| marker != "none");
        Ok(Self(markers))
    }
}

/// The values of `data.scale`: how features are shifted and scaled before a model sees them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scale {
    None,
    Center,
    /// Centred, with one scale for all numeric columns.
    Shared,
    /// Centred, with a scale for each column that spares nearly constant ones.
    Each,
    Standard,
    Minmax,
}

/// The values of `data.missing`: what is done about missing cells.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Missing {
    Fill,
    Refuse,
}

/// Some of the rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number of rows or a fraction below 1")]
pub enum Share {
    /// The last ones.
    Rows(usize),
    /// Drawn by the seed.
    Fraction(f64),
}
