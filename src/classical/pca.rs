//! Principal component analysis, with moments in f64 and fixed signs.

use super::spectrum::{Centred, Spectrum};
use crate::data::{Rows, Statistics};
use crate::net::{Activation, Layer, Network, Plan, Preprocess, Scaling};
use crate::workers::Progress;
use anyhow::Result;
use ndarray::{Array1, Array2, s};
use serde::{Deserialize, Serialize};

/// The principal axes of rows as a [`Preprocess`] shows them to a network.
pub struct Pca {
    /// The same scales, and centred.
    centred: Preprocess,
    /// What rounding `centred`'s shift leaves of the mean.
    residual_mean: Array1<f64>,
    /// In the network's units.
    pub mean: Array1<f64>,
    /// `[count, features]`. The largest entry of each is positive, as in scikit-learn.
    pub axes: Array2<f64>,
    /// Along each axis, divided by `rows - 1`.
    pub variances: Vec<f64>,
    total_variance: f64,
    /// The most directions that the rows can span.
    rank: usize,
}

/// What the leading components explain, in the units of the error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variances {
    pub explained_variance: Vec<f64>,
    pub explained_variance_ratio: Vec<f64>,
}

impl Pca {
    /// Finds `count` axes of the rows `which`, whose `statistics` are given. Missing cells count as
    /// their mean.
    pub fn fit(
        rows: &Rows,
        which: &[usize],
        statistics: &Statistics,
        preprocess: &Preprocess,
        count: usize,
        progress: &Progress,
    ) -> Result<Self> {
        let features = rows.features();
        let scale =
            preprocess.scaling().map_or(vec![1.0; features], |scaling| scaling.scale.clone());
        let exact = Scaling { shift: statistics.mean.clone(), scale: scale.clone() }.affine();
        let read = |at: usize, out: &mut [f64]| {
            if !rows.read(which[at], Some(&exact), out) {
                out.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = 0.0);
            }
        };
        let count = count.min(features);
        let Spectrum { values, vectors } =
            Centred { rows: which.len(), features, read: &read, progress }.spectrum(count)?;
        let mut axes = Array2::from_shape_fn((count, features), |(axis, at)| vectors[(at, axis)]);
        for mut axis in axes.rows_mut() {
            // Of entries that are equal but for rounding, the first decides.
            let largest = axis.fold(0.0, |most: f64, entry| most.max(entry.abs()));
            let leader = axis.iter().find(|entry| entry.abs() >= largest * (1.0 - 1e-9));
            axis *= leader.map_or(1.0, |entry| entry.signum());
        }
        let freedom = (which.len() as f64 - 1.0).max(1.0);
        let scatter =
            |at: usize| statistics.variance[at] * statistics.count[at] * exact.gain[at].powi(2);
        let shift =
            statistics.mean.iter().map(|&mean| preprocess.schema.precision.round(mean)).collect();
        let centred = Preprocess::new(preprocess.schema.clone(), Some(Scaling { shift, scale }));
        Ok(Self {
            residual_mean: centred.scaled(&statistics.mean).into(),
            centred: if preprocess.fill.is_some() { centred.filling(statistics) } else { centred },
            mean: preprocess.scaled(&statistics.mean).into(),
            axes,
            variances: values.iter().map(|value| value / freedom).collect(),
            total_variance: (0..features).map(scatter).sum::<f64>() / freedom,
            rank: features.min(which.len().max(2) - 1),
        })
    }

    /// The corner of the L-curve, which plots the error against the number of codes with both axes
    /// scaled to [0, 1]: the point farthest below the line between its ends. Up to there, each
    /// component has more than the mean variance.
    pub fn corner(&self) -> usize {
        let mean = self.total_variance / self.rank as f64;
        self.variances.iter().take_while(|&&variance| variance > mean).count().max(1)
    }

    pub fn explained(&self, dim: usize) -> Variances {
        let leading = self.variances.iter().take(dim);
        let total = self.total_variance.max(f64::MIN_POSITIVE);
        Variances {
            explained_variance: leading
                .clone()
                .map(|it| it * self.centred.error_factor())
                .collect(),
            explained_variance_ratio: leading.map(|it| it / total).collect(),
        }
    }

    /// The first `dim` components as a network of one linear layer each way. Its codes are in the
    /// data's units where all columns share one scale.
    pub fn network(&self, dim: usize) -> Result<Network> {
        let (dim, features) = (dim.min(self.axes.nrows()), self.axes.ncols());
        let stack =
            |widths: [usize; 2]| Layer::stack(&widths, Activation::Linear, Activation::Linear);
        let plan = Plan::new(features, stack([features, dim]), stack([dim, features]))?;
        let unit = self.centred.common_scale().unwrap_or(1.0).max(1e-30);
        let axes = self.axes.slice(s![..dim, ..]);
        let rest = self.residual_mean.clone();
        let weights = [
            (&axes * unit).into_dyn(),
            (axes.dot(&rest) * -unit).into_dyn(),
            (&axes.t() / unit).into_dyn(),
            rest.into_dyn(),
        ];
        Network::new(
            self.centred.clone(),
            plan,
            &weights.map(|array| array.mapv(|value| value as f32)).to_vec(),
        )
    }
}
