//! The loss of one cell, for each of the two steps.

use crate::kernels::Lanes;
use crate::nn::Activation;
use pulp::Simd;
use tch::{Reduction, Tensor};

/// The loss of one cell, with its parameter in the network's units. Near a residual `r` of zero,
/// a loss on residuals is `r²`.
#[derive(Clone, Copy, PartialEq)]
pub enum Criterion {
    Squared,
    /// Of a logit.
    CrossEntropy,
    /// Of a logit. It is only measured, never minimised.
    SquaredAfterSigmoid,
    /// `2σ²(1 - exp(-r² / 2σ²))`, which is `r²` for a small residual and bounded for a large one.
    Correntropy {
        bandwidth: f32,
    },
}

impl Criterion {
    /// The loss, and its slope in `output`.
    #[inline(always)]
    pub fn on_lanes<S: Simd>(self, output: Lanes<S>, target: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let (residual, one) = (output - target, output.constant(1.0));
        match self {
            Self::Squared => (residual * residual, residual * 2.0),
            Self::CrossEntropy => {
                let tail = (-output.abs()).exp();
                let loss = output.if_positive(output, output.constant(0.0)) - output * target
                    + (tail + 1.0).ln();
                (loss, output.if_positive(one, tail) / (tail + 1.0) - target)
            }
            Self::SquaredAfterSigmoid => {
                let (value, slope) = Activation::Sigmoid.on_lanes(output, Activation::LEAK);
                ((value - target) * (value - target), (value - target) * slope * 2.0)
            }
            Self::Correntropy { bandwidth } => {
                let ceiling = 2.0 * bandwidth * bandwidth;
                let fall = (residual * residual * -ceiling.recip()).exp_m1();
                (fall * -ceiling, residual * (fall + 1.0) * 2.0)
            }
        }
    }

    fn on_tensors(self, output: &Tensor, target: &Tensor) -> Tensor {
        let squared = |output: &Tensor| output.mse_loss(target, Reduction::None);
        match self {
            Self::Squared => squared(output),
            Self::CrossEntropy => output.binary_cross_entropy_with_logits::<&Tensor>(
                target,
                None,
                None,
                Reduction::None,
            ),
            Self::SquaredAfterSigmoid => squared(&output.sigmoid()),
            Self::Correntropy { bandwidth } => {
                let ceiling = 2.0 * f64::from(bandwidth).powi(2);
                (squared(output) / -ceiling).expm1() * -ceiling
            }
        }
    }

    /// For each cell, with zero where the target is NaN.
    pub fn over_present(self, output: &Tensor, target: &Tensor, has_gaps: bool) -> Tensor {
        if !has_gaps {
            return self.on_tensors(output, target);
        }
        let gaps = target.isnan();
        self.on_tensors(output, &target.masked_fill(&gaps, 0.0)).masked_fill(&gaps, 0.0)
    }
}
