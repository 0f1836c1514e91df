//! The fit of word vectors.

use super::metrics::{Metrics, WordCounts};
use super::result::Fit;
use crate::config::Settings;
use crate::config::resolve::{WordFitSpec, resolve_words};
use crate::data::{Corpus, Dataset, MetadataColumn, Schema, TokenKind, Values};
use crate::methods::words::WordTraining;
use crate::model::{Method, Model};
use crate::train::Checkpoints;
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::Result;

pub fn fit(
    mut settings: Settings,
    corpus: &Corpus,
    tokens: TokenKind,
    progress: &Progress,
    checkpoints: Option<&Checkpoints>,
) -> Result<Fit> {
    require!(settings.method.is_of_words(), "only the methods skip-gram and cbow take text");
    let WordFitSpec { words, dim, epochs, lr } = resolve_words(&mut settings, corpus, tokens)?;
    let is_cbow = settings.method == Method::Cbow;
    let training = WordTraining {
        corpus,
        settings: &words,
        averages: is_cbow,
        dim,
        epochs,
        rate: lr,
        seed: settings.seed,
        progress,
        checkpoint: checkpoints.map(|checkpoints| checkpoints.slot(0)),
    };
    let (vectors, history) = training.fit()?;
    let interrupted = progress.end_training();

    let symbols = &vectors.vocabulary.symbols;
    let cells = Values::F32(vectors.vectors().iter().copied().collect());
    let mut codes = Dataset::described(cells, Schema::of_codes(dim))?;
    codes.ids.push(MetadataColumn::new("symbol", symbols));
    let epochs = history.len() - 1;
    let counts = WordCounts {
        symbols: symbols.len(),
        tokens: corpus.tokens.len(),
        loss: history[epochs].train_loss,
    };
    let metrics = Metrics {
        method: settings.method,
        dim,
        epochs,
        interrupted,
        words: Some(counts),
        ..Metrics::default()
    };
    let model = if is_cbow { Model::Cbow(vectors) } else { Model::SkipGram(vectors) };
    Ok(Fit { model, settings, metrics, history, codes, notes: Vec::new(), warnings: Vec::new() })
}
