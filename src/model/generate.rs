//! The codes of new rows.

use crate::data::{Dataset, Precision, Values};
use crate::kernels::{self, Matrix};
use crate::nn::Network;
use crate::nn::objective::{Latent, ObjectiveSettings};
use crate::nn::torch::Module;
use crate::util::noise::Noise;
use crate::util::text::require;
use crate::util::{files, memory};
use anyhow::Result;
use std::collections::HashSet;
use tch::{Kind, Tensor};

const MAX_PROTOTYPES: usize = 100;
/// Rows that a prototype is the mean of, at least, so that a model file holds no single row.
const MIN_MEMBERS: i64 = 10;
const K_MEANS_ROUNDS: usize = 10;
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
    let distinct: Vec<_> = codes.chunks(network.dim()).filter(is_new).collect();
    let codes = Tensor::from_slice(&distinct.concat()).view([distinct.len() as i64, -1]);
    let clusters = (distinct.len() / (3 * MIN_MEMBERS as usize)).clamp(1, MAX_PROTOTYPES);
    let mut means = codes.slice(0, 0, None, distinct.len().div_ceil(clusters) as i64);
    for _ in 0..K_MEANS_ROUNDS {
        let members = Tensor::cdist(&codes, &means, 2.0, None)
            .argmin(1, false)
            .one_hot(means.size()[0])
            .to_kind(Kind::Float)
            .tr();
        let sizes = members.sum_dim_intlist(1, true, Kind::Float);
        let large = sizes.ge(MIN_MEMBERS.min(distinct.len() as i64)).squeeze_dim(1);
        means = (members.mm(&codes) / sizes).index(&[Some(large)]);
    }
    Ok(kernels::cells(&mut means.contiguous()).chunks(network.dim()).map(<[f32]>::to_vec).collect())
}

/// The codes of `count` new rows, row-major. They come from the prior, or for a contractive model
/// from small steps away from the rows `near` or from its prototypes. The first rows do not depend on `count`.
pub fn codes(
    network: &Network,
    objective: &ObjectiveSettings,
    prototypes: &[Vec<f32>],
    near: Option<&Dataset>,
    count: usize,
    seed: u64,
) -> Result<Vec<f32>> {
    check_count(network, count)?;
    let noise = Noise::new(seed);
    let rows = Vec::from_iter(0..count);
    let is_contractive = objective.contraction > 0.0;
    if let Some(near) = near {
        require!(is_contractive, "only a contractive model samples near given rows");
        return codes_near(network, near, |row| row, &rows, noise);
    }
    if objective.latent != Latent::Plain {
        return Ok(noise.normal_rows(&rows, network.dim()).view().iter().copied().collect());
    }
    require!(
        is_contractive,
        "only a variational, adversarial or contractive model can be sampled; fit one with <config=variational>"
    );
    require!(
        !prototypes.is_empty(),
        "this model has not seen rows; give some to sample near, with <near>"
    );
    let cells = Values::F64(network.rebuild(prototypes.concat())?.into());
    let typical = Dataset::described(cells, network.preprocess().schema.clone())?;
    let at_random = |row: usize| noise.child(!(row as u64)).bits() as usize;
    codes_near(network, &typical, at_random, &rows, noise)
}

/// Refuses more rows than a file or the memory can hold.
fn check_count(network: &Network, count: usize) -> Result<()> {
    require!(count > 0, "the count is 0; it must be at least 1");
    let features = network.plan().inputs;
    files::check_size((count as u64).saturating_mul(8 * (features + network.dim()) as u64))?;
    let is_double = network.preprocess().schema.precision == Precision::Float64;
    let cell_bytes = if is_double { size_of::<f64>() } else { size_of::<f32>() };
    let row_bytes = cell_bytes * features + size_of::<f32>() * network.dim() + size_of::<usize>();
    memory::check(&format!("drawing {count} rows"), count * row_bytes, "draw fewer")
}

/// `pick` says which of the `starts` each of the new `rows` lies near, and wraps around.
fn codes_near(
    network: &Network,
    starts: &Dataset,
    pick: impl Fn(usize) -> usize,
    rows: &[usize],
    noise: Noise,
) -> Result<Vec<f32>> {
    let module = Module::new(network.plan(), network.weights());
    let preprocess = network.preprocess();
    starts.check_cells(preprocess.missing())?;
    let mut codes = Vec::new();
    for block in rows.chunks(256) {
        let mut inputs = Matrix::zeros(block.len(), network.plan().inputs);
        for (position, &row) in block.iter().enumerate() {
            let input = inputs.row_mut(position);
            preprocess.target(&starts.rows, pick(row) % starts.rows.count(), input);
            preprocess.impute(input);
        }
        let moved = stepped(&module, &inputs, &noise.normal_rows(block, network.dim()));
        codes.extend_from_slice(kernels::cells(&mut moved.contiguous()));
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
