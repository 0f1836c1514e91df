//! The first stage of a fit: it divides the rows, and resolves each setting from the training rows.

use super::inputs::FitInputs;
use super::preprocessing::Preprocessor;
use crate::config::resolve::{Layers, PcaFit, PreprocessSpec, Resolver, SplitSpec};
use crate::data::{Grouping, RowSplit, Share, Statistics};
use crate::model::Method;
use crate::nn::objective::ObjectiveSpec;
use crate::nn::{Init, Plan};
use crate::train::{self, MemoryFootprint, TrainSpec};
use crate::util::memory;
use anyhow::{Result, ensure};

/// A trained network keeps its weights, a copy that is laid out for encoding, and two moments.
const COPIES_WHEN_TRAINED: usize = 4;

/// The rows of one fit, by what they are for.
#[derive(Default)]
pub struct Split {
    pub train: Vec<usize>,
    /// Rows that choose the epoch.
    pub validation: Vec<usize>,
    /// Rows that neither train the network nor choose its epoch.
    pub holdout: Vec<usize>,
}

/// The resolved settings of a fit of an autoencoder or of PCA. No `auto` is left in them.
pub struct FitSpec {
    pub seed: u64,
    pub dim: usize,
    pub preprocessing: PreprocessSpec,
    /// `None` for the method `pca`.
    pub autoencoder: Option<AutoencoderSpec>,
    /// Whether PCA is kept unless the network wins.
    pub fallback: bool,
    /// Whether a PCA that is kept is fitted again on all rows.
    pub refit: bool,
}

/// Which network is trained, what for, and how.
pub struct AutoencoderSpec {
    pub layers: Layers,
    pub objective: ObjectiveSpec,
    pub train: TrainSpec,
}

/// All that is decided before any network is trained.
pub struct Setup {
    pub spec: FitSpec,
    pub grouping: Grouping,
    /// The split of the model that is saved.
    pub split: Split,
    /// The PCA of that split's training rows, which some settings were chosen from.
    pub pca_fit: PcaFit,
    /// The splits that cross-validate the verdict, if any do.
    pub folds: Vec<Split>,
}

impl Setup {
    pub fn resolve(inputs: FitInputs, resolver: &mut Resolver) -> Result<Self> {
        let seed = resolver.record().seed;
        let missing = resolver.missing(inputs.test)?;
        let grouping = resolver.grouping()?;
        let splits = resolver.splits(&grouping);
        let split = main_split(inputs, &grouping, &splits, seed)?;

        let statistics = Statistics::of(&inputs.data.rows, &split.train);
        resolver.follow_listed_output()?;
        let loss = (splits.method == Method::Autoencoder).then(|| resolver.loss(&statistics));
        let scale = resolver.scale(&statistics);
        let preprocessing = PreprocessSpec { scale, missing };
        let preprocessor = Preprocessor::new(inputs, preprocessing);
        let mut dim =
            resolver.dim(|most| preprocessor.rough_pca(&split.train, &statistics, most))?;
        let layers =
            loss.map(|_| resolver.layers(dim, scale, &statistics, splits.size)).transpose()?;
        let pca_fit = preprocessor.fit_pca(&split.train, statistics, dim)?;

        let mut autoencoder = None;
        if let Some((loss, layers)) = loss.zip(layers) {
            let objective =
                resolver.objective(loss, &layers.plan, scale, &pca_fit, &split.train)?;
            let starts_at_pca = layers.init == Init::Pca && objective.is_plain();
            let initial_pca = starts_at_pca.then_some(&pca_fit.pca);
            let train = resolver.training(&layers.plan, splits.size, initial_pca);
            train::check_engine(&train, &layers.plan, &objective)?;
            check_memory(inputs, &layers.plan, &train, splits.folds.len())?;
            autoencoder = Some(AutoencoderSpec { layers, objective, train });
        } else {
            // PCA may have fewer axes than were asked for. It trains nothing, but `config.yaml`
            // records the `train` section of every fit.
            dim = pca_fit.pca.variances.len();
            resolver.training(&Plan::linear(inputs.data.rows.features(), dim)?, splits.size, None);
        }

        let SplitSpec { validation, folds, fallback, refit, .. } = splits;
        let fold_split = |fold| fold_split(fold, &grouping, validation, seed);
        let folds = folds.into_iter().map(fold_split).collect::<Result<_>>()?;
        let spec = FitSpec { seed, dim, preprocessing, autoencoder, fallback, refit };
        Ok(Self { spec, grouping, split, pca_fit, folds })
    }
}

/// Takes out the validation rows, and then the holdout.
fn main_split(
    inputs: FitInputs,
    grouping: &Grouping,
    splits: &SplitSpec,
    seed: u64,
) -> Result<Split> {
    let all = inputs.data.rows.all();
    let RowSplit { kept, held_out: validation } =
        grouping.hold_out(splits.validation, &all, seed, "data.validation")?;
    let RowSplit { kept: train, held_out: holdout } =
        grouping.hold_out(splits.holdout, &kept, seed.wrapping_add(2), "verdict.holdout")?;
    Ok(Split { train, validation, holdout })
}

/// The fold is the holdout, and the `validation` rows come out of the others.
fn fold_split(fold: RowSplit, grouping: &Grouping, validation: Share, seed: u64) -> Result<Split> {
    ensure!(
        !fold.kept.is_empty(),
        "a fold, with the rows that overlap it or lie next to it, leaves none to train on; set verdict.folds=0"
    );
    let RowSplit { kept: train, held_out: validation } =
        grouping.hold_out(validation, &fold.kept, seed, "data.validation")?;
    Ok(Split { train, validation, holdout: fold.held_out })
}

/// Checks that the fit's own network and those of its `folds` fit in the memory together.
fn check_memory(inputs: FitInputs, plan: &Plan, train: &TrainSpec, folds: usize) -> Result<()> {
    let footprint = MemoryFootprint {
        plan,
        rows: inputs.data.rows.count(),
        batch_size: train.batch_size,
        has_checkpoints: inputs.checkpoints.is_some(),
    };
    let networks = 1 + folds;
    let at_once = networks.min(rayon::current_num_threads());
    let trained_bytes = (networks - at_once) * COPIES_WHEN_TRAINED * footprint.weight_bytes();
    let mut job = format!("training {} parameters", plan.parameter_count());
    let mut advice = "lower model.hidden or train.batch_size".to_owned();
    if folds > 0 {
        job += &format!(" with {folds} folds of cross-validation");
        advice += ", or set verdict.folds=0";
    }
    memory::check(&job, at_once * footprint.peak_bytes() + trained_bytes, &advice)
}
