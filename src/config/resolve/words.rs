//! Resolves the settings of word vectors, from the size of the corpus.

use crate::config::settings::Settings;
use crate::data::{Corpus, TokenKind};
use crate::methods::words::WordSpec;
use crate::model::Method;
use crate::nn::ModelSettings;
use crate::nn::objective::ObjectiveSettings;
use crate::util::auto::Auto;
use crate::util::text::{keyword, require};
use anyhow::Result;

/// A small corpus gets more than five epochs, up to this many tokens in all.
const TOKEN_BUDGET: usize = 3_000_000;
/// From this many tokens on, a symbol must occur five times.
const MIN_TOKENS_TO_PRUNE: usize = 50_000;
/// With fewer symbols all are common, and skipping the common ones would leave nothing.
const MIN_SYMBOLS_TO_SUBSAMPLE: usize = 1000;

/// All that training word vectors needs to know.
pub struct WordFitSpec {
    pub words: WordSpec,
    pub dim: usize,
    pub epochs: usize,
    pub lr: f64,
}

/// Also writes its choices into `settings`, which become `config.yaml`. `tokens` are those that
/// `corpus` was read with.
pub fn resolve_words(
    settings: &mut Settings,
    corpus: &Corpus,
    tokens: TokenKind,
) -> Result<WordFitSpec> {
    // The flag for a window of rows gives the window of words too.
    if let Some(Auto::Is(window)) = settings.data.window.take() {
        settings.words.window = window;
        settings.check()?;
    }
    let Settings { method, model, train, words, objective, from, .. } = settings;
    let only_dim = ModelSettings { dim: model.dim, ..Default::default() };
    require!(
        *model == only_dim && *objective == ObjectiveSettings::default() && from.is_none(),
        "word vectors are one linear layer each way, and take no <from>, no objective.*, and of model.* only dim; use <config={}>",
        keyword(method)
    );
    words.tokens = Auto::Is(tokens);
    let is_table = tokens == TokenKind::Cells;
    let length = corpus.tokens.len();
    let prunes = !is_table && length >= MIN_TOKENS_TO_PRUNE;
    let subsamples = !is_table && corpus.symbols.len() >= MIN_SYMBOLS_TO_SUBSAMPLE;
    Ok(WordFitSpec {
        words: WordSpec {
            tokens,
            window: words.window,
            negatives: words.negatives,
            min_count: words.min_count.settle(|| if prunes { 5 } else { 1 }),
            subsample: words.subsample.settle(|| if subsamples { 1e-3 } else { 0.0 }),
        },
        dim: model.dim.settle(|| if is_table { 16 } else { 100 }),
        epochs: *train.epochs.get_or_insert((TOKEN_BUDGET / length.max(1)).clamp(5, 100)),
        lr: train.lr.settle(|| if *method == Method::Cbow { 0.05 } else { 0.025 }),
    })
}
