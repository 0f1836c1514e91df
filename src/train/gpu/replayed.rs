//! The autograd pass as a CUDA graph, which launches its hundreds of kernels with one call.
//!
//! What changes from step to step stays outside the graph: one kernel makes the batch before it, and
//! one updates the weights after it.

use super::batches::BatchSource;
use crate::kernels::cuda::{self, DEVICE, Gpu, Graph};
use crate::train::Update;
use crate::train::autograd::{Autograd, Gradients, TensorBatch};
use anyhow::Result;
use std::collections::hash_map::{Entry, HashMap};
use tch::{Kind, Tensor};

/// Trains any network by replaying its autograd pass.
pub struct Replayed {
    /// By the size of the batch. An epoch's last batch may be smaller than its others.
    passes: HashMap<usize, Pass>,
    /// Of the steps since it was last read.
    loss: Tensor,
}

/// A graph, with the tensors that it reads and those that it writes.
struct Pass {
    batch: TensorBatch,
    gradients: Gradients,
    graph: Graph,
}

impl Replayed {
    pub fn new() -> Self {
        Self { passes: HashMap::new(), loss: Tensor::zeros([], (Kind::Double, DEVICE)) }
    }

    pub fn train(
        &mut self,
        gpu: &mut Gpu,
        batches: &mut BatchSource,
        autograd: &mut Autograd,
        rows: &[usize],
        update: &Update,
    ) -> Result<()> {
        let draw = update.draw();
        let masks = autograd.dropout_masks(rows, draw);
        let pass = match self.passes.entry(rows.len()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let mut batch = batches.allocate(rows.len(), autograd.noise_width(draw));
                batch.masks = masks.iter().map(|mask| mask.to(DEVICE)).collect();
                batches.fill(gpu, &batch, rows, draw)?;
                // This first pass only sets cuBLAS and cuDNN up. So every step is a replay, and a
                // resumed run computes what an unbroken one does.
                autograd.parameters.keeping_buffers(|| drop(autograd.gradients(&batch, draw)));
                let (graph, gradients) = Graph::capture(gpu, || {
                    let (loss, gradients) = autograd.gradients(&batch, draw);
                    self.loss += loss;
                    gradients
                })?;
                place.insert(Pass { batch, gradients, graph })
            }
        };
        batches.fill(gpu, &pass.batch, rows, draw)?;
        for (place, mask) in pass.batch.masks.iter_mut().zip(&masks) {
            place.copy_(&cuda::send(mask, DEVICE));
        }
        pass.graph.replay(gpu);
        autograd.descend(&mut pass.gradients, update, Some(gpu))
    }

    /// The loss of the steps since the last call, summed over their rows. It waits for them.
    pub fn take_loss(&mut self) -> f64 {
        let loss = self.loss.double_value(&[]);
        _ = self.loss.zero_();
        loss
    }
}
