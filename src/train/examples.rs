//! Rows as inputs and targets.

use crate::data::Rows;
use crate::kernels::Matrix;
use crate::nn::Preprocess;
use crate::nn::objective::{self, NoiseDraw, NoisePurpose, Objective};

/// What a network is trained to give: its input, or a class.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// The row itself, under the objective's loss. Missing cells are left out.
    Input,
    /// A class for each row, under cross-entropy.
    Classes(&'a [usize]),
}

/// The rows that a step trains on, and how they become inputs, targets and a loss.
#[derive(Clone, Copy)]
pub struct Examples<'a> {
    pub rows: &'a Rows<'a>,
    pub preprocess: &'a Preprocess,
    pub target: Target<'a>,
    pub objective: &'a Objective,
}

/// What a gathered batch holds beside its inputs.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    /// False where the inputs are the targets.
    pub has_targets: bool,
    /// Whether any target is NaN.
    pub has_gaps: bool,
}

impl Examples<'_> {
    /// Fills `inputs`, and `targets` where those differ.
    pub(crate) fn gather(
        &self,
        rows: &[usize],
        draw: NoiseDraw,
        inputs: &mut Matrix,
        targets: &mut Matrix,
    ) -> Batch {
        inputs.set_rows(rows.len());
        let mut complete = true;
        for (at, &row) in rows.iter().enumerate() {
            rows.get(at + 2).into_iter().for_each(|&coming| self.rows.prefetch(coming));
            complete &= self.preprocess.target(self.rows, row, inputs.row_mut(at));
        }
        if let (Some(shifter), NoiseDraw::Step(_), Some(noise)) =
            (&self.objective.shifter, draw, self.objective.noise(NoisePurpose::Shift, draw))
        {
            shifter.apply(noise, rows, inputs);
        }
        if let Some(noise) = self
            .objective
            .noise(NoisePurpose::Binarization, draw)
            .filter(|_| self.objective.settings.binarize)
        {
            objective::binarize(noise, rows, inputs);
        }
        let corruption = self
            .objective
            .corrupter
            .as_ref()
            .zip(self.objective.noise(NoisePurpose::Corruption, draw));
        let batch = Batch { has_targets: !complete || corruption.is_some(), has_gaps: !complete };
        if batch.has_targets {
            targets.set_rows(rows.len());
            targets.lines_mut().copy_from_slice(inputs.lines());
        }
        if batch.has_gaps {
            (0..rows.len()).for_each(|at| self.preprocess.impute(inputs.row_mut(at)));
        }
        if let Some((corrupter, noise)) = corruption {
            corrupter.apply(noise, rows, inputs);
        }
        batch
    }
}
