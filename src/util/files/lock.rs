//! One writer for each folder. The system lets go of a lock when its process ends.

use super::transient::TransientFile;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const NAME: &str = ".autoenc-lock";

/// The right to write to a folder, until this is dropped.
pub struct Lock {
    /// The file, and then the folders that were made for it, innermost first. They come before the
    /// open file, so that they are removed while the lock is still held.
    _paths: Vec<TransientFile>,
    _file: File,
}

impl Lock {
    /// Makes `folder` if need be.
    pub fn take(folder: &Path) -> Result<Self> {
        check_folder(folder)?;
        let path = folder.join(NAME);
        let shown = folder.display();
        let made: Vec<_> = folder.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
        // A holder removes the file and its folders as it lets go, which may undo an attempt.
        for _ in 0..10 {
            let opened = fs::create_dir_all(folder)
                .and_then(|()| File::options().create(true).append(true).open(&path));
            let file = match opened {
                Err(why) if why.kind() == ErrorKind::NotFound => continue,
                other => other.with_context(|| format!("cannot write {shown}"))?,
            };
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    bail!("another autoenc is writing to {shown}; wait, or choose another <out>")
                }
                // Some clusters mount their disks without locks.
                Err(TryLockError::Error(why)) if means_no_locks(&why) => {}
                other => other.with_context(|| format!("cannot lock {shown}"))?,
            }
            // The lock counts only if the file that we opened is still the one at `path`.
            if path.metadata().ok().map(|metadata| metadata.ino()) == Some(file.metadata()?.ino()) {
                let paths = [path.as_path()].into_iter().chain(made).map(TransientFile::new);
                return Ok(Self { _paths: paths.collect(), _file: file });
            }
        }
        bail!("cannot write {shown}")
    }
}

/// Whether `flock` failed because the file system has no locks. Each kind has its own way to say
/// so.
fn means_no_locks(error: &io::Error) -> bool {
    /// The kernel's own "not supported", which NFS lets through and libc has no name for.
    const ENOTSUPP: i32 = 524;
    let codes = [libc::ENOLCK, libc::ENOSYS, libc::EOPNOTSUPP, libc::EINVAL, ENOTSUPP];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// Refuses a path that cannot become a folder.
pub fn check_folder(path: &Path) -> Result<()> {
    if let Some(existing) = path.ancestors().find(|path| path.exists()) {
        ensure!(existing.is_dir(), "{} is a file, not a folder", existing.display());
    }
    Ok(())
}

/// Whether it holds anything but a lock.
pub fn is_occupied(folder: &Path) -> bool {
    folder.read_dir().into_iter().flatten().flatten().any(|entry| entry.file_name() != NAME)
}
