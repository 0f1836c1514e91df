//! Kaldi's archives (`.ark`) and their indices (`.scp`): feature matrices, vectors and alignments.

use super::Utterance;
use crate::util::files::{self, Source};
use crate::util::text::quoted;
use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, ArrayView1, ArrayView2};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

const BINARY: &[u8] = b"\0B";
const MAX_KEY: u64 = 4096;

pub fn is_index(path: &Path) -> bool {
    files::extension(path) == "scp"
}

/// A key, and then the mark of binary data, or a bracket with nothing but numbers after it.
pub fn is_archive(head: &[u8]) -> bool {
    let key = head.iter().take_while(|&&byte| byte > b' ').count();
    let rest = head[key..].strip_prefix(b" ").unwrap_or_default();
    let line = rest.split(|&byte| byte == b'\n').next().unwrap_or_default();
    // The head may end within a number, so this goes by characters. The letters spell nan and inf.
    let is_numeric = |byte: &u8| b"0123456789+-.eEnaif \t]".contains(byte);
    let inside = line.trim_ascii().strip_prefix(b"[");
    key > 0
        && (rest.starts_with(BINARY) || inside.is_some_and(|bytes| bytes.iter().all(is_numeric)))
}

/// What an archive holds under one key. A vector has one row.
struct Features {
    frames: Array2<f32>,
    is_vector: bool,
}

/// The utterances, and whether any of them is a vector.
pub fn read_features(path: &Path, source: Source) -> Result<(Vec<Utterance>, bool)> {
    let entries = entries(path, source, features)?;
    let has_vectors = entries.iter().any(|(_, features)| features.is_vector);
    let utterance = |(name, Features { frames, .. })| Utterance { name, frames };
    Ok((entries.into_iter().map(utterance).collect(), has_vectors))
}

/// Each utterance's labels: one a frame, or one in all.
pub fn read_alignments(path: &Path, source: Source) -> Result<HashMap<String, Vec<String>>> {
    Ok(entries(path, source, labels)?.into_iter().collect())
}

/// A binary float matrix under `key`.
pub fn write_matrix(out: &mut dyn Write, key: &str, rows: ArrayView2<f32>) -> Result<()> {
    write_floats(out, key, "FM", rows.shape(), rows.iter())
}

/// A binary float vector under `key`.
pub fn write_vector(out: &mut dyn Write, key: &str, values: ArrayView1<f32>) -> Result<()> {
    write_floats(out, key, "FV", values.shape(), values.iter())
}

fn write_floats<'a>(
    out: &mut dyn Write,
    key: &str,
    kind: &str,
    shape: &[usize],
    values: impl Iterator<Item = &'a f32>,
) -> Result<()> {
    write!(out, "{} \0B{kind} ", key.replace(char::is_whitespace, "_"))?;
    for &size in shape {
        out.write_all(&[&[4], &i32::try_from(size)?.to_le_bytes()[..]].concat())?;
    }
    Ok(out.write_all(&values.flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())?)
}

/// Reads the value that follows a key.
type Parser<T> = fn(&mut dyn BufRead) -> Result<T>;

/// Each key of an archive or an index, with its value.
fn entries<T>(path: &Path, source: Source, parse: Parser<T>) -> Result<Vec<(String, T)>> {
    let named = |key: &str| format!("utterance {}", quoted(key));
    let mut entries = Vec::new();
    if is_index(path) {
        let bytes = source.into_bytes()?;
        let index = files::decode_text(&bytes)?;
        for line in index.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (key, location) = line
                .split_once(char::is_whitespace)
                .with_context(|| format!("{} has no file", named(line)))?;
            let value = open_at(path, location.trim()).and_then(|mut reader| parse(&mut reader));
            entries.push((key.to_owned(), value.with_context(|| named(key))?));
        }
        return Ok(entries);
    }
    let reader = &mut BufReader::new(source.take(files::MAX_BYTES));
    loop {
        let mut key = Vec::new();
        reader.take(MAX_KEY).read_until(b' ', &mut key)?;
        let key = String::from_utf8_lossy(&key).trim().to_owned();
        if key.is_empty() && reader.fill_buf()?.is_empty() {
            return Ok(entries);
        }
        // A text alignment with no labels leaves its key on a line of its own.
        let key = key.lines().next_back().unwrap_or("");
        entries.push((key.to_owned(), parse(reader).with_context(|| named(key))?));
    }
}

/// The file and the offset of `FILE:OFFSET`. The file is found as Kaldi would find it, or else
/// beside the index.
fn locate(index: &Path, location: &str) -> (PathBuf, u64) {
    let split =
        location.rsplit_once(':').and_then(|(file, offset)| Some((file, offset.parse().ok()?)));
    let (file, offset) = split.unwrap_or((location, 0));
    let beside = index.with_file_name(file);
    let is_beside = beside.exists() && !Path::new(file).exists();
    let path = if is_beside { beside } else { PathBuf::from(file) };
    (path, offset)
}

/// The archives that `path` points into, if it is an index.
pub fn archives_behind(path: &Path) -> BTreeSet<PathBuf> {
    let index =
        is_index(path).then(|| std::fs::read_to_string(path).ok()).flatten().unwrap_or_default();
    let places = index.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
    places.map(|(_, location)| locate(path, location.trim()).0).collect()
}

fn open_at(index: &Path, location: &str) -> Result<BufReader<File>> {
    ensure!(
        !location.ends_with('|'),
        "{} is a command, which is not run; write its output to an archive",
        quoted(location)
    );
    ensure!(
        !location.ends_with(']'),
        "{} has a range of rows; apply it with copy-feats",
        quoted(location)
    );
    let (path, offset) = locate(index, location);
    let mut file = File::open(&path).with_context(|| path.display().to_string())?;
    file.seek(SeekFrom::Start(offset))?;
    Ok(BufReader::new(file))
}

/// Reads `count` cells of `N` bytes. Memory grows with what has been read, so that a header which
/// claims too much costs nothing.
fn read_cells<const N: usize>(reader: &mut dyn BufRead, count: usize) -> Result<Vec<[u8; N]>> {
    let mut bytes = Vec::new();
    let wanted = count.saturating_mul(N) as u64;
    let found = reader.take(wanted).read_to_end(&mut bytes)? as u64;
    ensure!(
        found == wanted,
        "truncated or damaged: it needs {wanted} more bytes, and there are {found}"
    );
    Ok(bytes.as_chunks().0.to_vec())
}

/// Kaldi writes an integer as its size in bytes, which must be 4, and then those bytes.
fn read_integers(reader: &mut dyn BufRead, count: usize) -> Result<Vec<i32>> {
    let integer = |[size, bytes @ ..]: [u8; 5]| (size == 4).then(|| i32::from_le_bytes(bytes));
    read_cells(reader, count)?
        .into_iter()
        .map(integer)
        .collect::<Option<_>>()
        .context("damaged, or not 32-bit integers")
}

fn to_size(value: i32) -> Result<usize> {
    usize::try_from(value).ok().with_context(|| format!("damaged: it has a size of {value}"))
}

/// Whether the mark of binary data comes next. If so, it is consumed.
fn is_binary(reader: &mut dyn BufRead) -> Result<bool> {
    Ok(reader.fill_buf()?.starts_with(&BINARY[..1]) && read_cells::<2>(reader, 1)?[0] == BINARY)
}

fn labels(reader: &mut dyn BufRead) -> Result<Vec<String>> {
    if is_binary(reader)? {
        let count = to_size(read_integers(reader, 1).context("not an alignment")?[0])?;
        return Ok(read_integers(reader, count)?.iter().map(i32::to_string).collect());
    }
    let mut line = String::new();
    reader.read_line(&mut line)?;
    Ok(line
        .split_whitespace()
        .filter(|word| !["[", "]"].contains(word))
        .map(str::to_owned)
        .collect())
}

fn features(reader: &mut dyn BufRead) -> Result<Features> {
    if !is_binary(reader)? {
        return text_features(reader);
    }
    let mut kind = Vec::new();
    reader.take(4).read_until(b' ', &mut kind)?;
    if kind.starts_with(b"CM") {
        return Ok(Features { frames: compressed(reader, &kind)?, is_vector: false });
    }
    // Float or double, and matrix or vector.
    let [precision @ (b'F' | b'D'), form @ (b'M' | b'V'), b' '] = kind[..] else {
        bail!("not a matrix or a vector of features; alignments go in <labels>");
    };
    let is_vector = form == b'V';
    let rows = if is_vector { 1 } else { to_size(read_integers(reader, 1)?[0])? };
    let columns = to_size(read_integers(reader, 1)?[0])?;
    let values = if precision == b'F' {
        read_cells(reader, rows * columns)?.into_iter().map(f32::from_le_bytes).collect()
    } else {
        read_cells(reader, rows * columns)?
            .into_iter()
            .map(|bytes| f64::from_le_bytes(bytes) as f32)
            .collect()
    };
    Ok(Features { frames: Array2::from_shape_vec((rows, columns), values)?, is_vector })
}

/// A vector's brackets are on one line, and a matrix has a line for each row.
fn text_features(reader: &mut dyn BufRead) -> Result<Features> {
    let mut bytes = Vec::new();
    reader.read_until(b']', &mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let body = text.trim().strip_prefix('[').and_then(|text| text.strip_suffix(']'));
    let body =
        body.context("truncated, or not a matrix of features; give WAV files as a folder")?;
    let lines = body.lines();
    let number =
        |word: &str| word.parse().with_context(|| format!("{} is not a number", quoted(word)));
    let row = |line: &str| line.split_whitespace().map(number).collect::<Result<Vec<f32>>>();
    let rows = lines.filter(|line| !line.trim().is_empty()).map(row).collect::<Result<Vec<_>>>()?;
    let width = rows.first().map_or(0, Vec::len);
    ensure!(rows.iter().all(|row| row.len() == width), "its rows differ in length");
    let frames = Array2::from_shape_vec((rows.len(), width), rows.concat())?;
    Ok(Features { frames, is_vector: width > 0 && !body.contains('\n') })
}

/// `CM2` and `CM3` spread 16 or 8 bits evenly over the matrix's range. `CM` has four 16-bit
/// quantiles for each column, and then each column's bytes, which lie between them.
fn compressed(reader: &mut dyn BufRead, kind: &[u8]) -> Result<Array2<f32>> {
    let header = read_cells::<4>(reader, 4)?;
    let [least, range] = [0, 1].map(|field| f32::from_le_bytes(header[field]));
    let rows = to_size(i32::from_le_bytes(header[2]))?;
    let columns = to_size(i32::from_le_bytes(header[3]))?;
    let read_16_bits = |reader: &mut dyn BufRead, count| -> Result<Vec<f32>> {
        let level = |bytes| least + range * (f32::from(u16::from_le_bytes(bytes)) / 65535.0);
        Ok(read_cells(reader, count)?.into_iter().map(level).collect())
    };
    let values = match kind {
        b"CM2 " => read_16_bits(reader, rows * columns)?,
        b"CM3 " => read_cells(reader, rows * columns)?
            .into_iter()
            .map(|[byte]| least + range * (f32::from(byte) / 255.0))
            .collect(),
        b"CM " => {
            // The bytes that stand for the four quantiles. Between them, the values are linear.
            const KNOTS: [f32; 4] = [0.0, 64.0, 192.0, 255.0];
            let quantiles = read_16_bits(reader, 4 * columns)?;
            let bytes = read_cells::<1>(reader, rows * columns)?;
            let value = |index: usize| {
                let row = index / columns;
                let column = index % columns;
                let byte = f32::from(bytes[column * rows + row][0]);
                let ends = &quantiles[4 * column..];
                let piece = usize::from(byte > KNOTS[1]) + usize::from(byte > KNOTS[2]);
                let along = (byte - KNOTS[piece]) / (KNOTS[piece + 1] - KNOTS[piece]);
                ends[piece] + (ends[piece + 1] - ends[piece]) * along
            };
            (0..rows * columns).map(value).collect()
        }
        _ => bail!("an unknown kind of compressed matrix"),
    };
    Ok(Array2::from_shape_vec((rows, columns), values)?)
}
