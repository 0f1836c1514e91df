//! What each feature's values look like on some rows. Missing cells are passed over.

use super::Rows;
use rayon::prelude::*;

/// Each feature's mean, variance and range over some rows.
#[derive(Clone)]
pub struct Statistics {
    /// The number of cells that are not missing.
    pub count: Vec<f64>,
    pub mean: Vec<f64>,
    /// The population variance, whose divisor is `count`.
    pub variance: Vec<f64>,
    pub min: Vec<f64>,
    pub max: Vec<f64>,
    /// The number of cells that equal `min`.
    pub at_min: Vec<f64>,
    /// The number of cells that equal `max`.
    pub at_max: Vec<f64>,
    /// The number of cells that equal the median of a sample, which is the commonest value if one
    /// is prevalent.
    pub at_median: Vec<f64>,
}

impl Statistics {
    /// The statistics of the rows `which`.
    pub fn of(rows: &Rows, which: &[usize]) -> Self {
        let median = sample_median(rows, which);
        let scan = |chunk: &[usize]| {
            let mut totals = Totals::new(median.len());
            let mut group = [(); 4].map(|()| median.clone());
            for indices in chunk.chunks(group.len()) {
                // A last group that is short is filled up with missing cells.
                group[indices.len()..].iter_mut().for_each(|absent| absent.fill(f64::NAN));
                for (row, &index) in group.iter_mut().zip(indices) {
                    rows.read(index, None, row);
                }
                crate::kernels::vectorised(
                    #[inline(always)]
                    || totals.add(&group, &median),
                );
            }
            totals
        };
        // The chunks do not depend on the number of threads, so neither does the result.
        let chunks: Vec<_> =
            which.par_chunks(which.len().div_ceil(32).max(256)).map(scan).collect();
        let Totals { count, sum, squares, at_median, low, high } =
            chunks.iter().fold(Totals::new(median.len()), Totals::merge);
        let moments = |feature: usize| {
            let [offset, square] =
                [sum[feature], squares[feature]].map(|total| total / count[feature].max(1.0));
            (median[feature] + offset, (square - offset * offset).max(0.0))
        };
        let (mean, variance) = (0..median.len()).map(moments).unzip();
        // A feature with no cells has the range 0 to 0.
        let [min, max] = [low.value, high.value].map(|ends| {
            ends.into_iter().map(|end| if end.is_finite() { end } else { 0.0 }).collect()
        });
        Self { count, mean, variance, min, max, at_min: low.ties, at_max: high.ties, at_median }
    }

    /// Whether any cell is missing, if these are the statistics of so many `rows`.
    pub fn has_gaps(&self, rows: usize) -> bool {
        self.count.iter().any(|&count| count < rows as f64)
    }

    pub fn range(&self, feature: usize) -> f64 {
        self.max[feature] - self.min[feature]
    }

    /// The least and the greatest value among `features`.
    pub fn extent(&self, features: impl IntoIterator<Item = usize>) -> [f64; 2] {
        let widen = |[low, high]: [f64; 2], feature: usize| {
            [low.min(self.min[feature]), high.max(self.max[feature])]
        };
        features.into_iter().fold([f64::INFINITY, f64::NEG_INFINITY], widen)
    }
}

/// Rows that are taken together, so that a total is loaded and stored once for all of them.
type FourRows = [Vec<f64>; 4];

/// Running totals, each with an entry for each feature.
struct Totals {
    count: Vec<f64>,
    /// The sum of the differences from the median, and of their squares. The median lies within
    /// about a deviation of the mean, so the variance keeps its digits.
    sum: Vec<f64>,
    squares: Vec<f64>,
    at_median: Vec<f64>,
    low: Extremes,
    high: Extremes,
}

/// Each feature's least or greatest value so far, and the number of cells that equal it.
struct Extremes {
    value: Vec<f64>,
    ties: Vec<f64>,
}

impl Totals {
    fn new(features: usize) -> Self {
        let zeros = || vec![0.0; features];
        let extremes = |start| Extremes { value: vec![start; features], ties: zeros() };
        Self {
            count: zeros(),
            sum: zeros(),
            squares: zeros(),
            at_median: zeros(),
            low: extremes(f64::INFINITY),
            high: extremes(f64::NEG_INFINITY),
        }
    }

    #[inline(always)]
    fn add(&mut self, rows: &FourRows, median: &[f64]) {
        let if_present = |x: f64, term: f64| if x.is_nan() { 0.0 } else { term };
        add_terms(&mut self.count, rows, median, |x, _| if_present(x, 1.0));
        add_terms(&mut self.sum, rows, median, |x, centre| if_present(x, x - centre));
        add_terms(&mut self.squares, rows, median, |x, centre| if_present(x, (x - centre).powi(2)));
        add_terms(&mut self.at_median, rows, median, one_if_equal);
        self.low.add(rows, |x, least| x < least);
        self.high.add(rows, |x, most| x > most);
    }

    fn merge(mut self, other: &Self) -> Self {
        let add = |totals: &mut [f64], terms: &[f64]| {
            totals.iter_mut().zip(terms).for_each(|(total, term)| *total += term);
        };
        add(&mut self.count, &other.count);
        add(&mut self.sum, &other.sum);
        add(&mut self.squares, &other.squares);
        add(&mut self.at_median, &other.at_median);
        self.low.merge(&other.low, f64::min);
        self.high.merge(&other.high, f64::max);
        self
    }
}

impl Extremes {
    /// `is_beyond(x, end)` tells whether `x` is a new extreme. It is false for NaN.
    #[inline(always)]
    fn add(&mut self, [a, b, c, d]: &FourRows, is_beyond: impl Fn(f64, f64) -> bool) {
        let columns = a.iter().zip(b).zip(c).zip(d);
        let farther = |end, x| if is_beyond(x, end) { x } else { end };
        let extremes = self.value.iter_mut().zip(&mut self.ties);
        for ((end, ties), (((&a, &b), &c), &d)) in extremes.zip(columns) {
            let new = farther(farther(farther(farther(*end, a), b), c), d);
            let kept = if new == *end { *ties } else { 0.0 };
            *end = new;
            *ties = kept
                + one_if_equal(a, new)
                + one_if_equal(b, new)
                + one_if_equal(c, new)
                + one_if_equal(d, new);
        }
    }

    fn merge(&mut self, other: &Self, farther: fn(f64, f64) -> f64) {
        for feature in 0..self.value.len() {
            let end = farther(self.value[feature], other.value[feature]);
            let ties_of = |part: &Self| part.ties[feature] * one_if_equal(part.value[feature], end);
            self.ties[feature] = ties_of(self) + ties_of(other);
            self.value[feature] = end;
        }
    }
}

#[inline(always)]
fn one_if_equal(a: f64, b: f64) -> f64 {
    if a == b { 1.0 } else { 0.0 }
}

/// Adds `term(cell, median)` of each row to each feature's total.
#[inline(always)]
fn add_terms(
    totals: &mut [f64],
    [a, b, c, d]: &FourRows,
    median: &[f64],
    term: impl Fn(f64, f64) -> f64,
) {
    let columns = a.iter().zip(b).zip(c).zip(d);
    for ((total, (((&a, &b), &c), &d)), &centre) in totals.iter_mut().zip(columns).zip(median) {
        *total += term(a, centre) + term(b, centre) + term(c, centre) + term(d, centre);
    }
}

/// Each feature's median on up to 15 of the rows `which`.
fn sample_median(rows: &Rows, which: &[usize]) -> Vec<f64> {
    let read = |&index: &usize| {
        let mut row = vec![0.0_f64; rows.features()];
        rows.read(index, None, &mut row);
        row
    };
    let sample: Vec<_> = which.iter().step_by(which.len().div_ceil(15).max(1)).map(read).collect();
    (0..rows.features()).map(|feature| median(sample.iter().map(|row| row[feature]))).collect()
}

/// The middle one of the values that are not NaN, or 0 if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().filter(|value| !value.is_nan()).collect();
    let middle = values.len() / 2;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Values;
    use crate::util::rng::Rng;
    use ndarray::{Array1, Array2};

    #[test]
    fn each_is_that_of_a_plain_count() {
        let mut rng = Rng::new(0);
        let cells = Array2::from_shape_fn((1003, 5), |(row, column)| match rng.symmetric(1.0) {
            0.9.. => f64::NAN,
            // The ends move out as the rows go on, and the offset is large.
            value => 1e9 + (f64::from(value) * (column * row) as f64 / 400.0).round(),
        });
        let rows = Rows::new(Values::F64(cells.iter().copied().collect()), 5).unwrap();
        let found = Statistics::of(&rows, &rows.all());
        for (feature, column) in cells.columns().into_iter().enumerate() {
            let present: Array1<f64> =
                column.iter().map(|value| value - 1e9).filter(|value| !value.is_nan()).collect();
            let ends = [f64::min, f64::max].map(|end| present.iter().copied().reduce(end).unwrap());
            let ties = ends.map(|end| present.iter().filter(|&&value| value == end).count() as f64);
            assert_eq!([found.min[feature] - 1e9, found.max[feature] - 1e9], ends);
            assert_eq!(
                ([found.at_min[feature], found.at_max[feature]], found.count[feature]),
                (ties, present.len() as f64)
            );
            assert!((found.mean[feature] - 1e9 - present.mean().unwrap()).abs() < 1e-6);
            assert!((found.variance[feature] - present.var(0.0)).abs() < 1e-12);
        }
    }
}
