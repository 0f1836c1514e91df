//! Files and folders that must not outlive the work that they serve, even if Ctrl-C ends it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

static LIVE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn live() -> MutexGuard<'static, Vec<PathBuf>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file, or a folder if it stays empty, that is removed when this is dropped.
pub struct TransientFile(PathBuf);

impl TransientFile {
    pub fn new(path: &Path) -> Self {
        live().push(path.to_owned());
        Self(path.to_owned())
    }
}

impl Drop for TransientFile {
    fn drop(&mut self) {
        let mut live = live();
        if let Some(place) = live.iter().position(|path| *path == self.0) {
            remove(&live.remove(place));
        }
    }
}

fn remove(path: &Path) {
    fs::remove_file(path).or_else(|_| fs::remove_dir(path)).ok();
}

/// Removes them all, for a process that is about to end without dropping anything.
pub fn remove_transients() {
    let mut live = live();
    // A folder is empty only once the longer paths within it are gone.
    live.sort_by_key(|path| std::cmp::Reverse(path.as_os_str().len()));
    live.iter().for_each(|path| remove(path));
    // The lock stays taken, so that another thread waits for the end and makes no new ones.
    std::mem::forget(live);
}
