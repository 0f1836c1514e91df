//! Scores how anomalous a row is to a network.

use super::gaps;
use super::novelty::{NovelCell, Novelty};
use super::settings::{ScoreSettings, check_false_alarm};
use super::threshold::{Calibration, Threshold};
use crate::data::{Dataset, Real, thinned};
use crate::kernels;
use crate::nn::{Network, Pass};
use crate::util::noise::Noise;
use anyhow::{Result, anyhow, ensure};
use faer::{MatRef, Side};
use ndarray::{Array2, ArrayView2, Axis, aview1, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;

/// The most rows that the codes' covariance is measured on, and the most that set a threshold.
pub const MAX_CALIBRATION_ROWS: usize = 10_000;
/// More codes than this are scored by the residual alone.
const MAX_WHITENED: usize = 256;
/// The whitened coordinates that are computed together, so that their sums stay in the registers.
const PANEL: usize = 32;
/// Fewer rows than this do not show how much worse new rows are rebuilt.
const MIN_UNSEEN: usize = 100;

/// Scores a row by its squared residual plus its code's squared Mahalanobis
/// distance, each over its standard deviation among normal rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detector {
    code_mean: Vec<f32>,
    /// Each row maps a centred code to one uncorrelated coordinate.
    whitening: Vec<Vec<f32>>,
    /// `whitening`, transposed in blocks of [`PANEL`] rows so that it vectorises. It is made on first use.
    #[serde(skip)]
    panels: OnceLock<Vec<[f32; PANEL]>>,
    /// The weight of the residual, and that of the distance.
    weights: [f64; 2],
    /// The means of the same two, on the rows that it was fitted on. Only the fit needs them.
    #[serde(skip)]
    means: [f64; 2],
    /// The mean score of the rows that it was fitted on. A row with gaps that scores higher is tried
    /// again with its gaps filled by the model. With none, it is scored as the network fills it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    typical: Option<f64>,
    #[serde(default, skip_serializing_if = "Novelty::is_empty")]
    pub novelty: Novelty,
    false_alarm: f64,
    #[serde(flatten)]
    pub calibration: Calibration,
}

/// The anomaly scores of some rows.
pub struct Scores {
    /// One for each row. Higher is more anomalous.
    pub values: Vec<f32>,
    /// `None` if no rows were held out.
    pub threshold: Option<Threshold>,
}

impl Scores {
    /// Whether the score of `row` lies above the threshold.
    pub fn is_flagged(&self, row: usize) -> bool {
        self.threshold.is_some_and(|threshold| self.values[row] > threshold.score)
    }
}

impl Detector {
    /// The deviations are measured on `train`.
    pub fn fit(
        network: &Network,
        data: &Dataset,
        train: &[usize],
        settings: &ScoreSettings,
    ) -> Result<Self> {
        let rows = thinned(train, MAX_CALIBRATION_ROWS);
        let dim = network.dim();
        let mut detector = Self {
            code_mean: Vec::new(),
            whitening: Vec::new(),
            panels: OnceLock::new(),
            weights: [1.0; 2],
            means: [0.0; 2],
            typical: None,
            novelty: Novelty::default(),
            false_alarm: settings.false_alarm,
            calibration: Calibration::default(),
        };
        // Each row's error, its size, and its code if that is scored.
        let width = 2 + if dim <= MAX_WHITENED { dim } else { 0 };
        let measured = network.measure(data, &rows, width, |pass, out| {
            out[0] = pass.error();
            out[1] = pass.size();
            out[2..].iter_mut().zip(pass.code).for_each(|(out, &code)| *out = code.into());
        })?;
        let measured = ArrayView2::from_shape((rows.len(), width), &measured)?;
        let errors = measured.column(0);
        let codes = measured.slice(s![.., 2..]);
        if !codes.is_empty() {
            detector.whiten(codes)?;
        }
        let distances =
            codes.map_axis(Axis(1), |code| detector.distance(code.as_slice().unwrap_or_default()));
        // A residual that is only rounding must not be stretched into a signal.
        let floor = 1e-6 * measured.column(1).mean().unwrap_or(0.0) + 1e-30;
        detector.weights =
            [errors.std(0.0).max(floor), distances.std(0.0).max(1.0)].map(f64::recip);
        detector.means = [errors.mean().unwrap_or(0.0).max(floor), distances.mean().unwrap_or(0.0)];
        Ok(detector.allowing_for_overfit(1.0))
    }

    /// How many times as great the error is on `unseen` rows as on those that it was fitted on.
    pub fn overfit(&self, network: &Network, data: &Dataset, unseen: &[usize]) -> Result<f64> {
        if unseen.len() < MIN_UNSEEN {
            return Ok(1.0);
        }
        let rows = thinned(unseen, MAX_CALIBRATION_ROWS);
        let errors = network.measure(data, &rows, 1, |pass, out| out[0] = pass.error())?;
        Ok((aview1(&errors).mean().unwrap_or(0.0) / self.means[0]).clamp(1.0, 4.0))
    }

    /// Allows for new rows having `overfit` times the residual of fitted ones.
    pub fn allowing_for_overfit(mut self, overfit: f64) -> Self {
        self.weights[0] /= overfit;
        self.typical = Some(self.means[0] * self.weights[0] + self.means[1] * self.weights[1]);
        self
    }

    /// Finds the principal axes of `codes`, and scales each to a variance of 1.
    fn whiten(&mut self, codes: ArrayView2<f64>) -> Result<()> {
        let (count, dim) = codes.dim();
        let mean = codes.sum_axis(Axis(0)) / count as f64;
        let cells = (&codes - &mean) / (count as f64).sqrt();
        let centred =
            MatRef::from_row_major_slice(cells.as_slice().unwrap_or_default(), count, dim);
        let eigen = (centred.transpose() * centred)
            .self_adjoint_eigen(Side::Lower)
            .map_err(|why| anyhow!("{why:?}"))?;
        // Directions in which the codes do not vary are left out.
        let varying = (0..dim).filter(|&at| eigen.S()[at] > 1e-10 * eigen.S()[dim - 1]);
        let coordinate = |at: usize| {
            eigen.U().col(at).iter().map(|it| (it / eigen.S()[at].sqrt()) as f32).collect()
        };
        self.whitening = varying.map(coordinate).collect();
        self.code_mean = mean.into_iter().map(|mean| mean as f32).collect();
        Ok(())
    }

    /// The squared Mahalanobis distance of `code` from the mean.
    fn distance<T: Real>(&self, code: &[T]) -> f64 {
        let dim = self.code_mean.len();
        let panels = self.panels.get_or_init(|| {
            let column = |axes: &[Vec<f32>], code: usize| {
                std::array::from_fn(|axis| axes.get(axis).map_or(0.0, |it| it[code]))
            };
            let panel = |axes| (0..dim).map(move |code| column(axes, code));
            self.whitening.chunks(PANEL).flat_map(panel).collect()
        });
        kernels::vectorised(
            #[inline(always)]
            || {
                let mut squares = [0.0_f32; PANEL];
                for panel in panels.chunks(dim.max(1)) {
                    let mut point = [0.0_f32; PANEL];
                    for ((&code, mean), column) in code.iter().zip(&self.code_mean).zip(panel) {
                        let centred = code.into() as f32 - mean;
                        point.iter_mut().zip(column).for_each(|(sum, it)| *sum += centred * it);
                    }
                    squares.iter_mut().zip(point).for_each(|(sum, it)| *sum += it * it);
                }
                let eighths: [f32; 8] =
                    std::array::from_fn(|at| squares[at..].iter().step_by(8).sum());
                eighths.into_iter().map(f64::from).sum()
            },
        )
    }

    fn score(&self, pass: &Pass) -> f32 {
        let score = pass.error() * self.weights[0] + self.distance(pass.code) * self.weights[1];
        // `min` also takes a NaN, which only an overflow gives, to the top.
        (score as f32).min(f32::MAX)
    }

    /// The scores of the model alone, with no regard for gaps or for novel values.
    pub(super) fn plain_scores(
        &self,
        network: &Network,
        data: &Dataset,
        rows: &[usize],
    ) -> Result<Vec<f32>> {
        network.measure(data, rows, 1, |pass, out| out[0] = self.score(&pass))
    }

    /// The scores of `rows`, with the allowances for gaps and for novel values.
    pub fn scores(&self, network: &Network, data: &Dataset, rows: &[usize]) -> Result<Vec<f32>> {
        let mut scores = self.plain_scores(network, data, rows)?;
        self.lower_for_gaps(network, data, rows, &mut scores)?;
        if !self.novelty.is_empty() {
            let each = scores.par_iter_mut().zip(rows).with_min_len(1024);
            each.for_each(|(score, &row)| {
                let novel = self.novelty.in_row(network.preprocess(), data, row);
                let raised = novel.iter().fold(f64::from(*score), |sum, it| sum + self.cost(it));
                *score = (raised as f32).min(f32::MAX);
            });
        }
        Ok(scores)
    }

    /// What a novel cell adds to its row's score.
    pub(super) fn cost(&self, novel: &NovelCell) -> f64 {
        match novel {
            // A feature of its own would be rebuilt as 0, with a squared residual of 1. And in a tail
            // that falls as exp(-deviations), a chance of p lies -ln p deviations out.
            NovelCell::Level { surprise, .. } => self.weights[0] + surprise,
            // No normal row has done that, so it goes above all of them.
            NovelCell::Change { .. } => {
                let highest = self.calibration.highest_score().map(f64::from);
                highest.or(self.typical).unwrap_or(0.0).abs() + 10.0
            }
        }
    }

    /// Tries each row that has gaps and a high score again, with its gaps filled by the model.
    fn lower_for_gaps(
        &self,
        network: &Network,
        data: &Dataset,
        rows: &[usize],
        scores: &mut [f32],
    ) -> Result<()> {
        let preprocess = network.preprocess();
        let Some(typical) = self.typical.filter(|_| preprocess.fill.is_some()) else {
            return Ok(());
        };
        let width = preprocess.schema.width();
        let is_doubtful = |&at: &usize| {
            f64::from(scores[at]) > typical && preprocess.has_gaps(&data.rows, rows[at])
        };
        let doubtful: Vec<_> = (0..rows.len()).filter(is_doubtful).collect();
        if doubtful.is_empty() {
            return Ok(());
        }
        let starts = network.rebuild(self.typical_codes(network.dim()))?;
        let score = |filled: &Dataset| self.plain_scores(network, filled, &filled.rows.all());
        for block in doubtful.chunks((1 << 20) / width + 1) {
            let own = Vec::from_iter(block.iter().map(|&at| rows[at]));
            let least = gaps::least_scores(network, data, &own, &starts, score)?;
            block.iter().zip(least).for_each(|(&at, least)| scores[at] = scores[at].min(least));
        }
        Ok(())
    }

    /// The mean of the fitted rows' `dim` codes, or zeros where the codes are not scored.
    pub(super) fn mean_code(&self, dim: usize) -> Vec<f32> {
        if self.code_mean.is_empty() { vec![0.0; dim] } else { self.code_mean.clone() }
    }

    /// Fixed draws from a Gaussian with the codes' mean and covariance, row-major.
    fn typical_codes(&self, dim: usize) -> Vec<f32> {
        let rows = Vec::from_iter(0..gaps::TYPICAL_ROWS);
        let draws = Noise::new(0).normal_rows(&rows, self.whitening.len().max(1));
        let mut codes = Array2::zeros((rows.len(), dim));
        codes += &aview1(&self.mean_code(dim));
        for (mut code, row) in codes.rows_mut().into_iter().zip(rows) {
            for (axis, draw) in self.whitening.iter().zip(draws.row(row)) {
                // A whitening row is a unit axis over the deviation along it.
                let axis = aview1(axis);
                code.scaled_add(draw / axis.dot(&axis), &axis);
            }
        }
        codes.into_iter().collect()
    }

    /// Scores a sample of `rows` with `other`, the detector of a `network` that has not seen them,
    /// and shifts the scores to the scale of this detector. Each score comes with its row.
    ///
    /// Both detectors count standard deviations, but where all rows have about the same error, their
    /// means can lie hundreds of those apart.
    pub fn held_out_scores(
        &self,
        other: &Self,
        network: &Network,
        data: &Dataset,
        rows: &[usize],
    ) -> Result<Vec<(f32, usize)>> {
        let rows = thinned(rows, MAX_CALIBRATION_ROWS);
        let shift = self.typical.zip(other.typical).map_or(0.0, |(own, theirs)| own - theirs);
        let translate = |(score, row): (f32, usize)| {
            let novel = self.novelty.in_row(network.preprocess(), data, row);
            let costs: f64 = novel.iter().map(|it| self.cost(it)).sum();
            let surprise = costs + self.novelty.surprise_if_left_out(data, row);
            ((f64::from(score) + shift + surprise) as f32, row)
        };
        Ok(other.scores(network, data, &rows)?.into_iter().zip(rows).map(translate).collect())
    }

    /// Lowers held-out `scores`, which come from models that had only a `share` of this one's rows,
    /// to what this one would give. Their excess over the scores of fitted rows falls as 1 / rows.
    pub fn allow_for_more_rows(&self, scores: &mut [(f32, usize)], share: f64) {
        let Some(typical) = self.typical else { return };
        // No score counts beyond ten times the typical one, so a few anomalies do not set the mean.
        let bounded = scores.iter().map(|&(score, _)| f64::from(score).min(10.0 * typical));
        let mean = bounded.sum::<f64>() / scores.len() as f64;
        if share < 1.0 && mean > typical {
            let factor = (typical + share * (mean - typical)) / mean;
            scores.iter_mut().for_each(|(score, _)| *score *= factor as f32);
        }
    }

    /// At the rate `false_alarm`, or else at the one that it was fitted with.
    pub fn threshold(&self, false_alarm: Option<f64>) -> Option<Threshold> {
        self.calibration.threshold(false_alarm.unwrap_or(self.false_alarm))
    }

    /// The scores of all rows, and the threshold.
    pub fn judge(
        &self,
        network: &Network,
        data: &Dataset,
        false_alarm: Option<f64>,
    ) -> Result<Scores> {
        false_alarm.map(check_false_alarm).transpose()?;
        Ok(Scores {
            values: self.scores(network, data, &data.rows.all())?,
            threshold: self.threshold(false_alarm),
        })
    }

    /// Checks that a detector that was read from a file suits its model.
    pub fn check(&self, columns: usize, dim: usize) -> Result<()> {
        ensure!(self.novelty.fits(columns), "the detector does not fit {columns} columns");
        let fits =
            self.whitening.iter().all(|axis| axis.len() == dim && self.code_mean.len() == dim);
        ensure!(
            fits && [0, dim].contains(&self.code_mean.len())
                && self.whitening.len() <= MAX_WHITENED,
            "the detector does not fit {dim} codes"
        );
        Ok(())
    }
}
