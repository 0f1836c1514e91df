//! How likely rows are under a variational autoencoder.

use crate::data::{Dataset, thinned};
use crate::kernels::Matrix;
use crate::nn::objective::{Loss, NoiseDraw, NoisePurpose, Objective, penalty};
use crate::nn::torch::{Module, TorchThreads};
use crate::nn::{Network, Plan};
use crate::train::{Examples, Target};
use crate::util::noise::Noise;
use crate::util::workers::Progress;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::f64::consts::PI;
use tch::{Kind, Tensor};

/// The `likelihood` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LikelihoodSettings {
    /// The most rows that it is estimated on. They are spread evenly.
    pub rows: usize,
    /// The codes that are drawn for each row.
    pub samples: usize,
}

impl Default for LikelihoodSettings {
    fn default() -> Self {
        Self { rows: 500, samples: 200 }
    }
}

/// A variational model's log-likelihood, in nats a row. Both figures are lower bounds, and the second tends to the truth as the samples grow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Likelihood {
    /// The evidence lower bound.
    pub elbo: f64,
    /// It is estimated by importance sampling from the encoder's Gaussian.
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
        let count = rows.len().min(settings.rows);
        let samples = settings.samples;
        let has_density = match objective.settings.loss {
            Loss::Squared | Loss::CrossEntropy => true,
            Loss::Correntropy => false,
        };
        let applies = network.plan().is_variational() && has_density && count * samples > 0;
        let Some(noise) =
            objective.noise(NoisePurpose::Likelihood, NoiseDraw::Fixed).filter(|_| applies)
        else {
            return Ok(None);
        };
        let plan = network.plan();
        let plan = if objective.takes_logits() { plan.giving_logits() } else { plan.clone() };
        let _threads = TorchThreads::set(rayon::current_num_threads());
        let preprocess = network.preprocess();
        let estimator = Estimator {
            module: &Module::new(&plan, network.weights()),
            plan: &plan,
            examples: Examples { rows: &data.rows, preprocess, target: Target::Input, objective },
            noise,
            samples: Vec::from_iter(0..samples),
        };
        let mut total =
            Self { elbo: 0.0, log_likelihood: 0.0, rows: count, samples, normalized: true };
        for row in thinned(rows, count) {
            progress.advance(0)?;
            estimator.add_row(row, &mut total);
        }
        total.elbo /= count as f64;
        total.log_likelihood /= count as f64;
        Ok((total.elbo + total.log_likelihood).is_finite().then_some(total))
    }
}

/// A variational network on libtorch, without the sigmoid that cross-entropy applies itself.
struct Estimator<'a> {
    module: &'a Module,
    plan: &'a Plan,
    examples: Examples<'a>,
    noise: Noise,
    /// The numbers of the samples, which seed their noise.
    samples: Vec<usize>,
}

impl Estimator<'_> {
    /// Adds the figures of one row to the `total`.
    fn add_row(&self, row: usize, total: &mut Likelihood) {
        let objective = self.examples.objective;
        let mut input = Matrix::zeros(0, self.plan.inputs);
        let mut targets = Matrix::zeros(0, self.plan.inputs);
        let batch = self.examples.gather(&[row], NoiseDraw::Fixed, &mut input, &mut targets);
        let target = if batch.has_targets { &targets } else { &input };
        let is_fraction = |value: &f32| value.fract().abs() > 1e-6 && *value < 1.0 - 1e-6;
        total.normalized &= !objective.takes_logits() || !target.row(0).iter().any(is_fraction);
        let (divisor, log_normalizer) = self.density(target.row(0));

        let encoded = self.module.encode_until(self.plan.encoder.len() - 1, &input.to_tensor());
        let halves = encoded.chunk(2, 1);
        let mean = &halves[0];
        let log_variance = &halves[1];
        let per_sample =
            |cells: Tensor| cells.sum_dim_intlist(1, false, Kind::Float).to_kind(Kind::Double);
        // For each sample z, these are log p(x | z) and log p(z) - log q(z | x).
        let mut log_densities = Vec::new();
        let mut log_ratios = Vec::new();
        for block in self.samples.chunks(256) {
            let normal =
                self.noise.child(row as u64).normal_rows(block, self.plan.dim()).to_tensor();
            let codes = mean + (log_variance * 0.5).exp() * &normal;
            let outputs = self.decode(&codes);
            let target = target.to_tensor().expand_as(&outputs);
            let loss = objective.criterion(NoiseDraw::Fixed).over_present(
                &outputs,
                &target,
                batch.has_gaps,
            );
            log_densities.push(-per_sample(loss) / divisor - log_normalizer);
            log_ratios.push(per_sample(normal.square() + log_variance - codes.square()) * 0.5);
        }
        let log_density = Tensor::cat(&log_densities, 0);
        let divergence = penalty::gaussian_divergence(mean, log_variance);
        total.elbo += (log_density.mean(Kind::Double) - divergence).double_value(&[]);
        let log_weights = log_density + Tensor::cat(&log_ratios, 0);
        total.log_likelihood +=
            log_weights.logsumexp(0, false).double_value(&[]) - (self.samples.len() as f64).ln();
    }

    /// The two numbers with which log p(x | z) is `-loss / divisor - log_normalizer`, for the cells
    /// of `target` that are there.
    fn density(&self, target: &[f32]) -> (f64, f64) {
        let Examples { objective, preprocess, .. } = self.examples;
        if objective.takes_logits() {
            return (1.0, 0.0);
        }
        let twice_variance = objective.settings.prior_weight;
        let of_feature = |feature: usize| {
            let log_scale = preprocess.scaling().map_or(0.0, |it| it.scale[feature].ln());
            0.5 * (PI * twice_variance).ln() + log_scale
        };
        let present = (0..self.plan.inputs).filter(|&feature| !target[feature].is_nan());
        (twice_variance, present.map(of_feature).sum())
    }

    fn decode(&self, codes: &Tensor) -> Tensor {
        let outputs = self.module.decode(codes);
        match &self.examples.preprocess.clamp {
            Some([low, high]) => {
                outputs.clamp_tensor(Some(Tensor::from_slice(low)), Some(Tensor::from_slice(high)))
            }
            None => outputs,
        }
    }
}
