//! The epochs of skip-gram and CBOW (Mikolov et al. 2013).

use super::step::WordStep;
use super::{Vocabulary, WordVectors};
use crate::data::{Corpus, Tokens};
use crate::kernels::{self, Matrix};
use crate::train::{Epoch, Pace, Slot};
use crate::util::noise::Noise;
use crate::util::rng::Rng;
use crate::util::workers::Progress;
use anyhow::{Result, ensure};
use ndarray::Array2;
use pulp::Simd;
use std::time::Instant;

/// Examples that are learnt together, and share their negatives. Skip-gram has about as many at each
/// position.
const GROUP: usize = 6;
/// Tokens between two looks at the progress, and between two learning rates.
const STRETCH: usize = 2048;
const MAX_CELLS: usize = 250_000_000;

/// The `words` settings, with a value in place of each `auto`.
pub struct WordSpec {
    pub tokens: Tokens,
    pub window: usize,
    pub negatives: usize,
    pub min_count: usize,
    pub subsample: f64,
}

pub struct WordTraining<'a> {
    pub corpus: &'a Corpus,
    pub settings: &'a WordSpec,
    /// CBOW, and not skip-gram.
    pub averages: bool,
    pub dim: usize,
    pub epochs: usize,
    /// At the start. It falls linearly to zero.
    pub rate: f64,
    pub seed: u64,
    pub progress: &'a Progress,
    /// It goes on from what is there.
    pub checkpoint: Option<Slot<'a>>,
}

/// A corpus in terms of its vocabulary.
struct Text {
    /// For each symbol of the corpus its place in the vocabulary, and the chance that it is kept,
    /// out of 2³². A rare symbol has no chance.
    places: Vec<(u32, u64)>,
    /// Each symbol about as often as its count to the power ¾.
    negatives: Vec<u32>,
}

impl WordTraining<'_> {
    /// The history has the mean loss of each epoch's predictions.
    pub fn fit(&self) -> Result<(WordVectors, Vec<Epoch>)> {
        let (vocabulary, text) = self.count()?;
        let (count, mut rng) = (vocabulary.symbols.len(), Rng::new(self.seed));
        ensure!(
            count.saturating_mul(self.dim) <= MAX_CELLS,
            "{count} vectors of {} codes are more than the limit of {MAX_CELLS} values; raise words.min_count",
            self.dim
        );
        // Two tables, their start, and two more copies of both for a checkpoint or for the files.
        let bytes = 7 * size_of::<f32>() * count * self.dim;
        let job = format!("training {count} vectors of {} codes", self.dim);
        crate::util::memory::check(&job, bytes, "lower model.dim, or raise words.min_count")?;
        let vectors = Array2::from_shape_simple_fn((count, self.dim), || {
            rng.symmetric((self.dim as f32).recip())
        });
        let mut step = WordStep::new(
            [Matrix::from_view(vectors.view()), Matrix::zeros(count, self.dim)],
            self.settings.negatives,
            if self.averages { GROUP } else { 1 },
        );
        self.progress.plan(self.epochs * (self.corpus.tokens.len() / STRETCH));
        // With zero weights, every answer is as likely as any other.
        let untrained = match self.settings.negatives {
            0 => (count as f64).ln(),
            negatives => (negatives + 1) as f64 * std::f64::consts::LN_2,
        };
        let record = |epoch, train_loss, seconds| Epoch {
            epoch,
            train_loss,
            validation_error: None,
            seconds,
            validation_loss: None,
        };
        let mut history = vec![record(0, untrained, 0.0)];
        if let Some((stored, tables)) = self.checkpoint.map(|it| it.load()).transpose()?.flatten() {
            history = stored;
            step.tables.iter_mut().zip(&tables).for_each(|(to, from)| to.view_mut().assign(from));
        }
        let mut pace = Pace::new(self.checkpoint);
        self.progress.begin_training();
        self.progress.advance((history.len() - 1) * (self.corpus.tokens.len() / STRETCH))?;
        for epoch in history.len() - 1..self.epochs {
            let clock = Instant::now();
            let loss = kernels::arch().dispatch(Sweep {
                training: self,
                text: &text,
                step: &mut step,
                epoch,
            })?;
            ensure!(loss.is_finite(), "training diverged in epoch {}; lower train.lr", epoch + 1);
            history.push(record(epoch + 1, loss, clock.elapsed().as_secs_f64()));
            if self.progress.is_stopped() {
                break;
            }
            pace.offer(&history, || {
                step.tables.iter().map(|it| it.view().to_owned().into_dyn()).collect()
            });
        }
        Ok((
            WordVectors::new(
                vocabulary,
                step.tables.map(|table| table.view().as_standard_layout().into_owned()),
            )?,
            history,
        ))
    }

    fn count(&self) -> Result<(Vocabulary, Text)> {
        let Corpus { name, symbols, tokens, columns, .. } = self.corpus;
        let mut counts = vec![0_usize; symbols.len()];
        tokens.iter().for_each(|&token| counts[token as usize] += 1);
        let least = self.settings.min_count;
        let mut kept: Vec<_> = (0..symbols.len()).filter(|&at| counts[at] >= least).collect();
        kept.sort_by_key(|&at| std::cmp::Reverse(counts[at]));
        ensure!(
            kept.len() >= 2,
            "{name}: fewer than two symbols occur {least} times or more (words.min_count)"
        );
        let has_pair = |sentence: &[u32]| {
            sentence.iter().filter(|&&it| counts[it as usize] >= least).nth(1).is_some()
        };
        ensure!(
            self.corpus.sentences().any(has_pair),
            "{name}: no line has two words to learn from each other; put a sentence on each line"
        );
        let threshold =
            self.settings.subsample * kept.iter().map(|&at| counts[at]).sum::<usize>() as f64;
        let weight = |at: usize| (counts[at] as f64).powf(0.75);
        let unit =
            kept.iter().map(|&at| weight(at)).sum::<f64>() / (16 * kept.len()).max(1 << 14) as f64;
        let (mut text, mut reached) =
            (Text { places: vec![(0, 0); symbols.len()], negatives: Vec::new() }, 0.0);
        for (place, &at) in (0..).zip(&kept) {
            let ratio = threshold / counts[at] as f64;
            let chance = if threshold > 0.0 { (ratio.sqrt() + ratio).min(1.0) } else { 1.0 };
            text.places[at] = (place, (chance * 2.0_f64.powi(32)) as u64);
            reached += weight(at) / unit;
            text.negatives.resize(reached.round() as usize, place);
        }
        let (tokens, symbols) = (self.settings.tokens, kept.iter().map(|&at| symbols[at].clone()));
        Ok((Vocabulary { tokens, columns: columns.clone(), symbols: symbols.collect() }, text))
    }
}

/// One epoch.
struct Sweep<'a> {
    training: &'a WordTraining<'a>,
    text: &'a Text,
    step: &'a mut WordStep,
    epoch: usize,
}

impl pulp::WithSimd for Sweep<'_> {
    type Output = Result<f64>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Result<f64> {
        let Self { training, text, step, epoch } = self;
        let WordTraining { corpus, settings, averages, .. } = *training;
        let (noise, mut drawn) = (Noise::new(training.seed).child(epoch as u64), 0);
        let mut below = |limit: usize| {
            drawn += 1;
            ((u128::from(noise.child(drawn).bits()) * limit as u128) >> 64) as usize
        };
        // Sorted text would otherwise end every epoch on the same subject.
        let mut sentences: Vec<_> =
            corpus.sentences().flat_map(|sentence| sentence.chunks(STRETCH)).collect();
        Rng::new(noise.bits()).shuffle(&mut sentences);
        let (mut loss, mut predictions, mut seen, mut rate) = (0.0, 0, 0, 0.0);
        let (mut kept, mut negatives) = (
            Vec::new(),
            Vec::from_iter(
                (0..settings.negatives).map(|_| text.negatives[below(text.negatives.len())]),
            ),
        );
        for sentence in sentences {
            if training.progress.is_stopped() {
                break;
            }
            let done =
                (epoch as f64 + seen as f64 / corpus.tokens.len() as f64) / training.epochs as f64;
            rate = (training.rate * (1.0 - done)) as f32;
            training.progress.advance((seen + sentence.len()) / STRETCH - seen / STRETCH)?;
            seen += sentence.len();
            kept.clear();
            for &(place, chance) in sentence.iter().map(|&token| &text.places[token as usize]) {
                if (below(1 << 32) as u64) < chance {
                    kept.push(place);
                }
            }
            if kept.len() < 2 {
                continue;
            }
            for (at, &centre) in kept.iter().enumerate() {
                for (table, ahead) in [(0, 1 + settings.window), (1, 1)] {
                    if let Some(&symbol) = kept.get(at + ahead) {
                        step.tables[table]
                            .padded(symbol as usize)
                            .iter()
                            .for_each(kernels::prefetch);
                    }
                }
                if step.inputs.count() == 0 {
                    // Drawn one update ahead, so that their rows are in the cache by then.
                    step.candidates.append(&mut negatives);
                    negatives.extend(
                        (0..settings.negatives)
                            .map(|_| text.negatives[below(text.negatives.len())]),
                    );
                    negatives
                        .iter()
                        .flat_map(|&symbol| step.tables[1].padded(symbol as usize))
                        .for_each(kernels::prefetch);
                }
                let reach =
                    if corpus.columns.is_empty() { 1 + below(settings.window) } else { kept.len() };
                let (before, after) = (
                    &kept[at.saturating_sub(reach)..at],
                    &kept[at + 1..kept.len().min(at + 1 + reach)],
                );
                let context = before.iter().chain(after).copied();
                predictions += if averages { 1 } else { before.len() + after.len() };
                match (averages, settings.negatives) {
                    (true, _) => {
                        step.inputs.push(context);
                        step.targets.push([centre]);
                    }
                    (false, 0) => {
                        step.inputs.push([centre]);
                        step.targets.push(context);
                    }
                    // The same pairs the other way round, so that they can share their negatives.
                    (false, _) => context.for_each(|symbol| {
                        step.inputs.push([symbol]);
                        step.targets.push([centre]);
                    }),
                }
                if step.inputs.count() >= GROUP || (!averages && settings.negatives > 0) {
                    loss += f64::from(step.learn(simd, rate));
                }
            }
        }
        if step.inputs.count() > 0 {
            loss += f64::from(step.learn(simd, rate));
        }
        Ok(loss / predictions.max(1) as f64)
    }
}
