//! Which columns make a row anomalous.
//!
//! One wrong cell spreads through the code into every column's residual. So each suspect column is
//! in turn replaced by what the rest of the row predicts for it, and blamed by how far the score
//! then falls.

use super::detector::Detector;
use super::gaps;
use super::novelty::NovelCell;
use crate::data::{Dataset, Values};
use crate::nn::Network;
use anyhow::Result;

/// Columns that are tried for each row.
const SUSPECTS: usize = 8;
/// Rounds of replacing a cell by its reconstruction.
const ROUNDS: usize = 8;
pub const MAX_CULPRITS: usize = 3;

/// A cell that raises its row's anomaly score.
#[derive(Clone, Debug)]
pub struct Culprit {
    /// The position of its column.
    pub column: usize,
    /// Its value in the data's units. For a category, that is its index.
    pub observed: f64,
    /// What the rest of the row predicts for it.
    pub expected: f64,
}

/// For each of `rows`, up to three columns, the most to blame first.
pub fn blame(
    detector: &Detector,
    network: &Network,
    data: &Dataset,
    rows: &[usize],
) -> Result<Vec<Vec<Culprit>>> {
    let block = ((1 << 21) / (SUSPECTS * data.rows.features())).max(1);
    let blocks = rows.chunks(block).map(|rows| blame_block(detector, network, data, rows));
    Ok(blocks.collect::<Result<Vec<_>>>()?.concat())
}

/// A cell that was replaced by its prediction, and how far its row's score then fell.
struct Repair {
    cell: Culprit,
    fall: f32,
}

fn blame_block(
    detector: &Detector,
    network: &Network,
    data: &Dataset,
    rows: &[usize],
) -> Result<Vec<Vec<Culprit>>> {
    let preprocess = network.preprocess();
    let repairs = repairs(detector, network, data, rows)?;
    let rebuilt = network.rebuild(network.encode(data, rows)?)?;
    let rebuilt = rebuilt.chunks(preprocess.schema.width());
    let culprits = |((&row, repairs), rebuilt): ((&usize, Vec<Repair>), &[f64])| {
        // A value that the fitted rows never had comes first.
        let mut candidates = Vec::new();
        for novel in detector.novelty.in_row(preprocess, data, row) {
            let (column, expected) = match novel {
                NovelCell::Level { column, .. } => (column, rebuilt[column]),
                NovelCell::Change { column, constant } => (column, constant),
            };
            let observed = preprocess.cell(&data.rows, row, column);
            candidates.push((Culprit { column, observed, expected }, detector.cost(&novel)));
        }
        candidates.extend(repairs.into_iter().map(|repair| (repair.cell, f64::from(repair.fall))));
        most_to_blame(candidates)
    };
    Ok(rows.iter().zip(repairs).zip(rebuilt).map(culprits).collect())
}

/// Takes cells, each with what it adds to the score. Keeps the first few that add at least a
/// quarter as much as any other, and each column once.
fn most_to_blame(candidates: Vec<(Culprit, f64)>) -> Vec<Culprit> {
    let largest = candidates.iter().map(|&(_, added)| added).fold(0.0, f64::max);
    let mut culprits: Vec<Culprit> = Vec::new();
    for (cell, added) in candidates {
        if 4.0 * added >= largest && culprits.iter().all(|known| known.column != cell.column) {
            culprits.push(cell);
        }
    }
    culprits.truncate(MAX_CULPRITS);
    culprits
}

/// For each of `rows`, the repairs of its suspect cells that lower its score, the best first.
fn repairs(
    detector: &Detector,
    network: &Network,
    data: &Dataset,
    rows: &[usize],
) -> Result<Vec<Vec<Repair>>> {
    let preprocess = network.preprocess();
    let width = preprocess.schema.width();
    let per_row = SUSPECTS.min(width);
    let typical = network.rebuild(detector.mean_code(network.dim()))?;
    let typical_row =
        Dataset::described(Values::F64(typical[..].into()), preprocess.schema.clone())?;
    let suspects = suspects(network, data, rows, &typical_row, per_row)?;

    // Each suspect gets a copy of its row, in which that cell starts at its typical value.
    let mut cells = Vec::with_capacity(suspects.len() * width);
    let mut replaced = Vec::with_capacity(suspects.len());
    for (copy, &suspect) in suspects.iter().enumerate() {
        let row = rows[copy / per_row];
        cells.extend((0..width).map(|column| preprocess.cell(&data.rows, row, column)));
        cells[copy * width + suspect] = typical[suspect];
        replaced.push(copy * width + suspect);
    }
    let copies = gaps::impute(network, cells, &replaced, ROUNDS)?;
    let before = detector.plain_scores(network, data, rows)?;
    let after = detector.plain_scores(network, &copies, &copies.rows.all())?;

    let repair = |copy: usize| {
        let position = copy / per_row;
        let column = suspects[copy];
        let observed = preprocess.cell(&data.rows, rows[position], column);
        let cell = Culprit { column, observed, expected: copies.rows.cell(copy, column) };
        let fall = before[position] - after[copy];
        (!observed.is_nan() && fall > 0.0).then_some(Repair { cell, fall })
    };
    let of_row = |position: usize| {
        let own_copies = position * per_row..(position + 1) * per_row;
        let mut repairs: Vec<_> = own_copies.filter_map(repair).collect();
        repairs.sort_by(|a, b| b.fall.total_cmp(&a.fall));
        repairs
    };
    Ok((0..rows.len()).map(of_row).collect())
}

/// For each row the `count` columns that lie farthest from both their reconstruction and `typical`.
fn suspects(
    network: &Network,
    data: &Dataset,
    rows: &[usize],
    typical: &Dataset,
    count: usize,
) -> Result<Vec<usize>> {
    let spans = network.preprocess().schema.spans();
    let mut centre = vec![0.0_f32; network.plan().inputs];
    network.preprocess().target(&typical.rows, 0, &mut centre);
    network.measure(data, rows, count, |pass, out| {
        let oddity = |at: usize| {
            let value = pass.target[at];
            if value.is_nan() {
                0.0
            } else {
                4.0 * (value - pass.output[at]).powi(2) + (value - centre[at]).powi(2)
            }
        };
        let mut columns: Vec<(f32, usize)> =
            spans.iter().map(|span| span.clone().map(oddity).sum()).zip(0..).collect();
        columns.select_nth_unstable_by(count - 1, |a, b| b.0.total_cmp(&a.0));
        out.iter_mut().zip(columns).for_each(|(out, (_, column))| *out = column);
    })
}
