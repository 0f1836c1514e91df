//! What PCA needs of some rows, in a form that machines can merge (Chan, Golub and LeVeque 1979).

use super::Pca;
use super::pca::centring;
use super::spectrum::{Centred, leading};
use crate::data::{Affine, Dataset, Missing, Scale, Schema, Statistics};
use crate::nn::{Preprocess, Scaling};
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::{Result, ensure};
use faer::Mat;
use ndarray::{Array2, aview1, s};

const MAX_FEATURES: usize = 10_000;
const COUNT: usize = 0;
const MEAN: usize = 1;
const MIN: usize = 2;
const MAX: usize = 3;
const SCATTER: usize = 4;

/// A column for each feature. The rows are the count, the mean, the least and the greatest value,
/// and then the lower triangle of the scatter about the mean.
pub struct Moments(pub Array2<f64>);

impl Moments {
    /// The moments of all the rows of `data`.
    pub fn of(data: &Dataset) -> Result<Self> {
        let (rows, features) = (data.rows.count(), data.rows.features());
        ensure!(
            features <= MAX_FEATURES,
            "{features} columns are more than the limit of {MAX_FEATURES} for merged moments"
        );
        data.check_cells(Missing::Refuse)?;
        let Statistics { count, mean, min, max, .. } = Statistics::of(&data.rows, &data.rows.all());
        let centre = Affine { shift: mean.clone(), gain: vec![1.0; features] };
        let read = &|row, out: &mut [f64]| _ = data.rows.read(row, Some(&centre), out);
        let scatter =
            Centred { rows, features, read, single: false, progress: &Progress::default() }
                .scatter()?;
        let heads = [count, mean, min, max];
        let cell = |(row, at): (usize, usize)| {
            heads.get(row).map_or_else(|| scatter[(row - SCATTER, at)], |it| it[at])
        };
        Ok(Self(Array2::from_shape_fn((SCATTER + features, features), cell)))
    }

    /// The moments of both sets of rows together.
    pub fn merge(self, other: &Self) -> Result<Self> {
        let (Self(mut own), Self(other)) = (self, other);
        ensure!(own.dim() == other.dim(), "the parts have different numbers of columns");
        let (first, second) = (own[(COUNT, 0)], other[(COUNT, 0)]);
        let (total, gap) = (first + second, &other.row(MEAN) - &own.row(MEAN));
        own.row_mut(COUNT).fill(total);
        own.row_mut(MEAN).scaled_add(second / total, &gap);
        own.row_mut(MIN).zip_mut_with(&other.row(MIN), |own, other| *own = own.min(*other));
        own.row_mut(MAX).zip_mut_with(&other.row(MAX), |own, other| *own = own.max(*other));
        for ((row, at), cell) in own.slice_mut(s![SCATTER.., ..]).indexed_iter_mut() {
            *cell += other[(SCATTER + row, at)] + gap[row] * gap[at] * first * second / total;
        }
        Ok(Self(own))
    }

    /// The PCA of the rows, with `dim` codes.
    pub fn pca(&self, schema: &Schema, scale: Scale, dim: usize) -> Result<Pca> {
        let (rows, features) = (self.0[(COUNT, 0)], self.0.ncols());
        require!(scale != Scale::Each, "the scale each needs more than moments; take standard");
        require!(
            (1..=features.min(rows as usize)).contains(&dim),
            "{dim} codes must be from 1 to the data's {features} columns and {rows} rows"
        );
        let (scatter, [count, mean, min, max]) = (
            self.0.slice(s![SCATTER.., ..]),
            [COUNT, MEAN, MIN, MAX].map(|row| self.0.row(row).to_vec()),
        );
        let [at_min, at_max, at_median] = [(); 3].map(|()| vec![0.0; features]);
        let variance = (&scatter.diag() / rows).to_vec();
        let statistics = &Statistics { count, mean, variance, min, max, at_min, at_max, at_median };
        let schema = Schema { ranges: vec![statistics.extent(0..features)], ..schema.clone() };
        let preprocess = &Preprocess::new(schema.clone(), Scaling::fit(scale, statistics, &schema));
        let (centred, Affine { gain, .. }) = centring(preprocess, statistics);
        let scaled =
            Mat::from_fn(features, features, |row, at| scatter[(row, at)] * gain[row] * gain[at]);
        let residual = aview1(&centred.scaled(&statistics.mean)).to_owned();
        let total = scaled.diagonal().column_vector().sum();
        Ok(Pca::new(
            leading(scaled.as_ref(), dim)?,
            total,
            residual,
            preprocess,
            statistics,
            rows as usize,
        ))
    }
}
