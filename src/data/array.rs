//! Arrays in NumPy's .npy and .npz formats and in MNIST's IDX format.

use super::Values;
use super::rows::check_features;
use crate::util::files::{self, Source};
use crate::util::store::{Spool, Store, held_bytes};
use crate::util::text;
use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;
use half::f16;
use ndarray::{ArrayView, Axis, IxDyn, ShapeBuilder};
use ndarray_npy::npy::header::Header;
use std::io::{Read, Seek};
use std::num::NonZeroUsize;

pub const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// A NumPy or IDX array, in row-major order.
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Values<'static>,
    /// False for whole numbers, even where they are kept in f64.
    pub is_float64: bool,
}

/// The cells that follow a header, yet to be read.
struct Body<'a> {
    source: Source<'a>,
    shape: Vec<usize>,
    big_endian: bool,
    /// Whether they are in column-major order.
    fortran: bool,
}

impl Body<'_> {
    /// The size of the array, with `cell` bytes a cell.
    fn bytes(&self, cell: usize) -> u64 {
        self.shape.iter().fold(cell as u64, |bytes, &n| bytes.saturating_mul(n as u64))
    }

    /// As [`Self::cells`] for a type that is kept as it is, and so may stay in a mapped file.
    fn unconverted<const N: usize, T: Pod>(
        &mut self,
        decode: impl Fn([u8; N]) -> T,
    ) -> Result<Store<'static, T>> {
        let is_native = !self.fortran && (N == 1 || self.big_endian == cfg!(target_endian = "big"));
        let is_whole = |cells: &Store<T>| (cells.len() * N) as u64 == self.bytes(N);
        self.source
            .mapped()
            .filter(|cells| is_native && is_whole(cells))
            .map_or_else(|| self.cells(decode), Ok)
    }

    /// Memory grows with what has been read, so that a header which claims too much costs nothing.
    fn cells<const N: usize, T: Pod>(
        &mut self,
        decode: impl Fn([u8; N]) -> T,
    ) -> Result<Store<'static, T>> {
        let expected = self.bytes(N);
        let mismatch = |found: String| {
            let shape = text::shape(&self.shape);
            format!(
                "truncated or damaged: a {shape} array needs {expected} bytes, and the file holds {found}"
            )
        };
        if let Some(size) = self.source.size.filter(|&size| size < expected) {
            bail!(mismatch(format!("{size} with its header")));
        }
        let mut cells = match self.source.size {
            Some(_) => Spool::expecting(expected as usize / N),
            None => files::check_size(expected).map(|()| Spool::holding(held_bytes()))?,
        };
        let mut chunk = Vec::new();
        let mut found = 0;
        while found <= expected {
            chunk.clear();
            let mut next = self.source.by_ref().take(1 << 18);
            if next.read_to_end(&mut chunk).context("truncated or damaged")? == 0 {
                break;
            }
            found += chunk.len() as u64;
            let (whole, _) = chunk.as_chunks_mut::<N>();
            if self.big_endian {
                whole.iter_mut().for_each(|bytes| bytes.reverse());
            }
            cells.push(&Vec::from_iter(whole.iter().map(|&bytes| decode(bytes))))?;
        }
        ensure!(found <= expected, mismatch("more".into()));
        ensure!(found == expected, mismatch(found.to_string()));
        let cells = cells.finish()?;
        if !self.fortran || self.shape.len() < 2 || cells.is_empty() {
            return Ok(cells);
        }
        let view = ArrayView::from_shape(IxDyn(&self.shape).f(), &cells)?;
        let mut rows = Spool::expecting(cells.len());
        for block in view.axis_chunks_iter(Axis(0), (1 << 20) * self.shape[0] / cells.len() + 1) {
            rows.push(block.as_standard_layout().as_slice().unwrap_or_default())?;
        }
        rows.finish()
    }

    /// Reads one string a row, each of `length` units and padded with zeros.
    fn strings<const N: usize, T: Pod + PartialEq>(
        mut self,
        length: &str,
        decode: impl Fn([u8; N]) -> T,
        spell: impl Fn(&[T]) -> String,
    ) -> Result<Vec<String>> {
        let length =
            length.parse::<NonZeroUsize>().context("damaged: its strings have no length")?;
        self.shape.push(length.get());
        // The units of a string lie side by side in either order.
        self.fortran = false;
        let string = |units: &[T]| {
            let end =
                units.iter().rposition(|unit| *unit != T::zeroed()).map_or(0, |last| last + 1);
            spell(&units[..end])
        };
        Ok(self.cells(decode)?.chunks(length.get()).map(string).collect())
    }

    /// `kind` is NumPy's code for the type, without the byte order.
    fn read(mut self, kind: &str) -> Result<Array> {
        check_features(
            self.shape.iter().skip(1).fold(1, |size: usize, &n| size.saturating_mul(n)),
        )?;
        let single = Values::F32;
        let double = Values::F64;
        let values = match kind {
            "u1" | "b1" => Values::Bytes { bytes: self.unconverted(u8::from_le_bytes)?, unit: 1.0 },
            "i1" => single(self.cells(|bytes| i8::from_le_bytes(bytes).into())?),
            "u2" => single(self.cells(|bytes| u16::from_le_bytes(bytes).into())?),
            "i2" => single(self.cells(|bytes| i16::from_le_bytes(bytes).into())?),
            "f2" => single(self.cells(|bytes| f16::from_le_bytes(bytes).into())?),
            "f4" => single(self.unconverted(f32::from_le_bytes)?),
            "u4" => double(self.cells(|bytes| u32::from_le_bytes(bytes).into())?),
            "i4" => double(self.cells(|bytes| i32::from_le_bytes(bytes).into())?),
            "u8" => double(self.cells(|bytes| u64::from_le_bytes(bytes) as f64)?),
            "i8" => double(self.cells(|bytes| i64::from_le_bytes(bytes) as f64)?),
            "f8" => double(self.unconverted(f64::from_le_bytes)?),
            _ => bail!(
                "the dtype {} is not a boolean, an integer or a float of up to 64 bits; convert it with .astype(float)",
                text::quoted(kind)
            ),
        };
        Ok(Array { shape: self.shape, values, is_float64: kind == "f8" })
    }
}

/// The body of an .npy file, and its type code.
fn open_npy(mut source: Source) -> Result<(Body, String)> {
    ensure!(source.head.starts_with(NPY_MAGIC), "not an .npy array");
    // The header's parser recurses into brackets and allocates the length that the file states.
    let end = source.head.iter().skip(10).position(|&byte| byte == b'\n');
    let line = &source.head[..end.context("truncated or damaged: the .npy header does not end")?];
    let plain = line.iter().filter(|byte| b"([{".contains(byte)).count() <= 4;
    ensure!(plain, "a structured array; save plain numbers, or the table as CSV or Parquet");
    let header = Header::from_reader(&mut source).context("truncated or damaged .npy header")?;
    let descriptor =
        header.type_descriptor.as_string().context("a structured array; save plain numbers")?;
    let big_endian = descriptor.starts_with('>');
    let fortran = header.layout.is_fortran();
    let kind = descriptor.trim_start_matches(['<', '>', '|', '=']).to_owned();
    Ok((Body { source, shape: header.shape, big_endian, fortran }, kind))
}

pub fn read_npy(source: Source) -> Result<Array> {
    let (body, kind) = open_npy(source)?;
    body.read(&kind)
}

/// One label a row, as text: numbers, or NumPy's fixed-width strings and bytes.
pub fn read_npy_labels(source: Source) -> Result<Vec<String>> {
    let (mut body, kind) = open_npy(source)?;
    check_one_a_row(&body.shape)?;
    match kind.split_at_checked(1).unwrap_or_default() {
        // A float could not tell the largest of these apart.
        ("i", "8") => Ok(body.cells(i64::from_le_bytes)?.iter().map(i64::to_string).collect()),
        ("u", "8") => Ok(body.cells(u64::from_le_bytes)?.iter().map(u64::to_string).collect()),
        ("U", length) => body.strings(length, u32::from_le_bytes, |codes| {
            let letter = |&code: &u32| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
            codes.iter().map(letter).collect()
        }),
        // Bytes that are not UTF-8 are written as escapes, which keeps different labels apart.
        ("S", length) => body.strings(length, u8::from_le_bytes, |bytes| {
            str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
        }),
        ("b" | "i" | "u" | "f", _) => body.read(&kind)?.into_labels(),
        ("O", _) => bail!(
            "labels of dtype object are pickled, and are not read; save them with .astype(str)"
        ),
        _ => bail!(
            "labels of dtype {} are neither numbers nor text; save them with .astype(str)",
            text::quoted(&kind)
        ),
    }
}

pub fn is_one_a_row(shape: &[usize]) -> bool {
    shape.iter().skip(1).all(|&size| size == 1)
}

fn check_one_a_row(shape: &[usize]) -> Result<()> {
    ensure!(
        is_one_a_row(shape),
        "labels must be one value a row, not a {} array",
        text::shape(shape)
    );
    Ok(())
}

impl Array {
    pub fn into_labels(self) -> Result<Vec<String>> {
        check_one_a_row(&self.shape)?;
        Ok(match self.values {
            Values::Bytes { bytes, .. } => bytes.iter().map(u8::to_string).collect(),
            Values::F32(cells) => cells.iter().map(f32::to_string).collect(),
            Values::F64(cells) => cells.iter().map(f64::to_string).collect(),
        })
    }
}

pub fn is_idx(head: &[u8]) -> bool {
    matches!(head, [0, 0, 0x08..=0x0E, 1..=8, ..])
}

/// Unsigned bytes are pixels.
pub fn read_idx(mut source: Source) -> Result<Array> {
    let mut word = || {
        let mut bytes = [0; 4];
        source.read_exact(&mut bytes).context("truncated IDX header").map(|()| bytes)
    };
    let [_, _, code, rank] = word()?;
    let shape =
        (0..rank).map(|_| Ok(u32::from_be_bytes(word()?) as usize)).collect::<Result<_>>()?;
    let kind = match code {
        0x08 => "u1",
        0x09 => "i1",
        0x0B => "i2",
        0x0C => "i4",
        0x0D => "f4",
        0x0E => "f8",
        _ => bail!("unknown IDX type {code:#04x}"),
    };
    let mut array = Body { source, shape, big_endian: true, fortran: false }.read(kind)?;
    if let Values::Bytes { unit, .. } = &mut array.values {
        *unit = 1.0 / 255.0;
    }
    Ok(array)
}

/// A zip of .npy files.
pub struct Npz<R>(pub zip::ZipArchive<R>);

impl<R: Read + Seek> Npz<R> {
    /// In the order in which they were saved.
    pub fn names(&self) -> Vec<String> {
        let array = |file: &str| file.strip_suffix(".npy").map(str::to_owned);
        self.0.file_names().filter_map(|file| array(&file.ok()?)).collect()
    }

    pub fn open(&mut self, name: &str) -> Result<Source<'_>> {
        Source::new(self.0.by_name(&format!("{name}.npy"))?, None)
    }

    pub fn shape(&mut self, name: &str) -> Result<Vec<usize>> {
        let (body, _) = open_npy(self.open(name)?)?;
        Ok(body.shape)
    }

    /// The array that `wanted` names, or else the only one that has rows and columns.
    pub fn choose(&mut self, wanted: Option<String>) -> Result<String> {
        let names = self.names();
        let choices = text::listed(&names);
        if let Some(name) = wanted {
            ensure!(names.contains(&name), "no array {}; it has {choices}", text::quoted(&name));
            return Ok(name);
        }
        let mut tables = Vec::new();
        for name in &names {
            let shape = self.shape(name).unwrap_or_default();
            if names.len() == 1 || shape.iter().skip(1).any(|&size| size > 1) {
                tables.push(name.clone());
            }
        }
        ensure!(!names.is_empty(), "a zip file with no .npy arrays; unpack it first");
        ensure!(
            tables.len() == 1,
            "it has the arrays {choices}; choose one with <data.sheet=NAME>, or as FILE:NAME"
        );
        Ok(tables.remove(0))
    }

    /// The name of the labels that were saved beside `array`: `y_train` for `x_train`, or else `y`,
    /// `labels` and the like.
    pub fn labels_for(&self, array: &str) -> Option<String> {
        let twin = array.to_lowercase().strip_prefix('x').map(|rest| format!("y{rest}"));
        let is_twin = |name: &&String| Some(name.to_lowercase()) == twin;
        let is_usual = |name: &&String| {
            let name = name.to_lowercase();
            name == "y" || super::LABEL_NAMES.contains(&name.as_str())
        };
        let mut others = self.names();
        others.retain(|name| name != array);
        others.iter().find(is_twin).or(others.iter().find(is_usual)).cloned()
    }
}
