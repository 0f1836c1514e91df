//! Rows that lie far closer to a few others than the density of the data explains.
//!
//! With `d_k` the distance from a row to its `k`-th neighbour, and `D` the local dimension, the
//! spacings `k ln(d_{k+1} / d_k)` of independent rows are exponential with the mean `1 / D`. A row
//! with `k` near copies has one spacing that is far above the others, whatever `D` is.

use super::Partition;
use crate::data::{Dataset, Statistics, median, scattered};
use crate::kernels;
use crate::util::noise::Noise;
use rayon::prelude::*;

/// Wider rows are projected on so many random directions.
const DIMENSIONS: usize = 32;
/// Near copies are first sought for a few queries, among a sample of the rows.
const QUERIES: usize = 96;
const SAMPLE: usize = 4096;
/// The search goes on only if so many of the queries have some.
const MIN_HITS: usize = 5;
const NEIGHBORS: usize = 48;
/// A larger cluster is taken for a feature of the data, which new rows will share.
const MAX_COPIES: usize = 32;
/// The next row must be this many times as far as the last copy.
const MIN_GAP: f32 = 1.6;
/// And its spacing this many times the mean of the others, which has the chance `exp(-12)`.
const MIN_SPACING: f32 = 12.0;
/// Among fewer columns than this, those of few values make tight clusters by themselves.
const MANY_COLUMNS: usize = 24;
const MANY_VALUES: usize = 10;
/// The effective number of columns, `(Σ variance)² / Σ variance²`, from which they keep their unit.
const MANY_SHARING: f64 = 12.0;
/// The pairs are found in the leaves of some random k-d trees, in time `n log n`.
const TREES: u64 = 6;
/// The bounds on the points in a leaf. Leaves are larger where the rows are so few that it costs
/// little.
const MIN_LEAF: usize = 32;
const MAX_LEAF: usize = 512;

type Point = [f32; DIMENSIONS];

/// Pairs among `rows`, which are all different, that link each set of near copies.
pub fn near_pairs(data: &Dataset, rows: &[usize]) -> Vec<(usize, usize)> {
    let sample =
        Vec::from_iter(scattered(rows.len(), SAMPLE).into_iter().map(|position| rows[position]));
    let projection = Projection::new(data, &sample);
    let Some(Gap { inner, outer, copies }) = usual_gap(&projection.points(data, &sample)) else {
        return Vec::new();
    };
    // Copies lie within a radius in the gap, nearer to its inner end.
    let radius = (inner * outer).sqrt().min(3.0 * inner).max(1e-3 * outer);
    let points = projection.points(data, rows);
    let in_tree = |tree: u64| {
        let mut members = Vec::from_iter(0..points.len() as u32);
        let mut pairs = Vec::new();
        let search =
            Search { points: &points, squared_radius: radius * radius, axes: projection.width };
        search.split(&mut members, Noise::new(tree), &mut pairs);
        pairs
    };
    let mut pairs: Vec<_> = (0..TREES).into_par_iter().flat_map_iter(in_tree).collect();
    // Where the data are dense, links of that length would chain all the rows together. So the
    // shortest are made first, and no set grows far beyond those that were seen.
    pairs.par_sort_unstable();
    let closest_first = pairs.into_iter().map(|(_, a, b)| (a as usize, b as usize));
    let sets = Partition::linked(rows.len(), closest_first, 2 * (copies + 1));
    let links = (0..rows.len()).filter(|&position| sets.group_of(position) != position);
    links.map(|position| (rows[position], rows[sets.group_of(position)])).collect()
}

/// The jump in distance between a row's near copies and its other neighbours.
struct Gap {
    /// The distances to the last copy, and to the next row.
    inner: f32,
    outer: f32,
    /// The number of neighbours before the jump.
    copies: usize,
}

/// A random projection (count sketch): adds each scaled feature, with a random sign, to one of a
/// few coordinates.
struct Projection {
    /// For each feature that is used, its mean and its signed scale.
    means: Vec<f64>,
    gains: Vec<f64>,
    /// The features that are used.
    used: Vec<usize>,
    /// The number of coordinates that are used.
    width: usize,
}

impl Projection {
    fn new(data: &Dataset, sample: &[usize]) -> Self {
        let few = Vec::from_iter(
            scattered(sample.len(), 256).into_iter().map(|position| sample[position]),
        );
        let statistics = Statistics::of(&data.rows, &few);
        let spans = data.schema.spans();
        let mut columns = data.schema.numeric_columns();
        columns.retain(|&column| statistics.variance[spans[column].start] > 0.0);
        if columns.len() < MANY_COLUMNS {
            columns.retain(|&column| {
                let mut values: Vec<_> =
                    few.iter().map(|&row| data.rows.cell(row, column).to_bits()).collect();
                values.sort_unstable();
                values.dedup();
                values.len() >= MANY_VALUES
            });
        }
        let used: Vec<_> = columns.into_iter().map(|column| spans[column].start).collect();
        // Where many columns share the variance, as pixels do, their own unit is the right one.
        // Standardising would blow up the noise in those that hardly vary.
        let variances = used.iter().map(|&feature| statistics.variance[feature]);
        let total: f64 = variances.clone().sum();
        let is_shared = total * total
            >= MANY_SHARING * variances.map(|variance| variance * variance).sum::<f64>();
        let gain = |&feature: &usize| {
            let variance = if is_shared { total } else { statistics.variance[feature] };
            let is_negative = Noise::new(0).child(feature as u64).unit() < 0.5;
            (if is_negative { -1.0 } else { 1.0 }) / variance.sqrt()
        };
        Self {
            means: used.iter().map(|&feature| statistics.mean[feature]).collect(),
            gains: used.iter().map(gain).collect(),
            width: used.len().min(DIMENSIONS),
            used,
        }
    }

    fn points(&self, data: &Dataset, rows: &[usize]) -> Vec<Point> {
        let project = |features: &mut Vec<f64>, &row: &usize| {
            data.rows.read(row, None, features);
            let mut point = [0.0; DIMENSIONS];
            for (position, &feature) in self.used.iter().enumerate() {
                let value = (features[feature] - self.means[position]) * self.gains[position];
                point[position % DIMENSIONS] += if value.is_nan() { 0.0 } else { value as f32 };
            }
            point
        };
        let buffer = || vec![0.0; data.rows.features()];
        rows.par_iter().with_min_len(256).map_init(buffer, project).collect()
    }
}

#[inline(always)]
fn squared_distance(a: &Point, b: &Point) -> f32 {
    let mut sums = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        for lane in 0..8 {
            sums[lane] += (a[lane] - b[lane]) * (a[lane] - b[lane]);
        }
    }
    sums.iter().sum()
}

/// The median distances and the most copies, if enough of the points have some.
fn usual_gap(points: &[Point]) -> Option<Gap> {
    let queries = scattered(points.len(), QUERIES);
    let gaps: Vec<_> = queries
        .par_iter()
        .with_min_len(16)
        .filter_map(|&query| gap_around(&points[query], points))
        .collect();
    if gaps.len() < MIN_HITS {
        return None;
    }
    Some(Gap {
        inner: median(gaps.iter().map(|gap| gap.inner.into())) as f32,
        outer: median(gaps.iter().map(|gap| gap.outer.into())) as f32,
        copies: gaps.iter().map(|gap| gap.copies).max()?,
    })
}

/// The gap among the neighbours of `query`, which is one of `points`, if there is one.
fn gap_around(query: &Point, points: &[Point]) -> Option<Gap> {
    // Squares are never negative, so their bits have their order.
    let mut squares: Vec<_> = kernels::vectorised(
        #[inline(always)]
        || points.iter().map(|point| squared_distance(query, point).to_bits()).collect(),
    );
    let count = NEIGHBORS.min(points.len() - 1);
    let (nearest, ..) = squares.select_nth_unstable(count);
    nearest.sort_unstable();
    let distances: Vec<_> = nearest.iter().map(|&bits| f32::from_bits(bits).sqrt()).collect();
    // Rows that differ only in columns that were left out coincide here, and show nothing.
    if count < 12 || distances[1] == 0.0 {
        return None;
    }
    let spacing = |k: usize| k as f32 * (distances[k + 1] / distances[k]).ln();
    let total: f32 = (1..count - 1).map(spacing).sum();
    let is_gap = |&k: &usize| {
        let others = (total - spacing(k)) / (count - 3) as f32;
        distances[k + 1] >= MIN_GAP * distances[k] && spacing(k) >= MIN_SPACING * others
    };
    let copies = (1..MAX_COPIES.min(count - 1)).find(is_gap)?;
    Some(Gap { inner: distances[copies], outer: distances[copies + 1], copies })
}

/// A search for the pairs of points within a squared distance.
struct Search<'a> {
    points: &'a [Point],
    squared_radius: f32,
    axes: usize,
}

impl Search<'_> {
    /// Halves `members` along a random axis until they are few, and then compares them all. Each
    /// pair starts with the bits of its squared distance, which have its order.
    fn split(&self, members: &mut [u32], noise: Noise, pairs: &mut Vec<(u32, u32, u32)>) {
        let point = |member: u32| &self.points[member as usize];
        if members.len() <= ((1 << 21) / self.points.len()).clamp(MIN_LEAF, MAX_LEAF) {
            // A link to the nearest earlier point is enough to put a point in its set.
            for (position, &member) in members.iter().enumerate() {
                let pair = |&other: &u32| {
                    (squared_distance(point(member), point(other)).to_bits(), member, other)
                };
                let nearest = members[..position].iter().map(pair).min();
                pairs.extend(nearest.filter(|pair| pair.0 <= self.squared_radius.to_bits()));
            }
            return;
        }
        let axis = noise.bits() as usize % self.axes;
        let middle = members.len() / 2;
        members.select_nth_unstable_by(middle, |&a, &b| point(a)[axis].total_cmp(&point(b)[axis]));
        let (lower, upper) = members.split_at_mut(middle);
        self.split(lower, noise.child(0), pairs);
        self.split(upper, noise.child(1), pairs);
    }
}
