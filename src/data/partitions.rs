//! What the folders around a shard say, as Spark, Hive, pandas and their kin lay out a table.

use anyhow::{Result, bail};
use percent_encoding::percent_decode_str;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Formats that keep the files of earlier versions beside the current ones. Each has the folder
/// that holds its log, and a way to the current rows.
const VERSIONED: [(&str, &str, &str); 3] = [
    ("a Delta table", "_delta_log/*", "polars.read_delta"),
    ("an Iceberg table", "metadata/*.metadata.json", "polars.scan_iceberg"),
    ("a Hudi table", ".hoodie/*", "Spark"),
];

/// The names of the folders on the way to `shard` that the user did not spell out in `root`, which
/// is a folder or a pattern.
fn folders_below<'a>(root: &Path, shard: &'a Path) -> impl Iterator<Item = &'a str> {
    // A pattern's matches do not keep a leading `./`.
    let names = |path| Path::iter(path).filter(|name| *name != ".");
    let spelled_out = root.iter().filter(|name| *name != ".").zip(names(shard));
    let spelled_out = spelled_out.take_while(|(given, found)| given == found).count();
    let folders = names(shard.parent().unwrap_or(shard));
    folders.skip(spelled_out).filter_map(|name| name.to_str())
}

/// Whether `shard` lies in a folder such as `_temporary`, where a job keeps its unfinished
/// attempts.
pub fn is_set_aside(root: &Path, shard: &Path) -> bool {
    folders_below(root, shard).any(|name| name.starts_with('_') && !name.contains('='))
}

/// The columns that a shard's path holds in place of the file, as in `site=north/year=2024/`. Each
/// comes with its value, which is empty if it is missing.
pub fn columns_in_path(root: &Path, shard: &Path) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let column = |(name, value)| match value {
        "__HIVE_DEFAULT_PARTITION__" => (decode(name), String::new()),
        _ => (decode(name), decode(value)),
    };
    folders_below(root, shard).filter_map(|name| name.split_once('=')).map(column).collect()
}

/// Refuses the shards of a table whose log decides which of its files count.
pub fn refuse_versioned(shards: &[PathBuf]) -> Result<()> {
    // Such a table's files lie in its own folder, or below `data` and the folders of partitions.
    let is_inner = |folder: &Path| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name == "data" || name.contains('=')
    };
    let mut folders = BTreeSet::new();
    for shard in shards {
        for folder in shard.ancestors().skip(1) {
            folders.insert(folder);
            if !is_inner(folder) {
                break;
            }
        }
    }
    for folder in folders {
        let escaped = glob::Pattern::escape(&folder.to_string_lossy());
        for (format, log, reader) in VERSIONED {
            if glob::glob(&Path::new(&escaped).join(log).to_string_lossy())?.next().is_some() {
                bail!(
                    "{} is {format}, whose files also hold deleted and replaced rows; read it with {reader}, and save the rows as Parquet",
                    Path::new(".").join(folder).display()
                );
            }
        }
    }
    Ok(())
}
