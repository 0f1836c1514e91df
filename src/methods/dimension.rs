//! How many dimensions rows have locally, from the distances to their nearest neighbours.

use crate::kernels::Matrix;
use crate::util::neighbors::{Index, Neighbor};
use crate::util::workers::Progress;
use anyhow::Result;
use serde::Serialize;
use std::collections::HashSet;

/// The neighbours of each row that the maximum-likelihood estimate uses.
const NEIGHBORS: usize = 20;
/// The share of the ratios that TwoNN keeps. The largest follow its law least.
const KEPT: f64 = 0.9;

/// Estimates of how many dimensions the data have. One is `None` where the distances cannot give one, as on a regular grid.
#[derive(Clone, Debug, Serialize)]
pub struct IntrinsicDimension {
    /// Levina and Bickel (2004), averaged as MacKay and Ghahramani advise.
    pub maximum_likelihood: Option<f64>,
    /// Facco et al. (2017).
    pub two_nn: Option<f64>,
    /// The distinct rows that were used.
    pub rows: usize,
}

impl IntrinsicDimension {
    /// Repeated rows count once, since a distance of zero has no logarithm.
    pub(crate) fn of(points: &Matrix, progress: &Progress) -> Result<Self> {
        let mut seen = HashSet::new();
        let is_new = |&row: &u32| {
            // Adding zero makes -0.0 and 0.0 the same bits.
            let bits = points.row(row as usize).iter().map(|value| (value + 0.0).to_bits());
            seen.insert(Vec::from_iter(bits))
        };
        let distinct: Vec<_> = (0..points.rows() as u32).filter(is_new).collect();
        let rows = distinct.len();
        let count = NEIGHBORS.min(distinct.len() - 1);
        if count < 3 {
            return Ok(Self { maximum_likelihood: None, two_nn: None, rows });
        }
        let neighbors = Index::new(points.select(&distinct)).nearest(None, count, progress)?;
        let log_ratio = |far: &Neighbor, near: &Neighbor| {
            0.5 * (f64::from(far.squared_distance) / f64::from(near.squared_distance)).ln()
        };
        // Each row's estimate of `1 / dimension` is the mean of `log(r_last / r_j)`.
        let inverse_dimension = |nearest: &[Neighbor]| {
            nearest.iter().map(|neighbor| log_ratio(&nearest[count - 1], neighbor)).sum::<f64>()
                / (count - 1) as f64
        };
        let likeliest = rows as f64 / neighbors.chunks(count).map(inverse_dimension).sum::<f64>();

        // The slope of -log(1 - F) against log(r₂ / r₁), through the origin.
        let mut ratios: Vec<_> =
            neighbors.chunks(count).map(|nearest| log_ratio(&nearest[1], &nearest[0])).collect();
        ratios.sort_by(f64::total_cmp);
        ratios.truncate((KEPT * rows as f64) as usize);
        let rise: f64 = (1..)
            .zip(&ratios)
            .map(|(place, x)| -x * (1.0 - f64::from(place) / rows as f64).ln())
            .sum();
        let slope = rise / ratios.iter().map(|x| x * x).sum::<f64>();
        let is_plausible =
            |estimate: &f64| *estimate > 0.0 && *estimate <= 3.0 * points.width() as f64;
        let maximum_likelihood = Some(likeliest).filter(is_plausible);
        let two_nn = Some(slope).filter(is_plausible);
        Ok(Self { maximum_likelihood, two_nn, rows })
    }
}
