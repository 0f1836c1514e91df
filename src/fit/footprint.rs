//! Checks that the networks of a fit, its own and those of its folds, fit in the memory together.

use super::Fitting;
use crate::model::Method;
use crate::nn::Plan;
use crate::train::Footprint;
use crate::util::memory;
use anyhow::Result;

/// A trained network keeps its weights, a copy that is laid out for encoding, and its moments.
const COPIES_WHEN_TRAINED: usize = 4;

impl Fitting<'_> {
    pub(super) fn check_memory(&self, plan: &Plan, folds: usize) -> Result<()> {
        if self.settings.method != Method::Autoencoder {
            return Ok(());
        }
        let one = Footprint {
            plan,
            rows: self.data.rows.count(),
            batch_size: self.settings.train.batch(),
            has_checkpoints: self.checkpoints.is_some(),
        };
        let networks = 1 + folds;
        let at_once = networks.min(rayon::current_num_threads());
        let trained_bytes = (networks - at_once) * COPIES_WHEN_TRAINED * one.weight_bytes();
        let mut job = format!("training {} parameters", plan.parameter_count());
        let mut advice = "lower model.hidden or train.batch_size".to_owned();
        if folds > 0 {
            job += &format!(" with {folds} folds of cross-validation");
            advice += ", or set verdict.folds=0";
        }
        memory::check(&job, at_once * one.peak_bytes() + trained_bytes, &advice)
    }
}
