//! One PCA and one network, fitted on the same rows. A cross-validated fit makes several.

use crate::config::Settings;
use crate::data::{Dataset, Grouping, Missing, RowSplit, Scale, Share, Statistics};
use crate::eval::HeldOut;
use crate::methods::start;
use crate::methods::{Pca, TrainingRows};
use crate::model::Method;
use crate::nn::objective::Objective;
use crate::nn::{Bounds, Init, Network, Plan, Preprocess, Scaling};
use crate::train::{Examples, Slot, Target, Trained, Training};
use crate::util::rng::Rng;
use crate::util::workers::Progress;
use anyhow::{Result, ensure};

#[derive(Clone, Default)]
pub struct Split {
    pub train: Vec<usize>,
    /// Chooses the epoch.
    pub validation: Vec<usize>,
    /// Is only judged.
    pub holdout: Vec<usize>,
}

impl Split {
    /// Takes the validation rows out of `rows`.
    pub fn new(
        grouping: &Grouping,
        rows: &[usize],
        holdout: Vec<usize>,
        settings: &Settings,
    ) -> Result<Self> {
        ensure!(
            !rows.is_empty(),
            "a fold, with the rows that overlap it or lie next to it, leaves none to train on; set verdict.folds=0"
        );
        let share = settings.data.validation.get().unwrap_or(Share::Rows(0));
        let RowSplit { kept, held_out } =
            grouping.hold_out(share, rows, settings.seed, "data.validation")?;
        Ok(Self { train: kept, validation: held_out, holdout })
    }
}

/// The preprocessing and the principal axes of some rows.
pub struct Basis {
    pub preprocess: Preprocess,
    pub pca: Pca,
    pub statistics: Statistics,
}

/// What all trials of a fit have in common.
#[derive(Clone, Copy)]
pub struct Design<'a> {
    pub data: &'a Dataset<'a>,
    pub settings: &'a Settings,
    /// A model to go on training, with its preprocessing.
    pub start: Option<&'a Network>,
    pub progress: &'a Progress,
    pub checkpoint: Option<Slot<'a>>,
}

impl Design<'_> {
    /// Scales as the rows with these `statistics` suggest, and fills gaps by the mean for now.
    pub fn preprocess(&self, statistics: &Statistics) -> Preprocess {
        let preprocess = self
            .start
            .map(|start| start.preprocess().clone().without_passed_bounds(statistics))
            .unwrap_or_else(|| {
                let mut schema = self.data.schema.clone();
                schema.ranges =
                    schema.unit_spans().into_iter().map(|span| statistics.extent(span)).collect();
                let scaling = Scaling::fit(
                    self.settings.data.scale.get().unwrap_or(Scale::None),
                    statistics,
                    &schema,
                );
                Preprocess::new(schema, scaling)
            });
        let has_gaps = self.settings.data.missing.get() == Some(Missing::Fill)
            || !self.data.rows.mask().is_empty();
        if has_gaps && preprocess.fill.is_none() {
            preprocess.with_mean_fill(statistics)
        } else {
            preprocess
        }
    }

    /// For a method that has no PCA of its own: fills any gaps along a few principal axes. The
    /// `statistics` are those of all the rows.
    pub fn filling_preprocess(&self, statistics: &Statistics) -> Result<Preprocess> {
        let rows = &self.data.rows;
        if !statistics.has_gaps(rows.count()) {
            return Ok(self.preprocess(statistics));
        }
        Ok(self
            .basis(&rows.all(), statistics.clone(), rows.features().div_ceil(2).min(20))?
            .preprocess)
    }

    pub fn basis(&self, train: &[usize], statistics: Statistics, dim: usize) -> Result<Basis> {
        let mut preprocess = self.preprocess(&statistics);
        let pca = TrainingRows {
            rows: &self.data.rows,
            which: train,
            statistics: &statistics,
            preprocess: &preprocess,
            progress: self.progress,
        }
        .pca(dim)?;
        // The network fills gaps as PCA does, so that the two are compared on the same inputs.
        if let Some(fill) = preprocess.fill.as_mut().filter(|fill| fill.axes.is_empty()) {
            *fill = pca.fill(&pca.mean);
        }
        Ok(Basis { preprocess, pca, statistics })
    }

    /// Fits PCA and, for the method `autoencoder`, trains `plan`.
    pub fn trial(
        &self,
        split: Split,
        basis: Basis,
        plan: &Plan,
        bounds: Option<&Bounds>,
    ) -> Result<Trial> {
        let Basis { mut preprocess, pca, statistics } = basis;
        let plain = pca.network()?;
        let clamped = bounds.map(|bounds| {
            plain.clone().with_clamp(Some(bounds.scaled(plain.preprocess().scaling())))
        });
        let mut trial =
            Trial { split, statistics, pca: plain, clamped_pca: clamped, network: None, axes: pca };
        if self.settings.method == Method::Pca {
            return Ok(trial);
        }
        if self.start.is_none() {
            preprocess.clamp = bounds.map(|bounds| bounds.scaled(preprocess.scaling()));
        }
        // The layers are drawn whatever replaces them, as in PyTorch, where they are built first.
        let mut rng = Rng::new(self.settings.seed);
        let mut weights = plan.draw(&mut rng);
        let objective = Objective::new(
            &self.settings.objective,
            &preprocess,
            &trial.statistics,
            plan.layout,
            self.settings.seed,
        );
        let examples = Examples {
            rows: &self.data.rows,
            preprocess: &preprocess,
            target: Target::Input,
            objective: &objective,
        };
        let Split { train, validation, .. } = &trial.split;
        let training = Training {
            plan,
            examples,
            train,
            validation,
            settings: &self.settings.train,
            momentum: None,
            checkpoint: self.checkpoint,
            progress: self.progress,
        };
        match self.start {
            Some(start) => weights.clone_from(start.weights()),
            None => start::apply(
                self.settings.model.init.get().unwrap_or(Init::Pytorch),
                &training,
                &trial.axes,
                self.settings.seed,
                &mut weights,
            )?,
        }
        let mut run = training.fit(weights, &mut rng)?;
        run.momentum.take_if(|_| !validation.is_empty());
        let network = Network::new(preprocess, plan.clone(), std::mem::take(&mut run.weights))?;
        trial.network = Some(Learnt { network, objective, run });
        Ok(trial)
    }
}

pub struct Trial {
    pub split: Split,
    /// Of its training rows.
    pub statistics: Statistics,
    pub axes: Pca,
    pub pca: Network,
    pub clamped_pca: Option<Network>,
    pub network: Option<Learnt>,
}

pub struct Learnt {
    pub network: Network,
    pub objective: Objective,
    /// Less the weights.
    pub run: Trained,
}

/// Which of a trial's models a fit keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Network,
    Pca,
    ClampedPca,
}

impl Trial {
    pub fn model(&self, choice: Choice) -> &Network {
        let chosen = match choice {
            Choice::Network => self.network.as_ref().map(|it| &it.network),
            Choice::ClampedPca => self.clamped_pca.as_ref(),
            Choice::Pca => None,
        };
        chosen.unwrap_or(&self.pca)
    }

    pub fn errors(&self, data: &Dataset, rows: &[usize], grouping: &Grouping) -> Result<HeldOut> {
        let of = |network: Option<&Network>| {
            network.map_or(Ok(Vec::new()), |network| network.errors(data, rows))
        };
        // PCA's rows are centred, so the column means are zero.
        let factor = self.pca.preprocess().error_factor();
        Ok(HeldOut {
            groups: grouping.groups_of(rows),
            autoencoder: of(self.network.as_ref().map(|it| &it.network))?,
            pca: of(Some(&self.pca))?,
            clamped_pca: of(self.clamped_pca.as_ref())?,
            column_means: self
                .pca
                .measure(data, rows, 1, |pass, out| out[0] = pass.size() * factor)?,
        })
    }
}
