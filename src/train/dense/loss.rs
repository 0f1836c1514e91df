//! One row's loss. Each function replaces the output by the loss's gradient, times `scale`.

use crate::kernels::{Lanes, Line, Matrix, vectors, vectors_mut};
use pulp::Simd;

/// Squared error over the targets that are not NaN. The residual passes straight through a clamp.
#[inline(always)]
pub fn squared<S: Simd>(
    simd: S,
    outputs: &mut [Line],
    targets: &[Line],
    clamp: Option<&[Matrix; 2]>,
    scale: f32,
) -> f32 {
    let bounds =
        clamp.map(|[low, high]| (vectors::<S>(low.padded(0)), vectors::<S>(high.padded(0))));
    let mut sum = Lanes::splat(simd, 0.0);
    for (at, (output, &target)) in
        vectors_mut::<S>(outputs).iter_mut().zip(vectors::<S>(targets)).enumerate()
    {
        let (mut value, target) = (Lanes(simd, *output), Lanes(simd, target));
        if let Some((low, high)) = bounds {
            value = value.clamp(Lanes(simd, low[at]), Lanes(simd, high[at]));
        }
        let residual = target.if_present(value - target);
        sum = sum + residual * residual;
        *output = (residual * (2.0 * scale)).1;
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
