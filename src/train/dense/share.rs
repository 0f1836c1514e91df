//! One thread's share of the gradient and of the optimiser's update.

use super::gram::Gram;
use super::part::Part;
use super::zeros::{Operand, Outlook, Pattern};
use crate::kernels::{self, Bf16, GradientSink, LINE, Lanes, Line, Matrix, vectors, vectors_mut};
use crate::nn::chain::Chain;
use crate::train::optimizer::{LaneUpdate, Update};
use pulp::Simd;
use std::ops::Range;

/// Some rows of a parameter and of its two moments.
pub struct Band<'a> {
    lines: [&'a mut [Line]; 3],
    pub rows: Range<usize>,
    stride: usize,
    update: LaneUpdate,
    /// A factor for each unit, by which its weights add to their gradient; and whether the units
    /// lie along the rows.
    pull: Option<(&'a Matrix, bool)>,
}

impl<'a> Band<'a> {
    /// The cells from `row` on, and the distance between rows.
    pub fn values(&self, row: usize) -> (&[f32], usize) {
        (
            bytemuck::cast_slice(&self.lines[0][(row - self.rows.start) * self.stride..]),
            self.stride * LINE,
        )
    }

    /// Splits a row into parts of `width` cells, which fill whole lines.
    fn split_row(
        cells: [&'a mut Matrix; 3],
        update: &Update,
        width: usize,
    ) -> impl Iterator<Item = Self> + use<'a> {
        let update = update.lanes([1, width]);
        let [values, first, second] = cells.map(|it| it.padded_mut(0).chunks_mut(width / LINE));
        values.zip(first).zip(second).map(move |((values, first), second)| Self {
            lines: [values, first, second],
            rows: 0..1,
            stride: 0,
            update,
            pull: None,
        })
    }

    /// Splits a parameter into bands of `height` rows.
    fn split(
        [values, first, second]: [&'a mut Matrix; 3],
        update: &Update,
        height: usize,
    ) -> impl Iterator<Item = Self> + use<'a> {
        let update = update.lanes([values.rows(), values.width()]);
        let stride = values.stride();
        let [values, first, second] =
            [values, first, second].map(|it| it.lines_mut().chunks_mut(height * stride));
        values.zip(first).zip(second).enumerate().map(move |(at, ((values, first), second))| {
            let rows = at * height..at * height + values.len() / stride;
            Self { lines: [values, first, second], rows, stride, update, pull: None }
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
    fn take(&mut self, simd: S, row: usize, column: usize, gradient: &[S::f32s]) {
        let per_line = size_of::<Line>() / size_of::<S::f32s>();
        let at = (row - self.rows.start) * self.stride * per_line + column;
        let ([values, first, second], span, update) =
            (&mut self.lines, at..at + gradient.len(), self.update);
        let cells = vectors_mut::<S>(values)[span.clone()]
            .iter_mut()
            .zip(&mut vectors_mut::<S>(first)[span.clone()])
            .zip(&mut vectors_mut::<S>(second)[span])
            .zip(gradient);
        let Some((pull, widens)) = self.pull else {
            for (((value, first), second), &gradient) in cells {
                update.apply([value, first, second], Lanes(simd, gradient));
            }
            return;
        };
        for (at, (((value, first), second), &gradient)) in cells.enumerate() {
            let factor = if widens {
                vectors::<S>(pull.padded(0))[column + at]
            } else {
                simd.splat_f32s(pull.row(0)[row])
            };
            let gradient = Lanes(simd, *value).mul_add(Lanes(simd, factor), Lanes(simd, gradient));
            update.apply([value, first, second], gradient);
        }
    }
}

#[derive(Clone)]
enum Task {
    /// The stages that use the matrix, each with whether it widens.
    Weights(Vec<(usize, bool)>, Option<Bf16>),
    Bias(usize),
    /// The weights of a last stage that forms no output.
    Gram,
    /// Of convolutions, whose parts have their own gradients: the stages, and which of the two.
    Summed(Vec<usize>, usize),
}

pub struct Share<'a> {
    parts: &'a [Part],
    outlook: &'a Outlook,
    gram: Option<&'a Gram>,
    /// Its band of that stage's bias.
    last_bias: Option<Band<'a>>,
    tasks: Vec<(Task, Band<'a>)>,
}

/// Gives each of `count` threads a band of every weight matrix. The last has the smallest bands, so
/// it takes the biases. `pull` is that of the first layer.
pub fn divide<'a>(
    chain: &'a mut Chain,
    [first, second]: &'a mut [Chain; 2],
    parts: &'a [Part],
    (outlook, gram): (&'a Outlook, Option<&'a Gram>),
    pull: Option<&'a Matrix>,
    update: &Update,
    count: usize,
) -> Vec<Share<'a>> {
    let mut shares: Vec<_> = (0..count)
        .map(|_| Share { parts, outlook, gram, last_bias: None, tasks: Vec::new() })
        .collect();
    let is_gram = |stage: usize| outlook.sparse[stage] == Some(Operand::Target);
    let height = |rows: usize, stage| {
        rows.div_ceil(count).next_multiple_of(if is_gram(stage) { LINE } else { 2 })
    };
    let matrices = chain.matrices.iter_mut().zip(&mut first.matrices).zip(&mut second.matrices);
    // The last stage's buffers are the ones still in the cache.
    for (matrix, ((values, first), second)) in matrices.enumerate().rev() {
        let users = chain.stages.iter().enumerate().filter(|(_, stage)| stage.matrix == matrix);
        let users: Vec<_> = users.map(|(at, stage)| (at, stage.widens)).collect();
        let pull = pull.filter(|_| matrix == 0).map(|pull| (pull, users[0].1));
        let height = height(values.stored.rows(), users[0].0);
        let task = match chain.stages[users[0].0].convolution {
            _ if is_gram(users[0].0) => Task::Gram,
            Some(_) => Task::Summed(users.iter().map(|user| user.0).collect(), 0),
            None => Task::Weights(users, values.bf16()),
        };
        let cells = [values, first, second].map(|weight| &mut weight.stored);
        for (share, band) in shares.iter_mut().zip(Band::split(cells, update, height)) {
            share.tasks.push((task.clone(), Band { pull, ..band }));
        }
    }
    let stages = chain.stages.iter_mut().zip(&mut first.stages).zip(&mut second.stages);
    for (at, ((stage, first), second)) in
        stages.enumerate().filter(|(_, ((stage, _), _))| !stage.link.no_bias)
    {
        let task =
            if stage.convolution.is_some() { Task::Summed(vec![at], 1) } else { Task::Bias(at) };
        let (width, cells) =
            (height(stage.widths[1], at), [&mut stage.bias, &mut first.bias, &mut second.bias]);
        if is_gram(at) {
            shares
                .iter_mut()
                .zip(Band::split_row(cells, update, width))
                .for_each(|(share, band)| share.last_bias = Some(band));
        } else {
            shares[count - 1]
                .tasks
                .extend(Band::split(cells, update, 1).map(|band| (task.clone(), band)));
        }
    }
    shares
}

impl pulp::WithSimd for Share<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let mut operands = Vec::with_capacity(self.parts.len());
        let mut sums = Vec::new();
        for (task, mut band) in self.tasks {
            match task {
                Task::Weights(users, bf16) => {
                    operands.clear();
                    for &(stage, widens) in &users {
                        for part in self.parts {
                            let [input, delta] = &part.memory[stage].scratch.pairs;
                            let (input, delta) =
                                if bf16.is_some() { (input, delta) } else { part.operands(stage) };
                            operands.push(if widens { (input, delta) } else { (delta, input) });
                        }
                    }
                    if let Some(bf16) = bf16 {
                        bf16.outer(simd, &operands, band.rows.clone(), &mut band);
                        continue;
                    }
                    let stage = users[0].0;
                    let patterns = self.parts.iter().map(|part| &part.memory[stage].pattern);
                    if self.outlook.sparse[stage].is_none()
                        || users.len() > 1
                        || patterns.clone().any(Pattern::is_dense)
                    {
                        kernels::outer(simd, &operands, band.rows.clone(), &mut band);
                        continue;
                    }
                    let parts: Vec<_> = patterns
                        .zip(&operands)
                        .map(|(pattern, &pair)| pattern.columns(pair))
                        .collect();
                    if stage == 0 {
                        sum_deltas(simd, self.parts, 0, &mut sums);
                    }
                    let at_rest = (stage == 0).then(|| (self.outlook.rest.row(0), &sums[..]));
                    kernels::outer_sparse(simd, &parts, at_rest, band.rows.clone(), 0, &mut band);
                }
                Task::Summed(stages, which) => {
                    let memories = stages
                        .iter()
                        .flat_map(|&stage| self.parts.iter().map(move |part| &part.memory[stage]));
                    let gradients: Vec<_> =
                        memories.map(|it| &it.scratch.gradients[which]).collect();
                    for row in band.rows.clone() {
                        sum_rows(simd, gradients.iter().map(|it| it.padded(row)), &mut sums);
                        band.take(simd, row, 0, &sums);
                    }
                }
                Task::Gram => {
                    if let Some(gram) = self.gram {
                        gram.update(simd, self.parts, &mut band, self.last_bias.take());
                    }
                }
                Task::Bias(stage) => {
                    sum_deltas(simd, self.parts, stage, &mut sums);
                    band.take(simd, 0, 0, &sums);
                }
            }
        }
    }
}

/// The gradient before a stage's activation, summed over the batch.
#[inline(always)]
fn sum_deltas<S: Simd>(simd: S, parts: &[Part], stage: usize, sums: &mut Vec<S::f32s>) {
    let deltas = parts.iter().map(|part| part.operands(stage).1);
    sum_rows(simd, deltas.flat_map(|delta| (0..delta.rows()).map(|row| delta.padded(row))), sums);
}

#[inline(always)]
pub fn sum_rows<'a, S: Simd>(
    simd: S,
    rows: impl Iterator<Item = &'a [Line]>,
    sums: &mut Vec<S::f32s>,
) {
    sums.clear();
    let mut rows = rows.map(vectors::<S>).fuse();
    // Four at a time, in their order, so that a sum is loaded and stored once for all of them.
    loop {
        match [rows.next(), rows.next(), rows.next(), rows.next()] {
            [Some(a), Some(b), Some(c), Some(d)] => add_rows(simd, [a, b, c, d], sums),
            last => {
                for row in last.into_iter().flatten() {
                    add_rows(simd, [row], sums);
                }
                return;
            }
        }
    }
}

#[inline(always)]
fn add_rows<S: Simd, const N: usize>(simd: S, rows: [&[S::f32s]; N], sums: &mut Vec<S::f32s>) {
    sums.resize(rows[0].len(), simd.splat_f32s(0.0));
    for (at, sum) in sums.iter_mut().enumerate() {
        let mut total = *sum;
        for row in rows {
            total = simd.add_f32s(total, row[at]);
        }
        *sum = total;
    }
}
