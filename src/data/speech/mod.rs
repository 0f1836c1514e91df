//! Speech as rows: each frame of features with its neighbours on both sides.

pub(super) mod kaldi;
mod mfcc;
mod vectors;
pub(super) mod wav;
mod wav_header;

use super::table::Texts;
use super::windows::Framing;
use super::{DataSettings, Dataset, Note, Passenger, Precision, Schema, Values, folders};
use crate::util::files::{self, Source};
use crate::util::text::{self, counted, quoted};
use anyhow::{Result, ensure};
use ndarray::{Array2, ArrayView2, s};
use std::io::Write;
use std::path::{Path, PathBuf};

/// Frames in a row, as in Bourlard and Kabil.
const CONTEXT: usize = 9;

/// The name of the rows' first id.
const UTTERANCE: &str = "utterance";

pub struct Utterance {
    pub name: String,
    /// `[frames, features]`.
    pub frames: Array2<f32>,
}

/// WAV files under `root`, whose subfolders are labels.
pub(super) fn read_recordings(
    root: &Path,
    paths: &[PathBuf],
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let names = folders::relative_names(root, paths);
    let (utterances, rate) = wav::read(&names, |at| Source::open(&paths[at])?.into_bytes())?;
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
    let most_frames = utterances.iter().map(|it| it.frames.nrows()).max().unwrap_or(0);
    ensure!(!has_vectors || most_frames <= 1, "it has both vectors and matrices");
    // Vectors are often saved as matrices of one row, which only a model of frames takes as frames.
    let takes_frames = fitted.is_some_and(|it| matches!(it.framing, Some(Framing::Speech { .. })));
    if !has_vectors && (most_frames != 1 || takes_frames) {
        return assemble(utterances, None, settings, fitted);
    }
    let (filled, empty): (Vec<_>, Vec<_>) =
        utterances.into_iter().partition(|it| !it.frames.is_empty());
    ensure!(!filled.is_empty(), "its vectors are empty");
    let mut data = vectors::assemble(&filled)?;
    if !empty.is_empty() {
        let names = text::listed(empty.iter().map(|it| &it.name));
        data.warnings.push(format!("left out the empty vectors {names}"));
    }
    Ok(data)
}

/// `rate` is that of the recordings, if we computed their features.
pub(super) fn assemble(
    utterances: Vec<Utterance>,
    rate: Option<u32>,
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let (utterances, empty): (Vec<_>, Vec<_>) =
        utterances.into_iter().partition(|it| !it.frames.is_empty());
    ensure!(!utterances.is_empty(), "it holds no frame; a recording needs at least 25 ms");
    let (count, width) = (utterances.len(), utterances[0].frames.ncols());
    let (length, deltas) = match fitted.map(|schema| (schema, &schema.framing)) {
        Some((schema, Some(Framing::Speech { sample_rate, deltas }))) => {
            if let Some((fitted, found)) = sample_rate.zip(rate) {
                ensure!(
                    fitted == found,
                    "it is sampled at {found} Hz, and the model was fitted at {fitted} Hz"
                );
            }
            (schema.shape[0], *deltas)
        }
        _ => (
            settings.window.and_then(|it| it.get()).unwrap_or(CONTEXT),
            settings.deltas.get().unwrap_or(width == mfcc::CEPSTRA),
        ),
    };
    let frame = if deltas { 3 * width } else { width };
    let padded: usize = utterances
        .iter()
        .map(|it| it.frames.nrows().saturating_add(length - 1))
        .fold(0, usize::saturating_add);
    files::check_size((padded as u64).saturating_mul(4 * frame as u64))?;

    let (mut cells, mut starts) = (Vec::with_capacity(padded * frame), Vec::new());
    let (mut names, mut places) = (Texts::default(), Texts::default());
    for Utterance { name, frames } in utterances {
        ensure!(
            frames.ncols() == width,
            "utterance {} has {} features a frame, and the first has {width}",
            quoted(&name),
            frames.ncols()
        );
        let frames = if deltas { mfcc::with_deltas(frames.view()) } else { frames };
        for at in 0..frames.nrows() {
            starts.push(cells.len() + at * frame);
            names.push(&name);
            places.push(&at.to_string());
        }
        // The first and last frames repeat beyond the ends, as in Kaldi's splice-feats.
        for at in 0..frames.nrows() + length - 1 {
            cells.extend(frames.row(at.saturating_sub(length / 2).min(frames.nrows() - 1)));
        }
    }
    let schema = Schema {
        framing: Some(Framing::Speech { sample_rate: rate, deltas }),
        ..Schema::of_array(vec![length, frame], Precision::Float32)
    };
    let mut data = Dataset::of_windows(Values::F32(cells.into()), starts, schema)?;
    data.ids = vec![
        Passenger { name: UTTERANCE.into(), cells: names },
        Passenger { name: "frame".into(), cells: places },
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
            text::listed(empty.iter().map(|it| &it.name))
        ));
    }
    Ok(data)
}

impl Dataset<'_> {
    /// Each run of rows with the same first id, and that id.
    pub(super) fn utterances(&self) -> Vec<(&str, std::ops::Range<usize>)> {
        let Some(Passenger { cells, .. }) = self.ids.first() else { return Vec::new() };
        let rows = self.rows.all();
        let runs = rows.chunk_by(|&a, &b| cells.get(a) == cells.get(b));
        runs.map(|run| (cells.get(run[0]), run[0]..run[0] + run.len())).collect()
    }

    /// A label for each frame. That of an utterance with no alignment is empty.
    pub(super) fn aligned_labels(&mut self, path: &Path, source: Source) -> Result<Passenger> {
        let (alignments, mut cells, mut absent) =
            (kaldi::read_alignments(path, source)?, Texts::default(), Vec::new());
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
        Ok(Passenger { name: "label".into(), cells })
    }

    /// A Kaldi archive with a matrix for each utterance, or a vector if that is what was read.
    pub(super) fn write_archive(&self, out: &mut dyn Write) -> Result<()> {
        ensure!(!self.ids.is_empty(), "an archive needs utterances, and these rows have no ids");
        let cells = self.to_array::<f32>();
        let rows: ArrayView2<f32> =
            cells.view().into_shape_with_order((self.rows.count(), self.rows.columns()))?;
        let as_vectors = self.has_a_row_per_utterance();
        for (name, own) in self.utterances() {
            if as_vectors {
                kaldi::write_vector(out, name, rows.row(own.start))?;
            } else {
                kaldi::write_matrix(out, name, rows.slice(s![own, ..]))?;
            }
        }
        Ok(())
    }
}
