//! A deep network as a stack of shallow ones, each of which is fitted on the codes of the last.

use super::exact;
use super::stages::stages;
use crate::data::{Dataset, Statistics, Values};
use crate::methods::TrainingRows;
use crate::nn::objective::Objective;
use crate::nn::{Layer, Network, Plan, Preprocess, Weights};
use crate::train::{Examples, TrainSpec, Training, TrainingLength};
use crate::util::rng::Rng;
use anyhow::{Result, ensure};

/// Each layer starts as PCA of its inputs, and its mirror image as the transpose.
pub fn by_pca(training: &Training, weights: &mut Weights) -> Result<()> {
    stack(training, weights, |shallow, mut arrays| {
        let Examples { rows, preprocess, .. } = shallow.examples;
        let which = shallow.train;
        let progress = shallow.progress;
        let sample = TrainingRows {
            rows,
            which,
            statistics: &Statistics::of(rows, which),
            preprocess,
            progress,
        };
        exact::unscaled(&sample.pca(shallow.plan.dim())?, &mut arrays);
        Ok(arrays)
    })
}

/// Greedy pretraining (Bengio et al. 2007), under the squared error.
pub fn by_training(training: &Training, seed: u64, weights: &mut Weights) -> Result<()> {
    let length = TrainingLength::Epochs(training.settings.pretrain_epochs);
    let settings = &TrainSpec { length, ..training.settings.clone() };
    let mut rng = Rng::for_pretraining(seed);
    stack(training, weights, |shallow, arrays| {
        let trained = Training { settings, ..shallow }.fit(arrays, &mut rng)?;
        ensure!(trained.diverged.is_none(), "greedy pretraining diverged; lower train.lr");
        Ok(trained.weights)
    })
}

/// Fits each encoder layer together with its mirror image in the decoder, from the outside in.
/// `fit` takes such a shallow network's training and its two weights and biases, and gives better
/// ones.
fn stack(
    training: &Training,
    weights: &mut Weights,
    mut fit: impl FnMut(Training, Weights) -> Result<Weights>,
) -> Result<()> {
    let stages = stages(training.plan)?;
    let objective = &Objective::default();
    let Examples { rows, preprocess, .. } = training.examples;
    let mut previous_codes: Option<(Dataset, Preprocess)> = None;
    for level in 0..stages.len() / 2 {
        let mirror = stages.len() - 1 - level;
        let (dim, code_activation) = stages[level];
        let (width, output_activation) = stages[mirror];
        let plan = Plan::new(
            width,
            Layer::stack(&[width, dim], code_activation, code_activation),
            Layer::stack(&[dim, width], output_activation, output_activation),
        )?;
        let code_rows = previous_codes.as_ref().map(|(codes, _)| codes.rows.all());
        let (rows, preprocess) = previous_codes
            .as_ref()
            .map_or((rows, preprocess), |(codes, plain)| (&codes.rows, plain));
        let examples = Examples { rows, preprocess, objective, ..training.examples };
        let train = code_rows.as_deref().unwrap_or(training.train);
        let places = [2 * level, 2 * level + 1, 2 * mirror, 2 * mirror + 1];
        let mut shallow = Training { plan: &plan, examples, train, validation: &[], ..*training };
        shallow.checkpoint.iter_mut().for_each(|slot| slot.layer = level + 1);
        let arrays = fit(shallow, places.map(|place| weights[place].clone()).into())?;
        for (place, array) in places.into_iter().zip(&arrays) {
            weights[place].assign(array);
        }
        if level + 1 < mirror {
            let data = Dataset::of_rows(rows.borrowed(), preprocess.schema.clone());
            let codes = Network::new(preprocess.clone(), plan, arrays)?.encode(&data, train)?;
            let codes = Dataset::new(Values::F32(codes.into()), &[train.len(), dim])?;
            let plain = Preprocess::new(codes.schema.clone(), None);
            previous_codes = Some((codes, plain));
        }
    }
    Ok(())
}
