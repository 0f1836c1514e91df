//! Shares and samples of rows.

use super::Share;
use crate::util::noise::Noise;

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

/// At most `most` of the indices below `count`, evenly spread.
pub fn spread(count: usize, most: usize) -> Vec<usize> {
    (0..count.min(most)).map(|step| step * count / count.min(most)).collect()
}

/// At most `most` of `rows`, evenly spread.
pub fn thinned(rows: &[usize], most: usize) -> Vec<usize> {
    spread(rows.len(), most).into_iter().map(|position| rows[position]).collect()
}

/// At most `most` of the indices below `count`, one drawn from each of so many equal parts. Unlike
/// an even spread, it cannot fall in step with rows that come in a cycle.
pub fn scattered(count: usize, most: usize) -> Vec<usize> {
    let parts = count.min(most);
    let pick = |part: usize| {
        let start = part * count / parts;
        let end = (part + 1) * count / parts;
        start + Noise::new(0).child(part as u64).bits() as usize % (end - start)
    };
    (0..parts).map(pick).collect()
}
