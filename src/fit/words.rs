//! One fit of word vectors.

use super::records;
use crate::config::Settings;
use crate::data::{Corpus, Dataset, MetadataColumn, Schema, Tokens, Values};
use crate::methods::words::WordTraining;
use crate::model::{Body, Method, Model};
use crate::nn::ModelSettings;
use crate::nn::objective::ObjectiveSettings;
use crate::train::{Checkpoints, Epoch};
use crate::util::auto::Auto;
use crate::util::text::{counted, figure, keyword, require};
use crate::util::workers::{self, Progress};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Instant;

/// A small corpus gets more than five epochs, up to this many tokens in all.
const TOKEN_BUDGET: usize = 3_000_000;
/// From this many tokens on, a symbol must occur five times.
const LARGE: usize = 50_000;

/// `metrics.json` of word vectors, which have no error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WordMetrics {
    pub method: Method,
    pub dim: usize,
    pub symbols: usize,
    pub tokens: usize,
    pub epochs: usize,
    /// Of a prediction in the last epoch, in nats.
    pub loss: f64,
    /// Whether training was stopped early, by Ctrl-C.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    pub seconds: f64,
}

impl fmt::Display for WordMetrics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (symbols, codes, tokens) = (
            counted(self.symbols, "symbol"),
            counted(self.dim, "code"),
            counted(self.tokens, "token"),
        );
        writeln!(
            out,
            "The model is {} vectors of {codes} for {symbols}, from {} over {tokens}.",
            keyword(&self.method),
            counted(self.epochs, "epoch")
        )?;
        writeln!(
            out,
            "The last epoch's loss is {} a prediction. Word vectors have no error, and so no verdict.",
            figure(self.loss)
        )
    }
}

pub struct WordFit {
    pub model: Model,
    /// With each `auto` replaced by what it became.
    pub settings: Settings,
    pub metrics: WordMetrics,
    pub history: Vec<Epoch>,
    /// Each symbol's vector.
    pub codes: Dataset<'static>,
}

impl WordFit {
    /// `settings.words.tokens` must be those that `corpus` was read with.
    pub fn run(
        mut settings: Settings,
        corpus: &Corpus,
        progress: &Progress,
        checkpoints: Option<&Checkpoints>,
    ) -> Result<Self> {
        if let Some(Auto::Is(window)) = settings.data.window.take() {
            settings.words.window = window;
            settings.check()?;
        }
        let (clock, Settings { method, model, train, words, objective, from, seed, threads, .. }) =
            (Instant::now(), &mut settings);
        let only_dim = ModelSettings { dim: model.dim, ..Default::default() };
        require!(
            *model == only_dim && *objective == ObjectiveSettings::default() && from.is_none(),
            "word vectors are one linear layer each way, and take no --from, no objective.*, and of model.* only dim; use --config {}",
            keyword(method)
        );
        let (is_table, tokens) = (words.tokens.get() == Some(Tokens::Cells), corpus.tokens.len());
        let averages = *method == Method::Cbow;
        words.min_count.settle(|| if tokens >= LARGE && !is_table { 5 } else { 1 });
        // With few symbols all are common, and skipping them would leave nothing.
        words.subsample.settle(|| if is_table || corpus.symbols.len() < 1000 { 0.0 } else { 1e-3 });
        let training = WordTraining {
            corpus,
            averages,
            dim: model.dim.settle(|| if is_table { 16 } else { 100 }),
            epochs: *train.epochs.get_or_insert((TOKEN_BUDGET / tokens.max(1)).clamp(5, 100)),
            rate: train.lr.settle(|| if averages { 0.05 } else { 0.025 }),
            settings: words,
            seed: *seed,
            progress,
            checkpoint: checkpoints.map(|it| it.slot(0)),
        };
        let (vectors, history) = workers::run(threads.get(), || training.fit())?;
        let (dim, symbols) = (vectors.dim(), &vectors.vocabulary.symbols);
        let mut codes = Dataset::described(
            Values::F32(vectors.vectors().iter().copied().collect()),
            Schema::of_codes(dim),
        )?;
        codes.ids.push(MetadataColumn::new("symbol", symbols));
        let (epochs, seconds) = (history.len() - 1, clock.elapsed().as_secs_f64());
        let metrics = WordMetrics {
            method: *method,
            dim,
            symbols: symbols.len(),
            tokens,
            epochs,
            loss: history[epochs].train_loss,
            interrupted: progress.end_training(),
            seconds,
        };
        Ok(Self {
            model: Model { method: *method, body: Body::Words(vectors) },
            settings,
            metrics,
            history,
            codes,
        })
    }

    /// The records and the report, whose map shows the symbols.
    pub fn files(&self) -> Result<records::Records> {
        records::with_report(&self.model, self.records()?, Some(&self.codes))
    }

    /// The files that record the run, by name.
    pub fn records(&self) -> Result<records::Records> {
        records::of_run(&self.settings, &self.metrics, &self.history, &self.codes, false)
    }
}
