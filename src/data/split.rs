//! Holding rows out.

use super::{Dataset, Framing, Share};
use crate::rng::Rng;
use anyhow::{Result, ensure};

impl Share {
    /// How many of `total` rows this is.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Rows(count) => count,
            Self::Fraction(fraction) => {
                ((fraction * total as f64).round() as usize).max(usize::from(fraction > 0.0))
            }
        }
    }
}

impl Dataset<'_> {
    /// Splits `rows` into runs that are about independent of each other, and gives their lengths:
    /// single rows, utterances, or stretches of two windows.
    pub fn independent_runs(&self, rows: &[usize]) -> Vec<usize> {
        match &self.schema.framing {
            None => vec![1; rows.len()],
            Some(Framing::Speech { .. }) if !self.ids.is_empty() => rows
                .chunk_by(|&a, &b| self.ids[0].cells.get(a) == self.ids[0].cells.get(b))
                .map(<[_]>::len)
                .collect(),
            Some(_) => rows.chunks(2 * self.schema.shape[0]).map(<[_]>::len).collect(),
        }
    }

    /// Splits `rows` into those that stay and a `share`, both in their first order.
    ///
    /// Neighbouring windows are nearly the same row. So a fraction of a series is its end, one of
    /// speech is whole utterances, and windows that overlap the share go to neither side.
    pub fn hold_out(
        &self,
        share: Share,
        rows: &[usize],
        seed: u64,
        setting: &str,
    ) -> Result<(Vec<usize>, Vec<usize>)> {
        let (total, mut count) = (rows.len(), share.of(rows.len()));
        let mut kept = rows.to_vec();
        match (share, &self.schema.framing) {
            (Share::Rows(_), _) | (_, Some(Framing::Series { .. })) => {}
            (Share::Fraction(_), None) => Rng::for_splits(seed).shuffle(&mut kept),
            (Share::Fraction(_), Some(Framing::Speech { .. })) => {
                let name = |row: usize| self.ids.first().map(|ids| ids.cells.get(row));
                let mut utterances: Vec<_> = rows.chunk_by(|&a, &b| name(a) == name(b)).collect();
                Rng::for_splits(seed).shuffle(&mut utterances);
                kept = utterances.concat();
                // A lone recording can only be cut.
                let ends = utterances[1..].iter().rev().scan(0, |taken, own| {
                    *taken += own.len();
                    Some(*taken)
                });
                count = ends
                    .clone()
                    .find(|&taken| taken >= count)
                    .or(ends.last())
                    .filter(|_| count > 0)
                    .unwrap_or(count);
            }
        }
        let mut taken = kept.split_off(total.saturating_sub(count));
        kept.sort_unstable();
        taken.sort_unstable();
        if self.schema.framing.is_some() {
            kept.retain(|&row| {
                let next = taken.partition_point(|&other| other < row);
                !taken[next.saturating_sub(1)..]
                    .iter()
                    .take(2)
                    .any(|&other| self.rows.overlap(row, other))
            });
        }
        ensure!(
            !kept.is_empty(),
            "{setting} takes {count} of the {total} rows, which{} leaves none to train on",
            if self.schema.framing.is_some() {
                ", with the windows that overlap them (see --window),"
            } else {
                ""
            }
        );
        Ok((kept, taken))
    }
}

/// For each of `count` folds of `total` rows, the other rows and its own.
pub fn folds(total: usize, count: usize, seed: u64) -> Vec<(Vec<usize>, Vec<usize>)> {
    if count == 0 {
        return Vec::new();
    }
    let mut fold_of: Vec<_> = (0..total).map(|row| row % count).collect();
    Rng::for_splits(seed.wrapping_add(1)).shuffle(&mut fold_of);
    (0..count).map(|fold| (0..total).partition(|&row| fold_of[row] != fold)).collect()
}

/// At most `most` of the places below `count`, evenly spread.
pub fn spread(count: usize, most: usize) -> Vec<usize> {
    (0..count.min(most)).map(|at| at * count / count.min(most)).collect()
}

/// At most `most` of `rows`, evenly spread.
pub fn thinned(rows: &[usize], most: usize) -> Vec<usize> {
    spread(rows.len(), most).into_iter().map(|at| rows[at]).collect()
}
