//! Rows that are equal, or nearly equal, to other rows.

use super::near_copies::near_pairs;
use super::{MIN_GROUPS, Partition};
use crate::data::{Dataset, Rows, scattered, thinned};
use xxhash_rust::xxh3::xxh3_64;

/// A smaller share of repeated rows cannot move a verdict.
const MIN_REPEATED: f64 = 0.02;
/// A row that makes up a twentieth of the data, in over this many rows, is a common state such as
/// "all zero", which new data will have too.
const COMMON: usize = 64;
/// In a table of a few whole numbers, rows lie within so many steps of each other.
const ADJACENT: f64 = 3.0;

/// Copies of one row as a group. `None` if there are too few to matter.
pub fn find(data: &Dataset) -> Option<Partition> {
    let rows = &data.rows;
    let equal = Partition::by_key(rows.count(), |row| Some(xxh3_64(rows.stored(row))));
    let distinct = equal.first_rows();
    let near = near_pairs(data, &distinct);
    let repeated = 1.0 - distinct.len() as f64 / rows.count() as f64;
    let are_copies = repeated >= MIN_REPEATED && !repeat_by_chance(rows, &equal, &distinct);
    if !are_copies && near.is_empty() {
        return None;
    }
    let mut groups = equal;
    groups.join(near);
    if groups.count() >= MIN_GROUPS {
        groups.dissolve_above(COMMON.max(rows.count() / 20));
    }
    let repeated = 1.0 - groups.count() as f64 / rows.count() as f64;
    (repeated >= MIN_REPEATED).then_some(groups)
}

/// Whether the rows fill a grid so densely that independent ones meet on its points. That shows in
/// the repeated rows, most of which then have a different row on a point next to theirs.
fn repeat_by_chance(rows: &Rows, equal: &Partition, distinct: &[usize]) -> bool {
    let sizes = equal.sizes();
    let repeated = Vec::from_iter(distinct.iter().copied().filter(|&row| sizes[row] > 1));
    let sample = Vec::from_iter(
        scattered(distinct.len(), 256).into_iter().map(|position| distinct[position]),
    );
    let steps: Vec<_> =
        (0..rows.columns()).map(|column| least_step(rows, &sample, column)).collect();
    let are_adjacent = |a: usize, b: usize| {
        let mut distance = 0.0;
        steps.iter().enumerate().all(|(column, step)| {
            let first = rows.cell(a, column);
            let second = rows.cell(b, column);
            // The number of grid steps between the two rows.
            distance += if first.total_cmp(&second).is_eq() {
                0.0
            } else if rows.is_category(column) || (first - second).is_nan() {
                1.0
            } else {
                ((first - second).abs() / step).round().max(1.0)
            };
            distance <= ADJACENT
        })
    };
    let others = thinned(distinct, 20_000);
    let has_neighbor =
        |row: &&usize| others.iter().any(|other| other != *row && are_adjacent(**row, *other));
    let tried = thinned(&repeated, 32);
    2 * tried.iter().filter(has_neighbor).count() >= tried.len()
}

/// The least difference between two values of a column.
fn least_step(rows: &Rows, sample: &[usize], column: usize) -> f64 {
    let mut values: Vec<_> = sample.iter().map(|&row| rows.cell(row, column)).collect();
    values.sort_unstable_by(f64::total_cmp);
    let steps = values.windows(2).map(|pair| pair[1] - pair[0]);
    steps.filter(|&step| step > 0.0).fold(f64::INFINITY, f64::min)
}
