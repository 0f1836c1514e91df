//! Inference, on our own kernels where they apply and otherwise on libtorch.

use super::chain::Chain;
use super::first_layer::SparseFirstLayer;
use super::torch::Module;
use super::{Layer, LayerSizes, Plan, Preprocess, Weights};
use crate::kernels::Matrix;
use std::sync::{Mutex, PoisonError};

enum Engine {
    Dense {
        chain: Chain,
        first_layer: SparseFirstLayer,
    },
    /// A tensor is not `Sync`, so each caller takes handles of its own.
    Torch(Mutex<Module>),
}

/// The forward pass of a fitted network, on rows that are already preprocessed.
pub struct ForwardPass {
    engine: Engine,
    /// The width of each matrix that a pass fills: the input first, and the output last.
    widths: Vec<usize>,
    /// The index of the codes among those matrices.
    pub code: usize,
}

impl ForwardPass {
    pub fn new(plan: &Plan, weights: &Weights, preprocess: &Preprocess) -> Self {
        let (plan, weights) = plan.folded(weights);
        if !Chain::takes(&plan) {
            let engine = Engine::Torch(Module::for_inference(&plan, &weights).into());
            return Self { engine, widths: vec![plan.inputs, plan.dim(), plan.outputs()], code: 1 };
        }
        let links = Vec::from_iter(plan.layers().into_iter().filter_map(Layer::link));
        // A tied matrix serves two layers, so it cannot be stored to suit one.
        let may_transpose = !plan.convolves() && links.iter().all(|link| link.tied.is_none());
        let widens = |stage: usize| (may_transpose && has_short_sums(links[stage])).then_some(true);
        let chain = Chain::new(&plan, &weights, widens);
        let widths = chain.widths(0..chain.stages.len());
        let code = chain.depth;
        Self {
            engine: Engine::Dense { chain, first_layer: SparseFirstLayer::new(preprocess) },
            widths,
            code,
        }
    }

    /// Whether it runs on libtorch, which brings threads of its own.
    pub fn is_torch(&self) -> bool {
        matches!(self.engine, Engine::Torch(_))
    }

    /// Empty matrices for [`Self::encode`] and [`Self::decode`] to fill.
    pub fn buffers(&self) -> Vec<Matrix> {
        self.widths.iter().map(|&width| Matrix::zeros(0, width)).collect()
    }

    /// Fills the codes from the input, which it may change. `ahead` is memory to prefetch
    /// meanwhile.
    pub fn encode(&self, values: &mut [Matrix], ahead: &[u8]) {
        match &self.engine {
            Engine::Dense { chain, first_layer } => first_layer.infer(chain, values, ahead),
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

/// Whether a layer has so few inputs that it is faster stored as `[inputs, outputs]`, even if it
/// narrows. The other layout ends each sum by adding up the 8 lanes of a vector, which costs about
/// 6 operations.
fn has_short_sums(LayerSizes { inputs, outputs, .. }: LayerSizes) -> bool {
    inputs < 128 && inputs * outputs.div_ceil(8) < outputs * (inputs.div_ceil(8) + 6)
}

/// Runs one `half` of the network from `values[0]` into `values[1]`.
fn on_torch(
    module: &Mutex<Module>,
    half: fn(&Module, &tch::Tensor) -> tch::Tensor,
    values: &mut [Matrix],
) {
    let module = module.lock().unwrap_or_else(PoisonError::into_inner).to_kind(tch::Kind::Float);
    let result = tch::no_grad(|| half(&module, &values[0].to_tensor()));
    values[1].copy_from_tensor(&result);
}
