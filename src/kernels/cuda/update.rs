//! The optimiser's update on the GPU, in one launch for all parameters. See `update.cu`.

use super::{Gpu, Grid, Program, address};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use tch::{Kind, Tensor};

const THREADS: usize = 256;
/// The parameters that fit in a kernel's argument.
const IN_ONE_LAUNCH: usize = 32;

/// What becomes of a parameter's two moments.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Adam,
    /// The first is the velocity.
    Sgd,
    /// The second is left as Nesterov's direction, which Muon then follows.
    Muon,
}

/// The scalars of one step.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct UpdateRule {
    /// A [`Rule`].
    pub rule: u32,
    pub decay: f32,
    pub keep: f32,
    pub momentum: f32,
    pub rate: f32,
    pub epsilon: f32,
    /// One minus Adam's two betas.
    pub gains: [f32; 2],
}

/// One parameter's share of an optimiser step on the GPU.
pub struct ParameterUpdate<'a> {
    /// The weights, their two moments and their gradient. All lie in memory alike, with no gaps.
    pub tensors: [&'a Tensor; 4],
    pub rule: UpdateRule,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Parameter {
    addresses: [u64; 4],
    count: u64,
    rule: UpdateRule,
}

impl Gpu {
    pub fn update_parameters(&mut self, updates: &[ParameterUpdate]) -> Result<()> {
        let kernel = self.kernel(Program::Common, "update_parameters")?;
        for updates in updates.chunks(IN_ONE_LAUNCH) {
            let mut parameters = [Parameter::zeroed(); IN_ONE_LAUNCH];
            for (parameter, ParameterUpdate { tensors, rule }) in parameters.iter_mut().zip(updates)
            {
                let count = tensors[0].numel();
                assert!(tensors.iter().all(|tensor| tensor.numel() == count));
                let addresses = tensors.map(|tensor| address(tensor, Kind::Float));
                *parameter = Parameter { addresses, count: count as u64, rule: *rule };
            }
            let largest = parameters.iter().map(|it| it.count as usize).max().unwrap_or(0);
            let blocks = [largest.div_ceil(4 * THREADS).clamp(1, 512) as u32, updates.len() as u32];
            let grid = Grid { blocks, threads: THREADS as u32, is_cooperative: false };
            // SAFETY: each tensor is `count` floats with no gaps.
            unsafe { self.launch(&kernel, grid, parameters) }?;
        }
        Ok(())
    }
}
