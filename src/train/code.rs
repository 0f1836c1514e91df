//! What the objective does between the encoder and the decoder, for both steps.

use super::device::send;
use super::learner::Learner;
use super::{Momentum, Update};
use crate::nn::objective::{Draw, Latent, Objective, Purpose, penalty};
use crate::nn::{Activation, Layer, Plan, Weights};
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
    plan.is_dense() && plan.encoder.iter().filter_map(|layer| layer.link()).count() == 1
}

/// What the Jacobian is computed from.
pub enum Jacobian<'a> {
    /// The squared norm of each unit's weights, in a shallow encoder.
    Norms(&'a Tensor),
    Inputs(&'a Tensor),
}

pub struct CodeStage<'a> {
    objective: &'a Objective,
    head: Option<Layer>,
    features: usize,
    /// Gives the logit that a code came from the prior.
    critic: Option<Learner>,
}

impl<'a> CodeStage<'a> {
    pub fn new(
        plan: &Plan,
        objective: &'a Objective,
        momentum: &Momentum,
        device: Option<Device>,
    ) -> Result<Self> {
        let mut critic = None;
        if let (Latent::Adversarial, Some(noise)) =
            (objective.settings.latent, objective.noise(Purpose::Critic, Draw::Fixed))
        {
            let widths = [&[plan.dim()], &objective.settings.critic[..], &[1]].concat();
            let plan = Plan::new(
                widths[0],
                Layer::stack(&widths, Activation::Relu, Activation::Linear),
                Vec::new(),
            )?;
            let weights = plan.draw(&mut Rng::new(noise.bits()));
            let fresh = Momentum::none(&weights).moments;
            let (weights, moments) = momentum.critic.clone().unwrap_or((weights, fresh));
            critic = Some(Learner::new(&plan, &weights, &moments, device));
        }
        Ok(Self { objective, head: head(plan), features: plan.inputs, critic })
    }

    pub fn critic(&self) -> Option<(Weights, [Weights; 2])> {
        self.critic.as_ref().map(|critic| (critic.module.weights(), critic.moments()))
    }

    /// From the output of the encoder's last weights: what the decoder gets, and the terms on the
    /// codes summed over the rows.
    pub fn forward(
        &self,
        sums: &Tensor,
        jacobian: Jacobian,
        rows: &[usize],
        draw: Draw,
    ) -> (Tensor, Tensor) {
        let (settings, mut total) = (&self.objective.settings, Tensor::from(0.0_f32));
        let (codes, log_variance) = match self.head {
            Some(Layer::Gaussian) => {
                let mut halves = sums.chunk(2, 1);
                (halves.remove(0), halves.pop())
            }
            Some(Layer::Activation { function }) => (function.on_tensor(sums), None),
            _ => (sums.shallow_clone(), None),
        };
        let Some(noise) = self.objective.noise(Purpose::Code, draw) else { return (codes, total) };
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
            add(prior_weight, &|| -critic.module.encode(&codes).log_sigmoid().sum(Kind::Float));
        }
        let Some(log_variance) = log_variance else { return (codes, total) };
        add(prior_weight, &|| penalty::gaussian_divergence(&codes, &log_variance));
        let normal = normal_like(noise, rows, &codes);
        (codes.addcmul(&(log_variance * 0.5).exp(), &normal), total)
    }

    /// Teaches the critic, if there is one, to tell `codes` from as many draws of the prior.
    pub fn train_critic(&mut self, codes: &Tensor, rows: &[usize], update: &Update) {
        let (Some(critic), Some(noise)) =
            (&mut self.critic, self.objective.noise(Purpose::Critic, update.draw()))
        else {
            return;
        };
        let prior = normal_like(noise, rows, codes);
        let logits = critic.module.encode(&Tensor::cat(&[prior, codes.detach()], 0)).view([2, -1]);
        let right =
            logits * send(&Tensor::from_slice(&[1.0_f32, -1.0]), codes.device()).view([2, 1]);
        critic.descend(&(right.log_sigmoid().sum(Kind::Float) / -(rows.len() as f64)), update);
    }
}

fn normal_like(noise: Noise, rows: &[usize], codes: &Tensor) -> Tensor {
    send(&noise.normal_rows(rows, codes.size()[1] as usize).to_tensor(), codes.device())
}
