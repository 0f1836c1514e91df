//! Which columns make a row anomalous.
//!
//! One wrong cell spreads through the code into every column's residual. So each suspect column is
//! in turn replaced by what the rest of the row predicts for it, and blamed by how far the score
//! then falls.

use super::novelty::Novel;
use super::{Detector, gaps};
use crate::data::{Dataset, Values};
use crate::nn::Network;
use anyhow::Result;

/// Columns that are tried for each row.
const SUSPECTS: usize = 8;
/// Rounds of replacing a cell by its reconstruction.
const ROUNDS: usize = 8;
pub const MAX_CULPRITS: usize = 3;

#[derive(Clone, Debug)]
pub struct Culprit {
    pub column: usize,
    /// In the data's units; for a category, its index.
    pub observed: f64,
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

fn blame_block(
    detector: &Detector,
    network: &Network,
    data: &Dataset,
    rows: &[usize],
) -> Result<Vec<Vec<Culprit>>> {
    let schema = &network.preprocess().schema;
    let (width, tried) = (schema.width(), SUSPECTS.min(schema.width()));
    let dataset =
        |cells: &[f64]| Dataset::described(Values::F64(cells.to_vec().into()), schema.clone());
    let typical = network.rebuild(
        (0..network.dim()).map(|at| detector.code_mean.get(at).copied().unwrap_or(0.0)).collect(),
    )?;
    let suspects = suspects(network, data, rows, &dataset(&typical)?, tried)?;

    // One trial row for each suspect, in which that cell starts at its typical value.
    let cell = |trial: usize| trial * width + suspects[trial];
    let given = |row: usize, column: usize| network.preprocess().cell(&data.rows, row, column);
    let copies =
        rows.iter().flat_map(|&row| (0..tried * width).map(move |at| given(row, at % width)));
    let mut trials: Vec<_> = copies.collect();
    let every: Vec<_> = (0..suspects.len()).collect();
    every.iter().for_each(|&trial| trials[cell(trial)] = typical[suspects[trial]]);
    let places: Vec<_> = every.iter().copied().map(cell).collect();
    let trials = gaps::settle(network, trials, &places, ROUNDS)?;
    let before = detector.plain_scores(network, data, rows)?;
    let after = detector.plain_scores(network, &trials, &every)?;
    let rebuilt = network.rebuild(network.encode(data, rows)?)?;

    let culprits = |(at, own): (usize, &[usize])| {
        let observed = |trial: usize| given(rows[at], suspects[trial]);
        let fall = |trial: usize| before[at] - after[trial];
        let mut own: Vec<_> = own
            .iter()
            .copied()
            .filter(|&trial| !observed(trial).is_nan() && fall(trial) > 0.0)
            .collect();
        own.sort_by(|&a, &b| fall(b).total_cmp(&fall(a)));
        // A value that the fitted rows never had comes first, and sets the size of what counts.
        let novel = detector.novelty.in_row(network.preprocess(), data, rows[at]);
        let largest = own.first().map_or(0.0, |&trial| f64::from(fall(trial)));
        let largest = novel.iter().map(|it| detector.cost(it)).fold(largest, f64::max);
        let mut culprits = Vec::new();
        for cell in novel.iter().filter(|it| 4.0 * detector.cost(it) >= largest) {
            let (column, expected) = match *cell {
                Novel::Level { column, .. } => (column, rebuilt[at * width + column]),
                Novel::Change { column, constant } => (column, constant),
            };
            culprits.push(Culprit { column, observed: given(rows[at], column), expected });
        }
        for trial in own.into_iter().filter(|&trial| 4.0 * f64::from(fall(trial)) >= largest) {
            let column = suspects[trial];
            if culprits.iter().all(|known| known.column != column) {
                let expected = trials.rows.cell(trial, column);
                culprits.push(Culprit { column, observed: observed(trial), expected });
            }
        }
        culprits.truncate(MAX_CULPRITS);
        culprits
    };
    Ok(every.chunks(tried).enumerate().map(culprits).collect())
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
