//! Cells that lie in memory or in a mapped file, which the system pages in and out.

use anyhow::{Context, Result};
use bytemuck::{Pod, cast_slice};
use memmap2::Mmap;
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::{Deref, Range};
use std::sync::{Arc, LazyLock};

/// The bytes of one input or result that are held in memory. More go to a mapped file.
pub fn held_bytes() -> usize {
    static MEGABYTES: LazyLock<f64> = LazyLock::new(|| {
        std::env::var("AUTOENC_HOLD_MB").ok().and_then(|text| text.parse().ok()).unwrap_or(128.0)
    });
    (*MEGABYTES * f64::from(1 << 20)) as usize
}

/// A slice of cells, wherever they lie. It dereferences to `[T]`.
#[derive(Clone)]
pub enum Store<'a, T: Pod> {
    /// In memory, borrowed or owned.
    Held(Cow<'a, [T]>),
    /// A range of bytes in a mapped file.
    Mapped(Arc<Mmap>, Range<usize>),
    /// Arrow's memory, which a data frame may own. A clone shares it.
    #[cfg(feature = "parquet")]
    Shared(arrow_buffer::Buffer),
}

impl<T: Pod> Deref for Store<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match self {
            Self::Held(cells) => cells,
            Self::Mapped(map, bytes) => cast_slice(&map[bytes.clone()]),
            #[cfg(feature = "parquet")]
            Self::Shared(buffer) => cast_slice(buffer.as_slice()),
        }
    }
}

impl<T: Pod> AsRef<[T]> for Store<'_, T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Pod> Default for Store<'_, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T: Pod> From<Vec<T>> for Store<'_, T> {
    fn from(cells: Vec<T>) -> Self {
        Self::Held(cells.into())
    }
}

impl From<String> for Store<'_, u8> {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl<'a, T: Pod> From<&'a [T]> for Store<'a, T> {
    fn from(cells: &'a [T]) -> Self {
        Self::Held(cells.into())
    }
}

impl<T: Pod> FromIterator<T> for Store<'_, T> {
    fn from_iter<I: IntoIterator<Item = T>>(cells: I) -> Self {
        Vec::from_iter(cells).into()
    }
}

impl<T: Pod> Store<'_, T> {
    /// The cells of `map` from the byte `start` on, if they are aligned.
    pub fn within(map: Arc<Mmap>, start: usize) -> Option<Self> {
        let bytes = start..map.len();
        bytemuck::try_cast_slice::<u8, T>(map.get(start..)?).ok()?;
        Some(Self::Mapped(map, bytes))
    }

    pub fn is_mapped(&self) -> bool {
        matches!(self, Self::Mapped(..))
    }

    /// The same cells, without a copy.
    pub fn borrowed(&self) -> Store<'_, T> {
        if self.is_mapped() { self.clone() } else { self[..].into() }
    }

    pub fn into_owned(self) -> Vec<T> {
        match self {
            Self::Held(cells) => cells.into_owned(),
            other => other.to_vec(),
        }
    }

    /// Moves those that are in memory to one temporary file.
    pub fn spill<'s>(stores: impl IntoIterator<Item = &'s mut Self>) -> Result<()>
    where
        Self: 's,
    {
        let held = Vec::from_iter(stores.into_iter().filter(|store| !store.is_mapped()));
        let mut spool = Spool::holding(0);
        held.iter().try_for_each(|store| spool.push(store))?;
        let Store::Mapped(map, _) = spool.finish()? else { return Ok(()) };
        let mut start = 0;
        for store in held {
            let end = start + size_of_val(&store[..]);
            *store = Self::Mapped(map.clone(), start..end);
            start = end;
        }
        Ok(())
    }
}

/// Collects cells, and moves them to a temporary file once they are too many.
pub struct Spool<T> {
    held: Vec<T>,
    /// The most cells that it keeps in memory.
    room: usize,
    file: Option<BufWriter<File>>,
}

fn no_room() -> String {
    let folder = std::env::temp_dir();
    format!("cannot keep large data in {}; set TMPDIR to a folder with room", folder.display())
}

impl<T: Pod> Spool<T> {
    /// One that keeps up to so many bytes in memory.
    pub fn holding(bytes: usize) -> Self {
        Self { held: Vec::new(), room: bytes / size_of::<T>(), file: None }
    }

    /// One for `count` cells, which go straight to a file if they would not all fit.
    pub fn expecting(count: usize) -> Self {
        let fits = count <= held_bytes() / size_of::<T>();
        let room = if fits { count } else { 0 };
        Self { held: crate::kernels::on_huge_pages(Vec::with_capacity(room)), room, file: None }
    }

    pub fn push(&mut self, cells: &[T]) -> Result<()> {
        if self.file.is_none() && self.held.len() + cells.len() <= self.room {
            self.held.extend_from_slice(cells);
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile().with_context(no_room)?)),
        };
        let parts = [&std::mem::take(&mut self.held), cells];
        parts.iter().try_for_each(|part| file.write_all(cast_slice(part))).with_context(no_room)
    }

    pub fn finish(self) -> Result<Store<'static, T>> {
        let Some(mut file) = self.file else { return Ok(self.held.into()) };
        let map = file.flush().and_then(|()| crate::kernels::map(file.get_ref()));
        Store::within(map.with_context(no_room)?.into(), 0).context("a page is aligned")
    }
}

impl Write for Spool<u8> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes).map(|()| bytes.len()).map_err(|why| io::Error::other(format!("{why:#}")))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
