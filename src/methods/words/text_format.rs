//! word2vec's text format, which gensim opens: a line of sizes, then a line for each symbol.

use super::{Vocabulary, WordVectors};
use crate::data::Tokens;
use anyhow::{Context, Result, ensure};
use ndarray::Array2;
use rayon::prelude::*;
use std::fmt::Write;

impl WordVectors {
    /// The format separates by spaces, so one within a symbol is written as a no-break space.
    pub fn to_text(&self) -> String {
        let line = |(at, symbol): (usize, &String)| {
            let mut line = symbol.replace(char::is_whitespace, "\u{a0}");
            self.tables[0].row(at).iter().for_each(|value| _ = write!(line, " {value}"));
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
        let (mut symbols, mut values) = (Vec::new(), Vec::new());
        for (at, line) in
            text.lines().enumerate().skip(1).filter(|(_, line)| !line.trim().is_empty())
        {
            let mut cells = line.split_ascii_whitespace();
            symbols.extend(cells.next().map(str::to_owned));
            let vector = cells
                .map(str::parse)
                .collect::<Result<Vec<f32>, _>>()
                .ok()
                .filter(|it| it.len() == dim);
            values.extend(
                vector
                    .with_context(|| format!("line {} is not a word and {dim} numbers", at + 1))?,
            );
        }
        ensure!(
            symbols.len() == count,
            "truncated or damaged: it states {count} words, and has {}",
            symbols.len()
        );
        let vectors = Array2::from_shape_vec((count, dim), values)?;
        let (vocabulary, outputs) = (
            Vocabulary { tokens: Tokens::Whitespace, columns: Vec::new(), symbols },
            Array2::zeros(vectors.dim()),
        );
        Self::new(vocabulary, [vectors, outputs])
    }
}

fn sizes(text: &str) -> Option<(usize, usize)> {
    let (count, dim) = text.lines().next()?.trim().split_once(' ')?;
    Some((count.parse().ok()?, dim.parse().ok()?))
}
