//! Muon moves a weight matrix along its momentum with all singular values brought near 1.
//!
//! That costs the square of the matrix's shorter side, so a long one is cut into blocks, with other
//! rows at each step. A matrix that is one block moves as under `torch.optim.Muon` with
//! `adjust_lr_fn="match_rms_adamw"`.

use crate::kernels::Bf16;
use crate::util::rng::Rng;
use tch::{Kind, Tensor};

pub const MOMENTUM: f64 = 0.95;
/// A matrix with a shorter side takes AdamW, as the biases do.
pub const MIN_SIDE: usize = 17;

/// The part of one step that follows the momentum.
#[derive(Clone, Copy)]
pub struct Muon {
    pub step: usize,
    pub rate: f64,
    /// The most rows in a block.
    pub block: usize,
}

impl Muon {
    /// The places along a matrix's shorter side, in blocks.
    pub fn blocks(&self, side: usize) -> Vec<Vec<usize>> {
        let mut places = Vec::from_iter(0..side);
        Rng::new(self.step as u64).shuffle(&mut places);
        places.chunks(side.div_ceil(side.div_ceil(self.block))).map(<[_]>::to_vec).collect()
    }

    /// The change of a block's weights is this times its [`orthogonalised`] direction. It makes a
    /// weight move about as far as under AdamW.
    pub fn factor(&self, longer_side: usize) -> f64 {
        -self.rate * 0.2 * (longer_side as f64).sqrt()
    }
}

/// Five steps of Newton and Schulz's iteration, with the coefficients of Jordan et al. (2024).
pub fn orthogonalised(block: &Tensor) -> Tensor {
    let is_fast = block.device().is_cuda() || Bf16::new().is_native();
    let x = block / block.norm().clamp_min(1e-7);
    let mut x = x.to_kind(if is_fast { Kind::BFloat16 } else { Kind::Float });
    for _ in 0..5 {
        let gram = x.mm(&x.tr());
        let mut polynomial = gram.mm(&gram);
        polynomial *= 2.0315;
        polynomial -= gram * 4.775;
        _ = polynomial.diagonal(0, 0, 1).g_add_scalar_(3.4445);
        x = polynomial.mm(&x);
    }
    x.to_kind(Kind::Float)
}
