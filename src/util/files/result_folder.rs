//! Folders of results other than models.

use super::{check_folder, check_writable, is_occupied, replace_with};
use crate::util::store::Store;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::path::Path;

/// A folder of results, in which a `marker` file lists those that we wrote.
pub struct ResultFolder<'a> {
    pub path: &'a Path,
    pub marker: &'a str,
    /// Every name that we may write there. The first is always written.
    pub names: &'a [&'a str],
}

impl ResultFolder<'_> {
    pub fn is_ours(&self) -> bool {
        self.path.join(self.marker).exists()
    }

    fn wrote(&self, name: &str) -> bool {
        fs::read_to_string(self.path.join(self.marker))
            .is_ok_and(|list| name == self.names[0] || list.lines().any(|line| line == name))
    }

    /// Makes the folder ours before there are any results.
    pub fn mark(&self) -> Result<()> {
        let marker = || File::options().create(true).append(true).open(self.path.join(self.marker));
        let made = fs::create_dir_all(self.path).and_then(|()| marker());
        made.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Fails if the results cannot go here. `admits` tells whether a folder that is not empty may
    /// be used. Even then, a file that we did not write is never replaced, nor one that is
    /// read-only.
    pub fn check(&self, admits: impl FnOnce() -> bool) -> Result<()> {
        let shown = self.path.display();
        check_folder(self.path)?;
        ensure!(
            !is_occupied(self.path) || admits(),
            "{shown} is not empty; give <force> to use it"
        );
        let foreign = self
            .names
            .iter()
            .find(|name| !self.wrote(name) && self.path.join(name).symlink_metadata().is_ok());
        if let Some(name) = foreign {
            bail!(
                "{shown} has a {name} that autoenc did not write; move it, or choose another <out>"
            );
        }
        self.names.iter().try_for_each(|name| check_writable(&self.path.join(name)))
    }

    /// Writes `files`, and removes our earlier ones that are not among them.
    pub fn write(&self, files: &[(String, Store<u8>)]) -> Result<()> {
        self.check(|| true)?;
        for name in self.names {
            let path = self.path.join(name);
            let is_stale = files.iter().all(|(written, _)| written != name);
            if is_stale && path.symlink_metadata().is_ok() {
                fs::remove_file(path)?;
            }
        }
        let list: String = files.iter().map(|(name, _)| format!("{name}\n")).collect();
        replace_with(&self.path.join(self.marker), list)?;
        files.iter().try_for_each(|(name, bytes)| replace_with(&self.path.join(name), bytes))
    }
}
