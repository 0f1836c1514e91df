//! What each feature's values look like on some rows. Missing cells are passed over.

use super::Rows;
use rayon::prelude::*;

/// One entry for each feature.
#[derive(Clone)]
pub struct Statistics {
    pub count: Vec<f64>,
    pub mean: Vec<f64>,
    /// Divided by `count`.
    pub variance: Vec<f64>,
    pub min: Vec<f64>,
    pub max: Vec<f64>,
    /// Cells that equal `min`.
    pub at_min: Vec<f64>,
    pub at_max: Vec<f64>,
    /// Cells that equal the median of a sample, which is the commonest value if one is prevalent.
    pub at_median: Vec<f64>,
}

impl Statistics {
    pub fn of(rows: &Rows, which: &[usize]) -> Self {
        let median = sample_median(rows, which);
        let scan = |chunk: &[usize]| {
            let (mut totals, mut group) =
                (Totals::new(median.len()), [(); 4].map(|()| median.clone()));
            for indices in chunk.chunks(group.len()) {
                group[indices.len()..].iter_mut().for_each(|absent| absent.fill(f64::NAN));
                group
                    .iter_mut()
                    .zip(indices)
                    .for_each(|(row, &index)| _ = rows.read(index, None, row));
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
        let Totals { sums: [count, sum, squares, at_median], ends: [[min, at_min], [max, at_max]] } =
            chunks.iter().fold(Totals::new(median.len()), Totals::merge);
        let moments = |at: usize| {
            let [offset, square] = [sum[at], squares[at]].map(|total| total / count[at].max(1.0));
            (median[at] + offset, (square - offset * offset).max(0.0))
        };
        let (mean, variance) = (0..median.len()).map(moments).unzip();
        let [min, max] = [min, max]
            .map(|ends| ends.into_iter().map(|x| if x.is_finite() { x } else { 0.0 }).collect());
        Self { count, mean, variance, min, max, at_min, at_max, at_median }
    }

    /// For statistics of `rows` rows.
    pub fn has_gaps(&self, rows: usize) -> bool {
        self.count.iter().any(|&count| count < rows as f64)
    }

    pub fn range(&self, feature: usize) -> f64 {
        self.max[feature] - self.min[feature]
    }

    /// The least and the greatest value among `features`.
    pub fn extent(&self, features: impl IntoIterator<Item = usize>) -> [f64; 2] {
        let widen =
            |[low, high]: [f64; 2], at: usize| [low.min(self.min[at]), high.max(self.max[at])];
        features.into_iter().fold([f64::INFINITY, f64::NEG_INFINITY], widen)
    }
}

/// Rows that are taken together, so that a total is loaded and stored once for all of them.
type Group = [Vec<f64>; 4];

/// Each with an entry for each feature.
struct Totals {
    /// The cells, their distances from the median, the squares of those, and the cells on the median.
    /// That lies within about a deviation of the mean, so the variance keeps its digits.
    sums: [Vec<f64>; 4],
    /// The least value and the cells that have it, and the same for the greatest.
    ends: [[Vec<f64>; 2]; 2],
}

impl Totals {
    fn new(features: usize) -> Self {
        let filled = |value| vec![value; features];
        Self {
            sums: [0.0; 4].map(filled),
            ends: [f64::INFINITY, f64::NEG_INFINITY].map(|end| [end, 0.0].map(filled)),
        }
    }

    #[inline(always)]
    fn add(&mut self, rows: &Group, median: &[f64]) {
        let Self { sums: [count, sum, squares, at_median], ends: [low, high] } = self;
        let present = |x: f64, term: f64| if x.is_nan() { 0.0 } else { term };
        add_terms(count, rows, median, |x, _| present(x, 1.0));
        add_terms(sum, rows, median, |x, centre| present(x, x - centre));
        add_terms(squares, rows, median, |x, centre| present(x, (x - centre).powi(2)));
        add_terms(at_median, rows, median, one_if_equal);
        extend(low, rows, |x, least| x < least);
        extend(high, rows, |x, most| x > most);
    }

    fn merge(mut self, other: &Self) -> Self {
        for (own, theirs) in self.sums.iter_mut().zip(&other.sums) {
            own.iter_mut().zip(theirs).for_each(|(own, theirs)| *own += theirs);
        }
        for (([ends, ties], [theirs, their_ties]), farther) in
            self.ends.iter_mut().zip(&other.ends).zip([f64::min, f64::max])
        {
            for at in 0..ends.len() {
                let end = farther(ends[at], theirs[at]);
                ties[at] = ties[at] * one_if_equal(ends[at], end)
                    + their_ties[at] * one_if_equal(theirs[at], end);
                ends[at] = end;
            }
        }
        self
    }
}

#[inline(always)]
fn one_if_equal(a: f64, b: f64) -> f64 {
    if a == b { 1.0 } else { 0.0 }
}

#[inline(always)]
fn add_terms(
    totals: &mut [f64],
    [a, b, c, d]: &Group,
    median: &[f64],
    term: impl Fn(f64, f64) -> f64,
) {
    let columns = a.iter().zip(b).zip(c).zip(d);
    for ((total, (((&a, &b), &c), &d)), &centre) in totals.iter_mut().zip(columns).zip(median) {
        *total += term(a, centre) + term(b, centre) + term(c, centre) + term(d, centre);
    }
}

#[inline(always)]
fn extend(
    [ends, ties]: &mut [Vec<f64>; 2],
    [a, b, c, d]: &Group,
    passes: impl Fn(f64, f64) -> bool,
) {
    let (columns, farther) =
        (a.iter().zip(b).zip(c).zip(d), |end, x| if passes(x, end) { x } else { end });
    for ((end, ties), (((&a, &b), &c), &d)) in ends.iter_mut().zip(ties).zip(columns) {
        let new = farther(farther(farther(farther(*end, a), b), c), d);
        let kept = if new == *end { *ties } else { 0.0 };
        (*end, *ties) = (
            new,
            kept + one_if_equal(a, new)
                + one_if_equal(b, new)
                + one_if_equal(c, new)
                + one_if_equal(d, new),
        );
    }
}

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
        for (at, column) in cells.columns().into_iter().enumerate() {
            let own: Array1<f64> =
                column.iter().map(|it| it - 1e9).filter(|it| !it.is_nan()).collect();
            let ends = [f64::min, f64::max].map(|end| own.iter().copied().reduce(end).unwrap());
            let ties = ends.map(|end| own.iter().filter(|&&it| it == end).count() as f64);
            assert_eq!([found.min[at] - 1e9, found.max[at] - 1e9], ends);
            assert_eq!(
                ([found.at_min[at], found.at_max[at]], found.count[at]),
                (ties, own.len() as f64)
            );
            assert!((found.mean[at] - 1e9 - own.mean().unwrap()).abs() < 1e-6);
            assert!((found.variance[at] - own.var(0.0)).abs() < 1e-12);
        }
    }
}
