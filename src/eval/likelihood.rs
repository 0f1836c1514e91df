//! How likely rows are under a variational autoencoder.

use crate::data::{Dataset, thinned};
use crate::kernels::Matrix;
use crate::nn::Network;
use crate::nn::objective::{Criterion, Draw, Objective, Purpose, penalty};
use crate::nn::torch::{Module, TorchThreads};
use crate::train::{Examples, Target};
use crate::util::workers::Progress;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::f64::consts::PI;
use tch::{Kind, Tensor};

/// The `likelihood` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LikelihoodSettings {
    /// The most rows, spread evenly.
    pub rows: usize,
    /// For each row.
    pub samples: usize,
}

impl Default for LikelihoodSettings {
    fn default() -> Self {
        Self { rows: 500, samples: 200 }
    }
}

/// In nats a row. Both are lower bounds, and the second tends to the truth as the samples grow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Likelihood {
    pub elbo: f64,
    /// By importance sampling from the encoder's Gaussian.
    pub log_likelihood: f64,
    pub rows: usize,
    pub samples: usize,
    /// False for cross-entropy on values between 0 and 1, which is no probability.
    pub normalized: bool,
}

impl Likelihood {
    /// The decoder gives Bernoulli probabilities or, under the squared loss, the means of Gaussians
    /// whose variance is half the prior's weight. Densities are of the data's own units.
    /// `None` for other models and losses, and for no rows.
    pub fn of(
        network: &Network,
        objective: &Objective,
        data: &Dataset,
        rows: &[usize],
        settings: &LikelihoodSettings,
        progress: &Progress,
    ) -> Result<Option<Self>> {
        let (mut plan, preprocess, samples) =
            (network.plan().clone(), network.preprocess(), settings.samples);
        let (criterion, count) = (objective.criterion(Draw::Fixed), rows.len().min(settings.rows));
        let applies = plan.is_variational()
            && count * samples > 0
            && !matches!(criterion, Criterion::Correntropy { .. });
        let Some(noise) = objective.noise(Purpose::Likelihood, Draw::Fixed).filter(|_| applies)
        else {
            return Ok(None);
        };
        plan.decoder.pop_if(|_| objective.takes_logits());
        let (module, _threads) = (
            Module::new(&plan, network.weights()),
            TorchThreads::set(rayon::current_num_threads()),
        );
        let width = if objective.takes_logits() {
            1.0
        } else {
            objective.settings.prior_weight.get().unwrap_or(1.0)
        };
        let constant = |feature: usize| match objective.takes_logits() {
            true => 0.0,
            false => {
                0.5 * (PI * width).ln()
                    + preprocess.scaling().map_or(0.0, |it| it.scale[feature].ln())
            }
        };
        let examples = Examples { rows: &data.rows, preprocess, target: Target::Input, objective };
        let [mut input, mut targets] = [(); 2].map(|()| Matrix::zeros(0, plan.inputs));
        let (mut sums, mut normalized, all) = ([0.0; 2], true, Vec::from_iter(0..samples));
        for row in thinned(rows, count) {
            progress.advance(0)?;
            let batch = examples.gather(&[row], Draw::Fixed, &mut input, &mut targets);
            let target = if batch.has_targets { &targets } else { &input };
            normalized &= !objective.takes_logits()
                || !target
                    .row(0)
                    .iter()
                    .any(|value| value.fract().abs() > 1e-6 && *value < 1.0 - 1e-6);
            let offset: f64 =
                (0..plan.inputs).filter(|&at| !target.row(0)[at].is_nan()).map(constant).sum();
            let gaussian =
                module.encode_until(plan.encoder.len() - 1, &input.to_tensor()).chunk(2, 1);
            let per_sample =
                |cells: Tensor| cells.sum_dim_intlist(1, false, Kind::Float).to_kind(Kind::Double);
            // For each sample, log p(x | z) and log p(z) - log q(z | x).
            let terms = |block: &[usize]| {
                let normal = noise.child(row as u64).normal_rows(block, plan.dim()).to_tensor();
                let codes = &gaussian[0] + (&gaussian[1] * 0.5).exp() * &normal;
                let mut outputs = module.decode(&codes);
                if let Some([low, high]) = &preprocess.clamp {
                    outputs = outputs.clamp_tensor(
                        Some(Tensor::from_slice(low)),
                        Some(Tensor::from_slice(high)),
                    );
                }
                let target = target.to_tensor().expand_as(&outputs);
                let loss = per_sample(criterion.over_present(&outputs, &target, batch.has_gaps));
                (
                    -loss / width - offset,
                    per_sample(normal.square() + &gaussian[1] - codes.square()) * 0.5,
                )
            };
            let (fits, ratios): (Vec<_>, Vec<_>) = all.chunks(256).map(terms).unzip();
            let (fit, ratio) = (Tensor::cat(&fits, 0), Tensor::cat(&ratios, 0));
            sums[0] += (fit.mean(Kind::Double)
                - penalty::gaussian_divergence(&gaussian[0], &gaussian[1]))
            .double_value(&[]);
            sums[1] += (fit + ratio).logsumexp(0, false).double_value(&[]) - (samples as f64).ln();
        }
        let [elbo, log_likelihood] = sums.map(|sum| sum / count as f64);
        Ok(Some(Self { elbo, log_likelihood, rows: count, samples, normalized })
            .filter(|it| (it.elbo + it.log_likelihood).is_finite()))
    }
}
