//! Reading files that may be gzipped, and writing files whole or not at all.

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The most that is read into memory from one file, after decompression.
pub const MAX_BYTES: u64 = 16 << 30;

/// The bytes of a file or of standard input, decompressed.
pub struct Source<'a> {
    reader: Box<dyn BufRead + 'a>,
    /// The first bytes, which tell the format. Reading starts before them.
    pub head: Vec<u8>,
    /// Known for an uncompressed file.
    pub size: Option<u64>,
}

impl<'a> Source<'a> {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new(io::stdin(), None);
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Self::new(file, metadata.is_file().then_some(metadata.len()))
    }

    pub fn new(reader: impl Read + 'a, size: Option<u64>) -> Result<Self> {
        check_size(size.unwrap_or(0))?;
        let source = Self::peek(Box::new(reader), size)?;
        if source.head.starts_with(&[0x1F, 0x8B]) {
            return Self::peek(Box::new(flate2::bufread::MultiGzDecoder::new(source.reader)), None);
        }
        Ok(source)
    }

    fn peek(mut reader: Box<dyn Read + 'a>, size: Option<u64>) -> Result<Self> {
        let mut head = Vec::new();
        reader.by_ref().take(4096).read_to_end(&mut head).context("truncated or unreadable")?;
        let whole = io::Cursor::new(head.clone()).chain(reader);
        Ok(Self { reader: Box::new(BufReader::with_capacity(1 << 16, whole)), head, size })
    }

    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size.unwrap_or(0) as usize);
        self.take(MAX_BYTES + 1).read_to_end(&mut bytes).context("truncated or unreadable")?;
        check_size(bytes.len() as u64)?;
        Ok(bytes)
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

pub fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, "{bytes} bytes are more than the limit of {} GiB", MAX_BYTES >> 30);
    Ok(())
}

/// UTF-8, or UTF-16 behind its byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "not UTF-8 text; save it with the encoding UTF-8");
    Ok(text)
}

/// Writes beside `path` and renames, so that a failure leaves the old file as it was.
pub fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        let folder = path.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder)?;
        let ordinary = fs::Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(ordinary).tempfile_in(folder)?;
        let mut buffered = BufWriter::with_capacity(1 << 16, file.as_file_mut());
        fill(&mut buffered)?;
        buffered.flush()?;
        drop(buffered);
        file.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn replace_with(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, |out| Ok(out.write_all(bytes.as_ref())?))
}

/// A folder of results, in which a `marker` file lists those that we wrote.
pub struct Marked<'a> {
    pub path: &'a Path,
    pub marker: &'a str,
    /// Every name that we may write there. The first is always written.
    pub names: &'a [&'a str],
}

impl Marked<'_> {
    pub fn is_ours(&self) -> bool {
        self.path.join(self.marker).exists()
    }

    fn wrote(&self, name: &str) -> bool {
        fs::read_to_string(self.path.join(self.marker))
            .is_ok_and(|list| name == self.names[0] || list.lines().any(|line| line == name))
    }

    /// Makes the folder ours before there are any results.
    pub fn mark(&self) -> Result<()> {
        if self.is_ours() { Ok(()) } else { replace_with(&self.path.join(self.marker), "") }
    }

    /// `force` allows a folder that has files in it, but never replaces one that we did not write.
    pub fn check(&self, force: bool) -> Result<()> {
        let shown = self.path.display();
        if let Some(existing) = self.path.ancestors().find(|path| path.exists()) {
            ensure!(existing.is_dir(), "{} is a file, not a folder", existing.display());
        }
        let occupied = self.path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        ensure!(force || !occupied, "{shown} is not empty; give --force to use it");
        let foreign = self
            .names
            .iter()
            .find(|name| !self.wrote(name) && self.path.join(name).symlink_metadata().is_ok());
        foreign.map_or(Ok(()), |name| {
            bail!(
                "{shown} has a {name} that autoenc did not write; move it, or choose another --out"
            )
        })
    }

    /// Writes `files`, and removes our earlier ones that are not among them.
    pub fn write(&self, files: &[(String, Vec<u8>)]) -> Result<()> {
        self.check(true)?;
        let stale = self.names.iter().filter(|name| files.iter().all(|(own, _)| own != *name));
        stale
            .map(|name| self.path.join(name))
            .filter(|path| path.exists())
            .try_for_each(fs::remove_file)?;
        replace_with(
            &self.path.join(self.marker),
            files.iter().map(|(name, _)| format!("{name}\n")).collect::<String>(),
        )?;
        files.iter().try_for_each(|(name, bytes)| replace_with(&self.path.join(name), bytes))
    }
}

pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let attempt = || -> Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    attempt().with_context(|| path.display().to_string())
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    replace_with(path, serde_json::to_string_pretty(value)? + "\n")
}

/// Whether both exist and are one file.
pub fn same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// In lower case, or empty.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
