//! Keeps sentinels and wild cells out of a fit, and resolves `data.na`.

use super::resolver::Resolver;
use crate::config::settings::Settings;
use crate::data::{Dataset, MissingMarkers, ScreenedData};
use crate::model::EncoderDecoder;
use anyhow::Result;

/// Data that have been searched for bad cells, with the settings that they are to be fitted by.
pub struct Screening<'a> {
    pub settings: Settings,
    given: &'a Dataset<'a>,
    start: Option<&'a EncoderDecoder>,
    /// `None` if no cell is hidden.
    screened: Option<ScreenedData<'a>>,
}

impl<'a> Screening<'a> {
    pub fn new(
        mut settings: Settings,
        given: &'a Dataset<'a>,
        start: Option<&'a EncoderDecoder>,
    ) -> Self {
        // An imported network goes on as it would in PyTorch, which infers nothing from the rows.
        if start.is_some_and(|start| start.is_imported() || !start.foreign_keys.is_empty()) {
            settings.data.na.settle(MissingMarkers::default);
            settings.data.group.settle(|| "none".into());
            settings.data.ordered.settle(|| false);
            settings.data.wild = false;
        }
        let fitted_schema = start.map(|start| &start.network.preprocess().schema);
        let screened = given.screened(&settings.data, fitted_schema);
        if screened.is_none() {
            settings.data.na.settle(MissingMarkers::default);
        }
        Self { settings, given, start, screened }
    }

    pub fn hides_cells(&self) -> bool {
        self.screened.is_some()
    }

    /// The data, in which the bad cells read as missing.
    pub fn data(&self) -> &Dataset<'a> {
        self.screened.as_ref().map_or(self.given, |screened| &screened.data)
    }

    /// Says which cells are not taken as they stand.
    pub fn warnings(&self) -> Vec<String> {
        self.screened.as_ref().map_or(Vec::new(), |screened| screened.warnings.clone())
    }

    /// Goes on to the other settings.
    pub fn resolver(&self) -> Result<Resolver<'_>> {
        let notes = self.screened.as_ref().map_or(Vec::new(), |screened| screened.notes.clone());
        Resolver::new(&self.settings, self.data(), self.start, notes)
    }
}
