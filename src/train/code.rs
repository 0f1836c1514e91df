//! What the objective does between the encoder and the decoder, for both steps.

use super::parameters::TorchParameters;
use super::state::CriticState;
use super::{OptimizerState, Update};
use crate::kernels::cuda::Gpu;
use crate::nn::objective::{Latent, NoiseDraw, NoisePurpose, Objective, penalty};
use crate::nn::{Activation, Layer, Plan};
use crate::util::noise::Noise;
use crate::util::rng::Rng;
use anyhow::Result;
use tch::{Device, Kind, Tensor};

/// The encoder's last layer, if that has no weights. It is applied here and not by the step.
pub fn head(plan: &Plan) -> Option<Layer> {
    plan.encoder
        .last()
        .copied()
        .filter(|layer| matches!(layer, Layer::Activation { .. } | Layer::Gaussian))
}

/// Whether the Jacobian has a closed form: the encoder is one dense layer.
pub fn is_shallow(plan: &Plan) -> bool {
    plan.is_dense() && matches!(plan.encoder[..], [Layer::Linear(_)] | [Layer::Linear(_), _])
}

/// What the Jacobian is computed from.
pub enum Jacobian<'a> {
    /// The squared norm of each unit's weights, in a shallow encoder.
    Norms(&'a Tensor),
    Inputs(&'a Tensor),
}

/// The noise that the codes need under this `draw`: to sample them, or to show the critic the prior.
pub fn noise(objective: &Objective, draw: NoiseDraw) -> Option<Noise> {
    match (objective.settings.latent, draw) {
        (Latent::Variational, _) => objective.noise(NoisePurpose::Code, draw),
        (Latent::Adversarial, NoiseDraw::Step(_)) => objective.noise(NoisePurpose::Critic, draw),
        (Latent::Adversarial | Latent::Plain, _) => None,
    }
}

/// Sampling, penalties and the critic, which act on the codes between the encoder and the decoder.
pub struct CodeStage<'a> {
    objective: &'a Objective,
    head: Option<Layer>,
    features: usize,
    /// Codes a row.
    pub dim: usize,
    critic: Option<Critic>,
}

/// Gives the logit that a code came from the prior.
struct Critic {
    parameters: TorchParameters,
    /// `[2, 1]`: the sign of the right logit for a draw of the prior, and for a code.
    signs: Tensor,
}

impl Critic {
    fn new(
        dim: usize,
        objective: &Objective,
        stored: Option<&CriticState>,
        device: Device,
    ) -> Result<Self> {
        let widths = [&[dim], &objective.settings.critic[..], &[1]].concat();
        let layers = Layer::stack(&widths, Activation::Relu, Activation::Linear);
        let plan = Plan::new(dim, layers, Vec::new())?;
        let state = stored.cloned().unwrap_or_else(|| {
            let seed =
                objective.noise(NoisePurpose::Critic, NoiseDraw::Fixed).map_or(0, Noise::bits);
            let weights = plan.draw(&mut Rng::new(seed));
            CriticState { moments: OptimizerState::fresh(&weights).moments, weights }
        });
        Ok(Self {
            parameters: TorchParameters::new(&plan, &state.weights, &state.moments, device),
            signs: Tensor::from_slice(&[1.0_f32, -1.0]).view([2, 1]).to(device),
        })
    }
}

impl<'a> CodeStage<'a> {
    pub fn new(
        plan: &Plan,
        objective: &'a Objective,
        state: &OptimizerState,
        device: Device,
    ) -> Result<Self> {
        let dim = plan.dim();
        let critic = (objective.settings.latent == Latent::Adversarial)
            .then(|| Critic::new(dim, objective, state.critic.as_ref(), device))
            .transpose()?;
        Ok(Self { objective, head: head(plan), features: plan.inputs, dim, critic })
    }

    pub fn critic(&self) -> Option<CriticState> {
        let parameters = &self.critic.as_ref()?.parameters;
        Some(CriticState { weights: parameters.module.weights(), moments: parameters.moments() })
    }

    /// `[rows, codes]` of the values that [`noise`] gives.
    pub fn normal_on_cpu(&self, rows: &[usize], draw: NoiseDraw) -> Option<Tensor> {
        Some(noise(self.objective, draw)?.normal_rows(rows, self.dim).to_tensor())
    }

    /// From the output of the encoder's last weights: what the decoder gets, and the terms on the
    /// codes summed over the rows. `normal` has the values of [`noise`].
    pub fn forward(
        &self,
        sums: &Tensor,
        jacobian: Jacobian,
        normal: Option<&Tensor>,
        draw: NoiseDraw,
    ) -> (Tensor, Tensor) {
        let settings = &self.objective.settings;
        let mut total = Tensor::from(0.0_f32);
        let (codes, log_variance) = match self.head {
            Some(Layer::Gaussian) => {
                let mut halves = sums.chunk(2, 1);
                (halves.remove(0), halves.pop())
            }
            Some(Layer::Activation { function }) => (function.on_tensor(sums), None),
            _ => (sums.shallow_clone(), None),
        };
        if draw == NoiseDraw::Clean {
            return (codes, total);
        }
        let mut add = |weight: f64, term: &dyn Fn() -> Tensor| {
            if weight > 0.0 {
                total = &total + term() * weight;
            }
        };
        add(settings.l1, &|| penalty::l1(&codes));
        add(settings.kl, &|| penalty::kl_sparsity(&codes, settings.sparsity));
        add(settings.contraction, &|| match jacobian {
            Jacobian::Norms(norms) => {
                let is_sigmoid =
                    self.head == Some(Layer::Activation { function: Activation::Sigmoid });
                penalty::shallow_contraction(sums, &codes, is_sigmoid, norms)
            }
            Jacobian::Inputs(inputs) => penalty::contraction(inputs, &codes),
        });
        add(settings.neighborhood * self.features as f64, &|| {
            penalty::neighborhood(&codes, settings.radius, settings.attraction)
        });
        let prior_weight = settings.prior_weight;
        if let Some(critic) = &self.critic {
            let critic = &critic.parameters.module;
            add(prior_weight, &|| -critic.encode(&codes).log_sigmoid().sum(Kind::Float));
        }
        let Some((log_variance, normal)) = log_variance.zip(normal) else { return (codes, total) };
        add(prior_weight, &|| penalty::gaussian_divergence(&codes, &log_variance));
        (codes.addcmul(&(log_variance * 0.5).exp(), normal), total)
    }

    /// The gradients that teach the critic to tell `codes` from as many draws of the `prior`. There
    /// are none without a critic.
    pub fn critic_gradients(&self, codes: &Tensor, prior: Option<&Tensor>) -> Vec<Tensor> {
        let Some((critic, prior)) = self.critic.as_ref().zip(prior) else { return Vec::new() };
        let both = Tensor::cat(&[prior, &codes.detach()], 0);
        let logits = critic.parameters.module.encode(&both).view([2, -1]);
        let likelihood = (logits * &critic.signs).log_sigmoid().sum(Kind::Float);
        critic.parameters.gradients(&(likelihood / -(codes.size()[0] as f64)))
    }

    pub fn descend_critic(
        &mut self,
        gradients: &mut [Tensor],
        update: &Update,
        gpu: Option<&mut Gpu>,
    ) -> Result<()> {
        let Some(critic) = &mut self.critic else { return Ok(()) };
        critic.parameters.descend(gradients, update, gpu)
    }
}
