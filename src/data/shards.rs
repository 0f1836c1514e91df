//! Several files as one data set: a folder of tables or arrays, or a pattern such as `day-*.csv`.

use super::contents::Contents;
use super::folders::{self, MediaKind};
use super::speech::kaldi;
use super::table::{NoRows, TableJoiner};
use super::{Dataset, Note, Precision, partitions};
use crate::util::store::held_bytes;
use crate::util::{files, text};
use anyhow::{Context, Result, bail, ensure};
use std::path::{Path, PathBuf};

/// Each file may take a few memory maps, of which a process may have only so many.
const MAX_SHARDS: usize = 10_000;
const EXTENSIONS: [&str; 11] =
    ["npy", "npz", "csv", "tsv", "parquet", "parq", "pq", "xlsx", "xls", "ods", "gz"];

/// The files that a folder or a pattern stands for. `None` for any other path.
pub(super) fn expand(path: &Path) -> Result<Option<Vec<PathBuf>>> {
    if path.is_dir() {
        return folders::files_in(path).map(Some);
    }
    let Some(pattern) =
        path.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists())
    else {
        return Ok(None);
    };
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut found = glob::glob_with(pattern, options)?.collect::<Result<Vec<_>, _>>()?;
    found.retain(|path| path.is_file());
    ensure!(!found.is_empty(), "no such file or folder, and as a pattern it matches no file");
    Ok(Some(folders::in_natural_order(found)))
}

/// The other files that reading `path` takes rows from.
pub fn files_behind(path: &Path) -> Vec<PathBuf> {
    let found = expand(path).ok().flatten();
    found.map_or_else(|| Vec::from_iter(kaldi::archives_behind(path)), |found| among(path, &found))
}

/// The shards among the files that were `found` for `root`. There are none if most are images or
/// sound.
pub(super) fn among(root: &Path, found: &[PathBuf]) -> Vec<PathBuf> {
    // Spark and Dask write `_metadata` and the like beside their parts.
    let is_shard = |path: &&PathBuf| {
        let is_aside = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('_'));
        !root.is_dir() || (EXTENSIONS.contains(&files::extension(path).as_str()) && !is_aside)
    };
    let (media, others): (Vec<_>, Vec<_>) =
        found.iter().partition(|path| MediaKind::of(path).is_some());
    let shards = others.into_iter().filter(is_shard);
    let shards =
        Vec::from_iter(shards.filter(|path| !partitions::is_set_aside(root, path)).cloned());
    if shards.len() > media.len() { shards } else { Vec::new() }
}

/// Reads the files and joins their rows. `read` takes a file, and the bytes that it may hold in
/// memory.
pub(super) fn join(
    paths: &[PathBuf],
    read: impl Fn(&Path, usize) -> Result<Contents>,
) -> Result<Contents> {
    ensure!(
        paths.len() <= MAX_SHARDS,
        "{} files are more than the limit of {MAX_SHARDS}",
        paths.len()
    );
    let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    let mut arrays = None::<Dataset>;
    let mut tables = TableJoiner::default();
    let mut room = held_bytes();
    let mut without_rows = 0;
    for (path, name) in paths.iter().zip(&names) {
        let mut add = || match read(path, room)? {
            Contents::Table(table) if arrays.is_none() => {
                room = room.saturating_sub(16 * table.cell_count());
                tables.push(table, name, room == 0)
            }
            Contents::Numbers(mut data) if tables.is_empty() => {
                ensure!(
                    data.schema.framing.is_none(),
                    "speech comes in one archive, or by one .scp index"
                );
                room = room.saturating_sub(
                    data.rows.shards().map(|values| values.bytes(0..usize::MAX).len()).sum(),
                );
                if room == 0 {
                    data.rows.spill()?;
                }
                match &mut arrays {
                    Some(earlier) => earlier.append(data),
                    none => Ok(_ = none.insert(data)),
                }
            }
            _ => bail!(
                "tables and arrays cannot be joined; choose one kind with a pattern, as in 'data/*.csv'"
            ),
        };
        match add() {
            // A job writes a file for each of its tasks, also for one whose rows were all filtered
            // out.
            Err(error) if error.is::<NoRows>() => without_rows += 1,
            outcome => outcome.context(name.clone())?,
        }
    }
    let mut finding = format!("{}: {}", names.len(), text::listed(&names));
    if without_rows > 0 {
        finding += &format!("; {without_rows} of them with no rows");
    }
    let note = Note::new("files", finding, "a pattern, as in 'data/part-*'");
    Ok(match arrays {
        Some(data) => {
            Contents::Numbers(Dataset { notes: [vec![note], data.notes].concat(), ..data })
        }
        None => Contents::Table(tables.finish(note)?),
    })
}

impl Dataset<'_> {
    fn append(&mut self, other: Self) -> Result<()> {
        let first = text::shape(&self.schema.shape);
        let shape = text::shape(&other.schema.shape);
        ensure!(
            first == shape,
            "its rows have the shape {shape}, and those of the first file {first}"
        );
        match (&mut self.labels, other.labels) {
            (Some(labels), Some(more)) => labels.cells.append(more.cells),
            (None, None) => {}
            _ => bail!("only one of it and the first file has labels"),
        }
        ensure!(self.ids.len() == other.ids.len(), "only one of it and the first file has ids");
        for (ids, more) in self.ids.iter_mut().zip(other.ids) {
            ids.cells.append(more.cells);
        }
        self.warnings.extend(other.warnings);
        if other.schema.precision == Precision::Float64 {
            self.schema.precision = Precision::Float64;
        }
        self.rows.append(other.rows);
        Ok(())
    }
}
