//! The exact search for nearest neighbours.
//!
//! Distances are first estimated for whole tiles, as `‖q‖² + ‖p‖² - 2 q·p` by a matrix product.
//! Only those whose rounding could matter are then computed from their differences.

use crate::kernels::{self, CacheLine, Lanes, Matrix, vectors};
use crate::util::workers::Progress;
use anyhow::Result;
use pulp::Simd;
use rayon::prelude::*;

/// The points in a tile.
const TILE: usize = 256;
/// The queries that pass over the tiles together.
const BLOCK: usize = 96;
/// Up to this many dimensions, tiles hold nearby points, and distant tiles are passed over.
const MAX_BOXED: usize = 16;

/// One result of a search.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Neighbor {
    /// Its row among the indexed points.
    pub point: u32,
    /// The squared distance.
    pub squared_distance: f32,
}

/// The least and the greatest value in each dimension. It is empty beyond [`MAX_BOXED`] dimensions.
struct BoundingBox(Vec<[f32; 2]>);

impl BoundingBox {
    fn of(points: &Matrix, rows: &[u32]) -> Self {
        let side = |axis: usize| {
            let values = rows.iter().map(|&row| points.row(row as usize)[axis]);
            values.fold([f32::INFINITY, f32::NEG_INFINITY], |[low, high], value| {
                [low.min(value), high.max(value)]
            })
        };
        let dimensions = if points.width() <= MAX_BOXED { points.width() } else { 0 };
        Self((0..dimensions).map(side).collect())
    }

    /// A lower bound on the squared distance between a point of this box and one of the `other`.
    fn min_distance(&self, other: &Self) -> f32 {
        let gaps = self.0.iter().zip(&other.0).map(|([low, high], [other_low, other_high])| {
            (low - other_high).max(other_low - high).max(0.0)
        });
        // The factor leaves room for rounding.
        0.999 * gaps.map(|gap| gap.powi(2)).sum::<f32>()
    }
}

/// The rows of `points` in the order of a k-d tree's leaves, so that each run of `size` is a
/// compact box.
fn kd_order(points: &Matrix, size: usize) -> Vec<u32> {
    fn split(points: &Matrix, rows: &mut [u32], size: usize) {
        let BoundingBox(sides) = BoundingBox::of(points, rows);
        let extent = |axis: usize| sides[axis][1] - sides[axis][0];
        let widest = (0..sides.len()).max_by(|&a, &b| extent(a).total_cmp(&extent(b)));
        let Some(axis) = widest.filter(|_| rows.len() > size) else { return };
        let middle = rows.len().div_ceil(size) / 2 * size;
        let value = |row: &u32| points.row(*row as usize)[axis];
        rows.select_nth_unstable_by(middle, |a, b| value(a).total_cmp(&value(b)));
        let (lower, upper) = rows.split_at_mut(middle);
        split(points, lower, size);
        split(points, upper, size);
    }
    let mut rows = Vec::from_iter(0..points.rows() as u32);
    split(points, &mut rows, size);
    rows
}

fn squared_norms(points: &Matrix) -> Vec<f32> {
    points.view().rows().into_iter().map(|row| row.dot(&row)).collect()
}

/// Up to [`TILE`] points, laid out for a product with the queries.
struct Tile {
    rows: Vec<u32>,
    /// `[dimensions, rows]`.
    transposed: Matrix,
    /// Each point's squared norm.
    norms: Vec<f32>,
    bounds: BoundingBox,
}

/// Points that are prepared for the search.
pub struct Index {
    points: Matrix,
    tiles: Vec<Tile>,
}

impl Index {
    /// The points should be centred, or rounding makes every distance doubtful and the search slow.
    pub fn new(points: Matrix) -> Self {
        let tile = |rows: &[u32]| {
            let members = points.select(rows);
            Tile {
                rows: rows.to_vec(),
                transposed: Matrix::from_view(members.view().t()),
                norms: squared_norms(&members),
                bounds: BoundingBox::of(&points, rows),
            }
        };
        Self { tiles: kd_order(&points, TILE).par_chunks(TILE).map(tile).collect(), points }
    }

    pub fn points(&self) -> &Matrix {
        &self.points
    }

    /// The points in an order in which each run of `size` lies close together, if the dimensions
    /// are few.
    pub fn order(&self, size: usize) -> Vec<u32> {
        kd_order(&self.points, size)
    }

    /// `[queries, count]`: each query's nearest points, nearest first. Ties go to the earlier
    /// point. With no `queries`, the points themselves are the queries, and none is its own
    /// neighbour.
    pub fn nearest(
        &self,
        queries: Option<&Matrix>,
        count: usize,
        progress: &Progress,
    ) -> Result<Vec<Neighbor>> {
        assert!(count > 0 && count + usize::from(queries.is_none()) <= self.points.rows());
        let empty =
            |_| Nearest(vec![Neighbor { point: u32::MAX, squared_distance: f32::INFINITY }; count]);
        let found = self.scan(queries, empty, progress)?;
        Ok(found.into_iter().flat_map(|Nearest(neighbors)| neighbors).collect())
    }

    /// `others` is `[points, count]`. Gives the rank of each among the neighbours of its row's
    /// point, where the nearest has rank 1.
    pub fn ranks(
        &self,
        others: &[Neighbor],
        count: usize,
        progress: &Progress,
    ) -> Result<Vec<u32>> {
        let start = |row: usize| {
            let with_first_rank = |other: &Neighbor| {
                let distance = SquaredDistance(
                    self.points.padded(row),
                    self.points.padded(other.point as usize),
                );
                (Neighbor { squared_distance: kernels::arch().dispatch(distance), ..*other }, 1)
            };
            Ranks(others[row * count..][..count].iter().map(with_first_rank).collect())
        };
        let found = self.scan(None, start, progress)?;
        Ok(found.into_iter().flat_map(|Ranks(ranks)| ranks).map(|(_, rank)| rank).collect())
    }

    /// Shows the tiles to a visitor for each query, which `start` makes from the query's row. Gives
    /// the visitors in the order of the queries.
    fn scan<V: Visitor + Send>(
        &self,
        queries: Option<&Matrix>,
        start: impl Fn(usize) -> V + Sync,
        progress: &Progress,
    ) -> Result<Vec<V>> {
        let all_queries = queries.unwrap_or(&self.points);
        let queries_are_points = queries.is_none();
        let order = kd_order(all_queries, BLOCK);
        progress.plan(order.len().div_ceil(BLOCK));
        let block = |rows: &[u32]| {
            let mut visitors: Vec<_> = rows.iter().map(|&row| start(row as usize)).collect();
            kernels::arch().dispatch(Scan {
                index: self,
                all_queries,
                rows,
                queries_are_points,
                visitors: &mut visitors,
            });
            progress.advance(1).map(|()| visitors)
        };
        let blocks = if order.len() <= BLOCK {
            vec![block(&order)?]
        } else {
            order.par_chunks(BLOCK).map(block).collect::<Result<_>>()?
        };
        let mut visitors: Vec<_> = order.iter().zip(blocks.into_iter().flatten()).collect();
        visitors.sort_unstable_by_key(|(row, _)| **row);
        Ok(visitors.into_iter().map(|(_, visitor)| visitor).collect())
    }
}

impl Neighbor {
    #[inline(always)]
    fn precedes(self, other: Self) -> bool {
        (self.squared_distance, self.point) < (other.squared_distance, other.point)
    }
}

/// What one query keeps as the tiles pass.
trait Visitor {
    /// Points farther than this squared distance are of no interest.
    fn radius(&self) -> f32;
    /// The squared distance of each of `points` lies between `lower` and `upper`. `exact` computes
    /// it, and is for the cases that those leave open.
    fn visit(
        &mut self,
        points: &[u32],
        lower: &[f32],
        upper: &[f32],
        exact: impl Fn(u32) -> Neighbor,
    );
}

#[inline(always)]
fn count_where(values: &[f32], holds: impl Fn(f32) -> bool) -> u32 {
    values.iter().map(|&value| u32::from(holds(value))).sum()
}

/// The nearest points so far, nearest first.
struct Nearest(Vec<Neighbor>);

impl Visitor for Nearest {
    #[inline(always)]
    fn radius(&self) -> f32 {
        self.0[self.0.len() - 1].squared_distance
    }

    #[inline(always)]
    fn visit(&mut self, points: &[u32], lower: &[f32], _: &[f32], exact: impl Fn(u32) -> Neighbor) {
        // Most chunks have no candidate, which a vectorised count finds out quickly.
        for (points, lower) in points.chunks(64).zip(lower.chunks(64)) {
            let radius = self.radius();
            if count_where(lower, |squared_distance| squared_distance <= radius) == 0 {
                continue;
            }
            for (&point, &squared_distance) in points.iter().zip(lower) {
                let mut slot = self.0.len() - 1;
                if !(Neighbor { point, squared_distance: squared_distance.max(0.0) })
                    .precedes(self.0[slot])
                {
                    continue;
                }
                let found = exact(point);
                if found.precedes(self.0[slot]) {
                    while slot > 0 && found.precedes(self.0[slot - 1]) {
                        self.0[slot] = self.0[slot - 1];
                        slot -= 1;
                    }
                    self.0[slot] = found;
                }
            }
        }
    }
}

/// Some points, each with one more than the number of points found before it.
struct Ranks(Vec<(Neighbor, u32)>);

impl Visitor for Ranks {
    #[inline(always)]
    fn radius(&self) -> f32 {
        self.0.iter().fold(0.0, |most, (other, _)| other.squared_distance.max(most))
    }

    #[inline(always)]
    fn visit(
        &mut self,
        points: &[u32],
        lower: &[f32],
        upper: &[f32],
        exact: impl Fn(u32) -> Neighbor,
    ) {
        for (other, rank) in &mut self.0 {
            let surely_nearer =
                count_where(upper, |squared_distance| squared_distance < other.squared_distance);
            *rank += surely_nearer;
            let is_doubtful = |low: f32, high: f32| {
                (low <= other.squared_distance) & (high >= other.squared_distance)
            };
            if count_where(lower, |squared_distance| squared_distance <= other.squared_distance)
                == surely_nearer
            {
                continue;
            }
            let chunks = points.chunks(32).zip(lower.chunks(32)).zip(upper.chunks(32));
            for ((points, lower), upper) in chunks {
                // Unlike `any`, a fold has no branch, and so is vectorised.
                let ranges = lower.iter().zip(upper);
                if ranges.fold(false, |any, (&low, &high)| any | is_doubtful(low, high)) {
                    for index in 0..points.len() {
                        if is_doubtful(lower[index], upper[index]) {
                            *rank += u32::from(exact(points[index]).precedes(*other));
                        }
                    }
                }
            }
        }
    }
}

/// The squared distance between two padded rows, from their differences.
struct SquaredDistance<'a>(&'a [CacheLine], &'a [CacheLine]);

impl pulp::WithSimd for SquaredDistance<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let mut sum = Lanes::splat(simd, 0.0);
        for (&a, &b) in vectors::<S>(self.0).iter().zip(vectors::<S>(self.1)) {
            let difference = Lanes(simd, a) - Lanes(simd, b);
            sum = difference.mul_add(difference, sum);
        }
        sum.sum()
    }
}

/// Shows the tiles, nearest first, to the visitors of one block of queries.
struct Scan<'a, V> {
    index: &'a Index,
    all_queries: &'a Matrix,
    /// The block's rows among those.
    rows: &'a [u32],
    queries_are_points: bool,
    visitors: &'a mut [V],
}

impl<V: Visitor> pulp::WithSimd for Scan<'_, V> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { index, all_queries, rows, queries_are_points, visitors } = self;
        let queries = all_queries.select(rows);
        let bounds = BoundingBox::of(all_queries, rows);
        let norms = squared_norms(&queries);
        // An estimate is off by at most this share of the two squared norms.
        let rounding = (all_queries.width() + 8) as f32 * f32::EPSILON;
        let mut tiles: Vec<_> =
            index.tiles.iter().map(|tile| (bounds.min_distance(&tile.bounds), tile)).collect();
        tiles.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut products = Matrix::zeros(0, TILE);
        let mut lower = [0.0; TILE];
        let mut upper = [0.0; TILE];
        for (min_distance, tile) in tiles {
            if visitors.iter().all(|visitor| visitor.radius() < min_distance) {
                break;
            }
            let size = tile.rows.len();
            if products.width() != size {
                products = Matrix::zeros(0, size);
            }
            kernels::expand(simd, &queries, &tile.transposed, &mut products);
            for (query, visitor) in visitors
                .iter_mut()
                .enumerate()
                .filter(|(_, visitor)| visitor.radius() >= min_distance)
            {
                let lower = &mut lower[..size];
                let upper = &mut upper[..size];
                let ranges = lower.iter_mut().zip(upper.iter_mut());
                let terms = products.row(query).iter().zip(&tile.norms);
                for ((low, high), (product, norm)) in ranges.zip(terms) {
                    let sum = norm + norms[query];
                    let estimate = sum - 2.0 * product;
                    *low = estimate - rounding * sum;
                    *high = estimate + rounding * sum;
                }
                if queries_are_points {
                    // A point is no neighbour of itself, so its distance counts as infinite.
                    for (low, &point) in lower.iter_mut().zip(&tile.rows) {
                        *low = if point == rows[query] { f32::INFINITY } else { *low };
                    }
                    for (high, &low) in upper.iter_mut().zip(lower.iter()) {
                        *high = if low > *high { low } else { *high };
                    }
                }
                visitor.visit(
                    &tile.rows,
                    lower,
                    upper,
                    #[inline(always)]
                    |point| {
                        let is_itself = queries_are_points && point == rows[query];
                        let squared_distance = SquaredDistance(
                            queries.padded(query),
                            index.points.padded(point as usize),
                        )
                        .with_simd(simd);
                        Neighbor {
                            point,
                            squared_distance: if is_itself { f32::NAN } else { squared_distance },
                        }
                    },
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::noise::Noise;
    use ndarray::arr2;

    #[test]
    fn a_duplicate_is_a_neighbour_and_the_row_itself_is_not() {
        let points =
            arr2(&[[0.0, 1.0], [0.0, 1.0], [-1.0, 2.0], [5.0, 7.0], [-3.0, 2.0], [9.0, 9.0]]);
        let found = Index::new(Matrix::from_view(points.view()))
            .nearest(None, 2, &Progress::default())
            .unwrap();
        assert_eq!(
            found[2..4],
            [
                Neighbor { point: 0, squared_distance: 0.0 },
                Neighbor { point: 2, squared_distance: 2.0 }
            ]
        );
    }

    /// Whole numbers have exact distances and many ties, and far clusters spoil the estimates.
    #[test]
    fn neighbours_and_ranks_are_those_of_a_full_sort() {
        for (count, width) in [(700, 1), (900, 3), (300, 16), (600, 37)] {
            let mut points =
                (&Noise::new(1).normal_rows(&Vec::from_iter(0..count), width).view() * 3.0).round();
            points.column_mut(0).iter_mut().step_by(2).for_each(|value| *value += 2000.0);
            let index = Index::new(Matrix::from_view(points.view()));
            let others: Vec<_> = (0..count as u32)
                .map(|row| Neighbor { point: (row + 14) % count as u32, squared_distance: 0.0 })
                .collect();
            let found = index.nearest(None, 7, &Progress::default()).unwrap();
            let ranks = index.ranks(&others, 1, &Progress::default()).unwrap();
            for row in 0..count {
                let mut order: Vec<_> =
                    (0..count as u32).filter(|&other| other as usize != row).collect();
                order.sort_by_cached_key(|&other| {
                    (&points.row(row) - &points.row(other as usize)).pow2().sum() as u64
                });
                assert_eq!(
                    Vec::from_iter(found[7 * row..][..7].iter().map(|neighbor| neighbor.point)),
                    order[..7]
                );
                assert_eq!(order[ranks[row] as usize - 1], others[row].point);
            }
        }
    }
}
