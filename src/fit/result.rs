//! What a fit gives. `report/` makes the files, the pages and the text from it.

use super::metrics::Metrics;
use crate::config::Settings;
use crate::data::{Dataset, Note};
use crate::model::Model;
use crate::train::Epoch;

/// A model and the record of its run.
#[non_exhaustive]
pub struct Fit {
    /// The model that was kept, which is PCA if the network was no better.
    pub model: Model,
    /// Settings that repeat the run. Each `auto` that played a part has become what was chosen.
    pub settings: Settings,
    /// The verdict and the errors. They print as the command shows them.
    pub metrics: Metrics,
    /// The losses after each epoch, from epoch 0 on.
    pub history: Vec<Epoch>,
    /// The codes of the rows that were fitted, or each symbol's word vector.
    pub codes: Dataset<'static>,
    /// What was chosen from the data.
    pub notes: Vec<Note>,
    /// They say which cells were not taken as they stand.
    pub warnings: Vec<String>,
}

/// What the stages of one method give, from which [`Fitting`](super::Fitting) makes a [`Fit`].
pub struct MethodFit {
    pub model: Model,
    pub metrics: Metrics,
    pub history: Vec<Epoch>,
    /// The codes of all the rows, if the method has found them on its way.
    pub codes: Option<Dataset<'static>>,
}
