//! The bytes of a file or of standard input, decompressed.

use crate::util::store::{Spool, Store, held_bytes};
use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use memmap2::Mmap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

/// The most that is taken from a stream, unpacked from one file, or made in memory.
pub const MAX_BYTES: u64 = 16 << 30;

/// An open input, whose gzip compression is undone as it is read.
pub struct Source<'a> {
    reader: Box<dyn BufRead + 'a>,
    /// The first bytes, which tell the format. Reading starts before them.
    pub head: Vec<u8>,
    /// The number of bytes, which is known for an uncompressed file.
    pub size: Option<u64>,
    /// A large, uncompressed file is also mapped, so that its cells need no copy.
    map: Option<Arc<Mmap>>,
    /// The bytes read so far.
    position: usize,
}

impl<'a> Source<'a> {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_within(path, held_bytes())
    }

    /// As [`Self::open`], but maps a file of more than `room` bytes.
    pub fn open_within(path: &Path, room: usize) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new(io::stdin(), None);
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let source = Self::new(file.try_clone()?, metadata.is_file().then_some(metadata.len()))?;
        let is_large = source.size.is_some_and(|size| size > room as u64);
        let map = if is_large { Some(Arc::new(crate::kernels::map(&file)?)) } else { None };
        Ok(Self { map, ..source })
    }

    pub fn new(reader: impl Read + 'a, size: Option<u64>) -> Result<Self> {
        let source = Self::peek(Box::new(reader), size)?;
        if source.head.starts_with(&[0x1F, 0x8B]) {
            return Self::peek(Box::new(flate2::bufread::MultiGzDecoder::new(source.reader)), None);
        }
        Ok(source)
    }

    fn peek(mut reader: Box<dyn Read + 'a>, size: Option<u64>) -> Result<Self> {
        let mut head = Vec::new();
        reader.by_ref().take(4096).read_to_end(&mut head).context("truncated or unreadable")?;
        let reader = BufReader::with_capacity(1 << 16, io::Cursor::new(head.clone()).chain(reader));
        Ok(Self { reader: Box::new(reader), head, size, map: None, position: 0 })
    }

    /// The bytes that are still unread, as cells without a copy. `None` unless the file is mapped
    /// and they are aligned.
    pub fn mapped<T: Pod>(&self) -> Option<Store<'static, T>> {
        Store::within(self.map.clone()?, self.position)
    }

    pub fn into_bytes(mut self) -> Result<Store<'static, u8>> {
        if let Some(bytes) = self.mapped() {
            return Ok(bytes);
        }
        let mut spool = Spool::holding(held_bytes());
        let mut count = 0;
        while let bytes @ [_, ..] = self.reader.fill_buf().context("truncated or unreadable")? {
            let length = bytes.len();
            count += length as u64;
            check_size(count).and_then(|()| spool.push(bytes))?;
            self.reader.consume(length);
        }
        spool.finish()
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|count| self.position += count)
    }
}

/// Refuses a size above [`MAX_BYTES`].
pub fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, "{bytes} bytes are more than the limit of {} GiB", MAX_BYTES >> 30);
    Ok(())
}
