//! The first phase of a step: the forward and backward pass of one part of the batch.
//!
//! A *delta* is the gradient of the loss at a stage's output, before the activation.

use super::gram::{Gram, GramFactors, GramOperands};
use super::loss::{self, OutputLimits};
use super::zeros::{SparseOperand, SparsityPattern, SparsityPlan};
use crate::kernels::{self, Matrix, vectors, vectors_mut};
use crate::nn::Activation;
use crate::nn::chain::{Chain, StageScratch};
use crate::nn::objective::{Criterion, NoiseDraw};
use crate::train::examples::Batch;
use crate::train::{Examples, Target};
use pulp::Simd;
use std::ops::Range;

/// Consecutive stages that run without a pause, and their buffers. Each is `[rows, width]`.
pub struct Segment {
    stages: Range<usize>,
    /// The input, and then each stage's output. The backward pass overwrites the last with its
    /// delta.
    values: Vec<Matrix>,
    /// The derivative of each stage's activation.
    slopes: Vec<Matrix>,
    /// The gradient at the segment's input, and then the delta of each stage but the last.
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
    fn forward<S: Simd>(&mut self, simd: S, pass: &Pass, workspaces: &mut [StageWorkspace]) {
        let Pass { chain, sparsity, .. } = pass;
        for (position, index) in self.stages.clone().enumerate() {
            let stage = &chain.stages[index];
            let [input, output, ..] = &mut self.values[position..] else { break };
            let StageWorkspace { pattern, scratch } = &mut workspaces[index];
            match sparsity.sparse[index] {
                Some(SparseOperand::Input) => {
                    let background = (index == 0).then_some(&sparsity.background);
                    let weights = &chain.matrices[stage.matrix].stored;
                    pattern.expand(simd, input, background, weights, output);
                }
                Some(SparseOperand::Target) => {
                    // Only validation forms this output, and only then is there a transpose.
                    let transposed = pass.gram.and_then(|gram| gram.transposed_weights.as_ref());
                    let Some(transposed) = transposed else { return };
                    kernels::expand(simd, input, transposed, output);
                }
                Some(SparseOperand::Gradient) | None => {
                    chain.multiply(simd, stage, input, output, scratch, &[])
                }
            }
            let slopes = pass.gradient_scale.map(|_| &mut self.slopes[position]);
            stage.activate(simd, output, slopes);
        }
    }

    #[inline(always)]
    fn backward<S: Simd>(&mut self, simd: S, pass: &Pass, workspaces: &mut [StageWorkspace]) {
        let Pass { chain, sparsity, .. } = pass;
        let (inputs, last) = self.values.split_at_mut(self.stages.len());
        let mut delta = &mut last[0];
        let mut earlier_deltas = self.deltas.iter_mut();
        for ((index, slopes), input) in self.stages.clone().zip(&self.slopes).zip(&*inputs).rev() {
            let stage = &chain.stages[index];
            let StageWorkspace { pattern, scratch } = &mut workspaces[index];
            if stage.activation != Activation::Linear {
                let slopes = vectors::<S>(slopes.lines());
                for (cell, &slope) in vectors_mut::<S>(delta.lines_mut()).iter_mut().zip(slopes) {
                    *cell = simd.mul_f32s(*cell, slope);
                }
            }
            let weight = &chain.matrices[stage.matrix];
            // Nothing needs the gradient at the network's input.
            let mut input_gradient = earlier_deltas.next_back().filter(|_| index > 0);
            match (&stage.convolution, input_gradient.as_deref_mut()) {
                (Some(convolution), input_gradient) => convolution.backward(
                    simd,
                    weight,
                    stage.widens,
                    [input, delta],
                    input_gradient,
                    &mut scratch.gradients,
                ),
                // `Gram::backward` has already written this one.
                (None, _) if sparsity.sparse[index] == Some(SparseOperand::Target) => {}
                (None, Some(input_gradient))
                    if sparsity.sparse[index] == Some(SparseOperand::Gradient) =>
                {
                    pattern.expand(simd, delta, None, &weight.stored, input_gradient)
                }
                (None, Some(input_gradient)) => {
                    let pairs = &mut scratch.pairs[0];
                    weight.multiply(simd, !stage.widens, delta, input_gradient, pairs, &[])
                }
                (None, None) => {}
            }
            // The weights' gradient will take both operands in bf16.
            if let Some(bf16) = weight.bf16().filter(|_| stage.convolution.is_none()) {
                bf16.pair_rows(input, &mut scratch.pairs[0]);
                bf16.pair_rows(delta, &mut scratch.pairs[1]);
            }
            let Some(input_gradient) = input_gradient else { break };
            delta = input_gradient;
        }
    }
}

/// What a stage's forward and backward passes leave for the update of its weights.
pub struct StageWorkspace {
    pub pattern: SparsityPattern,
    pub scratch: StageScratch,
}

/// The buffers for one part of a batch. They are allocated once, and serve every step.
pub struct BatchPart {
    /// The whole chain or, where the objective acts on the codes, its encoder and its decoder.
    pub segments: Vec<Segment>,
    /// One for each stage.
    pub workspaces: Vec<StageWorkspace>,
    /// Used only if the last stage is trained through [`Gram`].
    factors: GramFactors,
    /// Filled only if they differ from the inputs, as under corruption.
    targets: Matrix,
    batch: Batch,
    /// The loss of each row.
    pub losses: Vec<f32>,
}

impl BatchPart {
    /// With `stops_at_codes`, the encoder and the decoder are separate segments.
    pub fn new(chain: &Chain, stops_at_codes: bool) -> Self {
        let cut = if stops_at_codes { chain.depth } else { 0 };
        let ranges =
            [0..cut, cut..chain.stages.len()].into_iter().filter(|stages| !stages.is_empty());
        let segments: Vec<_> = ranges.map(|stages| Segment::new(chain, stages)).collect();
        let workspaces = chain.stages.iter().map(|stage| StageWorkspace {
            pattern: SparsityPattern::new(&chain.matrices[stage.matrix].stored),
            scratch: StageScratch::default(),
        });
        Self {
            targets: segments[0].values[0].clone(),
            segments,
            workspaces: workspaces.collect(),
            factors: GramFactors::default(),
            batch: Batch::default(),
            losses: Vec::new(),
        }
    }

    /// The two operands of the gradient of a stage's weights.
    #[inline(always)]
    pub fn input_and_delta(&self, stage: usize) -> (&Matrix, &Matrix) {
        let segment = &self.segments[usize::from(stage >= self.segments[0].stages.end)];
        let position = stage - segment.stages.start;
        (&segment.values[position], segment.deltas.get(position + 1).unwrap_or(segment.output()))
    }

    pub fn gram_operands(&self) -> GramOperands<'_> {
        GramOperands {
            factors: &self.factors,
            inputs: &self.segments[0].values[0],
            pattern: &self.workspaces[0].pattern,
        }
    }
}

/// A stretch of the pass. Where the objective acts on the codes, autograd runs between them.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Gathers the rows, and goes forward through the first segment. If that is the whole chain, it
    /// also does the work of `Finish`.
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
    pub limits: &'a OutputLimits,
    pub sparsity: &'a SparsityPlan,
    pub gram: Option<&'a Gram>,
    pub draw: NoiseDraw,
    /// One over the batch's size when training. `None` computes the losses alone.
    pub gradient_scale: Option<f32>,
}

/// One phase for one part, in the form that [`pulp::Arch::dispatch`] takes.
pub struct PhaseJob<'a> {
    pub pass: &'a Pass<'a>,
    pub phase: Phase,
    pub part: &'a mut BatchPart,
    pub rows: &'a [usize],
}

impl pulp::WithSimd for PhaseJob<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { pass, phase, part, rows } = self;
        if phase == Phase::Start {
            let inputs = part.segments[0].input_mut();
            part.batch = pass.examples.gather(rows, pass.draw, inputs, &mut part.targets);
        }
        let segment = usize::from(phase == Phase::Finish);
        if phase != Phase::Return {
            part.segments[segment].forward(simd, pass, &mut part.workspaces);
            if segment + 1 < part.segments.len() {
                return;
            }
            part.losses.clear();
            match pass.gram.zip(pass.gradient_scale) {
                Some((gram, scale)) => part.take_gram_losses(simd, pass.chain, gram, scale),
                None => part.take_losses(simd, pass, rows),
            }
        }
        if pass.gradient_scale.is_some() {
            part.segments[segment].backward(simd, pass, &mut part.workspaces);
        }
    }
}

impl BatchPart {
    /// Finds each row's loss, and replaces the network's output by the loss's gradient.
    #[inline(always)]
    fn take_losses<S: Simd>(&mut self, simd: S, pass: &Pass, rows: &[usize]) {
        let Pass { examples, limits, draw, gradient_scale, .. } = *pass;
        let criterion = examples.objective.criterion(draw);
        let scale = gradient_scale.unwrap_or(0.0);
        // Taken out for a moment, since the targets may be the inputs of the same segment.
        let decoder = self.segments.len() - 1;
        let mut outputs = std::mem::take(self.segments[decoder].output_mut());
        let targets =
            if self.batch.has_targets { &self.targets } else { &self.segments[0].values[0] };
        for (position, &row) in rows.iter().enumerate() {
            self.losses.push(match examples.target {
                Target::Input => {
                    let output = outputs.padded_mut(position);
                    let target = targets.padded(position);
                    // With a constant criterion, the usual loss compiles to a loop with no branch.
                    if criterion == Criterion::Squared {
                        loss::of_cells(simd, Criterion::Squared, output, target, limits, scale)
                    } else {
                        loss::of_cells(simd, criterion, output, target, limits, scale)
                    }
                }
                Target::Classes(classes) => {
                    loss::cross_entropy(outputs.row_mut(position), classes[row], scale)
                }
            });
        }
        *self.segments[decoder].output_mut() = outputs;
    }

    /// Finds each row's loss and the gradient at the last stage's input, with no output formed.
    #[inline(always)]
    fn take_gram_losses<S: Simd>(&mut self, simd: S, chain: &Chain, gram: &Gram, scale: f32) {
        let weights = &chain.matrices[chain.stages[chain.stages.len() - 1].matrix].stored;
        let decoder = self.segments.len() - 1;
        let last_stage = self.segments[decoder].stages.len() - 1;
        let mut gradient = std::mem::take(&mut self.segments[decoder].deltas[last_stage]);
        let rows = &self.segments[0].values[0];
        let inputs = &self.segments[decoder].values[last_stage];
        gram.backward(
            simd,
            (&self.workspaces[0].pattern, rows),
            [weights, inputs],
            scale,
            &mut self.factors,
            (&mut gradient, &mut self.losses),
        );
        self.segments[decoder].deltas[last_stage] = gradient;
    }
}
