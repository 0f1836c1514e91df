//! The CPU or a GPU.

use crate::kernels::cuda;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Where a network trains or encodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    /// The processor, on our own kernels where they apply.
    Cpu,
    /// The first NVIDIA GPU.
    Cuda,
}

impl Device {
    /// Fails if this machine or this torch lacks the device.
    pub fn open(self) -> Result<()> {
        if self == Self::Cpu {
            return Ok(());
        }
        cuda::load_cuda().ok().context("the device cuda needs a torch with CUDA, and autoenc was built with one for the CPU alone")?;
        ensure!(
            tch::Cuda::is_available(),
            "the device is cuda, and torch finds no NVIDIA GPU with a driver; use <train.device=cpu>"
        );
        Ok(())
    }
}
