//! Scores a row with gaps as the most normal row that agrees with its other cells.
//!
//! The gaps of a network's input are filled along principal axes. On curved data that puts the row
//! off the surface, and the filling itself would raise the alarm.

use crate::data::{Dataset, Values};
use crate::nn::{Network, Pass};
use anyhow::Result;

/// Typical rows that a gap may start from, and how many of the nearest are tried.
pub const TYPICAL_ROWS: usize = 128;
const STARTS: usize = 3;
/// Rounds of replacing the gaps by their reconstruction.
const ROUNDS: usize = 6;

/// Sets the cells at `places` among the row-major `cells`, again and again, to what `network` makes
/// of them. That moves them to what the rest of their row predicts.
pub fn impute(
    network: &Network,
    mut cells: Vec<f64>,
    places: &[usize],
    rounds: usize,
) -> Result<Dataset<'static>> {
    let schema = &network.preprocess().schema;
    let rows = Vec::from_iter(0..cells.len() / schema.width());
    for _ in 0..rounds {
        let current = Dataset::described(Values::F64(cells[..].into()), schema.clone())?;
        let rebuilt = network.rebuild(network.encode(&current, &rows)?)?;
        places.iter().for_each(|&place| cells[place] = rebuilt[place]);
    }
    Dataset::described(Values::F64(cells.into()), schema.clone())
}

/// For each of `rows`, the least `score` among a few ways to complete it. `typical` holds rows from
/// all over the model's surface.
pub fn least_scores(
    network: &Network,
    data: &Dataset,
    rows: &[usize],
    typical: &[f64],
    score: impl Fn(&Dataset) -> Result<Vec<f32>>,
) -> Result<Vec<f32>> {
    let preprocess = network.preprocess();
    let width = preprocess.schema.width();
    let candidates = Dataset::described(Values::F64(typical.into()), preprocess.schema.clone())?;
    let features = candidates.rows.features();
    let mut scaled = vec![0.0_f32; candidates.rows.count() * features];
    for (row, out) in scaled.chunks_mut(features).enumerate() {
        preprocess.target(&candidates.rows, row, out);
    }

    // A surface may pass near the observed cells in several places, so there are several starts.
    let nearest = network.measure(data, rows, STARTS, |pass, out: &mut [usize]| {
        let distance = |other: &[f32]| Pass { output: other, ..pass }.error();
        let mut ranked: Vec<_> = scaled.chunks(features).map(distance).zip(0..).collect();
        ranked.select_nth_unstable_by(STARTS, |a, b| a.0.total_cmp(&b.0));
        out.iter_mut().zip(ranked).for_each(|(out, (_, candidate))| *out = candidate);
    })?;
    let mut cells = Vec::with_capacity(nearest.len() * width);
    let mut gaps = Vec::new();
    for (attempt, &candidate) in nearest.iter().enumerate() {
        for column in 0..width {
            let cell = preprocess.cell(&data.rows, rows[attempt / STARTS], column);
            gaps.extend(cell.is_nan().then_some(cells.len()));
            cells.push(if cell.is_nan() { typical[candidate * width + column] } else { cell });
        }
    }
    let scores = score(&impute(network, cells, &gaps, ROUNDS)?)?;
    Ok(scores.chunks(STARTS).map(|own| own.iter().copied().fold(f32::MAX, f32::min)).collect())
}
