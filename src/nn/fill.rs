//! What a network sees in place of a missing cell.
//!
//! The mean alone would pull a row off the data's subspace, and PCA would lose to any network that
//! merely learns to undo that. So the gaps start at the mean, and are then set again and again to
//! their projection on the principal axes, each shrunk by its share of noise. That tends to their
//! expectation under probabilistic PCA (Josse and Husson's regularised iterative PCA).

use crate::data::Real;
use ndarray::{Array1, Array2};

/// Imputes the missing cells of a row that has already been scaled for the network.
#[derive(Clone, Debug, PartialEq)]
pub struct Fill {
    /// Each feature's mean.
    pub mean: Vec<f32>,
    /// The shrunk principal axes, `[features, rank]`. With rank 0, a gap is filled by its mean.
    pub axes: Array2<f32>,
}

impl Fill {
    /// How often the gaps are projected.
    pub const ROUNDS: usize = 16;

    pub fn by_mean(mean: Vec<f32>) -> Self {
        Self { axes: Array2::zeros((mean.len(), 0)), mean }
    }

    /// Replaces each NaN in `row`.
    pub fn apply<T: Real>(&self, row: &mut [T]) {
        let gaps: Vec<_> = (0..row.len()).filter(|&feature| row[feature].into().is_nan()).collect();
        if gaps.is_empty() {
            return;
        }
        // The part of the codes that comes from the cells that are present.
        let mut observed = Array1::<f32>::zeros(self.axes.ncols());
        for ((&value, &mean), axes) in row.iter().zip(&self.mean).zip(self.axes.rows()) {
            if !value.into().is_nan() {
                observed.scaled_add((value.into() - f64::from(mean)) as f32, &axes);
            }
        }
        // The gaps' values less their means.
        let mut estimates = vec![0.0; gaps.len()];
        let mut codes = observed.clone();
        for _ in 0..Self::ROUNDS {
            for (value, &feature) in estimates.iter_mut().zip(&gaps) {
                *value = self.axes.row(feature).dot(&codes);
            }
            codes.assign(&observed);
            for (&value, &feature) in estimates.iter().zip(&gaps) {
                codes.scaled_add(value, &self.axes.row(feature));
            }
        }
        for (value, feature) in estimates.into_iter().zip(gaps) {
            row[feature] = T::narrow((value + self.mean[feature]).into());
        }
    }
}
