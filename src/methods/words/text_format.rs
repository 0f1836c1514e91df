//! word2vec's text format, which gensim opens: a line of sizes, then a line for each symbol.

use super::{Vocabulary, WordVectors};
use crate::data::TokenKind;
use anyhow::{Context, Result, ensure};
use ndarray::Array2;
use rayon::prelude::*;
use std::fmt::Write;

impl WordVectors {
    /// The format separates by spaces, so one within a symbol is written as a no-break space.
    pub fn to_text(&self) -> String {
        let line = |(row, symbol): (usize, &String)| {
            let mut line = symbol.replace(char::is_whitespace, "\u{a0}");
            for value in self.vectors().row(row) {
                _ = write!(line, " {value}");
            }
            line + "\n"
        };
        let lines: String = self.vocabulary.symbols.par_iter().enumerate().map(line).collect();
        format!("{} {}\n{lines}", self.vocabulary.symbols.len(), self.dim())
    }

    /// Whether a file starts with the line of sizes.
    pub fn is_text(head: &[u8]) -> bool {
        sizes(&String::from_utf8_lossy(head)).is_some()
    }

    /// The format holds no predicting weights, so those are zero.
    pub fn from_text(text: &str) -> Result<Self> {
        let (count, dim) =
            sizes(text).context("its first line is not the numbers of words and of codes")?;
        let mut symbols = Vec::new();
        let mut values = Vec::new();
        let lines = (1..).zip(text.lines()).skip(1);
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let mut cells = line.split_ascii_whitespace();
            symbols.extend(cells.next().map(str::to_owned));
            let parsed: Result<Vec<f32>, _> = cells.map(str::parse).collect();
            let vector = parsed
                .ok()
                .filter(|vector| vector.len() == dim)
                .with_context(|| format!("line {number} is not a word and {dim} numbers"))?;
            values.extend(vector);
        }
        ensure!(
            symbols.len() == count,
            "truncated or damaged: it states {count} words, and has {}",
            symbols.len()
        );
        let vectors = Array2::from_shape_vec((count, dim), values)?;
        let vocabulary = Vocabulary { tokens: TokenKind::Whitespace, columns: Vec::new(), symbols };
        let outputs = Array2::zeros(vectors.dim());
        Self::new(vocabulary, [vectors, outputs])
    }
}

/// The numbers of words and of codes, from the first line.
fn sizes(text: &str) -> Option<(usize, usize)> {
    let (count, dim) = text.lines().next()?.trim().split_once(' ')?;
    Some((count.parse().ok()?, dim.parse().ok()?))
}
