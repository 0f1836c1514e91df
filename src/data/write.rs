//! Writes rows of results as .npy, CSV or a Kaldi archive.

use super::{Dataset, MetadataColumn, Schema, Values};
use crate::util::files;
use crate::util::text::WrongCall;
use anyhow::{Result, bail};
use ndarray::ArrayViewD;
use ndarray_npy::{WritableElement, WriteNpyExt};
use rayon::prelude::*;
use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

/// The kind of file that rows of results are written to.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    Npy,
    Csv,
    /// Kaldi's, for the frames of speech.
    Archive,
}

impl OutputFormat {
    pub fn of(path: &Path) -> Result<Self> {
        match files::extension(path).as_str() {
            "npy" => Ok(Self::Npy),
            "csv" => Ok(Self::Csv),
            "ark" => Ok(Self::Archive),
            _ => bail!(WrongCall(format!(
                "<out> {} must end in .npy or .csv, or for speech in .ark",
                path.display()
            ))),
        }
    }
}

pub fn npy<T: WritableElement>(out: &mut dyn Write, shape: &[usize], cells: &[T]) -> Result<()> {
    Ok(ArrayViewD::from_shape(shape, cells)?.write_npy(out)?)
}

/// Whether a spreadsheet would run `text` as a formula.
pub(super) fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'').trim_start();
    text.len() > 1 && text.starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err()
}

/// A user's text for a CSV cell. An apostrophe keeps a formula from running; our reader removes it.
pub fn inert(text: &str) -> Cow<'_, str> {
    if is_formula(text) { format!("'{text}").into() } else { text.into() }
}

/// A CSV file of `count` rows: the ids and labels in `metadata`, then the cells that `fill` adds
/// under `names`.
pub fn csv(
    out: &mut dyn Write,
    metadata: &[&MetadataColumn],
    names: &[String],
    count: usize,
    fill: impl Fn(usize, &mut csv::StringRecord) + Sync,
) -> Result<()> {
    let lines = |rows: &[usize]| -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let mut record = csv::StringRecord::new();
        for &row in rows {
            record.clear();
            record.extend(metadata.iter().map(|column| inert(column.cells.get(row))));
            fill(row, &mut record);
            writer.write_byte_record(record.as_byte_record())?;
        }
        Ok(writer.into_inner()?)
    };
    let header = metadata.iter().map(|column| &column.name).chain(names);
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header.map(|name| inert(name).into_owned()))?;
    out.write_all(&writer.into_inner()?)?;
    let block = (1 << 16) / names.len().max(1) + 1;
    for chunk in (0..count).collect::<Vec<_>>().chunks(block * 16) {
        for text in chunk.par_chunks(block).map(lines).collect::<Result<Vec<_>>>()? {
            out.write_all(&text)?;
        }
    }
    Ok(())
}

/// A category as its text, and a number as the shortest decimal that reads back the same.
pub fn push_cell(text: &mut String, schema: &Schema, column: usize, value: f64, is_f32: bool) {
    let vocabulary = schema.vocabulary(column);
    match vocabulary.get(value as usize) {
        _ if value.is_nan() => {}
        Some(level) if value >= 0.0 => text.push_str(&inert(level)),
        _ if !vocabulary.is_empty() => text.push_str("(other)"),
        _ if is_f32 => text.push_str(ryu::Buffer::new().format(value as f32)),
        _ => text.push_str(ryu::Buffer::new().format(value)),
    }
}

impl Dataset<'_> {
    /// In the format of its extension. Only CSV holds the ids, labels and names.
    pub fn write(&self, path: &Path) -> Result<()> {
        let format = OutputFormat::of(path)?;
        files::replace(path, |out| self.write_to(out, format))
    }

    /// Writes the rows to `out`, in `format`.
    pub fn write_to(&self, out: &mut dyn Write, format: OutputFormat) -> Result<()> {
        let width = self.rows.columns();
        let values = &self.rows.borrowed().into_values()?;
        match (format, values) {
            (OutputFormat::Npy, Values::Bytes { bytes, .. }) => npy(out, &self.shape(), bytes),
            (OutputFormat::Npy, Values::F32(cells)) => npy(out, &self.shape(), cells),
            (OutputFormat::Npy, Values::F64(cells)) => npy(out, &self.shape(), cells),
            (OutputFormat::Archive, _) => self.write_archive(out),
            (OutputFormat::Csv, _) => {
                let names: Vec<_> = (0..width).map(|column| self.schema.name(column)).collect();
                let metadata: Vec<_> = self.metadata_columns().collect();
                let is_f32 = !matches!(values, Values::F64(_));
                csv(out, &metadata, &names, self.rows.count(), |row, record| {
                    let mut text = String::with_capacity(32);
                    for column in 0..width {
                        text.clear();
                        push_cell(
                            &mut text,
                            &self.schema,
                            column,
                            self.rows.cell(row, column),
                            is_f32,
                        );
                        record.push_field(&text);
                    }
                })
            }
        }
    }
}
