//! A column of text in a few allocations, which may be mapped files.

use crate::util::store::Store;
use anyhow::Result;
use std::ops::Range;

/// Rows that can no longer grow, and so may be moved to a file.
#[derive(Clone)]
struct Chunk {
    /// Its first row.
    first: usize,
    text: Store<'static, u8>,
    /// Where each row ends in `text`.
    ends: Store<'static, usize>,
}

/// A column of strings, stored end to end.
#[derive(Clone, Default)]
pub struct Texts {
    chunks: Vec<Chunk>,
    /// The number of rows in the chunks. Later rows are in `text` and `ends`, which can still grow.
    sealed: usize,
    text: String,
    ends: Vec<usize>,
}

fn span(ends: &[usize], row: usize) -> Range<usize> {
    row.checked_sub(1).map_or(0, |before| ends[before])..ends[row]
}

impl Texts {
    pub fn push(&mut self, cell: &str) {
        self.text.push_str(cell);
        self.ends.push(self.text.len());
    }

    pub fn pop(&mut self) {
        if self.ends.pop().is_none() {
            self.sealed -= 1;
            self.chunks.pop_if(|chunk| chunk.first == self.sealed);
        }
        self.text.truncate(self.ends.last().copied().unwrap_or(0));
    }

    /// Turns the rows that can still grow into a chunk.
    fn seal(&mut self) {
        let first = self.sealed;
        let text = std::mem::take(&mut self.text);
        let ends = std::mem::take(&mut self.ends);
        self.sealed += ends.len();
        self.chunks.extend((self.sealed > first).then(|| Chunk {
            first,
            text: text.into(),
            ends: ends.into(),
        }));
    }

    pub fn append(&mut self, mut other: Self) {
        self.seal();
        other.seal();
        self.chunks.extend(
            other
                .chunks
                .into_iter()
                .map(|chunk| Chunk { first: self.sealed + chunk.first, ..chunk }),
        );
        self.sealed += other.sealed;
    }

    /// Moves the rows so far to temporary files.
    pub fn spill<'a>(columns: impl IntoIterator<Item = &'a mut Self>) -> Result<()> {
        let chunks = columns.into_iter().flat_map(|column| {
            column.seal();
            &mut column.chunks
        });
        let (texts, ends): (Vec<_>, Vec<_>) =
            chunks.map(|chunk| (&mut chunk.text, &mut chunk.ends)).unzip();
        Store::spill(texts).and_then(|()| Store::spill(ends))
    }

    pub fn len(&self) -> usize {
        self.sealed + self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, row: usize) -> &str {
        if let Some(row) = row.checked_sub(self.sealed) {
            return &self.text[span(&self.ends, row)];
        }
        let Chunk { first, text, ends } =
            &self.chunks[self.chunks.partition_point(|chunk| chunk.first <= row) - 1];
        str::from_utf8(&text[span(ends, row - first)]).expect("it was text when it was sealed")
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|row| self.get(row))
    }
}

impl<T: AsRef<str>> FromIterator<T> for Texts {
    fn from_iter<I: IntoIterator<Item = T>>(cells: I) -> Self {
        let mut texts = Self::default();
        cells.into_iter().for_each(|cell| texts.push(cell.as_ref()));
        texts
    }
}
