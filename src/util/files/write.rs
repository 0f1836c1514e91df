//! Writing a file whole or not at all, with the permissions and links of the one that it replaces.

use super::transient::TransientFile;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// Linux follows no longer chain of symbolic links.
const MAX_LINKS: usize = 40;

/// Writes beside `path` and renames, so that a failure leaves the old file as it was. The file
/// keeps its permissions, a read-only one is refused, and a symbolic link has its target written.
pub fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    check_writable(path)?;
    let attempt = || match fs::metadata(path).ok() {
        // A pipe or a device has no contents to lose, and a rename would put a plain file in its
        // place.
        Some(old) if !old.is_file() => fill_file(&File::options().write(true).open(path)?, fill),
        old => write_and_rename(&link_target(path)?, old, fill),
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn replace_with(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, |out| Ok(out.write_all(bytes.as_ref())?))
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    replace_with(path, serde_json::to_string_pretty(value)? + "\n")
}

/// Writes `staged` with the permissions of `destination`, which [`move_staged`] replaces later.
pub fn stage(staged: &Path, destination: &Path, bytes: &[u8]) -> Result<()> {
    let old = fs::metadata(destination).ok().filter(Metadata::is_file);
    write_and_rename(staged, old, |out| Ok(out.write_all(bytes)?))
}

/// Puts a file that [`stage`] wrote in its place.
pub fn move_staged(staged: &Path, destination: &Path) -> Result<()> {
    if !destination.is_symlink() {
        return Ok(fs::rename(staged, destination)?);
    }
    // The link's target may be on another file system, where a rename cannot reach.
    replace(destination, |out| Ok(io::copy(&mut File::open(staged)?, out).map(drop)?))?;
    Ok(fs::remove_file(staged)?)
}

/// Refuses a file that is read-only. Neither a rename nor the superuser would be stopped by that.
pub fn check_writable(path: &Path) -> Result<()> {
    let Ok(old) = fs::metadata(path) else { return Ok(()) };
    let shown = path.display();
    ensure!(!old.is_dir(), "cannot write {shown}: it is a folder");
    ensure!(
        !old.permissions().readonly(),
        "{shown} is read-only; make it writable, or choose another <out>"
    );
    if old.is_file() {
        File::options().write(true).open(path).with_context(|| format!("cannot write {shown}"))?;
    }
    Ok(())
}

/// Where `path` leads. Unlike `canonicalize`, this also follows a link whose target does not exist
/// yet.
fn link_target(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    bail!("its symbolic links form a loop")
}

fn write_and_rename(
    path: &Path,
    old: Option<Metadata>,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    fs::create_dir_all(folder)?;
    // A replacement starts private, so that nobody can open it before it has the old permissions.
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    let permissions = Permissions::from_mode(mode);
    let file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
    let _unfinished = TransientFile::new(file.path());
    fill_file(file.as_file(), fill)?;
    if let Some(old) = old {
        inherit_permissions(file.as_file(), &old)?;
        // Without this, a crash of the machine could leave neither the old contents nor the new.
        file.as_file().sync_data()?;
    }
    file.persist(path)?;
    Ok(())
}

fn fill_file(file: &File, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut buffered = BufWriter::with_capacity(1 << 16, file);
    fill(&mut buffered)?;
    Ok(buffered.flush()?)
}

fn inherit_permissions(file: &File, old: &Metadata) -> Result<()> {
    // Only the superuser may give a file away, and only a member may give it to a group.
    fchown(file, Some(old.uid()), None).ok();
    fchown(file, None, Some(old.gid())).ok();
    let new = file.metadata()?;
    let mut mode = old.mode() & 0o777;
    if new.gid() != old.gid() {
        // What the old group was allowed must not pass to another one.
        mode &= !0o070;
    }
    // Some file systems have one mode for all files, and refuse any call to change it.
    if new.mode() & 0o777 != mode {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(())
}
