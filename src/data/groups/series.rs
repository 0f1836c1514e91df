//! Whether the order of rows is time, how long their autocorrelation lasts, and whether the level
//! drifts.
//!
//! A sorted file also has rows that resemble their neighbours. There the correlation comes from a
//! slow trend or from a few steps between classes, so a row is no more like the next than like the
//! tenth.

use super::similarity::{MAX_PAIRS, StandardizedColumns, mean_and_variance};
use crate::data::{median, scattered};

/// Fewer rows do not show their order.
const MIN_ROWS: usize = 40;
/// Rows count as independent where their mean correlation is below this.
const UNRELATED: f64 = 0.15;
/// A series has at least so many stretches, of twice its memory each.
pub const FEWEST_STRETCHES: usize = 8;

/// One or more series over the same columns.
pub struct Series<'a> {
    pub values: &'a StandardizedColumns<'a>,
    /// The *tracks*: each series' rows in the order of time.
    pub rows: &'a [Vec<usize>],
}

/// What else is known about the order.
#[derive(Clone, Copy, PartialEq)]
pub enum OrderHint {
    /// A column of times follows it.
    Clock,
    /// Each label's rows are together.
    SortedByLabel,
    None,
}

impl Series<'_> {
    /// The number of rows in all tracks.
    fn count(&self) -> usize {
        self.rows.iter().map(Vec::len).sum()
    }

    /// The mean number of rows in a track.
    fn length(&self) -> usize {
        self.count() / self.rows.len()
    }

    /// A sample of about `most` runs of `length` successive rows.
    fn runs(&self, length: usize, most: usize) -> Vec<&[usize]> {
        let mut runs = Vec::new();
        for track in self.rows {
            let share = (most * track.len()).div_ceil(self.count());
            let starts = scattered((track.len() + 1).saturating_sub(length), share);
            runs.extend(starts.into_iter().map(|start| &track[start..start + length]));
        }
        runs
    }

    /// A sample of the pairs of rows that are `lag` steps apart.
    fn pairs(&self, lag: usize) -> Vec<(usize, usize)> {
        self.runs(lag + 1, MAX_PAIRS).into_iter().map(|run| (run[0], run[lag])).collect()
    }

    /// The autocorrelation, as the mean over the columns.
    pub fn autocorrelation(&self, lag: usize) -> f64 {
        self.values.similarity(&self.pairs(lag))
    }

    /// Whether rows resemble their neighbours at all, be it in a series or in a sorted file.
    pub fn have_order(&self) -> bool {
        let pairs = self.pairs(1);
        let correlations = self.values.correlations(&pairs);
        let (mean, _) = mean_and_variance(correlations.iter().copied());
        let is_clear = mean > UNRELATED.max(self.values.chance_similarity(pairs.len()));
        let smooth = correlations.iter().filter(|&&correlation| correlation > 0.8).count();
        self.length() >= MIN_ROWS && (is_clear || smooth * 10 >= correlations.len().max(1))
    }

    /// For rows that [have an order](Self::have_order), whether it is that of a series.
    pub fn are_series(&self, hint: OrderHint) -> bool {
        if hint == OrderHint::Clock {
            return true;
        }
        let correlations = self.values.correlations(&self.pairs(1));
        let (at_lag_one, _) = mean_and_variance(correlations.iter().copied());
        // Over a trend, or over up to 15 sorted classes, the autocorrelation falls along a line.
        // Extended to lag 0, that line gives the part which sorting explains.
        let lag = (self.length() / 30).max(3);
        let by_sorting = (2.0 * self.autocorrelation(lag) - self.autocorrelation(2 * lag)).max(0.0);
        if at_lag_one - by_sorting > 0.4 && hint != OrderHint::SortedByLabel {
            return true;
        }
        // A slow series has too few ups and downs for that, but its level wanders at every scale.
        let columns = 0..self.values.width();
        let is_key: Vec<_> = columns.clone().map(|column| self.is_sort_key(column)).collect();
        let wandering: Vec<_> =
            columns.filter(|&column| !is_key[column] && self.wanders(column)).collect();
        let most_wander = at_lag_one > 0.65 && 2 * wandering.len() >= correlations.len();
        let smooth = wandering.iter().filter(|&&column| correlations[column] > 0.85).count();
        let is_sorted = hint == OrderHint::SortedByLabel || is_key.contains(&true);
        most_wander || (8 * smooth >= correlations.len() && !is_sorted)
    }

    /// Whether nearly all of a column's steps go one way.
    fn is_sort_key(&self, column: usize) -> bool {
        let steps = self.pairs(1).into_iter();
        let steps = steps.map(|(a, b)| self.values.value(b, column) - self.values.value(a, column));
        let rises = steps.clone().filter(|&step| step > 0.0).count();
        let falls = steps.filter(|&step| step < 0.0).count();
        10 * rises.min(falls) <= rises + falls
    }

    /// Whether the means of successive blocks bend far more than the noise within them explains.
    fn wanders(&self, column: usize) -> bool {
        let block = (self.length() / 150).max(3);
        let averaged = block.min(8);
        let of_blocks = self.roughness(column, block, averaged);
        let of_rows = self.roughness(column, 1, 1);
        of_rows > 0.0 && of_blocks > 5e-4 && of_blocks > 3.5 * of_rows / averaged as f64
    }

    /// The variance of a column's mean over `averaged` rows of a block, as the second differences
    /// of successive blocks show it. A smooth trend adds nothing to those, and a few steps do not
    /// move their median.
    fn roughness(&self, column: usize, block: usize, averaged: usize) -> f64 {
        let level = |rows: &[usize]| {
            let values = (0..averaged)
                .map(|sample| self.values.value(rows[sample * block / averaged], column));
            values.sum::<f64>() / averaged as f64
        };
        let bend = |run: &[usize]| {
            (level(run) - 2.0 * level(&run[block..]) + level(&run[2 * block..])).abs()
        };
        // The median of |z| is 0.6745, and a second difference has six times the variance.
        (median(self.runs(3 * block, 400).into_iter().map(bend)) / 0.6745).powi(2) / 6.0
    }

    /// The longest memory that still leaves [`FEWEST_STRETCHES`].
    pub fn longest_memory(&self) -> usize {
        (self.count() / (2 * FEWEST_STRETCHES)).min(self.length() / 4)
    }

    /// The greatest lag at which rows are still related.
    pub fn memory(&self) -> usize {
        let mut lag = 1;
        while lag <= self.longest_memory() && self.autocorrelation(lag) > UNRELATED {
            lag += lag.div_ceil(4);
        }
        (lag - 1).min(self.longest_memory())
    }

    /// Whether the level of some column moves over the whole series, so that later rows will lie
    /// where no fitted one did. Then the fifths of the series differ by much more than the eight
    /// blocks within each, where a steady series would give them a tenth of the blocks' variance.
    pub fn drift(&self) -> bool {
        let drifts = |track: &[usize], column: usize| {
            let level = |block: usize| {
                let rows = &track[block * track.len() / 40..(block + 1) * track.len() / 40];
                let sample = scattered(rows.len(), 64).into_iter();
                mean_and_variance(sample.map(|position| self.values.value(rows[position], column)))
                    .0
            };
            let blocks: Vec<_> = (0..40).map(level).collect();
            let fifths = blocks.chunks(8).map(|blocks| blocks.iter().sum::<f64>() / 8.0);
            let (_, between) = mean_and_variance(fifths);
            between > 0.1 && between > 0.7 * mean_and_variance(blocks).1
        };
        let drifting = self.rows.iter().filter(|track| {
            track.len() >= MIN_ROWS && (0..self.values.width()).any(|column| drifts(track, column))
        });
        2 * drifting.count() >= self.rows.len()
    }
}
