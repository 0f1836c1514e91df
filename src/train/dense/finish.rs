//! The end of a step, which needs whole matrices: Muon's update, and fresh transposed or bf16
//! copies of the weights.

use crate::kernels;
use crate::nn::chain::{Chain, Stage};
use crate::nn::torch::TorchThreads;
use crate::train::{Update, muon};
use ndarray::{ArrayView2, aview_mut1, aview1};
use rayon::prelude::*;
use tch::{Device, Kind, Tensor};

/// Under Muon, `directions` holds what is to be orthogonalised, in the place of Adam's second
/// moments.
pub fn finish(chain: &mut Chain, directions: &Chain, update: &Update, in_parallel: bool) {
    chain.stages.iter_mut().for_each(Stage::refresh);
    // Each matrix belongs to the one stage that is not tied to another.
    let owners = directions.stages.iter().filter(|stage| stage.link.tied.is_none());
    let jobs = chain.matrices.iter_mut().zip(owners).filter_map(|(weight, stage)| {
        let muon = update.muon([weight.stored.rows(), weight.stored.width()]);
        (muon.is_some() || weight.has_copies()).then_some((weight, stage, muon))
    });
    // rayon does not split work that is shorter than twice this.
    let min_len = if in_parallel { 1 } else { usize::MAX / 2 };
    let jobs = Vec::from_iter(jobs).into_par_iter().with_min_len(min_len);
    jobs.for_each(|(weight, stage, muon)| {
        if let Some(muon) = muon {
            // Muon takes the shorter side as the rows. A square matrix keeps PyTorch's layout.
            let mut direction = directions.weight(stage);
            let mut is_transposed = stage.is_transposed();
            if direction.nrows() > direction.ncols() {
                direction = direction.reversed_axes();
                is_transposed = !is_transposed;
            }
            let blocks = muon.blocks(direction.nrows());
            let changes: Vec<_> = blocks
                .par_iter()
                .with_min_len(min_len)
                .map(|rows| orthogonalised_rows(direction, rows))
                .collect();

            let mut values = weight.stored.view_mut();
            if is_transposed {
                values.swap_axes(0, 1);
            }
            let width = values.ncols();
            let factor = muon.factor(width) as f32;
            for (rows, mut change) in blocks.iter().zip(changes) {
                for (&row, change) in rows.iter().zip(kernels::cells(&mut change).chunks(width)) {
                    values.row_mut(row).scaled_add(factor, &aview1(change));
                }
            }
        }
        weight.refresh();
    });
}

/// Some `rows` of `direction`, orthogonalised as one block.
fn orthogonalised_rows(direction: ArrayView2<f32>, rows: &[usize]) -> Tensor {
    // The blocks already run side by side on our threads.
    let _one_thread = TorchThreads::set(1);
    let width = direction.ncols();
    let mut block = Tensor::empty([rows.len() as i64, width as i64], (Kind::Float, Device::Cpu));
    for (to, &row) in kernels::cells(&mut block).chunks_mut(width).zip(rows) {
        aview_mut1(to).assign(&direction.row(row));
    }
    muon::orthogonalised(&block)
}
