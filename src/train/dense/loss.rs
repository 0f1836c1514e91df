//! One row's loss. Each function replaces the output by the loss's gradient, times `scale`.

use crate::kernels::{CacheLine, Lanes, Matrix, vectors, vectors_mut};
use crate::nn::Preprocess;
use crate::nn::objective::Criterion;
use pulp::Simd;

/// The range and the extent of the network's output. Each matrix is `[1, features]`.
pub struct OutputLimits {
    /// The lower and the upper bound, if the output is clamped.
    clamp: Option<[Matrix; 2]>,
    /// One for each feature and zero in the padding, where a logit of zero would have a loss.
    is_feature: Matrix,
}

impl OutputLimits {
    pub fn new(preprocess: &Preprocess) -> Self {
        let clamp = preprocess
            .clamp
            .as_ref()
            .map(|bounds| bounds.each_ref().map(|bound| Matrix::from_row(bound)));
        Self { clamp, is_feature: Matrix::from_row(&vec![1.0; preprocess.schema.features()]) }
    }
}

/// The reconstruction loss, summed over the targets that are not NaN. The gradient passes straight
/// through a clamp.
#[inline(always)]
pub fn of_cells<S: Simd>(
    simd: S,
    criterion: Criterion,
    outputs: &mut [CacheLine],
    targets: &[CacheLine],
    limits: &OutputLimits,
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
        .zip(vectors::<S>(limits.is_feature.padded(0)));
    for (column, ((output, &target), &is_feature)) in cells.enumerate() {
        let mut value = Lanes(simd, *output);
        let target = Lanes(simd, target);
        let is_feature = Lanes(simd, is_feature);
        if let Some((low, high)) = bounds {
            value = value.clamp(Lanes(simd, low[column]), Lanes(simd, high[column]));
        }
        let (loss, slope) = criterion.on_lanes(value, target);
        sum = target.if_present(loss).mul_add(is_feature, sum);
        *output = (target.if_present(slope) * (is_feature * scale)).1;
    }
    sum.sum()
}

/// The cross-entropy of the softmax of `logits`, whose gradient is the softmax less the one-hot
/// `class`. The largest logit is subtracted first, so that no exponential overflows.
pub fn cross_entropy(logits: &mut [f32], class: usize, scale: f32) -> f32 {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let margin = largest - logits[class];
    logits.iter_mut().for_each(|logit| *logit = (*logit - largest).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|weight| *weight *= scale / total);
    logits[class] -= scale;
    margin + total.ln()
}
