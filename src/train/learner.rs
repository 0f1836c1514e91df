//! Weights on libtorch, with their optimiser's state.

use super::optimizer::LaneUpdate;
use super::{Update, device, muon};
use crate::kernels::{self, Lanes};
use crate::nn::torch::Module;
use crate::nn::{Plan, Weights};
use pulp::Simd;
use tch::{Device, Tensor};

pub struct Learner {
    pub module: Module,
    moments: [Module; 2],
    /// Whether the update is left to libtorch.
    is_remote: bool,
}

impl Learner {
    pub fn new(
        plan: &Plan,
        weights: &Weights,
        moments: &[Weights; 2],
        device: Option<Device>,
    ) -> Self {
        let placed = |arrays: &Weights| Module::new(plan, arrays).on(device.unwrap_or(Device::Cpu));
        let module = placed(weights);
        module.parameters.iter().for_each(|weight| _ = weight.set_requires_grad(true));
        Self { module, moments: moments.each_ref().map(placed), is_remote: device.is_some() }
    }

    pub fn moments(&self) -> [Weights; 2] {
        self.moments.each_ref().map(Module::weights)
    }

    /// One update down the gradient of `loss`, in a single pass over the weights.
    pub fn descend(&mut self, loss: &Tensor, update: &Update) {
        let gradients = Tensor::run_backward(&[loss], &self.module.parameters, false, false);
        let [first, second] = self.moments.each_mut().map(|moment| &mut moment.parameters);
        let state = self.module.parameters.iter_mut().zip(first).zip(second);
        for (((weight, first), second), mut gradient) in state.zip(gradients) {
            if gradient.stride() != weight.stride() {
                let unaligned = std::mem::replace(&mut gradient, first.empty_like());
                gradient.copy_(&unaligned);
            }
            let sides = [weight.size()[0] as usize, weight.numel() / weight.size()[0] as usize];
            if self.is_remote {
                update.lanes(sides).on_tensors([&mut weight.detach(), first, second], &gradient);
            } else {
                let cells = [&mut *weight, first, second, &mut gradient].map(kernels::cells);
                kernels::arch().dispatch(Descent(update.lanes(sides), cells));
            }
            if let Some(muon) = update.muon(sides) {
                let [mut weight, direction] =
                    [weight, second].map(|it| as_wide_matrix(&it.detach()));
                for block in muon.blocks(sides[0].min(sides[1])) {
                    let rows = device::indices(block, weight.device());
                    let change = muon::orthogonalised(&direction.index_select(0, &rows));
                    _ = weight.index_add_(
                        0,
                        &rows,
                        &(change * muon.factor(sides[0].max(sides[1]))),
                    );
                }
            }
        }
    }
}

/// A view with the shorter side first. A filter's channels come last, as in its memory.
fn as_wide_matrix(weight: &Tensor) -> Tensor {
    let flat = weight.movedim(1, -1).view([weight.size()[0], -1]);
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
