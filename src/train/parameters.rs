//! Weights on libtorch, with their optimiser's moments.

use super::muon::{self, Muon};
use super::optimizer::{LaneUpdate, Update};
use crate::kernels::cuda::{self, Gpu, ParameterUpdate};
use crate::kernels::{self, Lanes};
use crate::nn::torch::Module;
use crate::nn::{Plan, Weights};
use anyhow::Result;
use pulp::Simd;
use tch::{Device, Tensor};

/// A network's weights as tensors, with the optimiser's two moments of each.
pub struct TorchParameters {
    pub module: Module,
    moments: [Module; 2],
    /// The places of the tensors that the optimiser updates. The others are buffers.
    trained: Vec<usize>,
}

impl TorchParameters {
    pub fn new(plan: &Plan, weights: &Weights, moments: &[Weights; 2], device: Device) -> Self {
        let placed = |arrays: &Weights| Module::new(plan, arrays).on(device);
        let module = placed(weights);
        let parameters = plan.parameters();
        let trained = Vec::from_iter((0..parameters.len()).filter(|&at| parameters[at].is_trained));
        for &at in &trained {
            _ = module.parameters[at].set_requires_grad(true);
        }
        Self { module, moments: moments.each_ref().map(placed), trained }
    }

    /// Runs a `pass` that must leave no trace in the running statistics of batch norms.
    pub fn keeping_buffers(&self, pass: impl FnOnce()) {
        let buffers = self.module.parameters.iter().filter(|tensor| !tensor.requires_grad());
        let saved = Vec::from_iter(buffers.map(|buffer| (buffer.shallow_clone(), buffer.copy())));
        pass();
        saved.into_iter().for_each(|(mut buffer, before)| buffer.copy_(&before));
    }

    pub fn moments(&self) -> [Weights; 2] {
        self.moments.each_ref().map(Module::weights)
    }

    /// Copies the weights and their two moments into `places`, and from then on reads them there.
    pub fn move_into(&mut self, places: [Vec<Tensor>; 3]) {
        let [first, second] = &mut self.moments;
        for (module, mut places) in [&mut self.module, first, second].into_iter().zip(places) {
            for (place, values) in places.iter_mut().zip(&module.parameters) {
                place.copy_(&values.detach());
            }
            module.parameters = places;
        }
    }

    /// One for each trained parameter. Each lies in memory as its parameter does,
    /// so that an update can take the two cell by cell.
    pub fn gradients(&self, loss: &Tensor) -> Vec<Tensor> {
        let weights = Vec::from_iter(self.trained.iter().map(|&at| &self.module.parameters[at]));
        let mut gradients = kernels::gradients(loss, &weights, false);
        for (gradient, &at) in gradients.iter_mut().zip(&self.trained) {
            let like = &self.moments[0].parameters[at];
            if gradient.stride() != like.stride() {
                let unaligned = std::mem::replace(gradient, like.empty_like());
                gradient.copy_(&unaligned);
            }
        }
        gradients
    }

    /// One update in a single pass over the weights, by our kernel on the `gpu` if that is given.
    pub fn descend(
        &mut self,
        gradients: &mut [Tensor],
        update: &Update,
        gpu: Option<&mut Gpu>,
    ) -> Result<()> {
        let weights = &mut self.module.parameters;
        let [first, second] = self.moments.each_mut().map(|moment| &mut moment.parameters);
        if let Some(gpu) = gpu {
            let each = |(&at, gradient): (&usize, _)| ParameterUpdate {
                tensors: [&weights[at], &first[at], &second[at], gradient],
                rule: update.lanes(sides(&weights[at])).on_gpu(),
            };
            gpu.update_parameters(&Vec::from_iter(self.trained.iter().zip(&*gradients).map(each)))?;
        } else {
            for (&at, gradient) in self.trained.iter().zip(gradients) {
                let rule = update.lanes(sides(&weights[at]));
                let tensors = [&mut weights[at], &mut first[at], &mut second[at], gradient];
                if tensors[0].device().is_cuda() {
                    rule.on_tensors(tensors);
                } else {
                    kernels::arch().dispatch(Descent(rule, tensors.map(kernels::cells)));
                }
            }
        }
        for &at in &self.trained {
            if let Some(muon) = update.muon(sides(&weights[at])) {
                follow_orthogonalised(&weights[at], &second[at], muon);
            }
        }
        Ok(())
    }
}

/// The rows and the columns of a parameter that is taken as a matrix.
fn sides(parameter: &Tensor) -> [usize; 2] {
    let rows = parameter.size()[0] as usize;
    [rows, parameter.numel() / rows]
}

/// Muon's move of `weight`, block by block.
fn follow_orthogonalised(weight: &Tensor, direction: &Tensor, muon: Muon) {
    let [rows, columns] = sides(weight);
    let mut weight = as_wide_matrix(&weight.detach());
    let direction = as_wide_matrix(direction);
    for block in muon.blocks(rows.min(columns)) {
        let block = Tensor::from_slice(&Vec::from_iter(block.into_iter().map(|row| row as i64)));
        let block = cuda::send(&block, weight.device());
        let change = muon::orthogonalised(&direction.index_select(0, &block));
        _ = weight.index_add_(0, &block, &(change * muon.factor(rows.max(columns))));
    }
}

/// A view with the shorter side first. A filter's channels come last, as in its memory.
fn as_wide_matrix(weight: &Tensor) -> Tensor {
    let in_memory_order = if weight.dim() == 4 { &weight.movedim(1, -1) } else { weight };
    let flat = in_memory_order.view([weight.size()[0], -1]);
    if flat.size()[0] > flat.size()[1] { flat.tr() } else { flat }
}

/// Weights, their two moments and their gradients.
struct Descent<'a>(LaneUpdate, [&'a mut [f32]; 4]);

impl pulp::WithSimd for Descent<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let [weights, first, second, gradients] = self.1.map(S::as_mut_simd_f32s);
        for (((weight, first), second), &mut gradient) in
            weights.0.iter_mut().zip(first.0).zip(second.0).zip(gradients.0)
        {
            self.0.apply([weight, first, second], Lanes(simd, gradient));
        }
        for (((weight, first), second), &mut gradient) in
            weights.1.iter_mut().zip(first.1).zip(second.1).zip(gradients.1)
        {
            self.0.apply([weight, first, second], Lanes(pulp::Scalar, gradient));
        }
    }
}
