//! Elementwise functions, each with the defaults of its PyTorch module.

use crate::kernels::Lanes;
use pulp::Simd;
use serde::{Deserialize, Serialize};
use tch::Tensor;

/// An elementwise function between layers. Its name in snake case is its keyword.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    Linear,
    Sigmoid,
    Tanh,
    Relu,
    LeakyRelu,
    Elu,
    Silu,
    Gelu,
    /// `sin x`.
    Sinusoid,
    /// `x²`.
    Quadratic,
}

impl Activation {
    pub const LEAK: f32 = 0.01;

    pub fn on_tensor(self, x: &Tensor) -> Tensor {
        match self {
            Self::Linear => x.shallow_clone(),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
            Self::Relu => x.relu(),
            Self::LeakyRelu => x.leaky_relu(),
            Self::Elu => x.elu(),
            Self::Silu => x.silu(),
            Self::Gelu => x.gelu("none"),
            Self::Sinusoid => x.sin(),
            Self::Quadratic => x.square(),
        }
    }

    /// The value and the slope. `leak` is a leaky ReLU's slope below zero.
    #[inline(always)]
    pub(crate) fn on_lanes<S: Simd>(self, x: Lanes<S>, leak: f32) -> (Lanes<S>, Lanes<S>) {
        let (zero, one) = (x.constant(0.0), x.constant(1.0));
        match self {
            Self::Linear => (x, one),
            Self::Sinusoid => x.sin_cos(),
            Self::Quadratic => (x * x, x + x),
            Self::Sigmoid => {
                let y = one / ((-x).exp() + 1.0);
                (y, y * (one - y))
            }
            Self::Tanh => {
                let grown = (x + x).exp_m1();
                let y = grown / (grown + 2.0);
                (y, one - y * y)
            }
            Self::Relu => (x.clamp(zero, x.constant(f32::INFINITY)), x.if_positive(one, zero)),
            Self::LeakyRelu => {
                let slope = x.if_positive(one, x.constant(leak));
                (x * slope, slope)
            }
            Self::Elu => {
                let below = x.exp_m1();
                (x.if_positive(x, below), x.if_positive(one, below + 1.0))
            }
            Self::Silu => {
                let gate = one / ((-x).exp() + 1.0);
                let y = x * gate;
                (y, y.mul_add(one - gate, gate))
            }
            Self::Gelu => {
                // The normal tail, by Abramowitz and Stegun 26.2.17: its error is below 7.5e-8.
                const TAIL: [f32; 5] =
                    [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53];
                let density = (x * x * -0.5).exp() * 0.398_942_3;
                let t = one / (x.abs() * 0.231_641_9 + 1.0);
                let tail = density * t * t.polynomial(TAIL);
                let gate = x.if_positive(one - tail, tail);
                (x * gate, x.mul_add(density, gate))
            }
        }
    }
}
