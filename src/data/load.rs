//! Picks the reader for a path. A file's first bytes tell its format, not its name.

use super::array::{self, Array, NPY_MAGIC, Npz};
use super::contents::Contents;
use super::folders::{self, MediaKind};
use super::speech::{self, kaldi, wav};
use super::table::{self, Table};
use super::{
    DataSettings, Dataset, MetadataColumn, Note, Schema, WindowKind, images, named, partitions,
    shards,
};
use crate::util::auto::Auto;
use crate::util::files::{self, Source};
use crate::util::text;
use anyhow::{Context, Result, bail, ensure};
use std::io::Cursor;
use std::path::Path;

impl Dataset<'static> {
    /// Reads a file, a folder, a pattern of files, `-` for standard input, or a name such as
    /// `mnist:test`.
    pub fn load(path: impl AsRef<Path>, settings: &DataSettings) -> Result<Self> {
        Self::read(path.as_ref(), settings, None)?.prepared(settings, None)
    }

    /// Reads rows for a model that was fitted on `fitted`. Tables are matched by column name.
    pub fn load_for(
        path: impl AsRef<Path>,
        settings: &DataSettings,
        fitted: &Schema,
    ) -> Result<Self> {
        // The readers learn from `window` that the rows are steps, of which none may be left out.
        let is_series = matches!(fitted.framing, Some(WindowKind::Series { .. }));
        let window = settings.window.or(is_series.then_some(Auto::Auto));
        let for_reading = DataSettings { window, ..settings.clone() };
        Self::read(path.as_ref(), &for_reading, Some(fitted.of_file()))?
            .prepared(settings, Some(fitted))
    }

    /// Reads the test rows of a fit whose `settings` gave `fitted`. The schema has the columns'
    /// roles, so the file need not have its ids or label.
    pub fn load_test(path: &Path, settings: &DataSettings, fitted: &Schema) -> Result<Self> {
        let DataSettings { header, separator, decimal, resize, .. } = settings.clone();
        Self::load_for(
            path,
            &DataSettings { header, separator, decimal, resize, ..DataSettings::default() },
            fitted,
        )
    }

    fn read(path: &Path, settings: &DataSettings, fitted: Option<&Schema>) -> Result<Self> {
        let name = if path == Path::new("-") {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        let attempt = || match contents(path, settings, fitted)? {
            Contents::Table(table) => table.into_dataset(settings, fitted),
            Contents::Numbers(mut data) => {
                let wanted = table::columns_named_in(settings);
                if let (None, Some(column)) = (fitted, wanted.first()) {
                    bail!(
                        "not a table, so it has no column {column:?}; an array takes <labels=FILE>"
                    );
                }
                data.labels.take_if(|_| settings.label.get().as_deref() == Some("none"));
                let is_array = data.ids.is_empty() || data.schema.framing.is_some();
                match settings.resize.get() {
                    Some(size) if is_array => data.resized(size, fitted),
                    _ => Ok(data),
                }
            }
        };
        Ok(Self { name: name.clone(), ..attempt().context(name.clone())? })
    }
}

impl Table {
    pub(super) fn load(path: &Path, settings: &DataSettings) -> Result<Self> {
        match contents(path, settings, None)? {
            Contents::Table(table) => Ok(table),
            Contents::Numbers(_) => bail!("not a table"),
        }
    }
}

/// Reads whatever `path` stands for: a known name, a sheet, a file, a folder or a pattern.
fn contents(path: &Path, settings: &DataSettings, fitted: Option<&Schema>) -> Result<Contents> {
    if let Some(name) = path.to_str().filter(|name| named::NAMES.contains(name) && !path.is_file())
    {
        return named::load(name, settings, fitted).map(Contents::Numbers);
    }
    // `FILE:NAME` is a sheet of a workbook, or an array of an .npz file.
    let file_and_name = path.to_str().and_then(|path| path.rsplit_once(':'));
    if let Some((file, name)) = file_and_name
        && !path.exists()
        && Path::new(file).is_file()
    {
        let settings = DataSettings { sheet: Auto::Is(name.into()), ..settings.clone() };
        return contents(Path::new(file), &settings, fitted);
    }
    let single = MediaKind::of(path).filter(|_| path.is_file()).map(|_| vec![path.to_owned()]);
    let Some(found) = shards::expand(path)?.or(single) else {
        let known = named::NAMES.join(", ");
        ensure!(
            path == Path::new("-") || path.exists(),
            "no such file or folder, and none of the names {known}"
        );
        return of_file(path, Source::open(path)?, settings, fitted);
    };
    if let parts @ [_, ..] = &shards::among(path, &found)[..] {
        partitions::refuse_versioned(parts)?;
        return shards::join(parts, |shard, room| {
            let mut contents = of_file(shard, Source::open_within(shard, room)?, settings, fitted)?;
            if let Contents::Table(table) = &mut contents {
                for (name, value) in partitions::columns_in_path(path, shard) {
                    table.add_partition(name, &value);
                }
            }
            Ok(contents)
        });
    }
    Ok(Contents::Numbers(match folders::media(found)? {
        (MediaKind::Image, paths) => images::read(path, &paths, settings.resize.get(), fitted)?,
        (MediaKind::Sound, paths) => speech::read_recordings(path, &paths, settings, fitted)?,
    }))
}

fn of_file(
    path: &Path,
    source: Source,
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Contents> {
    let numbers = |mut array: Array| {
        if array.shape.first() == Some(&0) {
            bail!(table::NoRows(format!("the array has no rows: its shape is {:?}", array.shape)));
        }
        // A vector is one signal if it is cut into windows, and for a model of its width one row.
        let is_signal = fitted.map_or(settings.window.is_some(), |fitted| fitted.width() == 1);
        if array.shape.len() == 1 && is_signal {
            array.shape.push(1);
        } else if fitted.is_some_and(|fitted| array.shape == [fitted.width()]) {
            array.shape.insert(0, 1);
        }
        Dataset::from_array(array).map(Contents::Numbers)
    };
    let expected = table::HeaderHints::new(settings, fitted);
    let workbook =
        |bytes: &[u8]| table::read_workbook(bytes, settings, fitted).map(Contents::Table);
    match &source.head[..] {
        [] => bail!("the file is empty"),
        head if head.starts_with(NPY_MAGIC) => numbers(array::read_npy(source)?),
        head if array::is_idx(head) => numbers(array::read_idx(source)?),
        head if wav::is_wav(head) => {
            let bytes = source.into_bytes()?;
            let (utterances, rate) = wav::read(&[path.display().to_string()], |_| Ok(&bytes[..]))?;
            speech::assemble(utterances, Some(rate), settings, fitted).map(Contents::Numbers)
        }
        head if kaldi::is_index(path) || kaldi::is_archive(head) => {
            speech::read_archive(path, source, settings, fitted).map(Contents::Numbers)
        }
        head if images::is_image(head) => {
            bail!(
                "an image, which is read only from a {} file with its usual extension",
                folders::IMAGE_FORMATS
            )
        }
        [b'P', b'A', b'R', b'1', ..] => {
            table::read_parquet(source.into_bytes()?).map(Contents::Table)
        }
        // An OLE file: xls, or an encrypted xlsx.
        [0xD0, 0xCF, 0x11, 0xE0, ..] => workbook(&source.into_bytes()?[..]),
        // A zip file: a workbook, or .npz.
        [b'P', b'K', 3 | 5, ..] => {
            let bytes = source.into_bytes()?;
            let archive =
                zip::ZipArchive::new(Cursor::new(&bytes[..])).context("truncated or damaged")?;
            files::check_size(
                archive.decompressed_size().unwrap_or(0).try_into().unwrap_or(u64::MAX),
            )?;
            let is_workbook = ["[Content_Types].xml", "mimetype"]
                .iter()
                .any(|member| archive.index_for_name(member).is_some());
            if is_workbook {
                return workbook(&bytes);
            }
            read_npz(Npz(archive), settings, fitted).map(Contents::Numbers)
        }
        _ => {
            let extension = files::extension(path);
            let binary = ["npy", "npz", "xlsx", "parquet", "ark"].contains(&extension.as_str());
            ensure!(
                !binary,
                "truncated, damaged or misnamed: it does not start as a .{extension} file does"
            );
            let bytes = source.into_bytes()?;
            table::read_delimited(&files::decode_text(&bytes)?, settings, &expected)
                .map(Contents::Table)
        }
    }
}

fn read_npz(
    mut npz: Npz<Cursor<&[u8]>>,
    settings: &DataSettings,
    fitted: Option<&Schema>,
) -> Result<Dataset<'static>> {
    let name = npz.choose(settings.sheet.get())?;
    let mut data = Dataset::from_array(array::read_npy(npz.open(&name)?)?)?;
    data.notes.push(Note::new("array", format!("{name:?}"), "--sheet NAME"));
    let wants_labels = settings.label.get().as_deref() != Some("none");
    let Some(name) = npz.labels_for(&name).filter(|_| wants_labels) else { return Ok(data) };

    let subject = format!("the array {}", text::quoted(&name));
    let rows = data.rows.count();
    if let Ok(shape) = npz.shape(&name)
        && !(shape.first() == Some(&rows) && array::is_one_a_row(&shape))
    {
        data.warnings.push(format!(
            "{subject} gives no labels: its shape is {shape:?}, and there are {rows} rows"
        ));
        return Ok(data);
    }
    match npz.open(&name).and_then(array::read_npy_labels) {
        Ok(labels) => {
            data.notes.push(Note::new("label", subject, "--labels FILE"));
            data.set_labels(MetadataColumn::new("label", labels))?;
        }
        // A fitted model does its work without labels.
        Err(error) if fitted.is_some() => {
            data.warnings.push(format!("{subject} gives no labels: {error:#}"));
        }
        Err(error) => bail!("{subject}: {error:#}; or do without it, by <data.label=none>"),
    }
    Ok(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file has only its format's first bytes, so a build with the feature finds it damaged.
    #[test]
    fn a_format_is_refused_by_the_name_of_its_feature_only_if_that_is_off() {
        let folder = tempfile::tempdir().unwrap();
        for (file, head, feature, is_on) in [
            ("a.parquet", &b"PAR1"[..], "parquet", cfg!(feature = "parquet")),
            ("a.xls", b"\xD0\xCF\x11\xE0", "workbooks", cfg!(feature = "workbooks")),
            ("a.png", b"\x89PNG\r\n\x1A\n", "images", cfg!(feature = "images")),
            ("a.wav", b"RIFF\0\0\0\0WAVE", "sound", cfg!(feature = "sound")),
            ("sound", b"RIFF\0\0\0\0WAVE", "sound", cfg!(feature = "sound")),
        ] {
            let path = folder.path().join(file);
            std::fs::write(&path, head).unwrap();
            let error = Dataset::load(&path, &DataSettings::default()).err().unwrap();
            let message = format!("{error:#}");
            assert_eq!(message.contains(&format!("feature \"{feature}\"")), !is_on, "{message}");
        }
    }
}
