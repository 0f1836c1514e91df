//! Speech as rows: each frame of features with its neighbours on both sides.

mod deltas;
pub(super) mod kaldi;
#[cfg(feature = "sound")]
mod mfcc;
mod utterance;
mod vectors;
#[cfg_attr(not(feature = "sound"), path = "wav_left_out.rs")]
pub(super) mod wav;
#[cfg(feature = "sound")]
mod wav_header;

use super::table::Texts;
use super::{
    DataSettings, Dataset, MetadataColumn, Note, Precision, Schema, Values, WindowKind, folders,
};
use crate::util::files::{self, Source};
use crate::util::text::{self, counted, quoted};
use anyhow::{Result, ensure};
use ndarray::{ArrayView2, s};
use std::io::Write;
use std::path::{Path, PathBuf};
use utterance::{CEPSTRA, UTTERANCE, Utterance};

/// The frames in a row by default, as in Bourlard and Kabil.
const CONTEXT: usize = 9;

/// WAV files under `root`, whose subfolders are labels.
pub(super) fn read_recordings(
    root: &Path,
    paths: &[PathBuf],
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let names = folders::relative_names(root, paths);
    let (utterances, rate) = wav::read(&names, |index| Source::open(&paths[index])?.into_bytes())?;
    let mut data = assemble(utterances, Some(rate), settings, fitted)?;
    folders::label_by_subfolder(&mut data);
    Ok(data)
}

/// A Kaldi archive or its index. Matrices give a row for each frame, and vectors one row each.
pub(super) fn read_archive(
    path: &Path,
    source: Source,
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let (utterances, has_vectors) = kaldi::read_features(path, source)?;
    let most_frames =
        utterances.iter().map(|utterance| utterance.frames.nrows()).max().unwrap_or(0);
    ensure!(!has_vectors || most_frames <= 1, "it has both vectors and matrices");
    // Vectors are often saved as matrices of one row, which only a model of frames takes as frames.
    let takes_frames =
        fitted.is_some_and(|schema| matches!(schema.framing, Some(WindowKind::Speech { .. })));
    if !has_vectors && (most_frames != 1 || takes_frames) {
        return assemble(utterances, None, settings, fitted);
    }
    let (filled, empty): (Vec<_>, Vec<_>) =
        utterances.into_iter().partition(|utterance| !utterance.frames.is_empty());
    ensure!(!filled.is_empty(), "its vectors are empty");
    let mut data = vectors::assemble(&filled)?;
    if !empty.is_empty() {
        let names = text::listed(empty.iter().map(|utterance| &utterance.name));
        data.warnings.push(format!("left out the empty vectors {names}"));
    }
    Ok(data)
}

/// A row for each frame, which holds the frames around it too. `rate` is the sample rate of the
/// recordings, if we computed their features.
pub(super) fn assemble(
    utterances: Vec<Utterance>,
    rate: Option<u32>,
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let (utterances, empty): (Vec<_>, Vec<_>) =
        utterances.into_iter().partition(|utterance| !utterance.frames.is_empty());
    ensure!(!utterances.is_empty(), "it holds no frame; a recording needs at least 25 ms");
    let count = utterances.len();
    let width = utterances[0].frames.ncols();
    let (length, deltas) = match fitted.map(|schema| (schema, &schema.framing)) {
        Some((schema, Some(WindowKind::Speech { sample_rate, deltas }))) => {
            if let Some((fitted, found)) = sample_rate.zip(rate) {
                ensure!(
                    fitted == found,
                    "it is sampled at {found} Hz, and the model was fitted at {fitted} Hz"
                );
            }
            (schema.shape[0], *deltas)
        }
        _ => (
            settings.window.and_then(|window| window.get()).unwrap_or(CONTEXT),
            settings.deltas.get().unwrap_or(width == CEPSTRA),
        ),
    };
    let frame_width = if deltas { 3 * width } else { width };
    let padded: usize = utterances
        .iter()
        .map(|utterance| utterance.frames.nrows().saturating_add(length - 1))
        .fold(0, usize::saturating_add);
    files::check_size((padded as u64).saturating_mul(4 * frame_width as u64))?;

    let mut cells = Vec::with_capacity(padded * frame_width);
    let mut starts = Vec::new();
    let mut names = Texts::default();
    let mut frame_numbers = Texts::default();
    for Utterance { name, frames } in utterances {
        ensure!(
            frames.ncols() == width,
            "utterance {} has {} features a frame, and the first has {width}",
            quoted(&name),
            frames.ncols()
        );
        let frames = if deltas { deltas::with_deltas(frames.view()) } else { frames };
        for index in 0..frames.nrows() {
            starts.push(cells.len() + index * frame_width);
            names.push(&name);
            frame_numbers.push(&index.to_string());
        }
        // The first and last frames repeat beyond the ends, as in Kaldi's splice-feats.
        for index in 0..frames.nrows() + length - 1 {
            cells.extend(frames.row(index.saturating_sub(length / 2).min(frames.nrows() - 1)));
        }
    }
    let schema = Schema {
        framing: Some(WindowKind::Speech { sample_rate: rate, deltas }),
        ..Schema::of_array(vec![length, frame_width], Precision::Float32)
    };
    let mut data = Dataset::of_windows(Values::F32(cells.into()), starts, schema)?;
    data.ids = vec![
        MetadataColumn { name: UTTERANCE.into(), cells: names },
        MetadataColumn { name: "frame".into(), cells: frame_numbers },
    ];
    let kind = format!(
        "{width} {}{}",
        if rate.is_some() { "MFCC" } else { "features" },
        if deltas { " + Δ + ΔΔ" } else { "" }
    );
    data.notes.push(Note::new(
        "speech",
        format!("{}, {kind}", counted(count, "utterance")),
        "--set data.deltas=BOOL",
    ));
    data.notes.push(Note::new("window", counted(length, "frame"), "--window N"));
    if !empty.is_empty() {
        data.warnings.push(format!(
            "left out {}, too short for one frame",
            text::listed(empty.iter().map(|utterance| &utterance.name))
        ));
    }
    Ok(data)
}

impl Dataset<'_> {
    /// Each run of rows with the same first id, and that id.
    pub(super) fn utterances(&self) -> Vec<(&str, std::ops::Range<usize>)> {
        let Some(MetadataColumn { cells, .. }) = self.ids.first() else { return Vec::new() };
        let rows = self.rows.all();
        let runs = rows.chunk_by(|&a, &b| cells.get(a) == cells.get(b));
        runs.map(|run| (cells.get(run[0]), run[0]..run[0] + run.len())).collect()
    }

    /// A label for each frame. That of an utterance with no alignment is empty.
    pub(super) fn aligned_labels(&mut self, path: &Path, source: Source) -> Result<MetadataColumn> {
        let alignments = kaldi::read_alignments(path, source)?;
        let mut cells = Texts::default();
        let mut absent = Vec::new();
        let utterances = self.utterances();
        for (name, rows) in &utterances {
            let stem = Path::new(name).file_stem().and_then(|stem| alignments.get(stem.to_str()?));
            match alignments.get(*name).or(stem).map_or(&[][..], Vec::as_slice) {
                labels if labels.len() > 1 => {
                    ensure!(
                        labels.len() == rows.len(),
                        "utterance {} has {} frames and {} labels",
                        quoted(name),
                        rows.len(),
                        labels.len()
                    );
                    labels.iter().for_each(|label| cells.push(label));
                }
                whole => {
                    absent.extend(whole.is_empty().then_some(*name));
                    rows.clone().for_each(|_| cells.push(whole.first().map_or("", String::as_str)));
                }
            }
        }
        ensure!(
            absent.len() < utterances.len(),
            "it has none of the utterances {}",
            text::listed(&absent)
        );
        if !absent.is_empty() {
            self.warnings.push(format!("no labels for {}", text::listed(absent)));
        }
        Ok(MetadataColumn { name: "label".into(), cells })
    }

    /// A Kaldi archive with a matrix for each utterance, or a vector if that is what was read.
    pub(super) fn write_archive(&self, out: &mut dyn Write) -> Result<()> {
        ensure!(!self.ids.is_empty(), "an archive needs utterances, and these rows have no ids");
        let cells = self.to_array::<f32>();
        let rows: ArrayView2<f32> =
            cells.view().into_shape_with_order((self.rows.count(), self.rows.columns()))?;
        let as_vectors = self.has_a_row_per_utterance();
        for (name, span) in self.utterances() {
            if as_vectors {
                kaldi::write_vector(out, name, rows.row(span.start))?;
            } else {
                kaldi::write_matrix(out, name, rows.slice(s![span, ..]))?;
            }
        }
        Ok(())
    }
}
