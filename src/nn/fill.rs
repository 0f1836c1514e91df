//! What a network sees in place of a missing cell.
//!
//! The mean alone would pull a row off the data's subspace, and PCA would lose to any network that
//! merely learns to undo that. So the gaps start at the mean, and are then set again and again to
//! their projection on the principal axes, each shrunk by its share of noise. That tends to their
//! expectation under probabilistic PCA (Josse and Husson's regularised iterative PCA).

use crate::data::Real;
use ndarray::{Array1, Array2};

/// In the network's units.
#[derive(Clone, Debug, PartialEq)]
pub struct Fill {
    pub mean: Vec<f32>,
    /// `[features, rank]`. With no columns, a gap is filled by its mean.
    pub axes: Array2<f32>,
}

impl Fill {
    pub const ROUNDS: usize = 16;

    pub fn by_mean(mean: Vec<f32>) -> Self {
        Self { axes: Array2::zeros((mean.len(), 0)), mean }
    }

    pub fn apply<T: Real>(&self, row: &mut [T]) {
        let gaps: Vec<_> = (0..row.len()).filter(|&at| row[at].into().is_nan()).collect();
        if gaps.is_empty() {
            return;
        }
        let mut observed = Array1::<f32>::zeros(self.axes.ncols());
        for ((&value, &mean), axes) in row.iter().zip(&self.mean).zip(self.axes.rows()) {
            if !value.into().is_nan() {
                observed.scaled_add((value.into() - f64::from(mean)) as f32, &axes);
            }
        }
        let (mut centred, mut codes) = (vec![0.0; gaps.len()], observed.clone());
        for _ in 0..Self::ROUNDS {
            centred
                .iter_mut()
                .zip(&gaps)
                .for_each(|(value, &at)| *value = self.axes.row(at).dot(&codes));
            codes.assign(&observed);
            centred
                .iter()
                .zip(&gaps)
                .for_each(|(&value, &at)| codes.scaled_add(value, &self.axes.row(at)));
        }
        for (value, at) in centred.into_iter().zip(gaps) {
            row[at] = T::narrow((value + self.mean[at]).into());
        }
    }
}
