//! One row's loss. Each function replaces the output by the loss's gradient, times `scale`.

use crate::kernels::{Lanes, Line, Matrix, vectors, vectors_mut};
use crate::nn::Preprocess;
use crate::nn::objective::Criterion;
use pulp::Simd;

/// Rows that are as wide as the output.
pub struct Limits {
    clamp: Option<[Matrix; 2]>,
    /// Ones, and so zero in the padding, where a logit of zero would otherwise have a loss.
    real: Matrix,
}

impl Limits {
    pub fn new(preprocess: &Preprocess) -> Self {
        let clamp =
            preprocess.clamp.as_ref().map(|sides| sides.each_ref().map(|it| Matrix::from_row(it)));
        Self { clamp, real: Matrix::from_row(&vec![1.0; preprocess.schema.features()]) }
    }
}

/// Over the targets that are not NaN. The gradient passes straight through a clamp.
#[inline(always)]
pub fn of_cells<S: Simd>(
    simd: S,
    criterion: Criterion,
    outputs: &mut [Line],
    targets: &[Line],
    limits: &Limits,
    scale: f32,
) -> f32 {
    let bounds = limits
        .clamp
        .as_ref()
        .map(|[low, high]| (vectors::<S>(low.padded(0)), vectors::<S>(high.padded(0))));
    let mut sum = Lanes::splat(simd, 0.0);
    let cells = vectors_mut::<S>(outputs)
        .iter_mut()
        .zip(vectors::<S>(targets))
        .zip(vectors::<S>(limits.real.padded(0)));
    for (at, ((output, &target), &real)) in cells.enumerate() {
        let (mut value, target, real) =
            (Lanes(simd, *output), Lanes(simd, target), Lanes(simd, real));
        if let Some((low, high)) = bounds {
            value = value.clamp(Lanes(simd, low[at]), Lanes(simd, high[at]));
        }
        let (loss, slope) = criterion.on_lanes(value, target);
        sum = target.if_present(loss).mul_add(real, sum);
        *output = (target.if_present(slope) * (real * scale)).1;
    }
    sum.sum()
}

/// Cross-entropy of the softmax of `logits`.
pub fn cross_entropy(logits: &mut [f32], class: usize, scale: f32) -> f32 {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let margin = largest - logits[class];
    logits.iter_mut().for_each(|logit| *logit = (*logit - largest).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|weight| *weight *= scale / total);
    logits[class] -= scale;
    margin + total.ln()
}
