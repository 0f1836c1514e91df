//! The `score` section of the settings.

use super::threshold::MAX_FALSE_ALARM;
use crate::util::text::require;
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The `score` section of the settings, for anomaly scores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScoreSettings {
    /// The share of normal rows that may be flagged.
    pub false_alarm: f64,
}

impl Default for ScoreSettings {
    fn default() -> Self {
        Self { false_alarm: 0.01 }
    }
}

pub fn check_false_alarm(rate: f64) -> Result<()> {
    require!(
        rate > 0.0 && rate <= MAX_FALSE_ALARM,
        "the false-alarm rate is {rate}; it must be above 0 and at most {MAX_FALSE_ALARM}"
    );
    Ok(())
}
