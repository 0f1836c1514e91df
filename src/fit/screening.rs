//! Keeps sentinels and wild cells out of a fit.

use super::{Fit, Fitting};
use crate::data::{Markers, Missing, Screened};
use crate::model::{Body, Model};
use crate::util::auto::Auto;
use anyhow::Result;
use std::sync::Arc;

impl<'a> Fitting<'a> {
    /// The data with their bad cells hidden, if they have any.
    pub(crate) fn screen(&mut self) -> Option<Screened<'a>> {
        let settings = &mut self.settings.data;
        // An imported network goes on as it would in PyTorch, which infers nothing from the rows.
        if self.from.and_then(|it| it.codec().ok()).is_some_and(|it| it.detector.is_none()) {
            settings.na.settle(Markers::default);
            settings.group.settle(|| "none".into());
            settings.ordered.settle(|| false);
            settings.wild = false;
        }
        let screened = self.data.screened(settings, self.from.and_then(|it| it.schema().ok()));
        if screened.is_none() {
            settings.na.settle(Markers::default);
        }
        screened
    }

    /// Runs `fit` on the data less their bad cells. The codes are those of the rows as they were
    /// given, so that they agree with a later `encode`.
    pub(crate) fn on_clean_cells(
        mut self,
        fit: impl FnOnce(Fitting) -> Result<Fit>,
    ) -> Result<Fit> {
        let Some(Screened { data, mut notes, warnings }) = self.screen() else { return fit(self) };
        let given = self.data;
        let mut fit = fit(Fitting { data: &data, ..self })?;
        // The fit filled its wild cells, which is no reason to accept empty ones later.
        let refuses = fit.settings.data.missing == Auto::Is(Missing::Refuse);
        if refuses && data.schema.of_file().sentinels.is_empty() && given.rows.mask().is_empty() {
            fit.model = without_fill(fit.model);
        }
        fit.codes = fit.model.encode(given)?;
        notes.append(&mut fit.notes);
        Ok(Fit { notes, warnings, ..fit })
    }
}

fn without_fill(mut model: Model) -> Model {
    match model.body {
        Body::Codec(mut codec) => {
            codec.network = codec.network.without_fill();
            model.body = Body::Codec(codec);
        }
        Body::Neighbors(ref mut map) => {
            Arc::get_mut(map).into_iter().for_each(|map| map.preprocess.fill = None);
        }
        Body::Words(_) => {}
    }
    model
}
