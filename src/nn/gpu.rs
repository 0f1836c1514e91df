//! Encoding on a GPU. The CPU checks and scales one part of the rows while the GPU encodes the last.

use super::Network;
use super::torch::Module;
use crate::data::Dataset;
use crate::kernels::cuda::{self, DEVICE};
use crate::kernels::{self, Matrix};
use crate::util::workers;
use anyhow::Result;
use rayon::prelude::*;
use tch::{Device, Kind, Tensor};

/// A part of the rows has at most about so many cells, and so many activations in any layer.
const CELLS_IN_PART: usize = 1 << 22;
const ACTIVATIONS_IN_PART: usize = 1 << 26;
/// The rows that one thread scales at a time.
const ROWS_IN_BLOCK: usize = 64;

impl Network {
    /// [`Self::encode`] on the GPU, which must have been opened.
    pub fn encode_on_gpu(&self, data: &Dataset, rows: &[usize]) -> Result<Vec<f32>> {
        let features = self.plan().inputs;
        let widest = self.plan().shapes().iter().map(|it| it.iter().product()).fold(1, usize::max);
        let part_size = (CELLS_IN_PART / features).min(ACTIVATIONS_IN_PART / widest);
        let part_size = part_size.min(rows.len()).max(1);
        let _no_graph = tch::no_grad_guard();
        let module = Module::new(self.plan(), self.weights()).on(DEVICE);
        // The GPU copies from pinned memory by itself, so the CPU can fill the other buffer meanwhile.
        let shape = [part_size as i64, features as i64];
        let buffers =
            [(); 2].map(|()| Tensor::empty(shape, (Kind::Float, Device::Cpu)).pin_memory(DEVICE));

        let mut codes = Vec::with_capacity(rows.len() * self.dim());
        let mut collect = |part: Tensor| {
            codes.extend_from_slice(kernels::cells(&mut part.contiguous().to(Device::Cpu)));
        };
        let mut under_way: Option<Tensor> = None;
        for (part, buffer) in rows.chunks(part_size).zip(buffers.iter().cycle()) {
            workers::check_cancelled()?;
            let mut inputs = buffer.narrow(0, 0, part.len() as i64);
            self.scale_into(data, part, kernels::cells(&mut inputs))?;
            // Reading the last part's codes waits for it, and so frees its buffer for the next.
            under_way.take().into_iter().for_each(&mut collect);
            under_way = Some(module.encode(&cuda::send(&inputs, DEVICE)));
        }
        under_way.into_iter().for_each(collect);
        Ok(codes)
    }

    /// Writes `rows` as the network sees them, one after another.
    fn scale_into(&self, data: &Dataset, rows: &[usize], cells: &mut [f32]) -> Result<()> {
        let features = self.plan().inputs;
        let blocks =
            rows.par_chunks(ROWS_IN_BLOCK).zip(cells.par_chunks_mut(ROWS_IN_BLOCK * features));
        let scale = |scaled: &mut Matrix, (rows, cells): (&[usize], &mut [f32])| {
            self.preprocess().gather(data, rows, scaled, None)?;
            for (row, cells) in cells.chunks_mut(features).enumerate() {
                cells.copy_from_slice(scaled.row(row));
            }
            Ok(())
        };
        // The results are kept in order, so that an error names the first bad row.
        let results: Vec<_> = blocks.map_init(|| Matrix::zeros(0, features), scale).collect();
        results.into_iter().collect()
    }
}
