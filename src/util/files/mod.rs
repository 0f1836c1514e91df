//! Reading files that may be gzipped, and writing files whole or not at all.

mod lock;
mod result_folder;
mod source;
mod transient;
mod write;

pub use lock::{Lock, check_folder, is_occupied};
pub use result_folder::ResultFolder;
pub use source::{MAX_BYTES, Source, check_size};
pub use transient::remove_transients;
pub use write::{check_writable, move_staged, replace, replace_with, stage, write_json};

use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// UTF-8, or UTF-16 behind its byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "not UTF-8 text; save it with the encoding UTF-8");
    Ok(text)
}

pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let attempt = || -> Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    attempt().with_context(|| path.display().to_string())
}

/// Whether both exist and are one file, under whatever names. `-` is standard input.
pub fn same_file(a: &Path, b: &Path) -> bool {
    identity(a).is_ok_and(|a| identity(b).is_ok_and(|b| a == b))
}

/// The device and the inode.
fn identity(path: &Path) -> io::Result<(u64, u64)> {
    let metadata = if path == Path::new("-") {
        File::from(io::stdin().as_fd().try_clone_to_owned()?).metadata()?
    } else {
        fs::metadata(path)?
    };
    Ok((metadata.dev(), metadata.ino()))
}

/// In lower case, or empty.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
