//! One thread's share of the gradient and of the optimiser's update.

use super::part::Part;
use crate::kernels::{self, GradientSink, Lanes, Line, Matrix, vectors, vectors_mut};
use crate::net::chain::Stage;
use crate::train::optimizer::{LaneUpdate, Update};
use pulp::Simd;
use std::ops::Range;

/// The optimiser's state for a stage, in the stage's layout.
pub struct Moments {
    weights: [Matrix; 2],
    bias: [Matrix; 2],
}

impl Moments {
    pub fn zeros(stage: &Stage) -> Self {
        let like = |matrix: &Matrix| [(); 2].map(|()| Matrix::zeros(matrix.rows(), matrix.width()));
        Self { weights: like(&stage.weights), bias: like(&stage.bias) }
    }
}

/// Some rows of a parameter and of its two moments.
struct Band<'a> {
    lines: [&'a mut [Line]; 3],
    rows: Range<usize>,
    stride: usize,
    update: LaneUpdate,
}

impl<'a> Band<'a> {
    /// Splits a parameter into at most `count` bands.
    fn split(
        values: &'a mut Matrix,
        [first, second]: &'a mut [Matrix; 2],
        update: LaneUpdate,
        count: usize,
    ) -> impl Iterator<Item = Self> {
        let (height, stride) = (values.rows().div_ceil(count).next_multiple_of(2), values.stride());
        let [values, first, second] =
            [values, first, second].map(|it| it.lines_mut().chunks_mut(height * stride));
        values.zip(first).zip(second).enumerate().map(move |(at, ((values, first), second))| {
            let rows = at * height..at * height + values.len() / stride;
            Self { lines: [values, first, second], rows, stride, update }
        })
    }
}

impl<S: Simd> GradientSink<S> for Band<'_> {
    #[inline(always)]
    fn expect(&self, row: usize, columns: Range<usize>) {
        let per_line = size_of::<Line>() / size_of::<S::f32s>();
        for line in columns.start / per_line..columns.end.div_ceil(per_line) {
            for lines in &self.lines {
                kernels::prefetch(&lines[(row - self.rows.start) * self.stride + line]);
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, row: usize, column: usize, gradient: Lanes<S>) {
        let at = (row - self.rows.start) * self.stride * (size_of::<Line>() / size_of::<S::f32s>())
            + column;
        let [values, first, second] = &mut self.lines;
        let cells = [
            &mut vectors_mut::<S>(values)[at],
            &mut vectors_mut::<S>(first)[at],
            &mut vectors_mut::<S>(second)[at],
        ];
        self.update.apply(cells, gradient);
    }
}

enum Task {
    Weights { widens: bool },
    Bias,
}

pub struct Share<'a> {
    parts: &'a [Part],
    /// Each with its stage.
    tasks: Vec<(usize, Task, Band<'a>)>,
}

/// Gives each of `count` threads a band of every weight matrix. The last has the smallest bands, so
/// it takes the biases.
pub fn divide<'a>(
    stages: &'a mut [Stage],
    moments: &'a mut [Moments],
    parts: &'a [Part],
    update: &Update,
    count: usize,
) -> Vec<Share<'a>> {
    let mut shares: Vec<_> = (0..count).map(|_| Share { parts, tasks: Vec::new() }).collect();
    let update = update.narrowed();
    // The last stage's buffers are the ones still in the cache.
    for (at, (stage, moments)) in stages.iter_mut().zip(moments).enumerate().rev() {
        let bands = Band::split(&mut stage.weights, &mut moments.weights, update, count);
        for (share, band) in shares.iter_mut().zip(bands) {
            share.tasks.push((at, Task::Weights { widens: stage.widens }, band));
        }
        let bias = Band::split(&mut stage.bias, &mut moments.bias, update, 1);
        shares[count - 1].tasks.extend(bias.map(|band| (at, Task::Bias, band)));
    }
    shares
}

impl pulp::WithSimd for Share<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let mut operands = Vec::with_capacity(self.parts.len());
        let mut sums = Vec::new();
        for (stage, task, mut band) in self.tasks {
            match task {
                Task::Weights { widens } => {
                    operands.clear();
                    for part in self.parts {
                        let (input, delta) = (part.input(stage), part.delta(stage));
                        operands.push(if widens { (input, delta) } else { (delta, input) });
                    }
                    kernels::outer(simd, &operands, band.rows.clone(), &mut band);
                }
                Task::Bias => {
                    sums.clear();
                    sums.resize(
                        vectors::<S>(self.parts[0].delta(stage).padded(0)).len(),
                        simd.splat_f32s(0.0),
                    );
                    for delta in self.parts.iter().map(|part| part.delta(stage)) {
                        for row in 0..delta.rows() {
                            for (sum, &cell) in sums.iter_mut().zip(vectors::<S>(delta.padded(row)))
                            {
                                *sum = simd.add_f32s(*sum, cell);
                            }
                        }
                    }
                    for (column, &sum) in sums.iter().enumerate() {
                        band.take(0, column, Lanes(simd, sum));
                    }
                }
            }
        }
    }
}
