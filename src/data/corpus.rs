//! Sentences of symbols: the words of a text's lines, or the categories of a table's rows.

use super::table::Table;
use super::{DataSettings, MetadataColumn};
use crate::util::files::{self, Source};
use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use unicode_normalization::{UnicodeNormalization, is_nfc};
use unicode_segmentation::UnicodeSegmentation;

const TABLE_EXTENSIONS: [&str; 6] = ["csv", "tsv", "xlsx", "xls", "ods", "parquet"];

/// What the symbols are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenKind {
    /// By Unicode's word boundaries, in lower case.
    Words,
    /// Whatever stands between spaces, as it is.
    Whitespace,
    /// `column=value`, for each categorical cell of a table.
    Cells,
}

impl TokenKind {
    /// `Cells` if the file's name says that it is a table.
    pub fn suiting(path: &Path) -> Self {
        let name =
            if files::extension(path) == "gz" { path.with_extension("") } else { path.to_owned() };
        if TABLE_EXTENSIONS.contains(&files::extension(&name).as_str()) {
            Self::Cells
        } else {
            Self::Words
        }
    }
}

/// Sentences of symbols, from text or from the rows of a table.
#[derive(Default)]
pub struct Corpus {
    /// Where it came from, for messages.
    pub name: String,
    /// The distinct symbols, in the order in which they first occur.
    pub symbols: Vec<String>,
    /// The inverse of `symbols`.
    indices: HashMap<String, u32>,
    /// The whole text, as indices into `symbols`.
    pub tokens: Vec<u32>,
    /// Where each sentence ends in `tokens`.
    ends: Vec<usize>,
    /// The table's columns that gave symbols.
    pub columns: Vec<String>,
    /// The columns that name a table's rows.
    pub ids: Vec<MetadataColumn>,
    /// Each sentence's class, if they have classes.
    pub labels: Option<MetadataColumn>,
}

impl Corpus {
    /// Differs for another text.
    pub fn digest(&self) -> String {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        hash.update(self.symbols.join("\n").as_bytes());
        for sentence in self.sentences() {
            hash.update(bytemuck::cast_slice(sentence));
            hash.update(&u32::MAX.to_ne_bytes());
        }
        format!("{:032x}", hash.digest128())
    }

    /// A table gives its `columns`, or with none those that look categorical.
    pub fn load(
        path: &Path,
        tokens: TokenKind,
        settings: &DataSettings,
        columns: &[String],
    ) -> Result<Self> {
        let attempt = || match tokens {
            TokenKind::Cells => Table::load(path, settings)?.into_corpus(settings, columns),
            TokenKind::Words | TokenKind::Whitespace => {
                let bytes = Source::open(path)?.into_bytes()?;
                let text = files::decode_text(&bytes)?;
                ensure!(!text.contains('\0'), "not text: word vectors take a text file or a table");
                let lines: Vec<_> = text.lines().flat_map(|line| line.split('\r')).collect();
                Ok(Self::of_lines(&lines, tokens))
            }
        };
        let name = path.display().to_string();
        Ok(Self { name: name.clone(), ..attempt().context(name)? })
    }

    /// Each line is a sentence.
    pub fn of_lines(lines: &[impl AsRef<str> + Sync], tokens: TokenKind) -> Self {
        let part = |lines: &[_]| {
            let mut part = Self::default();
            for line in lines.iter().map(AsRef::<str>::as_ref) {
                if tokens == TokenKind::Words {
                    let line = if line.is_ascii() || is_nfc(line) {
                        Cow::Borrowed(line)
                    } else {
                        line.nfc().collect()
                    };
                    part.push(line.to_lowercase().replace('’', "'").unicode_words());
                } else {
                    part.push(line.split_whitespace());
                }
            }
            part
        };
        let parts: Vec<_> = lines
            .par_chunks(lines.len().div_ceil(rayon::current_num_threads()).max(1))
            .map(part)
            .collect();
        let mut whole = Self { name: "the text".into(), ..Self::default() };
        for part in parts {
            let indices: Vec<_> = part.symbols.iter().map(|symbol| whole.intern(symbol)).collect();
            let start = whole.tokens.len();
            whole.tokens.extend(part.tokens.iter().map(|&token| indices[token as usize]));
            whole.ends.extend(part.ends.iter().map(|end| start + end));
        }
        whole
    }

    /// The index of `symbol`, which is added if it is new.
    fn intern(&mut self, symbol: &str) -> u32 {
        self.indices.get(symbol).copied().unwrap_or_else(|| {
            self.indices.insert(symbol.to_owned(), self.symbols.len() as u32);
            self.symbols.push(symbol.to_owned());
            self.symbols.len() as u32 - 1
        })
    }

    /// Adds a sentence.
    pub(super) fn push(&mut self, symbols: impl Iterator<Item = impl AsRef<str>>) {
        for symbol in symbols {
            let index = self.intern(symbol.as_ref());
            self.tokens.push(index);
        }
        self.ends.push(self.tokens.len());
    }

    /// The tokens of each sentence.
    pub fn sentences(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        let start = |sentence: usize| sentence.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.ends.len()).map(move |sentence| &self.tokens[start(sentence)..self.ends[sentence]])
    }
}
