//! How well codes classify. The default is the classifier of Bourlard and Kabil.

use super::classifier::Classifier;
use crate::data::{Classes, DataSettings, Dataset, Grouping, RowSplit};
use crate::data::{Missing, Note, Scale, Share, Statistics};
use crate::methods::{Shrinkage, TrainingRows};
use crate::model::{EncoderDecoder, Method, Model};
use crate::nn::{Activation, Layer, Plan, Preprocess, Scaling};
use crate::train::{Engine, MemoryFootprint, TrainSpec, TrainingLength};
use crate::util::auto::Auto;
use crate::util::memory;
use crate::util::rng::Rng;
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The `probe` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProbeSettings {
    /// The widths of the hidden layers. With none, it is softmax regression.
    pub hidden: Vec<usize>,
    pub activation: Activation,
    pub epochs: Auto<usize>,
    /// Adam's learning rate. Fine-tuning takes a tenth of it.
    pub lr: f64,
    pub batch_size: usize,
    pub standardize: Auto<bool>,
    /// Whether the encoder and the classifier are then trained together.
    pub fine_tune: bool,
    pub engine: Auto<Engine>,
}

impl Default for ProbeSettings {
    fn default() -> Self {
        Self {
            hidden: vec![1200],
            activation: Activation::Sigmoid,
            epochs: Auto::Auto,
            lr: 0.01,
            batch_size: 100,
            standardize: Auto::Auto,
            fine_tune: false,
            engine: Auto::Auto,
        }
    }
}

/// Trains a classifier on the codes of some rows, and scores it on others.
pub struct Probe<'a> {
    pub data: &'a Dataset<'a>,
    /// Without these, a fifth of `data` is scored.
    pub test: Option<&'a Dataset<'a>>,
    /// Rows of `data` to leave out beside a test set, as the autoencoder did.
    pub unused: Share,
    /// They say which rows belong together.
    pub data_settings: &'a DataSettings,
    pub settings: &'a ProbeSettings,
    pub seed: u64,
    pub progress: &'a Progress,
}

/// How well a probe classifies the scored rows that have a label.
pub struct Accuracy {
    pub percent: f64,
    /// The percentage before the encoder was fine-tuned, if it was.
    pub frozen: Option<f64>,
    /// The mean over the labels of the percentage of each that is right.
    pub balanced: f64,
    /// The percentage of the scored rows that have the commonest label among them.
    pub commonest: f64,
    pub train_rows: usize,
    pub test_rows: usize,
    /// What was inferred about the rows.
    pub notes: Vec<Note>,
}

/// For each label, how many of its rows were classified rightly, and how many there are.
#[derive(Default)]
struct Tally<'a>(BTreeMap<&'a str, (f64, f64)>);

impl<'a> Tally<'a> {
    fn add(&mut self, label: &'a str, is_right: bool) {
        let (right, rows) = self.0.entry(label).or_default();
        *right += f64::from(is_right);
        *rows += 1.0;
    }

    fn rows(&self) -> f64 {
        self.0.values().map(|(_, rows)| rows).sum()
    }

    fn percent(&self) -> f64 {
        100.0 * self.0.values().map(|(right, _)| right).sum::<f64>() / self.rows()
    }

    fn balanced(&self) -> f64 {
        100.0 * self.0.values().map(|(right, rows)| right / rows).sum::<f64>() / self.0.len() as f64
    }

    fn commonest(&self) -> f64 {
        100.0 * self.0.values().map(|&(_, rows)| rows).fold(0.0, f64::max) / self.rows()
    }
}

impl Probe<'_> {
    /// The percentage of test rows that are classified correctly from the codes of `model`, or
    /// with none from the rows themselves. Rows with an empty label are left out.
    pub fn accuracy(&self, model: Option<&Model>) -> Result<Accuracy> {
        require!(self.settings.lr > 0.0, "probe.lr must be above 0");
        let mut notes = Vec::new();
        let RowSplit { kept, held_out } = self.divide(&mut notes)?;
        let scored = self.test.unwrap_or(self.data);
        let test = self.test.map_or(held_out, |test| test.rows.all());
        let known = self.data.classes(&kept)?;
        let (test_labels, test) = scored.labelled(&test)?;
        // LDA has seen labels, and may have seen those of the very rows that are scored.
        let has_seen_labels = |model: &&Model| model.method == Method::Lda && self.test.is_none();
        let refitted =
            model.filter(has_seen_labels).map(|lda| self.refit_lda(lda, &known)).transpose()?;
        if refitted.is_some() {
            notes.push(Note::new("LDA", "fitted again, without the scored rows", "--test DATA"));
        }
        let model = refitted.as_ref().or(model);
        let to_fine_tune = model.filter(|_| self.settings.fine_tune);
        let to_fine_tune = to_fine_tune.map(Model::encoder_decoder).transpose()?;
        let Classes { rows: train, names, of_row: classes } = known;

        let train_codes = bare_codes(model, self.data)?;
        let test_codes = bare_codes(model, scored)?;
        let inputs = train_codes.as_ref().unwrap_or(self.data);
        let mut rng = Rng::new(self.seed);
        let mut classifier = self.new_classifier(inputs, &train, names.len(), &mut rng)?;
        let mut spec = self.train_spec(train.len());
        classifier.train(inputs, &train, &classes, &spec, &mut rng, self.progress)?;
        let score = |classifier: &Classifier, inputs: &Dataset| {
            let mut tally = Tally::default();
            for (class, &row) in classifier.predict(inputs, &test).into_iter().zip(&test) {
                tally.add(test_labels[row], names[class] == test_labels[row]);
            }
            tally
        };
        let mut tally = score(&classifier, test_codes.as_ref().unwrap_or(scored));
        let mut frozen = None;
        if let Some(EncoderDecoder { network, .. }) = to_fine_tune {
            classifier = classifier.with_encoder(network)?;
            spec.lr /= 10.0;
            classifier.train(self.data, &train, &classes, &spec, &mut rng, self.progress)?;
            frozen = Some(tally.percent());
            tally = score(&classifier, scored);
        }
        Ok(Accuracy {
            percent: tally.percent(),
            frozen,
            balanced: tally.balanced(),
            commonest: tally.commonest(),
            train_rows: train.len(),
            test_rows: test.len(),
            notes,
        })
    }

    /// The rows of `data` to learn from, and the others.
    fn divide(&self, notes: &mut Vec<Note>) -> Result<RowSplit> {
        let rows = self.data.rows.all();
        let share = if self.test.is_some() { self.unused } else { Share::Fraction(0.2) };
        if share.of(rows.len()) == 0 {
            return Ok(RowSplit { kept: rows, held_out: Vec::new() });
        }
        let grouping = Grouping::of(self.data, &mut self.data_settings.clone(), notes)?;
        let grouping = if self.test.is_some() { grouping } else { grouping.interleaved() };
        grouping.hold_out(share, &rows, self.seed, "the probe's split")
    }

    /// An LDA like `model`, from the `known` labels alone.
    fn refit_lda(&self, model: &Model, known: &Classes) -> Result<Model> {
        let sample = TrainingRows {
            rows: &self.data.rows,
            which: &known.rows,
            statistics: &Statistics::of(&self.data.rows, &known.rows),
            preprocess: model.preprocess()?,
            progress: self.progress,
        };
        self.data.check_cells(sample.preprocess.missing())?;
        let classes = Vec::from_iter(known.rows.iter().map(|&row| known.of_row[row]));
        let dim = model.dim().min(known.names.len() - 1);
        let network = sample.lda(&classes, dim, Shrinkage::LedoitWolf)?.network;
        Ok(Model::Lda(EncoderDecoder::new(network, Default::default())))
    }

    /// An untrained classifier of the rows `train` of `codes`.
    fn new_classifier(
        &self,
        codes: &Dataset,
        train: &[usize],
        classes: usize,
        rng: &mut Rng,
    ) -> Result<Classifier> {
        let statistics = Statistics::of(&codes.rows, train);
        let dim = codes.rows.features();
        // The fixed learning rate cannot cope with codes of just any size or offset.
        let spread = (statistics.variance.iter().sum::<f64>() / dim as f64).sqrt();
        let offset = statistics.mean.iter().fold(0.0, |most: f64, mean| most.max(mean.abs()));
        let is_awkward = !(0.05..5.0).contains(&spread) || offset > 10.0 * spread;
        let standardizes = self.settings.standardize.get().unwrap_or(is_awkward);
        let scale = if standardizes { Scale::Standard } else { Scale::None };
        let scaling = Scaling::fit(scale, &statistics, &codes.schema);
        let preprocess = Preprocess::new(codes.schema.clone(), scaling).with_mean_fill(&statistics);

        let widths = [&[dim], &self.settings.hidden[..], &[classes]].concat();
        let layers = Layer::stack(&widths, self.settings.activation, Activation::Linear);
        let plan = Plan::new(dim, Vec::new(), layers)?;
        let batch_size = self.settings.batch_size;
        let footprint =
            MemoryFootprint { plan: &plan, rows: train.len(), batch_size, has_checkpoints: false };
        memory::check("the classifier", footprint.peak_bytes(), "lower probe.hidden")?;
        Ok(Classifier { preprocess, weights: plan.draw(rng), plan })
    }

    /// `auto` epochs are the paper's 20, or for few `rows` as many as make 500 steps.
    fn train_spec(&self, rows: usize) -> TrainSpec {
        let ProbeSettings { epochs, lr, batch_size, engine, .. } = *self.settings;
        let length =
            TrainingLength::Epochs(epochs.get().unwrap_or(20.max(500 / rows.div_ceil(batch_size))));
        TrainSpec { lr, batch_size, length, engine: engine.get(), ..TrainSpec::default() }
    }
}

/// The codes of `data` as a plain array. With no model there are none, and the rows are only checked.
fn bare_codes(model: Option<&Model>, data: &Dataset) -> Result<Option<Dataset<'static>>> {
    let Some(model) = model else {
        return data.check_cells(Missing::Fill).map(|_| None);
    };
    let codes = model.encode(data)?.rows.into_values()?;
    Dataset::new(codes, &[data.rows.count(), model.dim()]).map(Some)
}
