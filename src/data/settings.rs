//! The `data` section of the settings.

use crate::auto::Auto;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataSettings {
    pub scale: Auto<Scale>,
    pub validation: Auto<Share>,
    pub missing: Auto<Missing>,
    /// A column's name, or `none`.
    pub label: Auto<String>,
    /// A column's name, or `none`.
    pub id: Auto<String>,
    pub drop: Vec<String>,
    /// Features, whatever they look like.
    pub keep: Vec<String>,
    pub categorical: Vec<String>,
    pub header: Auto<bool>,
    pub separator: Auto<String>,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Missing {
    Fill,
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decimal {
    Point,
    Comma,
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
