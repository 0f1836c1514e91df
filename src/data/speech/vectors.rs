//! Kaldi's archives of one vector an utterance, such as i-vectors and x-vectors, as plain rows.

use super::{UTTERANCE, Utterance};
use crate::data::{Dataset, MetadataColumn, Note, Values};
use crate::util::text::{counted, quoted};
use anyhow::{Result, ensure};

/// Each of `utterances` has one frame, and there is at least one.
pub fn assemble(utterances: &[Utterance]) -> Result<Dataset<'static>> {
    let width = utterances[0].frames.len();
    let mut cells = Vec::new();
    for Utterance { name, frames } in utterances {
        ensure!(
            frames.len() == width,
            "the vector {} has {}, and the first has {width}; alignments go in <labels>",
            quoted(name),
            counted(frames.len(), "value")
        );
        cells.extend(frames);
    }
    let mut data = Dataset::new(Values::F32(cells.into()), &[utterances.len(), width])?;
    data.ids
        .push(MetadataColumn::new(UTTERANCE, utterances.iter().map(|utterance| &utterance.name)));
    data.notes.push(Note::new("speech", "one vector an utterance", ""));
    Ok(data)
}

impl Dataset<'_> {
    /// Whether these rows are an archive's vectors, or were made from them.
    pub(in crate::data) fn has_a_row_per_utterance(&self) -> bool {
        matches!(&self.ids[..], [id] if id.name == UTTERANCE)
            && self.utterances().len() == self.rows.count()
    }
}
