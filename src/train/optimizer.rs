//! One update of Adam, AdamW or SGD, as `torch.optim` defines it.

use super::{Optimizer, TrainSettings};
use crate::kernels::Lanes;
use crate::objective::Draw;
use pulp::Simd;

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

/// The scalars of one step. Each parameter has two moments; SGD uses the first as its velocity.
#[derive(Clone, Copy)]
pub struct Update {
    /// Counted from 0, over all runs that share the moments.
    step: usize,
    adaptive: bool,
    /// Added to the gradient, times the weight.
    decay: f64,
    /// AdamW multiplies the weight by this instead.
    keep: f64,
    momentum: f64,
    /// The learning rate, for Adam over the first moment's bias correction.
    rate: f64,
    /// The root of the second moment's bias correction.
    correction: f64,
}

impl Update {
    /// For `step`, counted from 0, in a run of `total` that follows `earlier` steps.
    pub fn new(settings: &TrainSettings, step: usize, total: usize, earlier: usize) -> Self {
        let (rate, taken) = (settings.rate(step, total), (earlier + step + 1) as f64);
        let adaptive = settings.optimizer != Optimizer::Sgd;
        let (decay, keep) = match settings.optimizer {
            Optimizer::Adam | Optimizer::Sgd => (settings.weight_decay, 1.0),
            Optimizer::Adamw => (0.0, 1.0 - rate * settings.weight_decay),
        };
        let rate = if adaptive { rate / (1.0 - BETA_1.powf(taken)) } else { rate };
        Self {
            step: earlier + step,
            adaptive,
            decay,
            keep,
            momentum: settings.momentum,
            rate,
            correction: (1.0 - BETA_2.powf(taken)).sqrt(),
        }
    }

    pub fn draw(&self) -> Draw {
        Draw::Step(self.step)
    }

    pub fn narrowed(&self) -> LaneUpdate {
        // m / (√v / c + ε) = c m / (√v + c ε), which saves a division.
        let correction = if self.adaptive { self.correction } else { 1.0 };
        let [decay, keep, momentum, rate, epsilon] =
            [self.decay, self.keep, self.momentum, self.rate * correction, EPSILON * correction]
                .map(|it| it as f32);
        LaneUpdate { adaptive: self.adaptive, decay, keep, momentum, rate, epsilon }
    }
}

/// An [`Update`] in single precision.
#[derive(Clone, Copy)]
pub struct LaneUpdate {
    adaptive: bool,
    decay: f32,
    keep: f32,
    momentum: f32,
    rate: f32,
    epsilon: f32,
}

impl LaneUpdate {
    #[inline(always)]
    pub fn apply<S: Simd>(&self, [weight, first, second]: [&mut S::f32s; 3], gradient: Lanes<S>) {
        let simd = gradient.0;
        let (w, m, v) = (Lanes(simd, *weight), Lanes(simd, *first), Lanes(simd, *second));
        let g = w.mul_add(w.constant(self.decay), gradient);
        if self.adaptive {
            let m = (g - m).mul_add(g.constant((1.0 - BETA_1) as f32), m);
            let v = (g * (1.0 - BETA_2) as f32).mul_add(g, v * BETA_2 as f32);
            let direction = m / (v.sqrt() + self.epsilon);
            (*weight, *first, *second) =
                (direction.mul_add(g.constant(-self.rate), w * self.keep).1, m.1, v.1);
        } else {
            let m = m.mul_add(g.constant(self.momentum), g);
            (*weight, *first) = (m.mul_add(g.constant(-self.rate), w).1, m.1);
        }
    }
}
