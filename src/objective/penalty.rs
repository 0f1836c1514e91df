//! Terms on the codes, written once for both steps. Each is summed over the rows.

use tch::{Kind, Tensor};

pub fn l1(codes: &Tensor) -> Tensor {
    codes.abs().sum(Kind::Float)
}

/// Equations 19 and 20 of Bourlard and Kabil, for each code's mean over the batch.
pub fn kl_sparsity(codes: &Tensor, wanted: f64) -> Tensor {
    const MARGIN: f64 = 1e-6;
    let mean = codes.mean_dim(0, false, Kind::Float).clamp(MARGIN, 1.0 - MARGIN);
    let each =
        mean.binary_cross_entropy::<&Tensor>(&mean.full_like(wanted), None, tch::Reduction::None);
    let entropy = -wanted * wanted.ln() - (1.0 - wanted) * (1.0 - wanted).ln();
    (each - entropy).sum(Kind::Float) * codes.size()[0] as f64
}

/// The divergence of the codes' Gaussians from the standard one.
pub fn gaussian_divergence(mean: &Tensor, log_variance: &Tensor) -> Tensor {
    (mean.square() + log_variance.expm1() - log_variance).sum(Kind::Float) * 0.5
}

/// The gradient of `sum` in `input`, which can be differentiated again.
fn gradient(sum: Tensor, input: &Tensor) -> Tensor {
    Tensor::run_backward(&[sum], &[input], true, true).remove(0)
}

/// The Jacobian's squared norm for an encoder of one layer, `codes = f(sums)`: `Σ_j f'(sums_j)² ‖W_j‖²`.
pub fn shallow_contraction(sums: &Tensor, codes: &Tensor, squared_norms: &Tensor) -> Tensor {
    (gradient(codes.sum(Kind::Float), sums).square() * squared_norms).sum(Kind::Float)
}

/// The same for any encoder, by one backward pass for each code.
pub fn contraction(inputs: &Tensor, codes: &Tensor) -> Tensor {
    let totals = codes.sum_dim_intlist(0, false, Kind::Float).unbind(0);
    totals.into_iter().map(|total| gradient(total, inputs).square().sum(Kind::Float)).sum()
}
