//! What every stage of a fit on rows may look at.

use crate::data::Dataset;
use crate::model::EncoderDecoder;
use crate::train::Checkpoints;
use crate::util::workers::Progress;

/// What every stage of a fit on rows may look at.
#[derive(Clone, Copy)]
pub struct FitInputs<'a> {
    /// The rows to fit, with their bad cells hidden.
    pub data: &'a Dataset<'a>,
    /// Rows to report errors on. They choose no weights and no settings.
    pub test: Option<&'a Dataset<'a>>,
    /// A model to go on training.
    pub start: Option<&'a EncoderDecoder>,
    pub progress: &'a Progress,
    pub checkpoints: Option<&'a Checkpoints>,
}
