//! Inference, on our own kernels where they apply and otherwise on libtorch.

use super::chain::Chain;
use super::entrance::Entrance;
use super::torch::Module;
use super::{Layer, Link, Plan, Preprocess, Weights};
use crate::kernels::Matrix;
use std::sync::{Mutex, PoisonError};

enum Engine {
    Dense {
        chain: Chain,
        entrance: Entrance,
    },
    /// A tensor is not `Sync`, so each caller takes handles of its own.
    Torch(Mutex<Module>),
}

pub struct Forward {
    engine: Engine,
    /// Of the matrices that a pass fills: the input first, the codes at `code`, the output last.
    widths: Vec<usize>,
    pub code: usize,
}

impl Forward {
    pub fn new(plan: &Plan, weights: &Weights, preprocess: &Preprocess) -> Self {
        let (plan, weights) = plan.without_variances(weights);
        if !Chain::takes(&plan) {
            let engine = Engine::Torch(Module::new(&plan, &weights).into());
            return Self { engine, widths: vec![plan.inputs, plan.dim(), plan.outputs()], code: 1 };
        }
        let links = Vec::from_iter(plan.layers().into_iter().filter_map(Layer::link));
        let is_free = plan.is_dense() && links.iter().all(|link| link.tied.is_none());
        let chain = Chain::new(&plan, &weights, |at| {
            (is_free && has_short_sums(links[at])).then_some(true)
        });
        let (widths, code) = (chain.widths(0..chain.stages.len()), chain.depth);
        Self { engine: Engine::Dense { chain, entrance: Entrance::new(preprocess) }, widths, code }
    }

    /// Whether it brings threads of its own.
    pub fn is_torch(&self) -> bool {
        matches!(self.engine, Engine::Torch(_))
    }

    pub fn buffers(&self) -> Vec<Matrix> {
        self.widths.iter().map(|&width| Matrix::zeros(0, width)).collect()
    }

    /// Fills the codes from the input, which it may change. `ahead` is fetched meanwhile.
    pub fn encode(&self, values: &mut [Matrix], ahead: &[u8]) {
        match &self.engine {
            Engine::Dense { chain, entrance } => entrance.infer(chain, values, ahead),
            Engine::Torch(module) => on_torch(module, Module::encode, values),
        }
    }

    /// Fills the output from the codes.
    pub fn decode(&self, values: &mut [Matrix]) {
        match &self.engine {
            Engine::Dense { chain, .. } => {
                chain.infer(self.code..chain.stages.len(), &mut values[self.code..])
            }
            Engine::Torch(module) => on_torch(module, Module::decode, &mut values[1..]),
        }
    }
}

/// Whether adding up the lanes of each sum would cost more than vectors along the outputs waste.
fn has_short_sums(Link { inputs, outputs, .. }: Link) -> bool {
    inputs < 128 && inputs * outputs.div_ceil(8) < outputs * (inputs.div_ceil(8) + 6)
}

fn on_torch(
    module: &Mutex<Module>,
    half: fn(&Module, &tch::Tensor) -> tch::Tensor,
    values: &mut [Matrix],
) {
    let module = module.lock().unwrap_or_else(PoisonError::into_inner).to_kind(tch::Kind::Float);
    let result = tch::no_grad(|| half(&module, &values[0].to_tensor()));
    values[1].copy_from_tensor(&result);
}
