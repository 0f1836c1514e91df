//! The codes of new rows.

use crate::data::{Dataset, Precision, Values};
use crate::kernels::{self, Matrix};
use crate::nn::Network;
use crate::nn::objective::{Latent, ObjectiveSettings};
use crate::nn::torch::Module;
use crate::util::noise::Noise;
use crate::util::text::require;
use anyhow::Result;
use std::collections::HashSet;
use tch::{Kind, Tensor};

const MAX_PROTOTYPES: usize = 100;
/// Rows that a prototype is the mean of, at least, so that a model file holds no single row.
const MIN_MEMBERS: i64 = 10;
/// The length of a step along the Jacobian, over that of the row.
const STEP: f64 = 0.3;

/// Typical codes of `rows`, for a contractive model to sample near: the means of k-means clusters.
pub fn prototypes(network: &Network, data: &Dataset, rows: &[usize]) -> Result<Vec<Vec<f32>>> {
    let rows: Vec<_> =
        rows.iter().copied().step_by(rows.len().div_ceil(50 * MAX_PROTOTYPES)).collect();
    let codes = network.encode(data, &rows)?;
    // Copies count once, since the mean of ten copies of a row is that row.
    let mut seen = HashSet::new();
    let is_new = |code: &&[f32]| seen.insert(bytemuck::cast_slice::<f32, u32>(code).to_vec());
    let rows: Vec<_> = codes.chunks(network.dim()).filter(is_new).collect();
    let codes = Tensor::from_slice(&rows.concat()).view([rows.len() as i64, -1]);
    let count = (rows.len() / (3 * MIN_MEMBERS as usize)).clamp(1, MAX_PROTOTYPES);
    let mut means = codes.slice(0, 0, None, rows.len().div_ceil(count) as i64);
    for _ in 0..10 {
        let members = Tensor::cdist(&codes, &means, 2.0, None)
            .argmin(1, false)
            .one_hot(means.size()[0])
            .to_kind(Kind::Float)
            .tr();
        let sizes = members.sum_dim_intlist(1, true, Kind::Float);
        let large = sizes.ge(MIN_MEMBERS.min(rows.len() as i64)).squeeze_dim(1);
        means = (members.mm(&codes) / sizes).index(&[Some(large)]);
    }
    Ok(kernels::cells(&mut means.contiguous()).chunks(network.dim()).map(<[f32]>::to_vec).collect())
}

/// `[count, dim]`, row-major. The first rows do not depend on `count`.
pub fn codes(
    network: &Network,
    objective: &ObjectiveSettings,
    prototypes: &[Vec<f32>],
    near: Option<&Dataset>,
    count: usize,
    seed: u64,
) -> Result<Vec<f32>> {
    let (noise, dim) = (Noise::new(seed), network.dim());
    require!(count > 0, "the count is 0; it must be at least 1");
    crate::util::files::check_size(
        (count as u64).saturating_mul(8 * (network.plan().inputs + dim) as u64),
    )?;
    let cell_bytes =
        if network.preprocess().schema.precision == Precision::Float64 { 8 } else { 4 };
    let row_bytes =
        cell_bytes * network.plan().inputs + size_of::<f32>() * dim + size_of::<usize>();
    crate::util::memory::check(&format!("drawing {count} rows"), count * row_bytes, "draw fewer")?;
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
    require!(
        near.is_some() || !prototypes.is_empty(),
        "this model has not seen rows; give some to sample near, with --near"
    );
    let (module, preprocess, mut codes) =
        (Module::new(network.plan(), network.weights()), network.preprocess(), Vec::new());
    let typical;
    let starts = match near {
        Some(data) => data,
        None => {
            let rows = network.rebuild(prototypes.concat())?;
            typical = Dataset::described(Values::F64(rows.into()), preprocess.schema.clone())?;
            &typical
        }
    };
    starts.check_cells(preprocess.missing())?;
    for block in rows.chunks(256) {
        let mut inputs = Matrix::zeros(block.len(), network.plan().inputs);
        for (at, &row) in block.iter().enumerate() {
            let turn =
                if near.is_some() { row } else { noise.child(!(row as u64)).bits() as usize };
            preprocess.target(&starts.rows, turn % starts.rows.count(), inputs.row_mut(at));
            preprocess.impute(inputs.row_mut(at));
        }
        codes.extend_from_slice(kernels::cells(
            &mut stepped(&module, &inputs, &noise.normal_rows(block, dim)).contiguous(),
        ));
    }
    Ok(codes)
}

/// The codes of `rows` moved by `Jᵀ normal`: along the directions that the encoder has not
/// contracted, which are those of the data (Bourlard and Kabil, section 9.6).
fn stepped(module: &Module, rows: &Matrix, normal: &Matrix) -> Tensor {
    let rows = rows.to_tensor().set_requires_grad(true);
    let projected = (module.encode(&rows) * normal.to_tensor()).sum(Kind::Float);
    let direction = crate::kernels::gradients(&projected, &[&rows], false).remove(0);
    let length = |x: &Tensor| x.norm_scalaropt_dim(2, [1], true).clamp_min(1e-30);
    tch::no_grad(|| {
        module.encode(&(&rows + &direction / length(&direction) * length(&rows) * STEP))
    })
}
