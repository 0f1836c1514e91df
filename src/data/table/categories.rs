//! Columns of text as indices into a vocabulary.

use super::cells::as_typed;
use super::{Texts, fold};
use crate::data::classes::canonical;
use std::collections::HashMap;
use unicode_normalization::UnicodeNormalization;

/// A column keeps its commonest levels; rarer ones count as unseen.
pub const MAX_LEVELS: usize = 100;

/// The index of a category that is not in the vocabulary.
const UNSEEN: f64 = -1.0;

/// The distinct values of a column and their counts, as pandas' `value_counts` gives them.
pub struct LevelCounts {
    /// As first typed, in order of first appearance, with their counts.
    levels: Vec<(String, usize)>,
}

/// The form in which spellings of one category are equal. Case counts only in a column of `codes`
/// of one or two letters, such as the genotypes `AA` and `Aa`. So does a closing full stop, or the
/// NUL that pads a field of fixed width.
fn key(text: &str, codes: bool) -> String {
    let text = canonical(text);
    if codes { text.nfkc().collect() } else { fold(text.trim_end_matches(['.', '\0'])) }
}

/// The bits of the number that a category is, if a float holds it exactly. A column may be saved as
/// `0.5` one day and `0.50` the next, as `true` and then `1`, or in 32 bits and then in 64.
fn value_of(text: &str) -> Option<u64> {
    let text = text.trim();
    let truth = ["false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word));
    let value = truth.map(|truth| truth as f64).or_else(|| text.parse().ok())?;
    let single = value as f32;
    let value = if f64::from(single) == value { as_typed(single) } else { value };
    (value.abs() < 2_f64.powi(53)).then_some(value.to_bits())
}

fn are_codes<'a>(mut texts: impl Iterator<Item = &'a str>) -> bool {
    texts.all(|text| text.trim().chars().nth(2).is_none())
}

impl LevelCounts {
    pub fn of(cells: &Texts) -> Self {
        let codes = are_codes(cells.iter());
        let mut levels = Vec::new();
        let mut by_key = HashMap::new();
        let mut by_text = HashMap::new();
        for text in cells.iter().map(str::trim).filter(|text| !text.is_empty()) {
            let level = *by_text.entry(text).or_insert_with(|| {
                *by_key.entry(key(text, codes)).or_insert_with(|| {
                    levels.push((canonical(text).to_owned(), 0));
                    levels.len() - 1
                })
            });
            levels[level].1 += 1;
        }
        Self { levels }
    }

    pub fn levels(&self) -> impl Iterator<Item = &str> {
        self.levels.iter().map(|(text, _)| text.as_str())
    }

    /// The number of levels.
    pub fn distinct(&self) -> usize {
        self.levels.len()
    }

    /// The number of cells that are not empty.
    pub fn filled(&self) -> usize {
        self.levels.iter().map(|(_, count)| count).sum()
    }

    /// Up to [`MAX_LEVELS`] levels, the commonest first.
    pub fn vocabulary(mut self) -> Vec<String> {
        self.levels.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        self.levels.into_iter().take(MAX_LEVELS).map(|(text, _)| text).collect()
    }
}

/// Each cell's index, NaN for an empty one; and the texts that are not in the vocabulary.
pub fn indices<'a>(cells: &'a Texts, vocabulary: &[String]) -> (Vec<f64>, Vec<&'a str>) {
    // Reversed, so that the first of two equal keys stays.
    let table = |codes| -> HashMap<_, _> {
        vocabulary
            .iter()
            .enumerate()
            .rev()
            .map(|(level, text)| (key(text, codes), level as f64))
            .collect()
    };
    let exact = table(true);
    let loose = table(false);
    let levels = vocabulary.iter().enumerate().rev();
    let by_value: HashMap<_, _> =
        levels.filter_map(|(level, text)| Some((value_of(text)?, level as f64))).collect();
    let mut known = HashMap::from([("", f64::NAN)]);
    let mut unseen = Vec::new();
    let index = |text: &'a str| {
        *known.entry(text.trim()).or_insert_with(|| {
            let number = || by_value.get(&value_of(text)?);
            let found = exact.get(&key(text, true)).or_else(|| loose.get(&key(text, false)));
            found.or_else(number).copied().unwrap_or_else(|| {
                unseen.push(text);
                UNSEEN
            })
        })
    };
    (cells.iter().map(index).collect(), unseen)
}
