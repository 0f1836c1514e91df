//! Exact nearest neighbours, and paths through their graph.
//!
//! Distances are first estimated for whole tiles, as `‖q‖² + ‖p‖² - 2 q·p` by a matrix product. Only
//! those whose rounding could matter are then computed from their differences.

mod graph;

pub use graph::{Edge, Graph, SOURCES};

use crate::kernels::{self, Lanes, Matrix, vectors};
use crate::util::workers::Progress;
use anyhow::Result;
use pulp::Simd;
use rayon::prelude::*;

/// Points in a tile, and queries that pass over the tiles together.
const TILE: usize = 256;
const BLOCK: usize = 96;
/// Up to this many dimensions, tiles hold nearby points, and distant tiles are passed over.
const MAX_BOXED: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Neighbor {
    pub point: u32,
    /// The squared distance.
    pub square: f32,
}

/// The least and the greatest value in each dimension. Empty in many dimensions.
struct Bounds(Vec<[f32; 2]>);

impl Bounds {
    fn of(points: &Matrix, rows: &[u32]) -> Self {
        let side = |axis: usize| {
            let values = rows.iter().map(|&row| points.row(row as usize)[axis]);
            values.fold([f32::INFINITY, f32::NEG_INFINITY], |[low, high], value| {
                [low.min(value), high.max(value)]
            })
        };
        Self((0..if points.width() <= MAX_BOXED { points.width() } else { 0 }).map(side).collect())
    }

    /// Less than the squared distance of any two points in the two boxes.
    fn gap(&self, other: &Self) -> f32 {
        0.999
            * self
                .0
                .iter()
                .zip(&other.0)
                .map(|(a, b)| (a[0] - b[1]).max(b[0] - a[1]).max(0.0).powi(2))
                .sum::<f32>()
    }
}

/// The rows of `points` in an order in which each run of `size` is a compact box.
fn arranged(points: &Matrix, size: usize) -> Vec<u32> {
    fn split(points: &Matrix, rows: &mut [u32], size: usize) {
        let Bounds(sides) = Bounds::of(points, rows);
        let widest = (0..sides.len())
            .max_by(|&a, &b| (sides[a][1] - sides[a][0]).total_cmp(&(sides[b][1] - sides[b][0])));
        let Some(axis) = widest.filter(|_| rows.len() > size) else { return };
        let (middle, value) =
            (rows.len().div_ceil(size) / 2 * size, |row: &u32| points.row(*row as usize)[axis]);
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

struct Tile {
    rows: Vec<u32>,
    /// `[dimensions, rows]`.
    transposed: Matrix,
    norms: Vec<f32>,
    bounds: Bounds,
}

pub struct Index {
    points: Matrix,
    tiles: Vec<Tile>,
}

impl Index {
    /// The points should be centred, or rounding makes every distance doubtful and the search slow.
    pub fn new(points: Matrix) -> Self {
        let tile = |rows: &[u32]| {
            let own = points.select(rows);
            Tile {
                rows: rows.to_vec(),
                transposed: Matrix::from_view(own.view().t()),
                norms: squared_norms(&own),
                bounds: Bounds::of(&points, rows),
            }
        };
        Self { tiles: arranged(&points, TILE).par_chunks(TILE).map(tile).collect(), points }
    }

    pub fn points(&self) -> &Matrix {
        &self.points
    }

    /// The points, with near ones together where the dimensions are few.
    pub fn order(&self) -> Vec<u32> {
        arranged(&self.points, SOURCES)
    }

    /// For each query in turn its `count` nearest points, nearest first, and of equally near ones
    /// the first. With no `queries` those are the points, and none is its own neighbour.
    pub fn nearest(
        &self,
        queries: Option<&Matrix>,
        count: usize,
        progress: &Progress,
    ) -> Result<Vec<Neighbor>> {
        assert!(count > 0 && count + usize::from(queries.is_none()) <= self.points.rows());
        let empty = |_| Nearest(vec![Neighbor { point: u32::MAX, square: f32::INFINITY }; count]);
        Ok(self.scan(queries, empty, progress)?.into_iter().flat_map(|it| it.0).collect())
    }

    /// `others` has `count` points for each point. Gives their places among its neighbours, from 1.
    pub fn ranks(
        &self,
        others: &[Neighbor],
        count: usize,
        progress: &Progress,
    ) -> Result<Vec<u32>> {
        let start = |row: usize| {
            let here = |other: &Neighbor| {
                let square = kernels::arch().dispatch(Distance(
                    &self.points,
                    row,
                    &self.points,
                    other.point as usize,
                ));
                (Neighbor { square, ..*other }, 1)
            };
            Ranks(others[row * count..][..count].iter().map(here).collect())
        };
        Ok(self
            .scan(None, start, progress)?
            .into_iter()
            .flat_map(|it| it.0)
            .map(|(_, rank)| rank)
            .collect())
    }

    fn scan<V: Visitor + Send>(
        &self,
        queries: Option<&Matrix>,
        start: impl Fn(usize) -> V + Sync,
        progress: &Progress,
    ) -> Result<Vec<V>> {
        let (all, are_points) = (queries.unwrap_or(&self.points), queries.is_none());
        let order = arranged(all, BLOCK);
        progress.plan(order.len().div_ceil(BLOCK));
        let block = |rows: &[u32]| {
            let mut visitors: Vec<_> = rows.iter().map(|&row| start(row as usize)).collect();
            kernels::arch().dispatch(Scan {
                index: self,
                all,
                rows,
                are_points,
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
        (self.square, self.point) < (other.square, other.point)
    }
}

/// What one query keeps as the tiles pass.
trait Visitor {
    /// Points farther than this squared distance are of no interest.
    fn reach(&self) -> f32;
    /// The squared distance of each of `points` lies between `lower` and `upper`.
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

/// Sorted.
struct Nearest(Vec<Neighbor>);

impl Visitor for Nearest {
    #[inline(always)]
    fn reach(&self) -> f32 {
        self.0[self.0.len() - 1].square
    }

    #[inline(always)]
    fn visit(&mut self, points: &[u32], lower: &[f32], _: &[f32], exact: impl Fn(u32) -> Neighbor) {
        for (points, lower) in points.chunks(64).zip(lower.chunks(64)) {
            let reach = self.reach();
            if count_where(lower, |square| square <= reach) == 0 {
                continue;
            }
            for (&point, &square) in points.iter().zip(lower) {
                let mut at = self.0.len() - 1;
                if !(Neighbor { point, square: square.max(0.0) }).precedes(self.0[at]) {
                    continue;
                }
                let found = exact(point);
                if found.precedes(self.0[at]) {
                    while at > 0 && found.precedes(self.0[at - 1]) {
                        self.0[at] = self.0[at - 1];
                        at -= 1;
                    }
                    self.0[at] = found;
                }
            }
        }
    }
}

/// Some points, each with one more than the number of points found before it.
struct Ranks(Vec<(Neighbor, u32)>);

impl Visitor for Ranks {
    #[inline(always)]
    fn reach(&self) -> f32 {
        self.0.iter().fold(0.0, |most, (other, _)| other.square.max(most))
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
            let sure = count_where(upper, |square| square < other.square);
            *rank += sure;
            let is_doubtful = |low: f32, high: f32| (low <= other.square) & (high >= other.square);
            if count_where(lower, |square| square <= other.square) == sure {
                continue;
            }
            for ((points, lower), upper) in
                points.chunks(32).zip(lower.chunks(32)).zip(upper.chunks(32))
            {
                if lower
                    .iter()
                    .zip(upper)
                    .fold(false, |any, (&low, &high)| any | is_doubtful(low, high))
                {
                    for at in 0..points.len() {
                        if is_doubtful(lower[at], upper[at]) {
                            *rank += u32::from(exact(points[at]).precedes(*other));
                        }
                    }
                }
            }
        }
    }
}

/// The squared distance between a row of one matrix and a row of another.
struct Distance<'a>(&'a Matrix, usize, &'a Matrix, usize);

impl pulp::WithSimd for Distance<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        let mut sum = Lanes::splat(simd, 0.0);
        for (&a, &b) in
            vectors::<S>(self.0.padded(self.1)).iter().zip(vectors::<S>(self.2.padded(self.3)))
        {
            let difference = Lanes(simd, a) - Lanes(simd, b);
            sum = difference.mul_add(difference, sum);
        }
        sum.sum()
    }
}

struct Scan<'a, V> {
    index: &'a Index,
    all: &'a Matrix,
    rows: &'a [u32],
    are_points: bool,
    visitors: &'a mut [V],
}

impl<V: Visitor> pulp::WithSimd for Scan<'_, V> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { index, all, rows, are_points, visitors } = self;
        let (queries, bounds) = (all.select(rows), Bounds::of(all, rows));
        let (norms, rounding) = (squared_norms(&queries), (all.width() + 8) as f32 * f32::EPSILON);
        let mut tiles: Vec<_> =
            index.tiles.iter().map(|tile| (bounds.gap(&tile.bounds), tile)).collect();
        tiles.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut products, mut lower, mut upper) =
            (Matrix::zeros(0, TILE), [0.0; TILE], [0.0; TILE]);
        for (gap, tile) in tiles {
            if visitors.iter().all(|visitor| visitor.reach() < gap) {
                break;
            }
            let size = tile.rows.len();
            if products.width() != size {
                products = Matrix::zeros(0, size);
            }
            kernels::expand(simd, &queries, &tile.transposed, &mut products);
            for (at, visitor) in
                visitors.iter_mut().enumerate().filter(|(_, visitor)| visitor.reach() >= gap)
            {
                let (lower, upper) = (&mut lower[..size], &mut upper[..size]);
                for (((low, high), product), norm) in
                    lower.iter_mut().zip(upper.iter_mut()).zip(products.row(at)).zip(&tile.norms)
                {
                    let (sum, estimate) = (norm + norms[at], norm + norms[at] - 2.0 * product);
                    (*low, *high) = (estimate - rounding * sum, estimate + rounding * sum);
                }
                if are_points {
                    for (low, &point) in lower.iter_mut().zip(&tile.rows) {
                        *low = if point == rows[at] { f32::INFINITY } else { *low };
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
                        let is_itself = are_points && point == rows[at];
                        let square =
                            Distance(&queries, at, &index.points, point as usize).with_simd(simd);
                        Neighbor { point, square: if is_itself { f32::NAN } else { square } }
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
            [Neighbor { point: 0, square: 0.0 }, Neighbor { point: 2, square: 2.0 }]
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
                .map(|row| Neighbor { point: (row + 14) % count as u32, square: 0.0 })
                .collect();
            let (found, ranks) = (
                index.nearest(None, 7, &Progress::default()).unwrap(),
                index.ranks(&others, 1, &Progress::default()).unwrap(),
            );
            for row in 0..count {
                let mut order: Vec<_> =
                    (0..count as u32).filter(|&other| other as usize != row).collect();
                order.sort_by_cached_key(|&other| {
                    (&points.row(row) - &points.row(other as usize)).pow2().sum() as u64
                });
                assert_eq!(
                    Vec::from_iter(found[7 * row..][..7].iter().map(|it| it.point)),
                    order[..7]
                );
                assert_eq!(order[ranks[row] as usize - 1], others[row].point);
            }
        }
    }
}
