//! What the optimiser remembers from one step to the next.

use crate::nn::Weights;
use ndarray::ArrayD;

/// The optimiser's moments and its count of steps. With these, a later run goes on as if there had been no break.
#[derive(Clone)]
pub struct OptimizerState {
    /// Adam's first and second moments, each in the shapes of the weights.
    pub(super) moments: [Weights; 2],
    /// The steps that have been taken, over all runs that share the moments.
    pub steps: usize,
    pub(super) critic: Option<CriticState>,
}

/// An adversarial model's critic. It is no part of the model, and so is kept here.
#[derive(Clone)]
pub(super) struct CriticState {
    pub weights: Weights,
    pub moments: [Weights; 2],
}

impl OptimizerState {
    /// Before the first step on these `weights`.
    pub(super) fn fresh(weights: &Weights) -> Self {
        let zeros = || weights.iter().map(|array| ArrayD::zeros(array.shape())).collect();
        Self { moments: [zeros(), zeros()], steps: 0, critic: None }
    }
}

/// The arrays of a checkpoint.
pub(super) struct Snapshot {
    /// The weights of the best epoch so far.
    pub best: Weights,
    pub latest: Weights,
    pub optimizer: OptimizerState,
}

impl Snapshot {
    /// In the order of the fields.
    pub fn into_arrays(self) -> Weights {
        let [first, second] = self.optimizer.moments;
        let mut sets = vec![self.best, self.latest, first, second];
        if let Some(CriticState { weights, moments: [first, second] }) = self.optimizer.critic {
            sets.extend([weights, first, second]);
        }
        sets.into_iter().flatten().collect()
    }

    /// The inverse, for a network of `count` arrays after so many `steps`.
    pub fn from_arrays(arrays: Weights, count: usize, steps: usize) -> Self {
        let mut arrays = arrays.into_iter();
        let [best, latest, first, second] = [(); 4].map(|()| arrays.by_ref().take(count).collect());
        // What is left are the critic's weights and their two moments.
        let critic_count = arrays.len() / 3;
        let [weights, moments @ ..] =
            [(); 3].map(|()| arrays.by_ref().take(critic_count).collect());
        let critic = (critic_count > 0).then_some(CriticState { weights, moments });
        Self { best, latest, optimizer: OptimizerState { moments: [first, second], steps, critic } }
    }
}
