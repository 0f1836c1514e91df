//! Labels from a file of their own.

use super::array::{self, NPY_MAGIC};
use super::speech::kaldi;
use super::{Dataset, MetadataColumn, WindowKind, table};
use crate::util::files::{self, Source};
use crate::util::text::quoted;
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::path::Path;

impl Dataset<'_> {
    /// Takes the labels from an .npy or IDX file, or from text with one label a line. Lines of
    /// `id,label` are matched by id where the rows have ids, such as images' file names. Speech
    /// also takes Kaldi's alignments.
    pub fn with_labels(mut self, path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(self) };
        let mut attempt = || {
            let source = Source::open(path)?;
            let first_line = source.head.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let is_keyed = first_line.trim_ascii().contains(&b' ') && !first_line.contains(&b',');
            let is_speech = matches!(self.schema.framing, Some(WindowKind::Speech { .. }))
                || (self.schema.columns.is_empty() && self.has_a_row_per_utterance());
            let is_array = source.head.starts_with(NPY_MAGIC) || array::is_idx(&source.head);
            if is_speech && !is_array && (is_keyed || kaldi::is_archive(&source.head)) {
                self.labels = Some(self.aligned_labels(path, source)?);
                return Ok(());
            }
            let labels = if source.head.starts_with(NPY_MAGIC) {
                array::read_npy_labels(source)?
            } else if array::is_idx(&source.head) {
                array::read_idx(source)?.into_labels()?
            } else {
                self.labels_in(table::read_lines(&files::decode_text(&source.into_bytes()?)?)?)?
            };
            self.set_labels(MetadataColumn::new("label", labels))
        };
        attempt().with_context(|| path.display().to_string())?;
        Ok(self)
    }

    fn labels_in(&self, lines: Vec<csv::StringRecord>) -> Result<Vec<String>> {
        let label =
            |cells: &csv::StringRecord| cells.iter().next_back().unwrap_or("").trim().to_owned();
        // pandas' unnamed index is no id.
        let keyed = lines.first().is_some_and(|first| first.len() > 1 && !first[0].is_empty());
        if let Some(ids) = self.ids.first().filter(|id| keyed && id.name != table::LINE_ID) {
            let by_id: HashMap<_, _> = lines.iter().map(|cells| (cells[0].trim(), cells)).collect();
            let find = |id: &str| {
                let parts = [Path::new(id).file_name(), Path::new(id).file_stem()];
                let mut spellings = std::iter::once(id.trim())
                    .chain(parts.into_iter().flatten().filter_map(|part| part.to_str()));
                let cells = spellings.find_map(|spelling| by_id.get(spelling));
                cells
                    .map(|cells| label(cells))
                    .with_context(|| format!("no label for {}", quoted(id)))
            };
            return ids.cells.iter().map(find).collect();
        }
        let mut labels: Vec<_> = lines.iter().map(label).collect();
        if labels.len() == self.rows.count() + 1 {
            let is_header = !labels[1..].contains(&labels[0]) || labels[0] == "0";
            ensure!(is_header, "{} labels for {} rows", labels.len(), self.rows.count());
            labels.remove(0);
        }
        Ok(labels)
    }
}
