//! One update of Adam, AdamW, SGD or Muon, as `torch.optim` defines it.

use super::muon::{self, Muon};
use super::{Optimizer, TrainSpec};
use crate::kernels::Lanes;
use crate::kernels::cuda::{Rule, UpdateRule};
use crate::nn::objective::NoiseDraw;
use pulp::Simd;
use tch::Tensor;

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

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

    pub fn draw(&self) -> NoiseDraw {
        NoiseDraw::Step(self.step)
    }

    /// What follows [`Self::lanes`] for a parameter with these sides, if anything does.
    pub fn muon(&self, [rows, columns]: [usize; 2]) -> Option<Muon> {
        self.muon.filter(|_| rows.min(columns) >= muon::MIN_SIDE)
    }

    /// Of the parameters that Muon does not take.
    pub fn without_muon(&self) -> LaneUpdate {
        self.lanes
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
    /// For the GPU's kernels, which do what [`Self::apply`] does.
    pub fn on_gpu(&self) -> UpdateRule {
        let Self { rule, decay, keep, rate, epsilon, .. } = *self;
        let momentum = if rule == Rule::Muon { muon::MOMENTUM as f32 } else { self.momentum };
        let gains = [BETA_1, BETA_2].map(|beta| (1.0 - beta) as f32);
        UpdateRule { rule: rule as u32, decay, keep, momentum, rate, epsilon, gains }
    }

    /// The same in libtorch's operations, for a weight, its two moments and its gradient.
    pub fn on_tensors(&self, [weight, first, second, gradient]: [&mut Tensor; 4]) {
        let [decay, keep, momentum, rate, epsilon] =
            [self.decay, self.keep, self.momentum, self.rate, self.epsilon].map(f64::from);
        let mut weight = weight.detach();
        if decay != 0.0 {
            *gradient = &weight * decay + &*gradient;
        }
        if keep != 1.0 {
            weight *= keep;
        }
        match self.rule {
            Rule::Adam => {
                _ = first.lerp_(gradient, 1.0 - BETA_1);
                _ = second.lerp_(&gradient.square(), 1.0 - BETA_2);
                _ = weight.addcdiv_(&(&*first * -rate), &(second.sqrt() + epsilon));
            }
            Rule::Sgd => {
                first.copy_(&(&*first * momentum + &*gradient));
                weight -= &*first * rate;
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

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU takes the first way, and the CPU the second.
    #[test]
    fn tensors_are_updated_as_lanes_are() {
        for (rule, decay, keep) in [
            (Rule::Adam, 0.1, 1.0),
            (Rule::Adam, 0.0, 0.9),
            (Rule::Sgd, 0.1, 1.0),
            (Rule::Muon, 0.0, 0.9),
        ] {
            let update = LaneUpdate { rule, decay, keep, momentum: 0.5, rate: 0.3, epsilon: 0.01 };
            let mut cells = [0.7_f32, -0.2, 0.4, 1.5];
            let mut tensors = cells.map(|cell| Tensor::from_slice(&[cell]));
            _ = tensors[0].set_requires_grad(true);
            update.on_tensors(tensors.each_mut());
            let [weight, first, second, gradient] = &mut cells;
            update.apply([weight, first, second], Lanes(pulp::Scalar, *gradient));
            for (tensor, cell) in tensors.iter().zip(cells).take(3) {
                assert!((tensor.double_value(&[0]) - f64::from(cell)).abs() < 1e-6);
            }
        }
    }
}
