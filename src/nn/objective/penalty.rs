//! Terms on the codes, written once for both steps. Each is summed over the rows.

use crate::kernels;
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
    kernels::gradients(&sum, &[input], true).remove(0)
}

/// The Jacobian's squared norm for an encoder of one layer, `codes = f(sums)`: `Σ_j f'(sums_j)² ‖W_j‖²`.
pub fn shallow_contraction(
    sums: &Tensor,
    codes: &Tensor,
    is_sigmoid: bool,
    squared_norms: &Tensor,
) -> Tensor {
    // The usual case is spared a second backward pass.
    let slopes =
        if is_sigmoid { codes - codes * codes } else { gradient(codes.sum(Kind::Float), sums) };
    (&slopes * &slopes).sum_dim_intlist(0, false, Kind::Float).dot(squared_norms)
}

/// The same for any encoder, by one backward pass for each code.
pub fn contraction(inputs: &Tensor, codes: &Tensor) -> Tensor {
    let totals = codes.sum_dim_intlist(0, false, Kind::Float).unbind(0);
    totals.into_iter().map(|total| gradient(total, inputs).square().sum(Kind::Float)).sum()
}

/// The cross-entropy of telling, from the codes alone, which other row of the batch is a row's
/// companion. The second half of the batch holds those of the first.
///
/// A row's weight is Student's density at its distance, with one degree of freedom fewer than the
/// codes (van der Maaten 2009): t-SNE's for a map, and nearly a Gaussian for many codes. An
/// `attraction` above 1 weighs the companion's own distance more, which parts the clusters.
pub fn neighborhood(codes: &Tensor, radius: f64, attraction: f64) -> Tensor {
    let (rows, freedom) = (codes.size()[0], (codes.size()[1] - 1).max(1) as f64);
    let points =
        (codes - codes.detach().mean_dim(0, true, Kind::Float)) / (radius * freedom.sqrt());
    let (squares, power) =
        (points.square().sum_dim_intlist(1, true, Kind::Float), (freedom + 1.0) / 2.0);
    // 1 + ‖a - b‖², as one product.
    let ones = squares.ones_like();
    let spans = Tensor::cat(&[&points * -2.0, &squares + 1.0, ones.copy()], 1).mm(&Tensor::cat(
        &[&points, &ones, &squares],
        1,
    )
    .tr());
    let mut logits = spans.clamp_min(1.0).log() * -power;
    _ = logits.fill_diagonal_(-1e30, false);
    let apart =
        (&points - points.roll(rows / 2, 0)).square().sum_dim_intlist(1, false, Kind::Float);
    (logits.logsumexp(1, false) + apart.log1p() * (power * attraction)).sum(Kind::Float)
}
