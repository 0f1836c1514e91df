//! Training on a GPU. No step waits for it: what a step sends is queued, and its loss stays there.

use super::Examples;
use super::examples::Batch;
use crate::kernels::{self, Matrix};
use crate::nn::objective::Draw;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cpu,
    Cuda,
}

impl Device {
    /// `None` for the CPU, whose memory our own kernels reach.
    pub fn open(self) -> Result<Option<tch::Device>> {
        if self == Self::Cpu {
            return Ok(None);
        }
        kernels::load_cuda().ok().context("the device cuda needs a torch with CUDA, and autoenc was built with one for the CPU alone")?;
        ensure!(
            tch::Cuda::is_available(),
            "the device is cuda, and torch finds no NVIDIA GPU with a driver; use <train.device=cpu>"
        );
        Ok(Some(tch::Device::Cuda(0)))
    }
}

/// Does not wait for the device's earlier work.
pub fn send(tensor: &Tensor, device: tch::Device) -> Tensor {
    tensor.to_device_(device, tensor.kind(), true, false)
}

pub fn indices(places: impl IntoIterator<Item = usize>, device: tch::Device) -> Tensor {
    send(&Tensor::from_slice(&Vec::from_iter(places.into_iter().map(|it| it as i64))), device)
}

/// All the rows, as the network sees them.
pub struct Resident {
    inputs: Tensor,
    /// Where there are gaps.
    targets: Option<Tensor>,
}

impl Resident {
    /// `None` if they would take over a third of the device's memory, or if each step alters them.
    pub fn new(examples: &Examples, device: tch::Device) -> Option<Self> {
        let (count, features) = (examples.rows.count() as i64, examples.rows.features());
        let room = |rows: i64| Tensor::f_empty([rows, features as i64], (Kind::Float, device)).ok();
        if examples.objective.alters_rows() || room(3 * count).is_none() {
            return None;
        }
        let mut own = Self { inputs: room(count)?, targets: None };
        let [mut inputs, mut targets] = [(); 2].map(|()| Matrix::zeros(0, features));
        for rows in examples.rows.all().chunks((1 << 22) / features + 1) {
            let batch = examples.gather(rows, Draw::Clean, &mut inputs, &mut targets);
            let put = |all: &Tensor, part: &Matrix| {
                all.narrow(0, rows[0] as i64, rows.len() as i64).copy_(&part.to_tensor())
            };
            put(&own.inputs, &inputs);
            if batch.has_gaps || own.targets.is_some() {
                put(
                    own.targets.get_or_insert_with(|| own.inputs.copy()),
                    if batch.has_gaps { &targets } else { &inputs },
                );
            }
        }
        Some(own)
    }

    /// Inputs, and targets where they differ.
    pub fn gather(&self, rows: &[usize]) -> (Tensor, Option<Tensor>, Batch) {
        let (rows, has_gaps) =
            (indices(rows.iter().copied(), self.inputs.device()), self.targets.is_some());
        let pick = |all: &Tensor| all.index_select(0, &rows);
        (
            pick(&self.inputs),
            self.targets.as_ref().map(pick),
            Batch { has_targets: has_gaps, has_gaps },
        )
    }
}
