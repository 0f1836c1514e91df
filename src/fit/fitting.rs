//! The entry point of every fit, for the command, for Python and for Rust.

use super::inputs::FitInputs;
use super::result::{Fit, MethodFit};
use super::{autoencoder, lda, neighbor_map, online, words};
use crate::config::Settings;
use crate::config::resolve::Screening;
use crate::data::{Corpus, Dataset, Missing, TokenKind};
use crate::model::{Method, Model};
use crate::train::Checkpoints;
use crate::util::auto::Auto;
use crate::util::text::{WrongCall, require};
use crate::util::workers::{self, Progress};
use anyhow::{Context, Result, bail};
use std::time::Instant;

/// What a model is fitted on. A reference to a [`Dataset`] converts to it.
#[derive(Clone, Copy)]
pub enum TrainingData<'a> {
    /// Rows of numbers and categories.
    Rows(&'a Dataset<'a>),
    /// Sentences for word vectors, and how they were cut into symbols.
    Text(&'a Corpus, TokenKind),
}

impl<'a> From<&'a Dataset<'a>> for TrainingData<'a> {
    fn from(data: &'a Dataset<'a>) -> Self {
        Self::Rows(data)
    }
}

/// A fit to be done. [`Fitting::new`] fills in what most callers leave out.
pub struct Fitting<'a> {
    /// What to fit, and how.
    pub settings: Settings,
    /// What to fit it on.
    pub data: TrainingData<'a>,
    /// Rows to report errors on. They choose no weights and no settings.
    pub test: Option<&'a Dataset<'a>>,
    /// A model to go on training. Its layers and preprocessing stay.
    pub from: Option<&'a Model>,
    /// Lets another thread watch the fit, and stop it.
    pub progress: Option<&'a Progress>,
    /// Training saves there, and goes on from what it finds.
    #[doc(hidden)]
    pub checkpoints: Option<&'a Checkpoints>,
}

impl<'a> Fitting<'a> {
    /// A fit from scratch, with no test rows.
    pub fn new(settings: Settings, data: impl Into<TrainingData<'a>>) -> Self {
        let data = data.into();
        Self { settings, data, test: None, from: None, progress: None, checkpoints: None }
    }

    /// Does the fit, on `settings.threads` threads of its own.
    pub fn run(self) -> Result<Fit> {
        self.settings.check()?;
        self.settings.train.device.open()?;
        let unwatched = Progress::default();
        let progress = self.progress.unwrap_or(&unwatched);
        let clock = Instant::now();
        let mut fit = workers::run(self.settings.threads.get(), || match self.data {
            TrainingData::Rows(data) => self.fit_rows(data, progress),
            TrainingData::Text(corpus, tokens) => {
                words::fit(self.settings, corpus, tokens, progress, self.checkpoints)
            }
        })?;
        fit.metrics.seconds = clock.elapsed().as_secs_f64();
        Ok(fit)
    }

    /// The verdict on the model `from`, which is not trained. PCA is fitted on the rows, and both are
    /// measured on `test`, which neither may have seen. Those rows also set the anomaly threshold.
    pub fn judge(self) -> Result<Fit> {
        self.from.context("there is no model to judge")?.encoder_decoder()?;
        require!(
            self.test.is_some(),
            "a verdict needs rows that the network has not seen, as <test>"
        );
        let requested = self.settings.clone();
        let mut fit = Self { settings: requested.clone().without_training(), ..self }.run()?;
        // A fit that goes on from this record must train again.
        fit.settings.data.validation = requested.data.validation;
        fit.settings.train = requested.train;
        fit.settings.verdict = requested.verdict;
        fit.metrics.judged = true;
        Ok(fit)
    }

    /// Trains the model `from` on all the rows, with the optimiser's state that it has. Unlike
    /// [`Self::run`] it fits no PCA and measures nothing, so it suits data that come in small batches.
    pub fn adapt(self) -> Result<Model> {
        self.settings.check()?;
        let TrainingData::Rows(data) = self.data else {
            bail!(WrongCall(ONLY_AUTOENCODERS_ADAPT.into()));
        };
        require!(self.settings.method == Method::Autoencoder, "{ONLY_AUTOENCODERS_ADAPT}");
        let start = self.from.context("there is no model to adapt")?.encoder_decoder()?;
        let unwatched = Progress::default();
        let progress = self.progress.unwrap_or(&unwatched);
        workers::run(self.settings.threads.get(), || {
            online::adapt(self.settings, data, start, progress)
        })
    }

    fn fit_rows(self, given: &Dataset, progress: &Progress) -> Result<Fit> {
        let Self { settings, test, from, checkpoints, .. } = self;
        let start = from.map(Model::encoder_decoder).transpose()?;
        let screening = Screening::new(settings, given, start);
        let inputs = FitInputs { data: screening.data(), test, start, progress, checkpoints };
        let mut resolver = screening.resolver()?;
        let MethodFit { mut model, metrics, history, codes } = match screening.settings.method {
            Method::Autoencoder | Method::Pca => autoencoder::fit(inputs, &mut resolver)?,
            Method::Lda => lda::fit(inputs, &mut resolver)?,
            Method::Lle | Method::Isomap => neighbor_map::fit(inputs, &mut resolver)?,
            Method::SkipGram | Method::Cbow => unreachable!("a resolver is only made for rows"),
        };
        let (settings, notes) = resolver.finish();

        // The fit has filled its wild cells, which is no reason to accept empty ones later.
        let hid_only_wild_cells = screening.hides_cells()
            && inputs.data.schema.of_file().sentinels.is_empty()
            && given.rows.mask().is_empty();
        if hid_only_wild_cells && settings.data.missing == Auto::Is(Missing::Refuse) {
            model.refuse_gaps();
        }
        // The codes are those of the rows as they were given, so that a later `encode` agrees.
        let codes = match codes {
            Some(codes) if !screening.hides_cells() => codes,
            _ => model.encode(given)?,
        };
        Ok(Fit { model, settings, metrics, history, codes, notes, warnings: screening.warnings() })
    }
}

const ONLY_AUTOENCODERS_ADAPT: &str = "only an autoencoder learns batch by batch";
