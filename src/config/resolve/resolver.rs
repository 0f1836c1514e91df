//! What all the steps of resolving share.

use crate::config::settings::Settings;
use crate::data::{Dataset, Note};
use crate::model::{EncoderDecoder, Method};
use crate::nn::objective::{ObjectiveChoices, ObjectiveSpec};
use crate::util::auto::Auto;
use crate::util::text::{keyword, require};
use anyhow::{Result, ensure};

/// Resolves the settings of one fit, and keeps a record of its choices.
pub struct Resolver<'a> {
    pub(super) data: &'a Dataset<'a>,
    /// The model to go on training.
    pub(super) start: Option<&'a EncoderDecoder>,
    pub(super) requested: &'a Settings,
    /// The requested settings with the choices so far. It becomes `config.yaml`, in which a key
    /// that played no part stays `auto`.
    pub(super) record: Settings,
    /// The choices that the user is told of.
    pub notes: Vec<Note>,
}

impl<'a> Resolver<'a> {
    /// Checks that the settings ask for a fit on rows, and that there are enough of those.
    pub(super) fn new(
        requested: &'a Settings,
        data: &'a Dataset<'a>,
        start: Option<&'a EncoderDecoder>,
        notes: Vec<Note>,
    ) -> Result<Self> {
        ensure!(data.rows.count() >= 2, "{}: one row is too few to fit on", data.name);
        require!(
            start.is_none() || requested.method == Method::Autoencoder,
            "training goes on from a model (<from>) only with the method autoencoder"
        );
        require!(
            start.is_some() || requested.from.is_none(),
            "the setting `from` applies to a single fit, and not here"
        );
        require!(
            !requested.method.is_of_words(),
            "the method {} takes text or a table's symbols, and only in a single fit",
            keyword(&requested.method)
        );
        Ok(Self { data, start, requested, record: requested.clone(), notes })
    }

    /// The settings with the choices so far.
    pub fn record(&self) -> &Settings {
        &self.record
    }

    /// The final record, and the notes.
    pub fn finish(self) -> (Settings, Vec<Note>) {
        (self.record, self.notes)
    }

    pub(super) fn note(&mut self, topic: &'static str, finding: String, flag: &'static str) {
        self.notes.push(Note::new(topic, finding, flag));
    }

    /// Whether PCA may take the network's place. It is no stand-in for a model that was asked for
    /// something other than a small error.
    pub(super) fn may_fall_back(&self) -> bool {
        let objective = &self.requested.objective;
        self.requested.verdict.fallback
            && objective.loss != Auto::Auto
            && ObjectiveSpec::new(objective, ObjectiveChoices::default()).is_plain()
    }
}
