//! The forward and backward pass of some rows of a batch.

use super::loss;
use crate::kernels::{Matrix, vectors, vectors_mut};
use crate::net::Activation;
use crate::net::chain::{self, Chain, Stage};
use crate::train::{Examples, Target};
use pulp::Simd;

/// Buffers that are allocated once.
pub struct Part {
    /// The input, and each stage's output.
    values: Vec<Matrix>,
    /// Of each stage's activation.
    slopes: Vec<Matrix>,
    /// The loss's gradient before each stage's activation. The last stage's overwrites its output.
    deltas: Vec<Matrix>,
    targets: Matrix,
    /// One for each row.
    pub losses: Vec<f32>,
}

impl Part {
    pub fn new(chain: &Chain) -> Self {
        let values = chain.buffers();
        let (slopes, deltas) = (values[1..].to_vec(), values[1..values.len() - 1].to_vec());
        Self { targets: values[0].clone(), values, slopes, deltas, losses: Vec::new() }
    }

    #[inline(always)]
    pub fn input(&self, stage: usize) -> &Matrix {
        &self.values[stage]
    }

    #[inline(always)]
    pub fn delta(&self, stage: usize) -> &Matrix {
        self.deltas.get(stage).unwrap_or(&self.values[stage + 1])
    }
}

pub struct Pass<'a> {
    pub part: &'a mut Part,
    pub rows: &'a [usize],
    pub examples: &'a Examples<'a>,
    pub stages: &'a [Stage],
    pub clamp: Option<&'a [Matrix; 2]>,
    /// One over the batch's size, or `None` to compute the losses alone.
    pub gradient_scale: Option<f32>,
}

impl pulp::WithSimd for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Part { values, slopes, deltas, targets, losses } = self.part;
        let has_gaps = self.examples.gather(self.rows, &mut values[0], targets);
        chain::forward(
            simd,
            self.stages,
            values,
            if self.gradient_scale.is_some() { slopes } else { &mut [] },
        );
        let (outputs, earlier) = values.split_last_mut().expect("a chain has an input");
        let scale = self.gradient_scale.unwrap_or(0.0);
        losses.clear();
        for (at, &row) in self.rows.iter().enumerate() {
            losses.push(match self.examples.target {
                Target::Input => {
                    let targets = if has_gaps { &*targets } else { &earlier[0] };
                    loss::squared(
                        simd,
                        outputs.padded_mut(at),
                        targets.padded(at),
                        self.clamp,
                        scale,
                    )
                }
                Target::Classes(classes) => {
                    loss::cross_entropy(outputs.row_mut(at), classes[row], scale)
                }
            });
        }
        if self.gradient_scale.is_none() {
            return;
        }
        let (mut delta, mut lower) = (outputs, deltas.iter_mut());
        for (stage, slopes) in self.stages.iter().zip(slopes).rev() {
            if stage.activation != Activation::Linear {
                for (cell, &slope) in
                    vectors_mut::<S>(delta.lines_mut()).iter_mut().zip(vectors::<S>(slopes.lines()))
                {
                    *cell = simd.mul_f32s(*cell, slope);
                }
            }
            let Some(next) = lower.next_back() else { break };
            stage.multiply(simd, delta, next, true, &[]);
            delta = next;
        }
    }
}
