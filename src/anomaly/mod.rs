//! Anomaly scores, and the threshold that keeps false alarms to a stated rate.

mod blame;

pub use blame::{Culprit, MAX_CULPRITS, blame};

use crate::data::{Dataset, thinned};
use crate::kernels;
use crate::net::{Network, Pass};
use crate::text::require;
use anyhow::{Result, anyhow, ensure};
use faer::{Mat, MatRef, Side};
use ndarray::aview1;
use serde::{Deserialize, Serialize};
use std::sync::OnceLock;

/// Rows that the codes' covariance is measured on, and that calibrate the threshold, at most.
const SAMPLE: usize = 10_000;
/// More codes than this are scored by the residual alone.
const MAX_WHITENED: usize = 256;
/// Fewer rows than this do not show how much worse new rows are rebuilt.
const MIN_UNSEEN: usize = 100;
const MAX_FALSE_ALARM: f64 = 0.2;

/// The `score` section of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScoreSettings {
    /// The share of normal rows that may be flagged.
    pub false_alarm: f64,
}

impl Default for ScoreSettings {
    fn default() -> Self {
        Self { false_alarm: 0.01 }
    }
}

pub fn check_false_alarm(rate: f64) -> Result<()> {
    require!(
        rate > 0.0 && rate <= MAX_FALSE_ALARM,
        "the false-alarm rate is {rate}; it must be above 0 and at most {MAX_FALSE_ALARM}"
    );
    Ok(())
}

/// Scores a row by its squared residual plus its code's squared Mahalanobis
/// distance, each over its standard deviation among normal rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detector {
    code_mean: Vec<f32>,
    /// Each row maps a centred code to one uncorrelated coordinate.
    whitening: Vec<Vec<f32>>,
    /// Its columns, which spare a row the sums across vectors. Made on first use.
    #[serde(skip)]
    transposed: OnceLock<Vec<Vec<f32>>>,
    /// Of the residual and of the distance.
    weights: [f64; 2],
    false_alarm: f64,
    held_out_rows: usize,
    /// The highest scores of those rows, highest first.
    held_out_scores: Vec<f32>,
}

pub struct Scores {
    /// Higher is more anomalous.
    pub values: Vec<f32>,
    /// `None` if no rows were held out.
    pub threshold: Option<Threshold>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Threshold {
    pub score: f32,
    /// The chance that a row like the held-out ones is above it.
    pub false_alarm: f64,
    pub held_out_rows: usize,
}

impl Scores {
    pub fn is_flagged(&self, row: usize) -> bool {
        self.threshold.is_some_and(|threshold| self.values[row] > threshold.score)
    }
}

impl Detector {
    /// The deviations are measured on `train`. A network rebuilds those rows better than new ones,
    /// so that of the residual is raised by the ratio of the errors, if there are `unseen` rows.
    pub fn fit(
        network: &Network,
        data: &Dataset,
        train: &[usize],
        unseen: Option<&[usize]>,
        settings: &ScoreSettings,
    ) -> Result<Self> {
        let (rows, dim) = (thinned(train, SAMPLE), network.dim());
        let mut detector = Self {
            code_mean: Vec::new(),
            whitening: Vec::new(),
            transposed: OnceLock::new(),
            weights: [1.0; 2],
            false_alarm: settings.false_alarm,
            held_out_rows: 0,
            held_out_scores: Vec::new(),
        };
        if dim <= MAX_WHITENED {
            let codes = network.encode(data, &rows)?;
            detector.whiten(MatRef::from_row_major_slice(&codes, rows.len(), dim))?;
        }
        let terms = network.measure(data, &rows, 3, |pass, out| {
            let size = pass.size();
            out.copy_from_slice(&[pass.error(), detector.distance(pass.code), size]);
        })?;
        let moments = |term: usize| {
            let values = aview1(&terms).slice_move(ndarray::s![term..;3]);
            (values.mean().unwrap_or(0.0), values.std(0.0))
        };
        // A residual that is only rounding must not be stretched into a signal.
        let floors = [1e-6 * moments(2).0 + 1e-30, 1.0];
        detector.weights = [0, 1].map(|term| moments(term).1.max(floors[term]).recip());
        if let Some(unseen) = unseen.filter(|rows| rows.len() >= MIN_UNSEEN) {
            let errors = network
                .measure(data, &thinned(unseen, SAMPLE), 1, |pass, out| out[0] = pass.error())?;
            let ratio = aview1(&errors).mean().unwrap_or(0.0) / moments(0).0.max(floors[0]);
            detector.weights[0] /= ratio.clamp(1.0, 4.0);
        }
        Ok(detector)
    }

    fn whiten(&mut self, codes: MatRef<f32>) -> Result<()> {
        let (count, dim) = codes.shape();
        let mean =
            |code| codes.col(code).iter().copied().map(f64::from).sum::<f64>() / count as f64;
        let mean: Vec<_> = (0..dim).map(mean).collect();
        let centred = Mat::from_fn(count, dim, |row, code| {
            (f64::from(codes[(row, code)]) - mean[code]) / (count as f64).sqrt()
        });
        let eigen = (centred.transpose() * &centred)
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

    fn distance(&self, code: &[f32]) -> f64 {
        // Padded to whole vectors.
        let count = self.whitening.len().next_multiple_of(32);
        let transposed = self.transposed.get_or_init(|| {
            let cell =
                |axis: usize, code: usize| self.whitening.get(axis).map_or(0.0, |it| it[code]);
            let column = |code| (0..count).map(|axis| cell(axis, code)).collect();
            (0..self.code_mean.len()).map(column).collect()
        });
        let point = &mut [0.0_f32; MAX_WHITENED][..count];
        kernels::vectorised(
            #[inline(always)]
            || {
                for ((code, mean), column) in code.iter().zip(&self.code_mean).zip(transposed) {
                    for (coordinate, factor) in point.iter_mut().zip(column) {
                        *coordinate += (code - mean) * factor;
                    }
                }
            },
        );
        kernels::sum_pairs(
            point,
            point,
            #[inline(always)]
            |a, b| a * b,
        )
    }

    fn score(&self, pass: &Pass) -> f32 {
        let score = pass.error() * self.weights[0] + self.distance(pass.code) * self.weights[1];
        // `min` also takes a NaN, which only an overflow gives, to the top.
        (score as f32).min(f32::MAX)
    }

    pub fn scores(&self, network: &Network, data: &Dataset, rows: &[usize]) -> Result<Vec<f32>> {
        network.measure(data, rows, 1, |pass, out| out[0] = self.score(&pass))
    }

    /// Scores for [`Self::calibrate`].
    pub fn sample_scores(
        &self,
        network: &Network,
        data: &Dataset,
        rows: &[usize],
    ) -> Result<Vec<f32>> {
        self.scores(network, data, &thinned(rows, SAMPLE))
    }

    /// Takes the scores of rows that the scoring network was not trained on.
    pub fn calibrate(&mut self, mut scores: Vec<f32>) {
        self.held_out_rows = scores.len();
        scores.sort_by(|a, b| b.total_cmp(a));
        scores.truncate((MAX_FALSE_ALARM * (scores.len() + 1) as f64).ceil() as usize);
        self.held_out_scores = scores;
    }

    /// A new row exceeds the `k`-th highest of `n` like rows with the chance `k / (n + 1)`.
    pub fn threshold(&self, false_alarm: Option<f64>) -> Option<Threshold> {
        let places = self.held_out_rows as f64 + 1.0;
        let rank = ((false_alarm.unwrap_or(self.false_alarm) * places) as usize).max(1);
        let score = *self.held_out_scores.get(rank - 1)?;
        Some(Threshold {
            score,
            false_alarm: rank as f64 / places,
            held_out_rows: self.held_out_rows,
        })
    }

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

    /// For a detector that was read from a file.
    pub fn check(&self, dim: usize) -> Result<()> {
        let fits =
            self.whitening.iter().all(|axis| axis.len() == dim && self.code_mean.len() == dim);
        ensure!(
            fits && self.whitening.len() <= MAX_WHITENED,
            "the detector does not fit {dim} codes"
        );
        Ok(())
    }
}
