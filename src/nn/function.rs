//! Functions of a row's values that have no weights. Unlike an `Activation`, they may take arguments.

use serde::{Deserialize, Serialize};
use tch::Tensor;

/// A layer without weights that keeps the shape. Each has the arguments of its `torch.nn` module.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "function", rename_all = "snake_case")]
pub enum Function {
    LeakyRelu {
        negative_slope: f64,
    },
    Elu {
        alpha: f64,
    },
    Celu {
        alpha: f64,
    },
    Selu,
    /// GELU, approximated by tanh.
    GeluTanh,
    Mish,
    Softplus {
        beta: f64,
        threshold: f64,
    },
    Softsign,
    LogSigmoid,
    Hardtanh {
        min: f64,
        max: f64,
    },
    Hardsigmoid,
    Hardswish,
    /// `x * scale + shift`.
    Affine {
        scale: f64,
        shift: f64,
    },
    /// Along this axis of a row.
    Softmax {
        axis: usize,
    },
    /// To a Euclidean length of 1 along this axis of a row, as `F.normalize`.
    Normalize {
        axis: usize,
        eps: f64,
    },
}

impl Function {
    /// `x` is a batch of rows.
    pub fn on_tensor(self, x: &Tensor) -> Tensor {
        match self {
            // tch passes libtorch no argument that has a default, so these few are composed.
            Self::LeakyRelu { negative_slope } => {
                x.prelu(&Tensor::full([1], negative_slope, (x.kind(), x.device())))
            }
            Self::Elu { alpha } => x.elu().prelu(&Tensor::full([1], alpha, (x.kind(), x.device()))),
            Self::Celu { alpha } => (x / alpha).elu() * alpha,
            Self::Softplus { beta, threshold } => {
                let scaled = x * beta;
                // log(1 + eᶻ) = −log σ(−z), which cannot overflow.
                x.where_self(&scaled.gt(threshold), &((-scaled).log_sigmoid() / -beta))
            }
            Self::Hardtanh { min, max } => x.clamp(min, max),
            Self::Selu => x.selu(),
            Self::GeluTanh => x.gelu("tanh"),
            Self::Mish => x.mish(),
            Self::Softsign => x / (x.abs() + 1.0),
            Self::LogSigmoid => x.log_sigmoid(),
            Self::Hardsigmoid => x.hardsigmoid(),
            Self::Hardswish => x.hardswish(),
            Self::Affine { scale, shift } => x * scale + shift,
            Self::Softmax { axis } => x.softmax(axis as i64 + 1, x.kind()),
            Self::Normalize { axis, eps } => {
                x / x.norm_scalaropt_dim(2, [axis as i64 + 1], true).clamp_min(eps)
            }
        }
    }

    /// Whether its arguments make sense for a row of `rank` axes.
    pub(super) fn suits(self, rank: usize) -> bool {
        match self {
            Self::Softmax { axis } | Self::Normalize { axis, .. } => axis < rank,
            Self::Celu { alpha: positive } | Self::Softplus { beta: positive, .. } => {
                positive > 0.0
            }
            Self::Hardtanh { min, max } => min <= max,
            _ => true,
        }
    }
}

/// Its name, and then its arguments.
impl std::fmt::Display for Function {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let fields = serde_json::json!(self);
        let values = fields.as_object().into_iter().flat_map(|fields| fields.values());
        let words = Vec::from_iter(values.map(|value| value.to_string().replace('"', "")));
        write!(out, "{}", words.join(" "))
    }
}
