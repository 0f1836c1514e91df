//! The forward and backward pass of some rows of a batch.

use super::gram::{Factors, Gram};
use super::loss::{self, Limits};
use super::zeros::{Operand, Outlook, Pattern};
use crate::kernels::{self, Matrix, vectors, vectors_mut};
use crate::nn::Activation;
use crate::nn::chain::{Chain, Scratch};
use crate::nn::objective::{Criterion, Draw};
use crate::train::examples::Batch;
use crate::train::{Examples, Target};
use pulp::Simd;
use std::ops::Range;

/// The buffers of stages that follow each other directly.
pub struct Segment {
    stages: Range<usize>,
    /// The input, and each stage's output. Going backward, the last holds its own gradient.
    values: Vec<Matrix>,
    /// Of each stage's activation.
    slopes: Vec<Matrix>,
    /// The loss's gradient at the input, and before each activation but the last.
    deltas: Vec<Matrix>,
}

impl Segment {
    fn new(chain: &Chain, stages: Range<usize>) -> Self {
        let values: Vec<_> =
            chain.widths(stages.clone()).into_iter().map(|width| Matrix::zeros(0, width)).collect();
        Self {
            slopes: values[1..].to_vec(),
            deltas: values[..stages.len()].to_vec(),
            stages,
            values,
        }
    }

    pub fn input_mut(&mut self) -> &mut Matrix {
        &mut self.values[0]
    }

    pub fn input_gradient(&self) -> &Matrix {
        &self.deltas[0]
    }

    pub fn output(&self) -> &Matrix {
        &self.values[self.stages.len()]
    }

    pub fn output_mut(&mut self) -> &mut Matrix {
        &mut self.values[self.stages.len()]
    }

    #[inline(always)]
    fn forward<S: Simd>(&mut self, simd: S, pass: &Pass, memory: &mut [Memory]) {
        let Pass { chain, outlook, .. } = pass;
        for (at, index) in self.stages.clone().enumerate() {
            let (stage, [input, output, ..]) = (&chain.stages[index], &mut self.values[at..])
            else {
                break;
            };
            if outlook.sparse[index] == Some(Operand::Input) {
                memory[index].pattern.expand(
                    simd,
                    input,
                    (index == 0).then_some(&outlook.rest),
                    &chain.matrices[stage.matrix].stored,
                    output,
                );
            } else if outlook.sparse[index] == Some(Operand::Target) {
                let Some(turned) = pass.gram.and_then(|it| it.turned.as_ref()) else { return };
                kernels::expand(simd, input, turned, output);
            } else {
                chain.multiply(simd, stage, (input, output), &mut memory[index].scratch, &[]);
            }
            stage.activate(simd, output, pass.gradient_scale.map(|_| &mut self.slopes[at]));
        }
    }

    #[inline(always)]
    fn backward<S: Simd>(&mut self, simd: S, pass: &Pass, memory: &mut [Memory]) {
        let Pass { chain, outlook, .. } = pass;
        let (inputs, last) = self.values.split_at_mut(self.stages.len());
        let (mut delta, mut lower) = (&mut last[0], self.deltas.iter_mut());
        for ((at, slopes), input) in self.stages.clone().zip(&self.slopes).zip(&*inputs).rev() {
            let (stage, Memory { pattern, scratch }) = (&chain.stages[at], &mut memory[at]);
            if stage.activation != Activation::Linear {
                for (cell, &slope) in
                    vectors_mut::<S>(delta.lines_mut()).iter_mut().zip(vectors::<S>(slopes.lines()))
                {
                    *cell = simd.mul_f32s(*cell, slope);
                }
            }
            let (weight, mut next) =
                (&chain.matrices[stage.matrix], lower.next_back().filter(|_| at > 0));
            match (&stage.convolution, next.as_deref_mut()) {
                (Some(convolution), next) => convolution.backward(
                    simd,
                    weight,
                    stage.widens,
                    [input, delta],
                    next,
                    &mut scratch.gradients,
                ),
                (None, _) if outlook.sparse[at] == Some(Operand::Target) => {}
                (None, Some(next)) if outlook.sparse[at] == Some(Operand::Gradient) => {
                    pattern.expand(simd, delta, None, &weight.stored, next)
                }
                (None, Some(next)) => {
                    weight.multiply(simd, !stage.widens, (delta, next), &mut scratch.pairs[0], &[])
                }
                (None, None) => {}
            }
            if let Some(bf16) = weight.bf16().filter(|_| stage.convolution.is_none()) {
                bf16.pair_rows(input, &mut scratch.pairs[0]);
                bf16.pair_rows(delta, &mut scratch.pairs[1]);
            }
            let Some(next) = next else { break };
            delta = next;
        }
    }
}

/// What a stage's passes leave for its update.
pub struct Memory {
    pub pattern: Pattern,
    pub scratch: Scratch,
}

/// Buffers that are allocated once.
pub struct Part {
    /// The whole chain or, where the objective acts on the codes, its encoder and its decoder.
    pub segments: Vec<Segment>,
    /// For each stage.
    pub memory: Vec<Memory>,
    pub factors: Factors,
    targets: Matrix,
    batch: Batch,
    /// One for each row.
    pub losses: Vec<f32>,
}

impl Part {
    pub fn new(chain: &Chain, split: bool) -> Self {
        let (cut, end) = (if split { chain.depth } else { 0 }, chain.stages.len());
        let ranges = [0..cut, cut..end].into_iter().filter(|stages| !stages.is_empty());
        let segments: Vec<_> = ranges.map(|stages| Segment::new(chain, stages)).collect();
        Self {
            targets: segments[0].values[0].clone(),
            segments,
            memory: chain
                .stages
                .iter()
                .map(|stage| Memory {
                    pattern: Pattern::new(&chain.matrices[stage.matrix].stored),
                    scratch: Scratch::default(),
                })
                .collect(),
            factors: Factors::default(),
            batch: Batch::default(),
            losses: Vec::new(),
        }
    }

    /// A stage's input, and the gradient before its activation.
    #[inline(always)]
    pub fn operands(&self, stage: usize) -> (&Matrix, &Matrix) {
        let segment = &self.segments[usize::from(stage >= self.segments[0].stages.end)];
        let at = stage - segment.stages.start;
        (&segment.values[at], segment.deltas.get(at + 1).unwrap_or(segment.output()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Gathers the rows, and goes forward through the first segment. With only one, also `Finish`.
    Start,
    /// Goes on to the loss, and back through the last segment.
    Finish,
    /// Goes back through the encoder.
    Return,
}

/// What all parts of a pass have in common.
pub struct Pass<'a> {
    pub examples: &'a Examples<'a>,
    pub chain: &'a Chain,
    pub limits: &'a Limits,
    pub outlook: &'a Outlook,
    pub gram: Option<&'a Gram>,
    pub draw: Draw,
    /// One over the batch's size, or `None` to compute the losses alone.
    pub gradient_scale: Option<f32>,
}

pub struct Work<'a> {
    pub pass: &'a Pass<'a>,
    pub phase: Phase,
    pub part: &'a mut Part,
    pub rows: &'a [usize],
}

impl pulp::WithSimd for Work<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Pass { examples, limits, draw, gradient_scale, .. } = *self.pass;
        let Part { segments, memory, factors, targets, batch, losses } = self.part;
        let (at, learns) = (usize::from(self.phase == Phase::Finish), gradient_scale.is_some());
        if self.phase == Phase::Start {
            *batch = examples.gather(self.rows, draw, segments[0].input_mut(), targets);
        }
        if self.phase != Phase::Return {
            segments[at].forward(simd, self.pass, memory);
            if at + 1 < segments.len() {
                return;
            }
            losses.clear();
        }
        if let (Some((gram, scale)), Phase::Start | Phase::Finish) =
            (self.pass.gram.zip(gradient_scale), self.phase)
        {
            let (chain, last) = (self.pass.chain, segments[at].deltas.len() - 1);
            let weights = &chain.matrices[chain.stages[chain.stages.len() - 1].matrix].stored;
            let mut gradient = std::mem::take(&mut segments[at].deltas[last]);
            let (rows, inputs) = (&segments[0].values[0], &segments[at].values[last]);
            gram.backward(
                simd,
                (&memory[0].pattern, rows),
                [weights, inputs],
                scale,
                factors,
                (&mut gradient, losses),
            );
            segments[at].deltas[last] = gradient;
        } else if self.phase != Phase::Return {
            let mut outputs = std::mem::replace(segments[at].output_mut(), Matrix::zeros(0, 0));
            let targets = if batch.has_targets { &*targets } else { &segments[0].values[0] };
            let (criterion, scale) =
                (examples.objective.criterion(draw), gradient_scale.unwrap_or(0.0));
            for (at, &row) in self.rows.iter().enumerate() {
                losses.push(match examples.target {
                    // The usual loss gets a loop with no choices in it.
                    Target::Input if criterion == Criterion::Squared => loss::of_cells(
                        simd,
                        Criterion::Squared,
                        outputs.padded_mut(at),
                        targets.padded(at),
                        limits,
                        scale,
                    ),
                    Target::Input => loss::of_cells(
                        simd,
                        criterion,
                        outputs.padded_mut(at),
                        targets.padded(at),
                        limits,
                        scale,
                    ),
                    Target::Classes(classes) => {
                        loss::cross_entropy(outputs.row_mut(at), classes[row], scale)
                    }
                });
            }
            *segments[at].output_mut() = outputs;
        }
        if learns {
            segments[at].backward(simd, self.pass, memory);
        }
    }
}
