//! What PCA needs of some rows, in a form that machines can merge (Chan, Golub and LeVeque 1979).

use super::Pca;
use super::centred::CentredMatrix;
use super::pca::centring;
use super::spectrum::leading;
use crate::data::{Affine, Dataset, Missing, Scale, Schema, Statistics};
use crate::nn::{Preprocess, Scaling};
use crate::util::text::require;
use crate::util::workers::Progress;
use anyhow::{Result, ensure};
use faer::Mat;
use ndarray::{Array2, aview1, s};

const MAX_FEATURES: usize = 10_000;

// The rows of the array.
const COUNT: usize = 0;
const MEAN: usize = 1;
const MIN: usize = 2;
const MAX: usize = 3;
const SCATTER: usize = 4;

/// `[4 + features, features]`. The rows are the count, the mean, the least and the greatest value,
/// and then the lower triangle of the scatter matrix about the mean. It is one array so that it can
/// be sent between processes.
pub struct Moments(pub Array2<f64>);

impl Moments {
    /// The moments of all the rows of `data`.
    pub fn of(data: &Dataset) -> Result<Self> {
        let rows = data.rows.count();
        let features = data.rows.features();
        ensure!(
            features <= MAX_FEATURES,
            "{features} columns are more than the limit of {MAX_FEATURES} for merged moments"
        );
        data.check_cells(Missing::Refuse)?;
        let Statistics { count, mean, min, max, .. } = Statistics::of(&data.rows, &data.rows.all());
        let centre = Affine { shift: mean.clone(), gain: vec![1.0; features] };
        let read = &|row, out: &mut [f64]| _ = data.rows.read(row, Some(&centre), out);
        let progress = &Progress::default();
        let scatter = CentredMatrix { rows, features, read, is_f32: false, progress }.scatter()?;
        let summaries = [count, mean, min, max];
        let cell = |(row, feature): (usize, usize)| match summaries.get(row) {
            Some(summary) => summary[feature],
            None => scatter[(row - SCATTER, feature)],
        };
        Ok(Self(Array2::from_shape_fn((SCATTER + features, features), cell)))
    }

    /// The moments of both sets of rows together.
    pub fn merge(self, other: &Self) -> Result<Self> {
        let Self(mut merged) = self;
        let Self(other) = other;
        ensure!(merged.dim() == other.dim(), "the parts have different numbers of columns");
        let count = merged[(COUNT, 0)];
        let other_count = other[(COUNT, 0)];
        let total = count + other_count;
        let mean_difference = &other.row(MEAN) - &merged.row(MEAN);
        merged.row_mut(COUNT).fill(total);
        merged.row_mut(MEAN).scaled_add(other_count / total, &mean_difference);
        merged.row_mut(MIN).zip_mut_with(&other.row(MIN), |min, other| *min = min.min(*other));
        merged.row_mut(MAX).zip_mut_with(&other.row(MAX), |max, other| *max = max.max(*other));
        for ((row, column), cell) in merged.slice_mut(s![SCATTER.., ..]).indexed_iter_mut() {
            *cell += other[(SCATTER + row, column)]
                + mean_difference[row] * mean_difference[column] * count * other_count / total;
        }
        Ok(Self(merged))
    }

    /// The PCA of the rows, with `dim` codes.
    pub fn pca(&self, schema: &Schema, scale: Scale, dim: usize) -> Result<Pca> {
        let rows = self.0[(COUNT, 0)];
        let features = self.0.ncols();
        require!(scale != Scale::Each, "the scale each needs more than moments; take standard");
        require!(
            (1..=features.min(rows as usize)).contains(&dim),
            "{dim} codes must be from 1 to the data's {features} columns and {rows} rows"
        );
        let scatter = self.0.slice(s![SCATTER.., ..]);
        let [count, mean, min, max] = [COUNT, MEAN, MIN, MAX].map(|row| self.0.row(row).to_vec());
        let [at_min, at_max, at_median] = [(); 3].map(|()| vec![0.0; features]);
        let variance = (&scatter.diag() / rows).to_vec();
        let statistics = &Statistics { count, mean, variance, min, max, at_min, at_max, at_median };
        let schema = Schema { ranges: vec![statistics.extent(0..features)], ..schema.clone() };
        let preprocess = &Preprocess::new(schema.clone(), Scaling::fit(scale, statistics, &schema));
        let (centred, Affine { gain, .. }) = centring(preprocess, statistics);
        let scaled = Mat::from_fn(features, features, |row, column| {
            scatter[(row, column)] * gain[row] * gain[column]
        });
        let residual = aview1(&centred.scaled(&statistics.mean)).to_owned();
        let total = scaled.diagonal().column_vector().sum();
        let spectrum = leading(scaled.as_ref(), dim)?;
        Ok(Pca::new(spectrum, total, residual, preprocess, statistics, rows as usize))
    }
}
