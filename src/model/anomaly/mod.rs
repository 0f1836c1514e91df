//! Anomaly scores, and the threshold that keeps false alarms to a stated rate.

mod blame;
mod detector;
mod gaps;
mod novelty;
mod settings;
mod threshold;

pub use blame::{Culprit, MAX_CULPRITS, blame};
pub use detector::{Detector, MAX_CALIBRATION_ROWS, Scores};
pub use novelty::Novelty;
pub use settings::{ScoreSettings, check_false_alarm};
pub use threshold::{Calibration, Threshold};
