//! Holding rows out.

use super::Share;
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

    /// Splits `rows` into those that stay and this share, both in their first order.
    pub fn take(
        self,
        rows: &[usize],
        seed: u64,
        setting: &str,
    ) -> Result<(Vec<usize>, Vec<usize>)> {
        let (total, count) = (rows.len(), self.of(rows.len()));
        ensure!(
            count < total,
            "{setting} takes {count} of the {total} rows, which leaves none to train on"
        );
        let mut kept = rows.to_vec();
        if let Self::Fraction(_) = self {
            Rng::for_splits(seed).shuffle(&mut kept);
        }
        let mut taken = kept.split_off(total - count);
        kept.sort_unstable();
        taken.sort_unstable();
        Ok((kept, taken))
    }
}

/// For each of `count` folds of `total` rows, the other rows and its own.
pub fn folds(total: usize, count: usize, seed: u64) -> Vec<(Vec<usize>, Vec<usize>)> {
    let mut fold_of: Vec<_> = (0..total).map(|row| row % count.max(1)).collect();
    Rng::for_splits(seed.wrapping_add(1)).shuffle(&mut fold_of);
    (0..count).map(|fold| (0..total).partition(|&row| fold_of[row] != fold)).collect()
}
