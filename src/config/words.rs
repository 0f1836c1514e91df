//! The `words` section of the settings.

use crate::data::TokenKind;
use crate::util::auto::Auto;
use serde::{Deserialize, Serialize};

/// The `words` section of the settings, for skip-gram and CBOW.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WordSettings {
    /// How text is cut into symbols.
    pub tokens: Auto<TokenKind>,
    /// The most neighbours on each side. A table's row is always taken whole.
    pub window: usize,
    /// The wrong answers that are drawn for each prediction, or 0 for the full softmax.
    pub negatives: usize,
    /// Symbols that occur less often are left out.
    pub min_count: Auto<usize>,
    /// Words with more than about this share of the text are skipped at random. 0 keeps all.
    pub subsample: Auto<f64>,
}

impl Default for WordSettings {
    fn default() -> Self {
        Self {
            tokens: Auto::Auto,
            window: 5,
            negatives: 5,
            min_count: Auto::Auto,
            subsample: Auto::Auto,
        }
    }
}
