//! Folders of images or recordings, whose subfolders are labels.

use super::{Dataset, MetadataColumn, Note};
use crate::util::{files, text};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

const MAX_DEPTH: usize = 16;

pub const IMAGE_FORMATS: &str = "PNG, JPEG, TIFF, BMP or WebP";

/// What the files of a folder hold.
#[derive(Clone, Copy, PartialEq)]
pub enum MediaKind {
    Image,
    Sound,
}

impl MediaKind {
    pub fn of(path: &Path) -> Option<Self> {
        match files::extension(path).as_str() {
            "png" | "jpg" | "jpeg" | "tif" | "tiff" | "bmp" | "webp" => Some(Self::Image),
            "wav" => Some(Self::Sound),
            _ => None,
        }
    }
}

/// Those below `root`, with `2.png` before `10.png`. Hidden files and folders are passed over, and
/// so are models.
pub fn files_in(root: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut pending = vec![(root.to_owned(), 0)];
    while let Some((path, depth)) = pending.pop() {
        if !path.is_dir() {
            found.push(path);
            continue;
        }
        ensure!(depth < MAX_DEPTH, "{} is more than {MAX_DEPTH} folders deep", path.display());
        for entry in path.read_dir().with_context(|| path.display().to_string())? {
            let entry = entry?;
            let is_model = entry.file_type()?.is_dir() && entry.path().join("model.json").exists();
            if !entry.file_name().to_string_lossy().starts_with('.') && !is_model {
                pending.push((entry.path(), depth + 1));
            }
        }
    }
    Ok(in_natural_order(found))
}

pub fn in_natural_order(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort_by_cached_key(|path| (text::natural(&path.to_string_lossy()), path.clone()));
    paths
}

/// The commoner medium among `found`, with its files.
pub fn media(found: Vec<PathBuf>) -> Result<(MediaKind, Vec<PathBuf>)> {
    let count = |medium| found.iter().filter(|path| MediaKind::of(path) == Some(medium)).count();
    let medium = if count(MediaKind::Sound) > count(MediaKind::Image) {
        MediaKind::Sound
    } else {
        MediaKind::Image
    };
    let (wanted, others): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|path| MediaKind::of(path) == Some(medium));
    ensure!(
        !wanted.is_empty(),
        "a folder with no tables, arrays, WAV files or images ({IMAGE_FORMATS})"
    );
    if !others.is_empty() {
        let names = text::listed(others.iter().map(|path| path.to_string_lossy()));
        let kinds = if medium == MediaKind::Sound { "WAV" } else { IMAGE_FORMATS };
        crate::util::workers::warn(format!("passed over files that are not {kinds}: {names}"));
    }
    Ok((medium, wanted))
}

pub fn relative_names(root: &Path, paths: &[PathBuf]) -> Vec<String> {
    let base = if root.is_dir() { root } else { root.parent().unwrap_or(root) };
    paths
        .iter()
        .map(|path| path.strip_prefix(base).unwrap_or(path).to_string_lossy().into())
        .collect()
}

/// The rows' first id is their file's relative name.
pub fn label_by_subfolder(data: &mut Dataset) {
    let folders = data.ids[0].cells.iter().map(|file| {
        Path::new(file).parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy()
    });
    if folders.clone().any(|folder| !folder.is_empty()) {
        data.labels = Some(MetadataColumn::new("label", folders));
        data.notes.push(Note::new("label", "each file's subfolder", "--labels FILE"));
    }
}
