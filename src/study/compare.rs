//! Every method at each number of codes, measured on the same held-out rows.

use crate::config::Settings;
use crate::data::{
    Dataset, Grouping, Note, RowSplit, Schema, Share, Statistics, Values, spread, thinned,
};
use crate::eval::{Probe, Space, VerdictSettings, nearest_label_hits};
use crate::fit::Fitting;
use crate::model::{Method, Model};
use crate::nn::Preprocess;
use crate::util::auto::Auto;
use crate::util::neighbors::Neighbor;
use crate::util::text::{keyword, require};
use crate::util::workers::Progress;
use anyhow::Result;
use ndarray::{aview1, s};
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// The most held-out rows, whose neighbourhoods cost their square.
const MAX_JUDGED: usize = 10_000;
const NEIGHBORS: usize = 10;

/// The `compare` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CompareSettings {
    pub methods: Vec<Method>,
    /// Where there are no test rows.
    pub holdout: Share,
    /// Of trustworthiness and continuity.
    pub neighbors: Auto<usize>,
}

impl Default for CompareSettings {
    fn default() -> Self {
        let methods =
            vec![Method::Pca, Method::Autoencoder, Method::Lda, Method::Lle, Method::Isomap];
        Self { methods, holdout: Share::Fraction(0.2), neighbors: Auto::Auto }
    }
}

/// One method at one number of codes. What does not apply is `None`.
#[derive(Clone, Default, Serialize)]
pub struct Entry {
    pub method: Method,
    pub dim: usize,
    pub error: Option<f64>,
    pub trustworthiness: Option<f64>,
    pub continuity: Option<f64>,
    /// In percent, as is the next.
    pub neighbor_accuracy: Option<f64>,
    pub probe_accuracy: Option<f64>,
    /// Of the fit.
    pub seconds: Option<f64>,
    /// Why there are no figures, or what to know about them.
    pub remark: Option<String>,
    /// Of the held-out rows, as are the next two.
    #[serde(skip)]
    pub codes: Option<Dataset<'static>>,
    #[serde(skip)]
    pub errors: Vec<f64>,
    #[serde(skip)]
    pub hits: Vec<Option<bool>>,
}

pub struct Comparison {
    /// By number of codes, and then in the settings' order of methods.
    pub entries: Vec<Entry>,
    pub held_out: Dataset<'static>,
    /// The place of each held-out row in its file.
    pub places: Vec<usize>,
    /// For each held-out row, a number that those of its group share.
    pub groups: Vec<usize>,
    pub training_rows: usize,
    pub neighbors: usize,
    pub in_data_units: bool,
    /// Why the labels cannot be used, if there are some and they cannot.
    pub unlabelled: Option<String>,
    pub notes: Vec<Note>,
    /// The cells that were not taken as they stand.
    pub warnings: Vec<String>,
}

/// What all entries are measured with.
struct Bench<'a> {
    settings: Settings,
    train: &'a Dataset<'a>,
    test: &'a Dataset<'a>,
    /// Errors and distances are in these units, whatever rows a method scaled itself by.
    preprocess: Preprocess,
    space: Space,
    nearest: Vec<Neighbor>,
    count: usize,
    /// Why the labels cannot be used, if they cannot.
    unlabelled: Option<String>,
    progress: &'a Progress,
}

impl Comparison {
    /// With no `test` rows, some of `data` are held out. Runs on the current pool of threads.
    pub fn run(
        settings: &Settings,
        data: &Dataset,
        test: Option<&Dataset>,
        dims: &[usize],
        progress: &Progress,
    ) -> Result<Self> {
        let (methods, mut dims, mut notes) = (&settings.compare.methods, dims.to_vec(), Vec::new());
        dims.sort_unstable();
        dims.dedup();
        let features = data.rows.features();
        require!(
            !dims.is_empty() && dims[0] > 0 && dims[dims.len() - 1] <= features,
            "the numbers of codes must be from 1 to the data's {features} features"
        );
        require!(
            !methods.is_empty() && !methods.iter().any(|it| it.is_of_words()),
            "compare.methods takes some of autoencoder, pca, lda, lle and isomap"
        );
        let mut fitting = Fitting::new(Settings { method: Method::Pca, ..settings.clone() }, data);
        fitting.test = test;
        let screened = fitting.screen();
        notes.extend(screened.iter().flat_map(|it| it.notes.clone()));
        let warnings = screened.as_ref().map_or(Vec::new(), |it| it.warnings.clone());
        let data = screened.as_ref().map_or(data, |it| &it.data);
        let mut fitting = Fitting { data, ..fitting };
        fitting.settle_missing(&mut notes)?;
        let own;
        let (train, places, grouping) = match test {
            Some(test) => {
                let grouping = Grouping::of_test(test, &settings.data)?;
                (data, spread(test.rows.count(), MAX_JUDGED), grouping)
            }
            None => {
                let mut grouping = Grouping::of(data, &mut settings.data.clone(), &mut notes)?;
                if data.labels.is_some() {
                    grouping = grouping.interleaved();
                }
                let RowSplit { kept, held_out } = grouping.hold_out(
                    settings.compare.holdout,
                    &data.rows.all(),
                    settings.seed.wrapping_add(3),
                    "compare.holdout",
                )?;
                require!(!held_out.is_empty(), "compare.holdout takes no rows");
                own = data.select(&kept)?;
                (&own, thinned(&held_out, MAX_JUDGED), grouping)
            }
        };
        let held_out = test.unwrap_or(data).select(&places)?;
        let count = settings
            .compare
            .neighbors
            .get()
            .unwrap_or(NEIGHBORS.min((held_out.rows.count() - 1) / 2));
        require!(
            count > 0,
            "{} held-out rows are too few to compare methods on",
            held_out.rows.count()
        );
        let statistics = Statistics::of(&train.rows, &train.rows.all());
        fitting.settle_centred_scale(&statistics, &mut notes);
        let preprocess = fitting.design(progress).preprocess(&statistics);
        let space = Space::scaled(&held_out, &preprocess)?;
        let unlabelled = train
            .classes(&train.rows.all())
            .and_then(|_| held_out.labelled(&held_out.rows.all()))
            .err()
            .map(|why| why.to_string());
        let mut settings = Settings { verdict: VerdictSettings::default(), ..settings.clone() };
        settings.data.missing = fitting.settings.data.missing;
        let bench = Bench {
            settings,
            train,
            test: &held_out,
            nearest: space.neighbors(count, progress)?,
            space,
            preprocess,
            count,
            unlabelled,
            progress,
        };
        let mut entries = Vec::new();
        for &method in methods {
            tracing::info!("fitting {}", keyword(&method));
            entries.extend(bench.entries(method, &dims)?);
        }
        entries.sort_by_key(|entry| entry.dim);
        let (training_rows, in_data_units) =
            (train.rows.count(), bench.preprocess.common_scale().is_some());
        let unlabelled = bench.unlabelled.filter(|_| data.labels.is_some());
        Ok(Self {
            entries,
            held_out,
            groups: grouping.groups_of(&places),
            places,
            unlabelled,
            training_rows,
            neighbors: count,
            in_data_units,
            notes,
            warnings,
        })
    }
}

impl Bench<'_> {
    /// A method that cannot be fitted gives its reason in place of figures.
    fn entries(&self, method: Method, dims: &[usize]) -> Result<Vec<Entry>> {
        let fit = |dim: usize| {
            let (clock, mut settings) =
                (Instant::now(), Settings { method, ..self.settings.clone() });
            settings.model.dim = Auto::Is(dim);
            if method != Method::Autoencoder {
                settings.data.validation = Auto::Is(Share::Rows(0));
            }
            let fit =
                Fitting { progress: Some(self.progress), ..Fitting::new(settings, self.train) }
                    .run()?;
            let seconds = clock.elapsed().as_secs_f64();
            anyhow::Ok((fit.model.encode(self.test)?, fit, seconds))
        };
        let (mut entries, mut fitted, mut dims) = (Vec::new(), None, dims.to_vec());
        if let (Method::Lda, Ok(classes)) = (method, self.train.classes(&self.train.rows.all())) {
            dims.iter_mut().for_each(|dim| *dim = (*dim).min(classes.names.len() - 1));
            dims.dedup();
        }
        for &dim in dims.iter().rev() {
            // The first codes of LLE and Isomap do not depend on how many more there are.
            let reused = fitted.take().filter(|it: &Result<_>| {
                it.is_ok() && matches!(method, Method::Lle | Method::Isomap)
            });
            let entry = match fitted.insert(reused.unwrap_or_else(|| fit(dim))) {
                Ok((codes, fit, seconds)) => Entry {
                    seconds: Some(*seconds),
                    remark: fit.metrics.failure().or(fit.metrics.split_graph()),
                    ..self.measure(
                        &fit.model,
                        &first_codes(&fit.codes, dim)?,
                        first_codes(codes, dim)?,
                    )?
                },
                Err(why) => Entry { remark: Some(format!("{why:#}")), ..Entry::default() },
            };
            self.progress.advance(0)?;
            entries.push(Entry { method, dim, ..entry });
        }
        Ok(entries)
    }

    fn measure(
        &self,
        model: &Model,
        train_codes: &Dataset,
        codes: Dataset<'static>,
    ) -> Result<Entry> {
        let Self { count, progress, .. } = *self;
        let (code_space, mut entry) = (Space::of(&codes)?, Entry::default());
        entry.trustworthiness =
            Some(self.space.agreement(&code_space.neighbors(count, progress)?, count, progress)?);
        entry.continuity = Some(code_space.agreement(&self.nearest, count, progress)?);
        if let Ok(codec) = model.codec() {
            let scale = |preprocess: &Preprocess, at: usize| {
                preprocess.scaling().map_or(1.0, |it| it.scale[at])
            };
            let weight = |at| {
                (scale(codec.network.preprocess(), at) / scale(&self.preprocess, at)).powi(2)
                    * self.preprocess.error_factor()
            };
            let weights: Vec<_> = (0..self.test.rows.features()).map(weight).collect();
            entry.errors =
                codec.network.measure(self.test, &self.test.rows.all(), 1, |pass, error| {
                    let cells = pass
                        .target
                        .iter()
                        .zip(pass.output)
                        .zip(&weights)
                        .filter(|((target, _), _)| !target.is_nan());
                    error[0] = cells
                        .map(|((target, output), weight)| {
                            f64::from(target - output).powi(2) * weight
                        })
                        .sum();
                })?;
            entry.error = aview1(&entry.errors).mean();
        }
        if self.unlabelled.is_none() {
            entry.hits = nearest_label_hits(train_codes, &codes, progress)?;
            entry.neighbor_accuracy = Some(
                100.0 * entry.hits.iter().flatten().filter(|&&hit| hit).count() as f64
                    / entry.hits.iter().flatten().count() as f64,
            );
            // The methods' codes differ in size by orders of magnitude.
            let mut settings = self.settings.probe.clone().unwrap_or_default();
            settings.standardize.settle(|| true);
            let probe = Probe {
                data: train_codes,
                test: Some(&codes),
                unused: Share::Rows(0),
                splitting: &self.settings.data,
                settings: &settings,
                seed: self.settings.seed,
                progress,
            };
            entry.probe_accuracy = Some(probe.accuracy(None)?.percent);
        }
        Ok(Entry { codes: Some(codes), ..entry })
    }
}

fn first_codes(codes: &Dataset, dim: usize) -> Result<Dataset<'static>> {
    let values = codes.to_array::<f32>().slice(s![.., ..dim]).iter().copied().collect();
    codes.derive(Values::F32(values), Schema::of_codes(dim))
}
