//! The memory that training a network takes.

use crate::nn::Plan;

/// The best weights so far, the current ones, their two moments, and one more copy of the last three
/// while the step is built and when it ends.
const COPIES: usize = 7;
/// A checkpoint copies both sets of weights and the moments, and then serialises them.
const COPIES_WITH_CHECKPOINTS: usize = 12;
/// Losses are evaluated on so many rows at once, whatever the batch size.
pub(super) const EVALUATED_ROWS: usize = 256;

/// The sizes from which the memory of one network in training is estimated.
pub struct MemoryFootprint<'a> {
    pub plan: &'a Plan,
    pub rows: usize,
    pub batch_size: usize,
    pub has_checkpoints: bool,
}

impl MemoryFootprint<'_> {
    /// Of one copy of the weights.
    pub fn weight_bytes(&self) -> usize {
        size_of::<f32>() * self.plan.parameter_count()
    }

    pub fn peak_bytes(&self) -> usize {
        let copies = if self.has_checkpoints { COPIES_WITH_CHECKPOINTS } else { COPIES };
        let rows = self.batch_size.max(EVALUATED_ROWS).min(self.rows);
        let shapes = self.plan.shapes();
        let activations: usize = shapes.iter().map(|shape| shape.iter().product::<usize>()).sum();
        // Each activation has a gradient.
        copies * self.weight_bytes() + 2 * size_of::<f32>() * rows * activations
    }
}
