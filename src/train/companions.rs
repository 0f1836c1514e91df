//! Each row's nearest rows, one of which joins it in a batch, so that their codes can be held together.

use super::{Examples, Momentum, Step, Update};
use crate::data::{Dataset, Statistics};
use crate::kernels::Matrix;
use crate::methods::TrainingRows;
use crate::nn::Weights;
use crate::nn::objective::{Draw, Objective, Purpose};
use crate::util::neighbors::Index;
use crate::util::noise::Noise;
use crate::util::workers::Progress;
use anyhow::Result;
use ndarray::ArrayView2;

/// Distances are taken between this many principal codes, which is faster and leaves out noise.
const DIMENSIONS: usize = 50;
/// A larger set is dealt into pools, and each is searched alone, so that time grows as the rows do.
const POOL: usize = 100_000;

/// For each row of the data. Empty for one that is in no set, or is alone in its set.
pub struct Companions(Vec<Box<[u32]>>);

impl Companions {
    /// A row's companions come from its own set. The first set gives the principal axes.
    pub fn find(examples: &Examples, sets: [&[usize]; 2], progress: &Progress) -> Result<Self> {
        let Examples { rows, preprocess, objective, .. } = *examples;
        let (which, dim) = (sets[0], DIMENSIONS.min(rows.features()).min(sets[0].len()));
        let sample = TrainingRows {
            rows,
            which,
            statistics: &Statistics::of(rows, which),
            preprocess,
            progress,
        };
        let (pca, data) = (
            sample.pca(dim)?.network()?,
            Dataset::of_rows(rows.borrowed(), preprocess.schema.clone()),
        );
        let mut found = vec![Box::default(); rows.count()];
        for set in sets.into_iter().filter(|set| set.len() > 1) {
            let pools = set.len().div_ceil(POOL);
            for first in 0..pools {
                let pool = Vec::from_iter(set[first..].iter().copied().step_by(pools));
                let (codes, count) =
                    (pca.encode(&data, &pool)?, objective.settings.neighbors.min(pool.len() - 1));
                let index = Index::new(Matrix::from_view(ArrayView2::from_shape(
                    (pool.len(), dim),
                    &codes,
                )?));
                for (&row, nearest) in
                    pool.iter().zip(index.nearest(None, count, progress)?.chunks(count))
                {
                    found[row] = nearest.iter().map(|it| pool[it.point as usize] as u32).collect();
                }
            }
        }
        Ok(Self(found))
    }

    /// `rows`, and then a companion of each, drawn by its child of `noise`.
    fn join(&self, rows: &[usize], noise: Noise) -> Vec<usize> {
        let companion = |&row: &usize| {
            let choice = noise.child(row as u64).unit() * self.0[row].len() as f64;
            self.0[row].get(choice as usize).map_or(row, |&other| other as usize)
        };
        rows.iter().copied().chain(rows.iter().map(companion)).collect()
    }
}

/// A step whose rows bring their companions, if there are any. A row's loss is the mean of the two.
pub(super) struct Accompanied<'a> {
    pub step: &'a mut dyn Step,
    pub companions: Option<Companions>,
    pub objective: &'a Objective,
}

impl Accompanied<'_> {
    fn run(
        &mut self,
        rows: &[usize],
        draw: Draw,
        pass: impl Fn(&mut dyn Step, &[usize]) -> f64,
    ) -> f64 {
        match self.companions.as_ref().zip(self.objective.noise(Purpose::Companion, draw)) {
            Some((companions, noise)) => pass(self.step, &companions.join(rows, noise)) / 2.0,
            None => pass(self.step, rows),
        }
    }
}

impl Step for Accompanied<'_> {
    fn train(&mut self, rows: &[usize], update: &Update) -> f64 {
        self.run(rows, update.draw(), |step, rows| step.train(rows, update))
    }

    fn withheld_loss(&mut self) -> f64 {
        self.step.withheld_loss() / if self.companions.is_some() { 2.0 } else { 1.0 }
    }

    fn evaluate(&mut self, rows: &[usize], draw: Draw) -> f64 {
        self.run(rows, draw, |step, rows| step.evaluate(rows, draw))
    }

    fn weights(&self) -> Weights {
        self.step.weights()
    }

    fn momentum(&self, steps: usize) -> Momentum {
        self.step.momentum(steps)
    }
}
