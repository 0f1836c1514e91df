//! Each row's nearest rows, one of which joins it in a batch, so that their codes can be held together.

use crate::util::noise::Noise;

/// For each row of the data, its nearest rows. A row that is not trained on may have none.
pub struct Companions(pub Vec<Box<[u32]>>);

impl Companions {
    /// `rows`, and then a companion of each, drawn by the row's child of `noise`. A row with no
    /// companions is its own.
    pub fn join(&self, rows: &[usize], noise: Noise) -> Vec<usize> {
        let companion = |&row: &usize| {
            let nearest = &self.0[row];
            let choice = noise.child(row as u64).unit() * nearest.len() as f64;
            nearest.get(choice as usize).map_or(row, |&other| other as usize)
        };
        rows.iter().copied().chain(rows.iter().map(companion)).collect()
    }
}
