//! The codes of new rows.

use crate::anomaly::Detector;
use crate::data::{Dataset, Missing};
use crate::kernels::{self, Matrix};
use crate::net::Network;
use crate::net::torch::Module;
use crate::noise::Noise;
use crate::objective::{Latent, ObjectiveSettings};
use crate::text::{WrongCall, require};
use anyhow::{Context, Result};
use tch::{Kind, Tensor};

/// Rounds of a contractive model's walk, from a start that is no real row.
const ROUNDS: u64 = 8;
/// The length of a step along the Jacobian, over that of the row.
const STEP: f64 = 0.3;

/// `[count, dim]`, row-major. The first rows do not depend on `count`.
pub fn codes(
    network: &Network,
    objective: &ObjectiveSettings,
    detector: Option<&Detector>,
    near: Option<&Dataset>,
    count: usize,
    seed: u64,
) -> Result<Vec<f32>> {
    let (noise, dim) = (Noise::new(seed), network.dim());
    require!(count > 0, "the count is 0; it must be at least 1");
    crate::files::check_size(
        (count as u64).saturating_mul(8 * (network.plan().inputs + dim) as u64),
    )?;
    let rows = Vec::from_iter(0..count);
    if objective.latent != Latent::Plain && near.is_none() {
        return Ok(noise.normal_rows(&rows, dim).view().iter().copied().collect());
    }
    require!(
        objective.contraction > 0.0,
        "{}",
        if near.is_some() {
            "only a contractive model samples near given rows"
        } else {
            "only a variational, adversarial or contractive model can be sampled; fit one with --config variational"
        }
    );
    near.map(|data| {
        data.check_cells(
            network.preprocess().fill.as_ref().map_or(Missing::Refuse, |_| Missing::Fill),
        )
    })
    .transpose()?;
    let (module, preprocess, mut codes) =
        (Module::new(network.plan(), network.weights()), network.preprocess(), Vec::new());
    let decode = |codes: &Tensor| {
        let mut rows = Matrix::zeros(0, network.plan().inputs);
        rows.copy_from_tensor(&module.decode(codes));
        (0..rows.rows()).for_each(|at| preprocess.apply_clamp(rows.row_mut(at)));
        rows
    };
    for block in rows.chunks(256) {
        let mut start = Matrix::zeros(block.len(), network.plan().inputs);
        if let Some(data) = near {
            for (at, row) in block.iter().enumerate() {
                preprocess.target(&data.rows, row % data.rows.count(), start.row_mut(at));
                preprocess.impute(start.row_mut(at));
            }
        } else {
            let typical =
                detector.and_then(|it| it.typical_codes(noise.normal_rows(block, dim).view()));
            let typical = typical.context(WrongCall("this model does not record how its codes spread; give rows to start from, with --near".into()))?;
            start = decode(&Matrix::from_view(typical.view()).to_tensor());
        }
        let round = |rows: &Matrix, at| {
            stepped(&module, rows, &noise.child(u64::MAX - at).normal_rows(block, dim))
        };
        let rounds = if near.is_some() { 1 } else { ROUNDS };
        let last = (1..rounds).fold(round(&start, 0), |codes, at| round(&decode(&codes), at));
        codes.extend_from_slice(kernels::cells(&mut last.contiguous()));
    }
    Ok(codes)
}

/// The codes of `rows` moved by `Jᵀ normal`: along the directions that the encoder has not
/// contracted, which are those of the data (Rifai et al. 2012).
fn stepped(module: &Module, rows: &Matrix, normal: &Matrix) -> Tensor {
    let rows = rows.to_tensor().set_requires_grad(true);
    let projected = (module.encode(&rows) * normal.to_tensor()).sum(Kind::Float);
    let direction = Tensor::run_backward(&[projected], &[&rows], false, false).remove(0);
    let length = |x: &Tensor| x.norm_scalaropt_dim(2, [1], true).clamp_min(1e-30);
    tch::no_grad(|| {
        module.encode(&(&rows + &direction / length(&direction) * length(&rows) * STEP))
    })
}
