//! One update of Adam, AdamW, SGD or Muon, as `torch.optim` defines it.

use super::muon::{self, Muon};
use super::{Optimizer, TrainSpec};
use crate::kernels::Lanes;
use crate::nn::objective::Draw;
use pulp::Simd;
use tch::Tensor;

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

/// What becomes of a parameter's two moments.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Adam,
    /// The first is the velocity.
    Sgd,
    /// The second is left as Nesterov's direction, which [`Muon`] then follows.
    Muon,
}

/// The scalars of one step.
#[derive(Clone, Copy)]
pub struct Update {
    /// Counted from 0, over all runs that share the moments.
    step: usize,
    /// Of the parameters that Muon does not take.
    lanes: LaneUpdate,
    muon: Option<Muon>,
}

impl Update {
    /// For `step`, counted from 0, in a run of `total` that follows `earlier` steps.
    pub fn new(settings: &TrainSpec, step: usize, total: usize, earlier: usize) -> Self {
        let (rate, step) = (settings.rate(step, total), earlier + step);
        let (decay, keep) = match settings.optimizer {
            Optimizer::Adam | Optimizer::Sgd => (settings.weight_decay, 1.0),
            Optimizer::Adamw | Optimizer::Muon => (0.0, 1.0 - rate * settings.weight_decay),
        };
        let muon = (settings.optimizer == Optimizer::Muon).then_some(Muon {
            step,
            rate,
            block: settings.muon_block,
        });
        // With the bias corrections b and c, (m / b) / (√v / c + ε) = (c / b) m / (√v + c ε).
        let [first, second] = [BETA_1, BETA_2].map(|beta| 1.0 - beta.powf((step + 1) as f64));
        let (rule, rate) = match settings.optimizer {
            Optimizer::Sgd => (Rule::Sgd, rate),
            _ => (Rule::Adam, rate / first * second.sqrt()),
        };
        let [decay, keep, momentum, rate, epsilon] =
            [decay, keep, settings.momentum, rate, EPSILON * second.sqrt()].map(|it| it as f32);
        Self { step, lanes: LaneUpdate { rule, decay, keep, momentum, rate, epsilon }, muon }
    }

    pub fn draw(&self) -> Draw {
        Draw::Step(self.step)
    }

    /// What follows [`Self::lanes`] for a parameter with these sides, if anything does.
    pub fn muon(&self, [rows, columns]: [usize; 2]) -> Option<Muon> {
        self.muon.filter(|_| rows.min(columns) >= muon::MIN_SIDE)
    }

    pub fn lanes(&self, sides: [usize; 2]) -> LaneUpdate {
        LaneUpdate { rule: self.muon(sides).map_or(self.lanes.rule, |_| Rule::Muon), ..self.lanes }
    }
}

/// The part of an [`Update`] that takes each weight on its own.
#[derive(Clone, Copy)]
pub struct LaneUpdate {
    rule: Rule,
    /// Added to the gradient, times the weight.
    decay: f32,
    /// AdamW and Muon multiply the weight by this instead.
    keep: f32,
    momentum: f32,
    rate: f32,
    epsilon: f32,
}

impl LaneUpdate {
    /// [`Self::apply`], where our kernels do not reach.
    pub fn on_tensors(&self, [weight, first, second]: [&mut Tensor; 3], gradient: &Tensor) {
        let [decay, keep, momentum, rate, epsilon] =
            [self.decay, self.keep, self.momentum, self.rate, self.epsilon].map(f64::from);
        let gradient = &(&*weight * decay + gradient);
        *weight *= keep;
        match self.rule {
            Rule::Adam => {
                _ = first.lerp_(gradient, 1.0 - BETA_1);
                _ = second.lerp_(&gradient.square(), 1.0 - BETA_2);
                _ = weight.addcdiv_(&(&*first * -rate), &(second.sqrt() + epsilon));
            }
            Rule::Sgd => {
                first.copy_(&(&*first * momentum + gradient));
                *weight -= &*first * rate;
            }
            Rule::Muon => {
                _ = first.lerp_(gradient, 1.0 - muon::MOMENTUM);
                second.copy_(&gradient.lerp(first, muon::MOMENTUM));
            }
        }
    }

    #[inline(always)]
    pub fn apply<S: Simd>(&self, [weight, first, second]: [&mut S::f32s; 3], gradient: Lanes<S>) {
        let simd = gradient.0;
        let (w, m, v) = (Lanes(simd, *weight), Lanes(simd, *first), Lanes(simd, *second));
        let g = w.mul_add(w.constant(self.decay), gradient);
        match self.rule {
            Rule::Adam => {
                let m = (g - m).mul_add(g.constant((1.0 - BETA_1) as f32), m);
                let v = (g * (1.0 - BETA_2) as f32).mul_add(g, v * BETA_2 as f32);
                let direction = m / (v.sqrt() + self.epsilon);
                (*weight, *first, *second) =
                    (direction.mul_add(g.constant(-self.rate), w * self.keep).1, m.1, v.1);
            }
            Rule::Sgd => {
                let m = m.mul_add(g.constant(self.momentum), g);
                (*weight, *first) = (m.mul_add(g.constant(-self.rate), w).1, m.1);
            }
            Rule::Muon => {
                let momentum = g.constant(muon::MOMENTUM as f32);
                let m = (m - g).mul_add(momentum, g);
                (*weight, *first, *second) =
                    ((w * self.keep).1, m.1, (m - g).mul_add(momentum, g).1);
            }
        }
    }
}
