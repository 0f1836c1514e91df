//! A deep network as a stack of shallow ones, each of which is fitted on the codes of the last.

use super::{exact, stages};
use crate::data::{Dataset, Statistics, Values};
use crate::methods::Sample;
use crate::nn::objective::Objective;
use crate::nn::{Layer, Network, Plan, Preprocess, Weights};
use crate::train::{Examples, Length, TrainSpec, Training};
use crate::util::rng::Rng;
use anyhow::{Result, ensure};

/// Each layer starts as PCA of its inputs, and its mirror image as the transpose.
pub fn by_pca(training: &Training, weights: &mut Weights) -> Result<()> {
    stack(training, weights, |shallow, mut own| {
        let Examples { rows, preprocess, .. } = shallow.examples;
        let (which, progress) = (shallow.train, shallow.progress);
        let sample =
            Sample { rows, which, statistics: &Statistics::of(rows, which), preprocess, progress };
        exact::unscaled(&sample.pca(shallow.plan.dim())?, &mut own);
        Ok(own)
    })
}

/// Greedy pretraining (Bengio et al. 2007), under the squared error.
pub fn by_training(training: &Training, seed: u64, weights: &mut Weights) -> Result<()> {
    let length = Length::Epochs(training.settings.pretrain_epochs);
    let (settings, mut rng) =
        (&TrainSpec { length, ..training.settings.clone() }, Rng::for_pretraining(seed));
    stack(training, weights, |shallow, own| {
        let trained = Training { settings, ..shallow }.fit(own, &mut rng)?;
        ensure!(trained.diverged.is_none(), "greedy pretraining diverged; lower train.lr");
        Ok(trained.weights)
    })
}

/// `fit` takes a shallow network's training and its four arrays, and gives better ones.
fn stack(
    training: &Training,
    weights: &mut Weights,
    mut fit: impl FnMut(Training, Weights) -> Result<Weights>,
) -> Result<()> {
    let (stages, objective) = (stages(training.plan)?, &Objective::default());
    let Examples { rows, preprocess, .. } = training.examples;
    let mut below: Option<(Dataset, Preprocess)> = None;
    for level in 0..stages.len() / 2 {
        let mirror = stages.len() - 1 - level;
        let ((dim, code), (width, output)) = (stages[level], stages[mirror]);
        let plan = Plan::new(
            width,
            Layer::stack(&[width, dim], code, code),
            Layer::stack(&[dim, width], output, output),
        )?;
        let own_rows = below.as_ref().map(|(codes, _)| codes.rows.all());
        let (rows, preprocess) =
            below.as_ref().map_or((rows, preprocess), |(codes, plain)| (&codes.rows, plain));
        let examples = Examples { rows, preprocess, objective, ..training.examples };
        let train = own_rows.as_deref().unwrap_or(training.train);
        let places = [2 * level, 2 * level + 1, 2 * mirror, 2 * mirror + 1];
        let mut shallow = Training { plan: &plan, examples, train, validation: &[], ..*training };
        shallow.checkpoint.iter_mut().for_each(|slot| slot.layer = level + 1);
        let own = fit(shallow, places.map(|at| weights[at].clone()).into())?;
        places.into_iter().zip(&own).for_each(|(at, array)| weights[at].assign(array));
        if level + 1 < mirror {
            let data = Dataset::of_rows(rows.borrowed(), preprocess.schema.clone());
            let codes = Network::new(preprocess.clone(), plan, own)?.encode(&data, train)?;
            let codes = Dataset::new(Values::F32(codes.into()), &[train.len(), dim])?;
            let plain = Preprocess::new(codes.schema.clone(), None);
            below = Some((codes, plain));
        }
    }
    Ok(())
}
