//! What an update does to whole matrices: Muon's step, and the copies that the products take.

use crate::kernels;
use crate::nn::chain::{Chain, Stage};
use crate::nn::torch::TorchThreads;
use crate::train::{Update, muon};
use ndarray::{ArrayView2, aview_mut1, aview1};
use rayon::prelude::*;
use tch::{Device, Kind, Tensor};

/// `directions` holds the second moments. Works on several threads if it is `shared`.
pub fn finish(chain: &mut Chain, directions: &Chain, update: &Update, shared: bool) {
    chain.stages.iter_mut().for_each(Stage::refresh);
    let owners = directions.stages.iter().filter(|stage| stage.link.tied.is_none());
    let jobs = chain.matrices.iter_mut().zip(owners).filter_map(|(weight, stage)| {
        let muon = update.muon([weight.stored.rows(), weight.stored.width()]);
        (muon.is_some() || weight.has_copies()).then_some((weight, stage, muon))
    });
    let least = if shared { 1 } else { usize::MAX / 2 };
    Vec::from_iter(jobs).into_par_iter().with_min_len(least).for_each(|(weight, stage, muon)| {
        if let Some(muon) = muon {
            // The shorter side first, and of equal ones that which PyTorch has first.
            let mut direction = directions.weight(stage);
            let mut turned = stage.is_turned();
            if direction.nrows() > direction.ncols() {
                (direction, turned) = (direction.reversed_axes(), !turned);
            }
            let blocks = muon.blocks(direction.nrows());
            let changes = blocks.par_iter().with_min_len(least).map(|it| change(direction, it));
            let (changes, mut values) = (changes.collect::<Vec<_>>(), weight.stored.view_mut());
            if turned {
                values.swap_axes(0, 1);
            }
            let (width, factor) = (values.ncols(), muon.factor(values.ncols()) as f32);
            for (rows, mut change) in blocks.iter().zip(changes) {
                for (&row, change) in rows.iter().zip(kernels::cells(&mut change).chunks(width)) {
                    values.row_mut(row).scaled_add(factor, &aview1(change));
                }
            }
        }
        weight.refresh();
    });
}

fn change(direction: ArrayView2<f32>, rows: &[usize]) -> Tensor {
    let (_alone, width) = (TorchThreads::set(1), direction.ncols());
    let mut block = Tensor::empty([rows.len() as i64, width as i64], (Kind::Float, Device::Cpu));
    for (to, &row) in kernels::cells(&mut block).chunks_mut(width).zip(rows) {
        aview_mut1(to).assign(&direction.row(row));
    }
    muon::orthogonalised(&block)
}
