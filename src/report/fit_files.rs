//! The files of a model folder that record its run.

use super::fit_page::FitPage;
use super::page::Files;
use crate::data::write::OutputFormat;
use crate::data::{Dataset, WindowKind};
use crate::exchange::folder::Destination;
use crate::fit::Fit;
use crate::util::auto::Auto;
use crate::util::store::{Spool, Store, held_bytes};
use anyhow::Result;
use std::path::Path;

/// More codes of speech than this are not written a second time, as text.
const MAX_SPEECH_CSV: usize = 1_000_000;

impl Fit {
    /// Writes the whole model folder, which must be new or empty.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        Destination::claim(folder.as_ref(), false)?.write(&self.model, &self.files(None)?)
    }

    /// The records and the report. The report shows rows if it gets the `data` that were fitted.
    #[doc(hidden)]
    pub fn files(&self, data: Option<&Dataset>) -> Result<Files> {
        let mut files = self.shareable_files()?;
        files.push(("codes.npy".into(), self.codes_file(OutputFormat::Npy)?));
        if self.has_codes_csv() {
            files.push(("codes.csv".into(), self.codes_file(OutputFormat::Csv)?));
        }
        if self.settings.report != Auto::Is(false) {
            let Self { model, metrics, history, codes, .. } = self;
            files.extend(FitPage { model, metrics, history, codes, data }.files()?);
        }
        Ok(files)
    }

    /// The records that say nothing of any one row.
    #[doc(hidden)]
    pub fn shareable_files(&self) -> Result<Files> {
        let mut files: Files = vec![
            ("config.yaml".into(), self.settings.to_yaml()?.into()),
            ("metrics.json".into(), serde_json::to_vec_pretty(&self.metrics.as_file())?.into()),
        ];
        if !self.history.is_empty() {
            let mut history = csv::Writer::from_writer(Vec::new());
            self.history.iter().try_for_each(|epoch| history.serialize(epoch))?;
            files.push(("history.csv".into(), history.into_inner()?.into()));
        }
        Ok(files)
    }

    /// Codes that are too large for the memory give a file that is mapped too.
    fn codes_file(&self, format: OutputFormat) -> Result<Store<'static, u8>> {
        let most_held = if self.codes.rows.is_mapped() { held_bytes() } else { usize::MAX };
        let mut bytes = Spool::holding(most_held);
        self.codes.write_to(&mut bytes, format)?;
        bytes.finish()
    }

    /// The codes of a table, and of any rows with ids, are also written as text beside those ids.
    fn has_codes_csv(&self) -> bool {
        let Ok(schema) = self.model.schema() else { return false };
        let is_table = !schema.of_file().columns.is_empty() || !self.codes.ids.is_empty();
        let is_speech = matches!(schema.framing, Some(WindowKind::Speech { .. }));
        is_table && !(is_speech && self.codes.rows.count() * self.model.dim() > MAX_SPEECH_CSV)
    }
}
