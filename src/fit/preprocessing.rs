//! Fits the scaling and the filling of gaps to some rows, and their PCA.

use super::inputs::FitInputs;
use crate::config::resolve::{PcaFit, PreprocessSpec};
use crate::data::{Dataset, Missing, Statistics};
use crate::methods::{Pca, TrainingRows};
use crate::nn::{Preprocess, Scaling};
use crate::util::workers::Progress;
use anyhow::Result;

/// The most principal axes along which a method without a PCA of its own fills gaps.
const MAX_FILLING_AXES: usize = 20;

/// Makes the [`Preprocess`] for any training rows of one data set.
#[derive(Clone, Copy)]
pub struct Preprocessor<'a> {
    pub data: &'a Dataset<'a>,
    pub spec: PreprocessSpec,
    /// The preprocessing of a model that is trained further, which keeps it.
    pub inherited: Option<&'a Preprocess>,
    pub progress: &'a Progress,
}

impl<'a> Preprocessor<'a> {
    pub(super) fn new(inputs: FitInputs<'a>, spec: PreprocessSpec) -> Self {
        let inherited = inputs.start.map(|start| start.network.preprocess());
        Self { data: inputs.data, spec, inherited, progress: inputs.progress }
    }

    /// Scales as the rows with these `statistics` suggest, and fills gaps with their means.
    pub fn filling_by_means(&self, statistics: &Statistics) -> Preprocess {
        let preprocess = match self.inherited {
            Some(inherited) => inherited.clone().without_passed_bounds(statistics),
            None => {
                let mut schema = self.data.schema.clone();
                let spans = schema.unit_spans();
                schema.ranges = spans.into_iter().map(|span| statistics.extent(span)).collect();
                let scaling = Scaling::fit(self.spec.scale, statistics, &schema);
                Preprocess::new(schema, scaling)
            }
        };
        let fills = self.spec.missing == Missing::Fill || !self.data.rows.mask().is_empty();
        if fills && preprocess.fill.is_none() {
            preprocess.with_mean_fill(statistics)
        } else {
            preprocess
        }
    }

    /// Scales all the rows, whose `statistics` these are, and fills any gaps along a few principal
    /// axes. That is for a method that has no PCA of its own.
    pub fn filling_by_pca(&self, statistics: &Statistics) -> Result<Preprocess> {
        let rows = &self.data.rows;
        if !statistics.has_gaps(rows.count()) {
            return Ok(self.filling_by_means(statistics));
        }
        let axes = rows.features().div_ceil(2).min(MAX_FILLING_AXES);
        Ok(self.fit_pca(&rows.all(), statistics.clone(), axes)?.preprocess)
    }

    /// PCA with `dim` codes of the rows `train`, whose `statistics` these are.
    pub fn fit_pca(&self, train: &[usize], statistics: Statistics, dim: usize) -> Result<PcaFit> {
        let mut preprocess = self.filling_by_means(&statistics);
        let pca = self.sample(train, &statistics, &preprocess).pca(dim)?;
        // The network fills gaps as PCA does, so that the two are compared on the same inputs.
        if let Some(fill) = preprocess.fill.as_mut().filter(|fill| fill.axes.is_empty()) {
            *fill = pca.fill(&pca.mean);
        }
        Ok(PcaFit { statistics, preprocess, pca })
    }

    /// A quicker PCA for the L-curve, which takes each gap for its column's mean.
    pub fn rough_pca(&self, train: &[usize], statistics: &Statistics, dim: usize) -> Result<Pca> {
        self.sample(train, statistics, &self.filling_by_means(statistics)).pca_of_means(dim)
    }

    /// The rows `which`, as PCA and LDA take them.
    pub fn sample<'b>(
        &'b self,
        which: &'b [usize],
        statistics: &'b Statistics,
        preprocess: &'b Preprocess,
    ) -> TrainingRows<'b> {
        TrainingRows {
            rows: &self.data.rows,
            which,
            statistics,
            preprocess,
            progress: self.progress,
        }
    }
}
