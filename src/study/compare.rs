//! Every method at each number of codes, measured on the same held-out rows.

use crate::config::resolve::{PreprocessSpec, Screening};
use crate::config::{Settings, VerdictSettings};
use crate::data::{
    Dataset, Grouping, Note, RowSplit, Schema, Share, Statistics, Values, spread, thinned,
};
use crate::eval::{NeighborSpace, Probe, nearest_label_hits};
use crate::fit::{Fit, Fitting, Preprocessor};
use crate::model::Method;
use crate::nn::{Network, Preprocess};
use crate::util::auto::Auto;
use crate::util::neighbors::Neighbor;
use crate::util::text::{keyword, require};
use crate::util::wording::FrontEnd;
use crate::util::workers::Progress;
use anyhow::Result;
use ndarray::{aview1, s};
use serde::Serialize;
use std::borrow::Cow;

/// The most held-out rows. Their neighbourhoods cost the square of their number.
const MAX_HELD_OUT: usize = 10_000;
const NEIGHBORS: usize = 10;

/// The figures of one method at one number of codes, which are a row of `comparison.csv`. What does
/// not apply to the method is `None`.
#[derive(Clone, Default, Serialize)]
pub struct MethodScores {
    pub method: Method,
    pub dim: usize,
    pub error: Option<f64>,
    pub trustworthiness: Option<f64>,
    pub continuity: Option<f64>,
    /// The percentage of held-out rows whose nearest training row has their label.
    pub neighbor_accuracy: Option<f64>,
    /// The percentage of held-out rows that a classifier on the codes gets right.
    pub probe_accuracy: Option<f64>,
    /// How long the fit took.
    pub seconds: Option<f64>,
    /// Why there are no figures, or what to know about them.
    pub remark: Option<String>,
    /// The codes of the held-out rows. A method that could not be fitted has none.
    #[serde(skip)]
    pub codes: Option<Dataset<'static>>,
    /// The error of each held-out row.
    #[serde(skip)]
    pub errors: Vec<f64>,
    /// For each held-out row, 1 if it counts towards `neighbor_accuracy`, and otherwise 0.
    #[serde(skip)]
    pub hits: Vec<f64>,
}

/// The result of the command `compare`.
pub struct Comparison {
    /// They are sorted by the number of codes, and then in the settings' order of methods.
    pub scores: Vec<MethodScores>,
    pub held_out: Dataset<'static>,
    /// The position of each held-out row in its file.
    pub positions: Vec<usize>,
    /// For each held-out row, a number that those of its group share.
    pub groups: Vec<usize>,
    pub training_rows: usize,
    /// The neighbours that trustworthiness and continuity count.
    pub neighbors: usize,
    pub in_data_units: bool,
    /// Why the labels cannot be used, if there are some and they cannot.
    pub label_problem: Option<String>,
    pub notes: Vec<Note>,
    /// They say which cells were not taken as they stand.
    pub warnings: Vec<String>,
}

impl Comparison {
    /// With no `test` rows, some of `data` are held out. It runs on the current pool of threads.
    pub fn run(
        settings: &Settings,
        data: &Dataset,
        test: Option<&Dataset>,
        dims: &[usize],
        progress: &Progress,
    ) -> Result<Self> {
        let dims = checked_dims(dims, data.rows.features())?;
        let methods = &settings.compare.methods;
        require!(
            !methods.is_empty() && !methods.iter().any(|method| method.is_of_words()),
            "compare.methods takes some of autoencoder, pca, lda, lle and isomap"
        );
        let screening =
            Screening::new(Settings { method: Method::Pca, ..settings.clone() }, data, None);
        let data = screening.data();
        let mut resolver = screening.resolver()?;
        let missing = resolver.missing(test)?;
        let TrainTestSplit { train, positions, grouping } =
            TrainTestSplit::new(settings, data, test, &mut resolver.notes)?;
        let held_out = test.unwrap_or(data).select(&positions)?;
        let most_neighbors = (positions.len() - 1) / 2;
        let neighbors = settings.compare.neighbors.get().unwrap_or(NEIGHBORS.min(most_neighbors));
        require!(
            neighbors > 0,
            "{} held-out rows are too few to compare methods on",
            positions.len()
        );

        let statistics = Statistics::of(&train.rows, &train.rows.all());
        let spec = PreprocessSpec { scale: resolver.centred_scale(&statistics), missing };
        let preprocess =
            Preprocessor { data, spec, inherited: None, progress }.filling_by_means(&statistics);
        let space = NeighborSpace::scaled(&held_out, &preprocess)?;
        let label_problem = label_problem(&train, &held_out);
        let mut fit_settings = Settings { verdict: VerdictSettings::default(), ..settings.clone() };
        fit_settings.data.missing = Auto::Is(missing);
        let scorer = Scorer {
            settings: &fit_settings,
            train: &train,
            held_out: &held_out,
            preprocess: &preprocess,
            nearest_rows: space.neighbors(neighbors, progress)?,
            space,
            neighbors,
            has_labels: label_problem.is_none(),
            progress,
        };
        let mut scores = Vec::new();
        for &method in methods {
            tracing::info!("fitting {}", keyword(&method));
            scores.extend(scorer.score_method(method, &dims)?);
        }
        scores.sort_by_key(|scores| scores.dim);
        Ok(Self {
            scores,
            held_out,
            groups: grouping.groups_of(&positions),
            positions,
            training_rows: train.rows.count(),
            neighbors,
            in_data_units: preprocess.common_scale().is_some(),
            label_problem: label_problem.filter(|_| data.labels.is_some()),
            notes: resolver.notes,
            warnings: screening.warnings(),
        })
    }

    /// The scores of the methods that could be fitted.
    pub fn fitted(&self) -> impl Iterator<Item = &MethodScores> {
        self.scores.iter().filter(|scores| scores.codes.is_some())
    }
}

/// Sorts `dims`, and drops repeats.
fn checked_dims(dims: &[usize], features: usize) -> Result<Vec<usize>> {
    require!(
        !dims.is_empty() && dims.iter().all(|dim| (1..=features).contains(dim)),
        "the numbers of codes must be from 1 to the data's {features} features"
    );
    let mut dims = dims.to_vec();
    dims.sort_unstable();
    dims.dedup();
    Ok(dims)
}

/// Why no accuracy can be measured, if none can.
fn label_problem(train: &Dataset, held_out: &Dataset) -> Option<String> {
    let labels =
        train.classes(&train.rows.all()).and_then(|_| held_out.labelled(&held_out.rows.all()));
    labels.err().map(|why| FrontEnd::Command.word_error(&why))
}

struct TrainTestSplit<'a> {
    train: Cow<'a, Dataset<'a>>,
    /// The held-out rows, among the test rows or else among the data.
    positions: Vec<usize>,
    /// The groups of whichever of the two the held-out rows come from.
    grouping: Grouping,
}

impl<'a> TrainTestSplit<'a> {
    fn new(
        settings: &Settings,
        data: &'a Dataset<'a>,
        test: Option<&Dataset>,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        if let Some(test) = test {
            let grouping = Grouping::of_test(test, &settings.data)?;
            let positions = spread(test.rows.count(), MAX_HELD_OUT);
            return Ok(Self { train: Cow::Borrowed(data), positions, grouping });
        }
        let mut grouping = Grouping::of(data, &mut settings.data.clone(), notes)?;
        if data.labels.is_some() {
            grouping = grouping.interleaved();
        }
        let seed = settings.seed.wrapping_add(3);
        let RowSplit { kept, held_out } = grouping.hold_out(
            settings.compare.holdout,
            &data.rows.all(),
            seed,
            "compare.holdout",
        )?;
        require!(!held_out.is_empty(), "compare.holdout takes no rows");
        let positions = thinned(&held_out, MAX_HELD_OUT);
        Ok(Self { train: Cow::Owned(data.select(&kept)?), positions, grouping })
    }
}

/// Fits each method on the same rows, and measures it on the same others.
struct Scorer<'a> {
    settings: &'a Settings,
    train: &'a Dataset<'a>,
    held_out: &'a Dataset<'a>,
    /// Errors and distances are in these units, whatever rows a method scaled itself by.
    preprocess: &'a Preprocess,
    /// The held-out rows, in those units.
    space: NeighborSpace,
    /// The `neighbors` nearest others of each held-out row.
    nearest_rows: Vec<Neighbor>,
    neighbors: usize,
    has_labels: bool,
    progress: &'a Progress,
}

impl Scorer<'_> {
    /// A method that cannot be fitted gives its reason in place of figures.
    fn score_method(&self, method: Method, dims: &[usize]) -> Result<Vec<MethodScores>> {
        let mut dims = dims.to_vec();
        if let (Method::Lda, Ok(classes)) = (method, self.train.classes(&self.train.rows.all())) {
            dims.iter_mut().for_each(|dim| *dim = (*dim).min(classes.names.len() - 1));
            dims.dedup();
        }
        // The first codes of LLE and Isomap do not depend on how many more there are.
        let is_nested = matches!(method, Method::Lle | Method::Isomap);
        let mut larger_fit = None;
        let mut all_scores = Vec::new();
        for &dim in dims.iter().rev() {
            let scores = match larger_fit.take().map_or_else(|| self.fit(method, dim), Ok) {
                Ok((fit, held_out_codes)) => {
                    let scores = self.measure(&fit, &held_out_codes, dim)?;
                    larger_fit = is_nested.then_some((fit, held_out_codes));
                    scores
                }
                Err(why) => {
                    let remark = Some(FrontEnd::Command.word_error(&why));
                    MethodScores { remark, ..MethodScores::default() }
                }
            };
            // A fit that failed because the job was cancelled ends the comparison too.
            self.progress.advance(0)?;
            all_scores.push(MethodScores { method, dim, ..scores });
        }
        Ok(all_scores)
    }

    /// Also gives the codes of the held-out rows.
    fn fit(&self, method: Method, dim: usize) -> Result<(Fit, Dataset<'static>)> {
        let mut settings = Settings { method, ..self.settings.clone() };
        settings.model.dim = Auto::Is(dim);
        if method != Method::Autoencoder {
            settings.data.validation = Auto::Is(Share::Rows(0));
        }
        let fitting =
            Fitting { progress: Some(self.progress), ..Fitting::new(settings, self.train) };
        let fit = fitting.run()?;
        let codes = fit.model.encode(self.held_out)?;
        Ok((fit, codes))
    }

    /// Measures the first `dim` codes of `fit`.
    fn measure(&self, fit: &Fit, held_out_codes: &Dataset, dim: usize) -> Result<MethodScores> {
        let Self { neighbors, progress, .. } = *self;
        let codes = first_codes(held_out_codes, dim)?;
        let code_space = NeighborSpace::of(&codes)?;
        let nearest_codes = code_space.neighbors(neighbors, progress)?;
        let mut scores = MethodScores {
            trustworthiness: Some(self.space.agreement(&nearest_codes, neighbors, progress)?),
            continuity: Some(code_space.agreement(&self.nearest_rows, neighbors, progress)?),
            seconds: Some(fit.metrics.seconds),
            remark: fit.metrics.failure().or(fit.metrics.split_graph()),
            ..MethodScores::default()
        };
        if let Ok(model) = fit.model.encoder_decoder() {
            scores.errors = self.errors(&model.network)?;
            scores.error = aview1(&scores.errors).mean();
        }
        if self.has_labels {
            let train_codes = first_codes(&fit.codes, dim)?;
            let hits = nearest_label_hits(&train_codes, &codes, progress)?;
            let labelled = hits.iter().flatten().count();
            scores.hits = hits.iter().map(|&hit| f64::from(hit == Some(true))).collect();
            scores.neighbor_accuracy =
                Some(100.0 * scores.hits.iter().sum::<f64>() / labelled as f64);
            scores.probe_accuracy = Some(self.probe_accuracy(&train_codes, &codes)?);
        }
        Ok(MethodScores { codes: Some(codes), ..scores })
    }

    /// The error of each held-out row, in the units that all methods share.
    fn errors(&self, network: &Network) -> Result<Vec<f64>> {
        let scale = |preprocess: &Preprocess, feature: usize| {
            preprocess.scaling().map_or(1.0, |scaling| scaling.scale[feature])
        };
        let weight = |feature: usize| {
            let ratio = scale(network.preprocess(), feature) / scale(self.preprocess, feature);
            ratio.powi(2) * self.preprocess.error_factor()
        };
        let weights: Vec<_> = (0..self.held_out.rows.features()).map(weight).collect();
        network.measure(self.held_out, &self.held_out.rows.all(), 1, |pass, error| {
            error[0] = 0.0;
            for ((target, output), weight) in pass.target.iter().zip(pass.output).zip(&weights) {
                if !target.is_nan() {
                    error[0] += f64::from(target - output).powi(2) * weight;
                }
            }
        })
    }

    fn probe_accuracy(&self, train_codes: &Dataset, held_out_codes: &Dataset) -> Result<f64> {
        let mut settings = self.settings.probe.clone().unwrap_or_default();
        // The methods' codes differ in size by orders of magnitude.
        settings.standardize.settle(|| true);
        let probe = Probe {
            data: train_codes,
            test: Some(held_out_codes),
            unused: Share::Rows(0),
            data_settings: &self.settings.data,
            settings: &settings,
            seed: self.settings.seed,
            progress: self.progress,
        };
        Ok(probe.accuracy(None)?.percent)
    }
}

fn first_codes(codes: &Dataset, dim: usize) -> Result<Dataset<'static>> {
    let values = codes.to_array::<f32>().slice(s![.., ..dim]).iter().copied().collect();
    codes.derive(Values::F32(values), Schema::of_codes(dim))
}
