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
        let [count, sum, min, max] = fold(
            rows,
            which,
            [(0.0, add), (0.0, add), (f64::INFINITY, f64::min), (f64::NEG_INFINITY, f64::max)],
            #[inline(always)]
            |rows, [count, sum, min, max]| {
                update(count, rows, &median, |total, x, _| total + f64::from(!x.is_nan()));
                update(sum, rows, &median, |total, x, centre| total + or_zero(x - centre));
                update(min, rows, &median, |least, x, _| if x < least { x } else { least });
                update(max, rows, &median, |most, x, _| if x > most { x } else { most });
            },
        );
        let per_cell =
            |totals: Vec<f64>| totals.into_iter().zip(&count).map(|(x, n)| x / n.max(1.0));
        let mean: Vec<_> = per_cell(sum).zip(&median).map(|(rest, centre)| centre + rest).collect();
        let [squares, at_min, at_max, at_median] = fold(
            rows,
            which,
            [(0.0, add as Merge); 4],
            #[inline(always)]
            |rows, [squares, at_min, at_max, at_median]| {
                update(squares, rows, &mean, |total, x, mean| total + or_zero(x - mean).powi(2));
                for (ties, value) in [(at_min, &min), (at_max, &max), (at_median, &median)] {
                    update(ties, rows, value, |total, x, value| total + f64::from(x == value));
                }
            },
        );
        let variance = per_cell(squares).collect();
        let finite = |ends: Vec<f64>| ends.into_iter().map(|x| if x.is_finite() { x } else { 0.0 });
        let (min, max) = (finite(min).collect(), finite(max).collect());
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

type Merge = fn(f64, f64) -> f64;

fn add(a: f64, b: f64) -> f64 {
    a + b
}

#[inline(always)]
fn or_zero(value: f64) -> f64 {
    if value.is_nan() { 0.0 } else { value }
}

/// Rows that are taken together, so that a total is loaded and stored once for all of them.
type Group = [Vec<f64>; 4];

#[inline(always)]
fn update(
    totals: &mut [f64],
    [a, b, c, d]: &Group,
    other: &[f64],
    step: impl Fn(f64, f64, f64) -> f64,
) {
    let columns = a.iter().zip(b).zip(c).zip(d);
    for ((total, (((&a, &b), &c), &d)), &other) in totals.iter_mut().zip(columns).zip(other) {
        *total = step(step(step(step(*total, a, other), b, other), c, other), d, other);
    }
}

/// Four running totals for each feature, each with its first value and its way to merge. The chunks
/// do not depend on the number of threads, so neither does the result.
fn fold(
    rows: &Rows,
    which: &[usize],
    kinds: [(f64, Merge); 4],
    visit: impl Fn(&Group, &mut [Vec<f64>; 4]) + Sync,
) -> [Vec<f64>; 4] {
    let empty = || kinds.map(|(first, _)| vec![first; rows.features()]);
    let scan = |chunk: &[usize]| {
        let (mut totals, mut group) = (empty(), empty());
        for indices in chunk.chunks(group.len()) {
            group[indices.len()..].iter_mut().for_each(|absent| absent.fill(f64::NAN));
            group.iter_mut().zip(indices).for_each(|(row, &index)| _ = rows.read(index, None, row));
            crate::kernels::vectorised(
                #[inline(always)]
                || visit(&group, &mut totals),
            );
        }
        totals
    };
    let chunks: Vec<_> = which.par_chunks(which.len().div_ceil(32).max(256)).map(scan).collect();
    let mut merged = empty();
    for chunk in &chunks {
        for ((totals, part), (_, merge)) in merged.iter_mut().zip(chunk).zip(kinds) {
            totals.iter_mut().zip(part).for_each(|(total, &part)| *total = merge(*total, part));
        }
    }
    merged
}

fn sample_median(rows: &Rows, which: &[usize]) -> Vec<f64> {
    let read = |&index: &usize| {
        let mut row = vec![0.0_f64; rows.features()];
        rows.read(index, None, &mut row);
        row
    };
    let sample: Vec<_> = which.iter().step_by(which.len().div_ceil(15).max(1)).map(read).collect();
    let median = |feature: usize| {
        let mut values: Vec<_> =
            sample.iter().map(|row| row[feature]).filter(|x| !x.is_nan()).collect();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().unwrap_or(0.0)
    };
    (0..rows.features()).map(median).collect()
}
