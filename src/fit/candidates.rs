//! The second stage of a fit: it fits PCA and trains the network, on each split of the rows.

use super::inputs::FitInputs;
use super::preprocessing::Preprocessor;
use super::setup::{AutoencoderSpec, FitSpec, Split};
use crate::config::resolve::PcaFit;
use crate::data::{Dataset, Grouping, Statistics, thinned};
use crate::eval::RowErrors;
use crate::methods::find_companions;
use crate::methods::{Pca, start};
use crate::nn::objective::Objective;
use crate::nn::{Network, Preprocess};
use crate::train::{Examples, Target, Trained, Training};
use crate::util::rng::Rng;
use crate::util::workers::Progress;
use anyhow::Result;
use rayon::prelude::*;

/// After Ctrl-C, only this many training rows are measured, so that stopping is quick.
const MAX_ROWS_WHEN_STOPPED: usize = 1000;

/// The models that were fitted on the training rows of one split, one of which the fit will keep.
pub struct Candidates {
    pub split: Split,
    /// The statistics of the training rows.
    pub statistics: Statistics,
    pub pca: Pca,
    /// `pca`, as a network of one layer each way.
    pub pca_network: Network,
    /// The same with the autoencoder's clamp, if that has one.
    pub clamped_pca_network: Option<Network>,
    pub autoencoder: Option<TrainedAutoencoder>,
}

/// The network of one split, with its objective and the record of its training.
pub struct TrainedAutoencoder {
    pub network: Network,
    pub objective: Objective,
    /// The record of its training. The weights have moved from here into `network`.
    pub run: Trained,
}

/// Which of the [`Candidates`] a fit keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum KeptCandidate {
    Autoencoder,
    Pca,
    ClampedPca,
}

impl Candidates {
    pub fn network(&self, choice: KeptCandidate) -> &Network {
        let chosen = match choice {
            KeptCandidate::Autoencoder => self.autoencoder.as_ref().map(|trained| &trained.network),
            KeptCandidate::ClampedPca => self.clamped_pca_network.as_ref(),
            KeptCandidate::Pca => None,
        };
        chosen.unwrap_or(&self.pca_network)
    }

    /// Each candidate's error on each of `rows`.
    pub fn errors(&self, data: &Dataset, rows: &[usize], grouping: &Grouping) -> Result<RowErrors> {
        let errors_of = |network: Option<&Network>| {
            network.map_or(Ok(Vec::new()), |network| network.errors(data, rows))
        };
        // PCA's rows are centred, so guessing the column means is guessing zero.
        let factor = self.pca_network.preprocess().error_factor();
        let column_means =
            self.pca_network.measure(data, rows, 1, |pass, out| out[0] = pass.size() * factor)?;
        Ok(RowErrors {
            autoencoder: errors_of(self.autoencoder.as_ref().map(|trained| &trained.network))?,
            pca: errors_of(Some(&self.pca_network))?,
            clamped_pca: errors_of(self.clamped_pca_network.as_ref())?,
            column_means,
            groups: grouping.groups_of(rows),
        })
    }

    /// The training rows, or after Ctrl-C a sample of them.
    pub fn measured_rows(&self, progress: &Progress) -> Vec<usize> {
        let most = if progress.is_stopped() { MAX_ROWS_WHEN_STOPPED } else { usize::MAX };
        thinned(&self.split.train, most)
    }
}

/// Fits [`Candidates`] to any split of the rows, always by the same resolved settings.
pub struct CandidateFitter<'a> {
    pub inputs: FitInputs<'a>,
    pub spec: &'a FitSpec,
}

impl CandidateFitter<'_> {
    /// Fits the main `split` and the `folds` side by side. After Ctrl-C, no further fold is begun.
    pub fn fit_with_folds(
        &self,
        split: Split,
        pca_fit: PcaFit,
        folds: Vec<Split>,
    ) -> Result<(Candidates, Vec<Candidates>)> {
        let fit_fold = |(index, split): (usize, Split)| {
            let pca_fit = self.fit_pca(&split)?;
            self.fit_split(split, pca_fit, index + 1)
        };
        let folds = folds.into_par_iter().enumerate().with_max_len(1);
        let folds = folds.filter(|_| !self.inputs.progress.is_stopped()).map(fit_fold);
        let (main, folds) =
            rayon::join(|| self.fit_split(split, pca_fit, 0), || folds.collect::<Result<_>>());
        Ok((main?, folds?))
    }

    /// PCA on all the rows, if PCA is the `choice` and the settings ask for that.
    pub fn refit_pca(
        &self,
        choice: KeptCandidate,
        main: &Candidates,
    ) -> Result<Option<Candidates>> {
        let rows = &self.inputs.data.rows;
        let has_all_rows = main.split.train.len() == rows.count();
        if choice == KeptCandidate::Autoencoder || !self.spec.refit || has_all_rows {
            return Ok(None);
        }
        let split = Split { train: rows.all(), ..Split::default() };
        let PcaFit { statistics, pca, .. } = self.fit_pca(&split)?;
        self.pca_candidates(split, statistics, pca).map(Some)
    }

    fn fit_pca(&self, split: &Split) -> Result<PcaFit> {
        let statistics = Statistics::of(&self.inputs.data.rows, &split.train);
        let preprocessor = Preprocessor::new(self.inputs, self.spec.preprocessing);
        preprocessor.fit_pca(&split.train, statistics, self.spec.dim)
    }

    /// `number` is 0 for the main split and counts the folds from 1. It names the checkpoint.
    fn fit_split(&self, split: Split, pca_fit: PcaFit, number: usize) -> Result<Candidates> {
        let PcaFit { statistics, preprocess, pca } = pca_fit;
        let mut candidates = self.pca_candidates(split, statistics, pca)?;
        if let Some(spec) = &self.spec.autoencoder {
            candidates.autoencoder = Some(self.train(spec, &candidates, preprocess, number)?);
        }
        Ok(candidates)
    }

    fn pca_candidates(&self, split: Split, statistics: Statistics, pca: Pca) -> Result<Candidates> {
        let pca_network = pca.network()?;
        let bounds = self.spec.autoencoder.as_ref().and_then(|spec| spec.layers.bounds.as_ref());
        let clamp = bounds.map(|bounds| bounds.scaled(pca_network.preprocess().scaling()));
        let clamped_pca_network = clamp.map(|clamp| pca_network.clone().with_clamp(Some(clamp)));
        Ok(Candidates {
            split,
            statistics,
            pca,
            pca_network,
            clamped_pca_network,
            autoencoder: None,
        })
    }

    fn train(
        &self,
        spec: &AutoencoderSpec,
        candidates: &Candidates,
        mut preprocess: Preprocess,
        number: usize,
    ) -> Result<TrainedAutoencoder> {
        let FitInputs { data, start, progress, checkpoints, .. } = self.inputs;
        let Candidates { split, statistics, pca, .. } = candidates;
        let seed = self.spec.seed;
        let plan = &spec.layers.plan;
        if start.is_none() {
            let bounds = spec.layers.bounds.as_ref();
            preprocess.clamp = bounds.map(|bounds| bounds.scaled(preprocess.scaling()));
        }
        let mut objective =
            Objective::new(&spec.objective, &preprocess, statistics, plan.layout, seed);
        let sets = [&split.train[..], &split.validation];
        objective.companions =
            find_companions(&spec.objective, &data.rows, &preprocess, sets, progress)?;
        let training = Training {
            plan,
            examples: Examples {
                rows: &data.rows,
                preprocess: &preprocess,
                target: Target::Input,
                objective: &objective,
            },
            train: &split.train,
            validation: &split.validation,
            settings: &spec.train,
            optimizer_state: None,
            checkpoint: checkpoints.map(|checkpoints| checkpoints.slot(number)),
            progress,
        };
        // Random weights are drawn whatever replaces them, so that the batches are those of PyTorch.
        let mut rng = Rng::new(seed);
        let mut weights = plan.draw(&mut rng);
        match start {
            Some(start) => weights.clone_from(start.network.weights()),
            None => start::apply(spec.layers.init, &training, pca, seed, &mut weights)?,
        }
        let mut run = training.fit(weights, &mut rng)?;
        // With validation rows the best epoch is kept, and the optimiser's state is the last one's.
        if !split.validation.is_empty() {
            run.optimizer_state = None;
        }
        let network = Network::new(preprocess, plan.clone(), std::mem::take(&mut run.weights))?;
        Ok(TrainedAutoencoder { network, objective, run })
    }
}
