//! Fitted word vectors and their vocabulary.

use crate::data::{Column, Corpus, DataSettings, Dataset, Precision, Schema, TokenKind, Values};
use crate::nn::{Layer, LayerSizes, Layout, Plan, Weights};
use crate::util::text::{self, counted};
use anyhow::{Result, ensure};
use ndarray::{Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::Path;

/// The symbols that have vectors, and how to find them in a file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Vocabulary {
    pub tokens: TokenKind,
    /// The columns whose cells are the symbols, if those come from a table.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// The commonest first.
    pub symbols: Vec<String>,
}

/// A fitted skip-gram or CBOW model.
#[derive(Clone)]
pub struct WordVectors {
    pub vocabulary: Vocabulary,
    /// `[symbols, dim]`: each symbol's vector, and then the weights that predict it.
    tables: [Array2<f32>; 2],
}

impl WordVectors {
    pub fn new(vocabulary: Vocabulary, tables: [Array2<f32>; 2]) -> Result<Self> {
        let count = vocabulary.symbols.len();
        let [vectors, outputs] = &tables;
        let fits =
            vectors.nrows() == count && vectors.dim() == outputs.dim() && !vectors.is_empty();
        ensure!(
            fits,
            "{count} symbols have weights of the shapes {:?} and {:?}",
            vectors.shape(),
            outputs.shape()
        );
        ensure!(
            tables.iter().flatten().all(|value| value.is_finite()),
            "the vectors hold NaN or infinity"
        );
        let words = Self { vocabulary, tables };
        words.plan().checked().map(|_| words)
    }

    pub fn dim(&self) -> usize {
        self.tables[0].ncols()
    }

    pub fn vectors(&self) -> ArrayView2<'_, f32> {
        self.tables[0].view()
    }

    /// From a symbol's index to its vector, and from there to a score for each symbol.
    pub fn plan(&self) -> Plan {
        let (symbols, dim) = self.tables[0].dim();
        let decoder =
            vec![Layer::Linear(LayerSizes { no_bias: true, ..LayerSizes::new(dim, symbols) })];
        Plan {
            inputs: 1,
            layout: Layout::Symbol,
            encoder: vec![Layer::Embedding { symbols, outputs: dim }],
            decoder,
        }
    }

    pub fn weights(&self) -> Weights {
        self.tables.iter().map(|table| table.clone().into_dyn()).collect()
    }

    /// A text file is read as lines of words, also for vectors of a table's cells.
    pub fn read(&self, path: &Path, settings: &DataSettings) -> Result<Corpus> {
        let Vocabulary { tokens, columns, .. } = &self.vocabulary;
        let listed = *tokens == TokenKind::Cells && crate::util::files::extension(path) == "txt";
        Corpus::load(path, if listed { TokenKind::Whitespace } else { *tokens }, settings, columns)
    }

    /// For each sentence, the mean of the vectors of its known symbols; zero if it has none.
    pub fn encode(&self, corpus: &Corpus) -> Result<Dataset<'static>> {
        let places: HashMap<_, _> = self.vocabulary.symbols.iter().zip(0_usize..).collect();
        let known: Vec<_> = corpus.symbols.iter().map(|symbol| places.get(symbol)).collect();
        let unknown: Vec<_> =
            corpus.symbols.iter().filter(|symbol| !places.contains_key(symbol)).collect();
        ensure!(unknown.len() < known.len(), "{}: none of its symbols has a vector", corpus.name);
        let mut codes = Array2::zeros((corpus.sentences().len(), self.dim()));
        for (mut code, sentence) in codes.rows_mut().into_iter().zip(corpus.sentences()) {
            let symbols = sentence.iter().filter_map(|&token| known[token as usize]);
            let weight = (symbols.clone().count() as f32).recip();
            symbols.for_each(|&symbol| code.scaled_add(weight, &self.tables[0].row(symbol)));
        }
        let values = Values::F32(codes.into_raw_vec_and_offset().0.into());
        let mut codes = Dataset::described(values, Schema::of_codes(self.dim()))?;
        codes.name = corpus.name.clone();
        codes.ids = corpus.ids.clone();
        codes.labels = corpus.labels.clone();
        if !unknown.is_empty() {
            codes.warnings.push(format!(
                "passed over {} with no vector: {}",
                counted(unknown.len(), "symbol"),
                text::listed(unknown)
            ));
        }
        Ok(codes)
    }

    /// For each code the symbol whose vector is nearest in angle, as a category.
    pub fn decode(&self, codes: &Dataset) -> Result<Dataset<'static>> {
        codes.check_cells(crate::data::Missing::Refuse)?;
        let rows =
            codes.to_array::<f32>().into_shape_with_order((codes.rows.count(), self.dim()))?;
        let lengths =
            self.tables[0].map_axis(Axis(1), |row| row.dot(&row).sqrt().max(f32::MIN_POSITIVE));
        let mut nearest = Vec::new();
        for block in rows.axis_chunks_iter(Axis(0), 64) {
            for cosines in (block.dot(&self.tables[0].t()) / &lengths).rows() {
                let best = cosines.iter().enumerate().rev().max_by(|a, b| a.1.total_cmp(b.1));
                nearest.push(best.map_or(0.0, |(symbol, _)| symbol as f32));
            }
        }
        let column = Column {
            levels: self.vocabulary.symbols.clone(),
            ..Column::of_numbers("symbol".into())
        };
        codes.derive(
            Values::F32(nearest.into()),
            Schema { columns: vec![column], ..Schema::of_array(vec![1], Precision::Float32) },
        )
    }
}
