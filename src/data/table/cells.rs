//! The cells of one column, and what its file or frame says about them.

use super::Texts;
use crate::data::Values;
use crate::util::store::{Spool, Store};
use anyhow::Result;
use std::borrow::Cow;

/// The values of one column. Among numbers, NaN is a missing cell.
pub enum Cells {
    Text(Texts),
    Numbers(Store<'static, f64>),
    /// Numbers that came in 32 bits or fewer, and take half the memory this way.
    Singles(Store<'static, f32>),
    /// 0 and 1, which are spelled `false` and `true`.
    Booleans(Store<'static, f32>),
}

/// What a typed format declares a column to be. Of a column in a text file nothing is known.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Plain,
    /// It names the rows, as a DataFrame's index does.
    Index,
    /// Categories, even if they are numbers.
    Category,
    /// One place of a column of vectors.
    VectorElement,
    /// Seconds, which the format counted in these ticks.
    Duration { ticks_per_second: i64 },
}

impl Cells {
    /// Moves the columns to temporary files.
    pub(super) fn spill<'a>(columns: impl IntoIterator<Item = &'a mut Self>) -> Result<()> {
        let mut texts = Vec::new();
        let mut doubles = Vec::new();
        let mut singles = Vec::new();
        for column in columns {
            match column {
                Self::Text(cells) => texts.push(cells),
                Self::Numbers(cells) => doubles.push(cells),
                Self::Singles(cells) | Self::Booleans(cells) => singles.push(cells),
            }
        }
        Texts::spill(texts)?;
        Store::spill(doubles)?;
        Store::spill(singles)
    }

    /// `parts` one below the other, with at most `room` bytes of numbers in memory. They are text
    /// if any part is.
    pub(super) fn concatenated(parts: Vec<Self>, room: usize) -> Result<Self> {
        if parts.iter().any(|part| matches!(part, Self::Text(_))) {
            let mut texts = Texts::default();
            for part in parts {
                match part {
                    Self::Text(cells) => texts.append(cells),
                    numbers => texts.append(numbers.texts().into_owned()),
                }
            }
            return Ok(Self::Text(texts));
        }
        if parts.iter().all(|part| matches!(part, Self::Singles(_) | Self::Booleans(_))) {
            let are_booleans = parts.iter().all(|part| matches!(part, Self::Booleans(_)));
            let mut spool = Spool::holding(room);
            for part in parts {
                let (Self::Singles(cells) | Self::Booleans(cells)) = part else { continue };
                spool.push(&cells)?;
            }
            return spool.finish().map(if are_booleans { Self::Booleans } else { Self::Singles });
        }
        let mut spool = Spool::holding(room);
        for values in parts.into_iter().filter_map(|part| part.values()) {
            spool.push(&values.into_doubles())?;
        }
        spool.finish().map(Self::Numbers)
    }

    pub(super) fn count(&self) -> usize {
        match self {
            Self::Text(texts) => texts.len(),
            Self::Numbers(values) => values.len(),
            Self::Singles(values) | Self::Booleans(values) => values.len(),
        }
    }

    /// `None` for text, which has yet to be read as numbers.
    pub(super) fn values(&self) -> Option<Values<'static>> {
        match self {
            Self::Text(_) => None,
            Self::Numbers(values) => Some(Values::F64(values.clone())),
            Self::Singles(values) | Self::Booleans(values) => Some(Values::F32(values.clone())),
        }
    }

    pub(super) fn texts(&self) -> Cow<'_, Texts> {
        let spell = |value: f64| if value.is_nan() { String::new() } else { value.to_string() };
        let spell_boolean = |value: &f32| match *value {
            0.0 => "false",
            1.0 => "true",
            _ => "",
        };
        Cow::Owned(match self {
            Self::Text(texts) => return Cow::Borrowed(texts),
            Self::Numbers(values) => values.iter().map(|&value| spell(value)).collect(),
            Self::Singles(values) => values.iter().map(|&value| spell(as_typed(value))).collect(),
            Self::Booleans(values) => values.iter().map(spell_boolean).collect(),
        })
    }
}

/// 0.1 for the 32-bit float that is nearest to it, and not 0.10000000149011612.
pub(super) fn as_typed(value: f32) -> f64 {
    let typed = (value.fract() != 0.0).then(|| value.to_string().parse().ok());
    typed.flatten().unwrap_or(value.into())
}
