//! How well codes classify. The default is the classifier of Bourlard and Kabil.

use crate::data::{Classes, DataSettings, Dataset, Grouping, RowSplit};
use crate::data::{Missing, Note, Scale, Share, Statistics};
use crate::methods::TrainingRows;
use crate::model::{Body, Codec, Method, Model};
use crate::nn::objective::{Draw, Objective};
use crate::nn::{Activation, Forward, Layer, Network, Plan, Preprocess, Scaling, Weights};
use crate::train::{Engine, Examples, Footprint, Target, TrainSettings, Training};
use crate::util::auto::Auto;
use crate::util::rng::Rng;
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The `probe` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProbeSettings {
    /// Empty for softmax regression.
    pub hidden: Vec<usize>,
    pub activation: Activation,
    pub epochs: Auto<usize>,
    /// Of Adam. Fine-tuning takes a tenth of it.
    pub lr: f64,
    pub batch_size: usize,
    pub standardize: Auto<bool>,
    /// Then trains the encoder and the classifier together.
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

/// A classifier's data: it learns from some rows and is scored on others.
pub struct Probe<'a> {
    pub data: &'a Dataset<'a>,
    /// Without these, a fifth of `data` is scored.
    pub test: Option<&'a Dataset<'a>>,
    /// Rows of `data` to leave out beside a test set, as the autoencoder did.
    pub unused: Share,
    /// They say which rows belong together.
    pub splitting: &'a DataSettings,
    pub settings: &'a ProbeSettings,
    pub seed: u64,
    pub progress: &'a Progress,
}

/// On the rows that have a label.
pub struct Accuracy {
    pub percent: f64,
    /// Before the encoder was fine-tuned, if it was.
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

/// A trained classifier, with the preprocessing of its input.
struct Classifier {
    preprocess: Preprocess,
    plan: Plan,
    weights: Weights,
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
        let may_know = model.filter(|model| model.method == Method::Lda && self.test.is_none());
        let refitted = may_know.map(|model| self.refit_lda(model, &known)).transpose()?;
        if refitted.is_some() {
            notes.push(Note::new("LDA", "fitted again, without the scored rows", "--test DATA"));
        }
        let model = refitted.as_ref().or(model);
        let tuned = model.filter(|_| self.settings.fine_tune).map(Model::codec).transpose()?;
        let Classes { rows: train, names, of_row: classes } = known;

        let encode = |data: &Dataset| -> Result<Option<Dataset<'static>>> {
            let Some(model) = model else {
                return data.check_cells(Missing::Fill).map(|_| None);
            };
            let codes = model.encode(data)?.rows.into_values()?;
            Dataset::new(codes, &[data.rows.count(), model.dim()]).map(Some)
        };
        let (train_codes, test_codes) = (encode(self.data)?, encode(scored)?);
        let mut rng = Rng::new(self.seed);
        let codes = train_codes.as_ref().unwrap_or(self.data);
        let mut classifier = self.head(codes, &train, names.len(), &mut rng)?;
        self.teach(&mut classifier, codes, &train, &classes, self.settings.lr, &mut rng)?;
        let score = |classifier: &Classifier, inputs: &Dataset| {
            let mut tally = Tally::default();
            for (class, &row) in classifier.predict(inputs, &test).into_iter().zip(&test) {
                tally.add(test_labels[row], names[class] == test_labels[row]);
            }
            tally
        };
        let mut tally = score(&classifier, test_codes.as_ref().unwrap_or(scored));
        let mut frozen = None;
        if let Some(codec) = tuned {
            classifier = classifier.behind(&codec.network)?;
            self.teach(
                &mut classifier,
                self.data,
                &train,
                &classes,
                self.settings.lr / 10.0,
                &mut rng,
            )?;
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
        let grouping = Grouping::of(self.data, &mut self.splitting.clone(), notes)?;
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
        let network = sample.lda(&classes, dim, Auto::Auto)?.network;
        Ok(Model {
            method: Method::Lda,
            body: Body::Codec(Codec::new(network, Default::default())),
        })
    }

    fn head(
        &self,
        codes: &Dataset,
        train: &[usize],
        classes: usize,
        rng: &mut Rng,
    ) -> Result<Classifier> {
        let (statistics, dim) = (Statistics::of(&codes.rows, train), codes.rows.features());
        // Codes of a size or an offset that the fixed learning rate cannot cope with.
        let spread = (statistics.variance.iter().sum::<f64>() / dim as f64).sqrt();
        let offset = statistics.mean.iter().fold(0.0, |most: f64, mean| most.max(mean.abs()));
        let awkward = !(0.05..5.0).contains(&spread) || offset > 10.0 * spread;
        let scale = if self.settings.standardize.get().unwrap_or(awkward) {
            Scale::Standard
        } else {
            Scale::None
        };
        let preprocess =
            Preprocess::new(codes.schema.clone(), Scaling::fit(scale, &statistics, &codes.schema));
        let widths = [&[dim], &self.settings.hidden[..], &[classes]].concat();
        let plan = Plan::new(
            dim,
            Vec::new(),
            Layer::stack(&widths, self.settings.activation, Activation::Linear),
        )?;
        let batch_size = self.settings.batch_size;
        let footprint =
            Footprint { plan: &plan, rows: train.len(), batch_size, has_checkpoints: false };
        crate::util::memory::check("the classifier", footprint.peak_bytes(), "lower probe.hidden")?;
        Ok(Classifier {
            preprocess: preprocess.with_mean_fill(&statistics),
            weights: plan.draw(rng),
            plan,
        })
    }

    fn teach(
        &self,
        classifier: &mut Classifier,
        data: &Dataset,
        train: &[usize],
        classes: &[usize],
        lr: f64,
        rng: &mut Rng,
    ) -> Result<()> {
        let ProbeSettings { batch_size, engine, .. } = *self.settings;
        // The paper's 20 epochs, or for a small data set as many as make 500 steps.
        let epochs =
            self.settings.epochs.get().unwrap_or(20.max(500 / train.len().div_ceil(batch_size)));
        let settings = &TrainSettings {
            lr: Auto::Is(lr),
            batch_size: Auto::Is(batch_size),
            epochs: Some(epochs),
            engine,
            ..Default::default()
        };
        let examples = Examples {
            rows: &data.rows,
            preprocess: &classifier.preprocess,
            target: Target::Classes(classes),
            objective: &Objective::default(),
        };
        let training = Training {
            plan: &classifier.plan,
            examples,
            train,
            validation: &[],
            settings,
            momentum: None,
            checkpoint: None,
            progress: self.progress,
        };
        let trained = training.fit(std::mem::take(&mut classifier.weights), rng)?;
        ensure!(trained.diverged.is_none(), "the probe diverged; lower probe.lr");
        classifier.weights = trained.weights;
        Ok(())
    }
}

impl Classifier {
    /// The same function of the rows, with the encoder in front and open to training.
    fn behind(mut self, network: &Network) -> Result<Self> {
        if let (Some(Scaling { shift, scale }), [weight, bias, ..]) =
            (self.preprocess.scaling(), &mut self.weights[..])
        {
            for (mut unit, bias) in weight.rows_mut().into_iter().zip(bias) {
                for ((weight, shift), scale) in unit.iter_mut().zip(shift).zip(scale) {
                    *weight /= *scale as f32;
                    *bias -= *weight * *shift as f32;
                }
            }
        }
        let (plan, mut weights) = network.plan().without_variances(network.weights());
        weights.splice(plan.arrays_before(plan.encoder.len()).., self.weights);
        let plan = Plan { decoder: self.plan.decoder, ..plan }.checked()?;
        Ok(Self { preprocess: network.preprocess().clone(), plan, weights })
    }

    fn predict(&self, data: &Dataset, rows: &[usize]) -> Vec<usize> {
        let (forward, objective) =
            (Forward::new(&self.plan, &self.weights, &self.preprocess), &Objective::default());
        let examples = Examples {
            rows: &data.rows,
            preprocess: &self.preprocess,
            target: Target::Input,
            objective,
        };
        let mut values = forward.buffers();
        let mut unused = values[0].clone();
        let mut classes = Vec::new();
        for block in rows.chunks(96) {
            examples.gather(block, Draw::Clean, &mut values[0], &mut unused);
            forward.encode(&mut values, &[]);
            forward.decode(&mut values);
            let logits = &values[values.len() - 1];
            let likeliest = |at| {
                (0..logits.width()).max_by(|&a, &b| logits.row(at)[a].total_cmp(&logits.row(at)[b]))
            };
            classes.extend((0..block.len()).filter_map(likeliest));
        }
        classes
    }
}
