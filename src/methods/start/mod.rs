//! Initial weights other than PyTorch's.

mod exact;
mod layerwise;
mod stages;

use crate::methods::Pca;
use crate::nn::{Init, Plan, Weights};
use crate::train::Training;
use anyhow::{Result, ensure};
use stages::stages;

/// Why `plan` cannot start this way, if it cannot.
pub fn check(init: Init, plan: &Plan) -> Result<()> {
    match init {
        Init::Pca => exact::check_exact(plan),
        Init::PcaUnscaled => exact::check_unscaled(plan),
        Init::HierarchicalPca => {
            stages(plan)?;
            let narrows = plan
                .encoder
                .iter()
                .filter_map(|layer| layer.link())
                .all(|link| link.outputs <= link.inputs);
            ensure!(narrows, "PCA cannot widen, and the layers are {}", plan.outline());
            Ok(())
        }
        Init::Greedy => stages(plan).map(|_| ()),
        Init::Pytorch => Ok(()),
    }
}

/// Changes PyTorch's `weights` for the `training` that follows. `pca` is that of its rows.
pub fn apply(
    init: Init,
    training: &Training,
    pca: &Pca,
    seed: u64,
    weights: &mut Weights,
) -> Result<()> {
    match init {
        Init::Pca => exact::exact(training.plan, pca, weights)?,
        Init::PcaUnscaled => exact::unscaled(pca, weights),
        Init::HierarchicalPca => layerwise::by_pca(training, weights)?,
        Init::Greedy => layerwise::by_training(training, seed, weights)?,
        Init::Pytorch => {}
    }
    Ok(())
}
