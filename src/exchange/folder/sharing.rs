//! What a model may keep of its training data. docs/sharing.md says it for each file.

use super::{GIVEN, METRICS};
use crate::model::Model;
use crate::util::text::{counted, listed};
use anyhow::{Context, Result};
use serde_json::{Map, Value};

/// The records of a run that say nothing of any one row. Any other record stays out of pickles and
/// exports until it is added here.
pub const SHAREABLE_RECORDS: [&str; 3] = ["config.yaml", "history.csv", METRICS];

/// Those of a run's `records` that may be shared. The digest of the data goes too, since it would
/// let a reader confirm a guess at them.
pub fn shareable(records: Vec<(String, Vec<u8>)>) -> Result<Vec<(String, Vec<u8>)>> {
    let mut kept = Vec::new();
    for (name, mut bytes) in records {
        if name == METRICS {
            let mut metrics: Map<String, Value> =
                serde_json::from_slice(&bytes).context(METRICS)?;
            metrics.shift_remove(GIVEN);
            bytes = serde_json::to_vec_pretty(&metrics)?;
        }
        if SHAREABLE_RECORDS.contains(&name.as_str()) {
            kept.push((name, bytes));
        }
    }
    Ok(kept)
}

impl Model {
    /// A warning, if the method cannot work without keeping rows or cells of its training data.
    pub fn kept_data(&self) -> Option<String> {
        let kept = match self {
            Self::Autoencoder(_) | Self::Pca(_) | Self::Lda(_) => return None,
            Self::SkipGram(words) | Self::Cbow(words) if words.vocabulary.columns.is_empty() => {
                return None;
            }
            Self::SkipGram(words) | Self::Cbow(words) => format!(
                "the values of {}, since they are its symbols",
                listed(&words.vocabulary.columns)
            ),
            Self::NeighborMap(map) => format!(
                "its {}, since {} places a new row among them",
                counted(map.rows(), "training row"),
                self.method.name()
            ),
        };
        Some(format!("the model holds {kept}; share it only as you would the data"))
    }
}
