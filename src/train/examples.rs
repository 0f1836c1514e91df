//! Rows as inputs and targets.

use crate::data::Rows;
use crate::kernels::Matrix;
use crate::net::Preprocess;

#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// The row itself, under squared error. Missing cells are left out.
    Input,
    /// A class for each row, under cross-entropy.
    Classes(&'a [usize]),
}

#[derive(Clone, Copy)]
pub struct Examples<'a> {
    pub rows: &'a Rows<'a>,
    pub preprocess: &'a Preprocess,
    pub target: Target<'a>,
}

impl Examples<'_> {
    /// Fills `inputs`. If any cell is missing, it also fills `targets`, with NaN there, and says so;
    /// otherwise the inputs are the targets.
    pub fn gather(&self, rows: &[usize], inputs: &mut Matrix, targets: &mut Matrix) -> bool {
        inputs.set_rows(rows.len());
        let mut complete = true;
        for (at, &row) in rows.iter().enumerate() {
            rows.get(at + 2).into_iter().for_each(|&coming| self.rows.prefetch(coming));
            complete &= self.preprocess.target(self.rows, row, inputs.row_mut(at));
        }
        if !complete {
            targets.set_rows(rows.len());
            targets.lines_mut().copy_from_slice(inputs.lines());
            (0..rows.len()).for_each(|at| self.preprocess.impute(inputs.row_mut(at)));
        }
        !complete
    }
}
