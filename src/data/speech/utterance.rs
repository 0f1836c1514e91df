//! One recording, as frames of features.

use ndarray::Array2;

/// The cepstral coefficients of a frame. Features of this width get their differences by default.
pub const CEPSTRA: usize = 13;

/// The name of the rows' first id.
pub const UTTERANCE: &str = "utterance";

/// One recording, as frames of features.
pub struct Utterance {
    pub name: String,
    /// `[frames, features]`.
    pub frames: Array2<f32>,
}
