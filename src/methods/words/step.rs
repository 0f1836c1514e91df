//! One SGD update of word vectors, as three small matrix products.

use crate::kernels::{self, GradientSink, Lanes, Matrix, vectors, vectors_mut};
use crate::nn::objective::Criterion;
use bytemuck::Zeroable;
use pulp::Simd;
use std::ops::Range;

/// Lists of symbols, one for each example.
#[derive(Default)]
pub struct Bags {
    /// Where each example's list ends in `symbols`.
    symbols: Vec<u32>,
    ends: Vec<usize>,
}

impl Bags {
    #[inline(always)]
    pub fn push(&mut self, symbols: impl IntoIterator<Item = u32>) {
        self.symbols.extend(symbols);
        self.ends.push(self.symbols.len());
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    #[inline(always)]
    fn get(&self, example: usize) -> &[u32] {
        let start = if example == 0 { 0 } else { self.ends[example - 1] };
        &self.symbols[start..self.ends[example]]
    }

    fn clear(&mut self) {
        self.symbols.clear();
        self.ends.clear();
    }
}

/// The weights under training, the examples of the next update, and its working memory.
pub struct WordStep {
    /// `[symbols, dim]`: the vectors, and the weights that predict each symbol.
    pub tables: [Matrix; 2],
    /// An example's code is the mean of these symbols' vectors.
    pub inputs: Bags,
    /// What each example must predict. Under negative sampling that is one symbol, and the examples
    /// have at most `group` different ones, each in a run.
    pub targets: Bags,
    /// The negatives that all examples share. Learning adds the targets to them.
    pub candidates: Vec<u32>,
    /// `[examples, dim]`.
    codes: Matrix,
    /// `[candidates, dim]`: their rows of the second table.
    candidate_weights: Matrix,
    /// `[examples, scored symbols]`: the logits, and then their gradient times `-rate`.
    scores: Matrix,
    /// `[examples, candidates]`: 1 for the example's target, and otherwise 0.
    labels: Matrix,
    /// `[examples, candidates]`: 1 for the example's target and its negatives. The other examples'
    /// targets, and a negative that equals the target, do not count.
    loss_mask: Matrix,
    /// `[examples, dim]`.
    code_gradients: Matrix,
}

impl WordStep {
    /// With no `negatives`, every symbol is scored.
    pub fn new(tables: [Matrix; 2], negatives: usize, group: usize) -> Self {
        let dim = tables[0].width();
        let scored = if negatives == 0 { tables[0].rows() } else { negatives + group };
        Self {
            tables,
            inputs: Bags::default(),
            targets: Bags::default(),
            candidates: Vec::new(),
            codes: Matrix::zeros(0, dim),
            candidate_weights: Matrix::zeros(negatives + group, dim),
            scores: Matrix::zeros(0, scored),
            labels: Matrix::zeros(0, scored),
            loss_mask: Matrix::zeros(0, scored),
            code_gradients: Matrix::zeros(0, dim),
        }
    }

    /// Learns the examples that have been added, and forgets them. Gives their summed loss.
    ///
    /// As in word2vec, each of an example's inputs moves by the whole gradient of their mean.
    #[inline(always)]
    pub fn learn<S: Simd>(&mut self, simd: S, rate: f32) -> f32 {
        let Self {
            tables: [table, outputs],
            inputs,
            targets,
            candidates,
            codes,
            candidate_weights,
            scores,
            labels,
            loss_mask,
            code_gradients,
        } = self;

        // Each code is the mean of its inputs' vectors.
        codes.set_rows(inputs.count());
        for example in 0..inputs.count() {
            let bag = inputs.get(example);
            let code = vectors_mut::<S>(codes.padded_mut(example));
            code.fill(simd.splat_f32s(0.0));
            for &symbol in bag {
                add(simd, code, table, symbol as usize, (bag.len() as f32).recip());
            }
        }

        // Under negative sampling, the candidates are the negatives and then the targets.
        let negatives = candidates.len();
        if negatives > 0 {
            labels.set_rows(inputs.count());
            loss_mask.set_rows(inputs.count());
            labels.lines_mut().fill(Zeroable::zeroed());
            loss_mask.lines_mut().fill(Zeroable::zeroed());
            for (example, &target) in targets.symbols.iter().enumerate() {
                if example == 0 || target != targets.symbols[example - 1] {
                    candidates.push(target);
                }
                for (mark, &negative) in
                    loss_mask.row_mut(example).iter_mut().zip(&candidates[..negatives])
                {
                    *mark = f32::from(negative != target);
                }
                let column = candidates.len() - 1;
                labels.row_mut(example)[column] = 1.0;
                loss_mask.row_mut(example)[column] = 1.0;
            }
            candidates.resize(candidate_weights.rows(), 0);
        }
        for (position, &symbol) in candidates.iter().enumerate() {
            candidate_weights.padded_mut(position).copy_from_slice(outputs.padded(symbol as usize));
        }

        // The logits and their gradient.
        let scored = if candidates.is_empty() { &*outputs } else { &*candidate_weights };
        kernels::contract(simd, codes, scored, scores, &[]);
        let mut loss = Lanes::splat(simd, 0.0);
        let mut total = 0.0;
        for example in 0..inputs.count() {
            if candidates.is_empty() {
                total += softmax(simd, scores, example, targets.get(example), rate);
                continue;
            }
            let targets = vectors::<S>(labels.padded(example))
                .iter()
                .zip(vectors::<S>(loss_mask.padded(example)));
            let logits = vectors_mut::<S>(scores.padded_mut(example));
            for (score, (&label, &mask)) in logits.iter_mut().zip(targets) {
                let mask = Lanes(simd, mask);
                let (losses, slope) =
                    Criterion::CrossEntropy.on_lanes(Lanes(simd, *score), Lanes(simd, label));
                loss = losses.mul_add(mask, loss);
                *score = (slope * mask * -rate).1;
            }
        }

        // The updates of both tables.
        kernels::expand(simd, scores, scored, code_gradients);
        let sink = &mut AddToRows { table: outputs, rows: candidates };
        kernels::outer(simd, &[(scores, codes)], 0..scores.width(), sink);
        for example in 0..inputs.count() {
            for &symbol in inputs.get(example) {
                add(
                    simd,
                    vectors_mut::<S>(table.padded_mut(symbol as usize)),
                    code_gradients,
                    example,
                    1.0,
                );
            }
        }
        inputs.clear();
        targets.clear();
        candidates.clear();
        total + loss.sum()
    }
}

/// `sum += factor * matrix[row]`.
#[inline(always)]
fn add<S: Simd>(simd: S, sum: &mut [S::f32s], matrix: &Matrix, row: usize, factor: f32) {
    for (sum, &cell) in sum.iter_mut().zip(vectors::<S>(matrix.padded(row))) {
        *sum = simd.mul_add_e_f32s(cell, simd.splat_f32s(factor), *sum);
    }
}

/// Replaces a row of logits by `-rate` times the gradient of the cross-entropy of its `targets`,
/// and gives that cross-entropy.
#[inline(always)]
fn softmax<S: Simd>(simd: S, scores: &mut Matrix, row: usize, targets: &[u32], rate: f32) -> f32 {
    let largest = scores
        .row(row)
        .iter()
        .fold(f32::MIN, |most, &logit| if logit > most { logit } else { most });
    let margins: f32 =
        targets.iter().map(|&symbol| largest - scores.row(row)[symbol as usize]).sum();
    for score in vectors_mut::<S>(scores.padded_mut(row)) {
        *score = (Lanes(simd, *score) - largest).exp().1;
    }
    let total = ndarray::aview1(scores.row(row)).sum();
    let count = targets.len() as f32;
    scores.row_mut(row).iter_mut().for_each(|weight| *weight *= -rate * count / total);
    targets.iter().for_each(|&symbol| scores.row_mut(row)[symbol as usize] += rate);
    margins + count * total.ln()
}

/// Adds row `i` of a gradient to the row `rows[i]` of a table. With no `rows`, it goes to row `i`.
struct AddToRows<'a> {
    table: &'a mut Matrix,
    rows: &'a [u32],
}

impl<S: Simd> GradientSink<S> for AddToRows<'_> {
    #[inline(always)]
    fn expect(&self, _: usize, _: Range<usize>) {}

    #[inline(always)]
    fn take(&mut self, simd: S, row: usize, column: usize, gradient: &[S::f32s]) {
        let row = self.rows.get(row).map_or(row, |&symbol| symbol as usize);
        self.table.take(simd, row, column, gradient);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::noise::Noise;
    use tch::{Kind, Tensor};

    struct Learn<'a>(&'a mut WordStep);

    impl pulp::WithSimd for Learn<'_> {
        type Output = f32;

        fn with_simd<S: Simd>(self, simd: S) -> f32 {
            self.0.learn(simd, 0.1)
        }
    }

    #[test]
    fn losses_and_updates_are_those_of_autograd() {
        let bags: [(&[u32], &[u32]); 3] = [(&[1], &[2, 5]), (&[1], &[3]), (&[4, 0, 4], &[6, 6])];
        let rows = |table: &Tensor, rows: &[u32]| {
            table.index_select(
                0,
                &Tensor::from_slice(&rows.iter().map(|&row| row.into()).collect::<Vec<i64>>()),
            )
        };
        for (candidates, arch) in [&[][..], &[7, 2, 7, 18]].into_iter().flat_map(|negatives| {
            kernels::instruction_sets().into_iter().map(move |arch| (negatives, arch))
        }) {
            let tables =
                [0, 1].map(|seed| Noise::new(seed).normal_rows(&Vec::from_iter(0..19), 21));
            let [table, outputs] =
                tables.each_ref().map(|table| table.to_tensor().set_requires_grad(true));
            let mut step = WordStep::new(tables, candidates.len(), 4);
            let mut loss = Tensor::from(0.0_f32);
            step.candidates = candidates.to_vec();
            for (inputs, targets) in bags {
                step.inputs.push(inputs.iter().copied());
                let targets = if candidates.is_empty() { targets } else { &targets[..1] };
                step.targets.push(targets.iter().copied());
                // The value of the mean, with the gradient of the sum.
                let sum = rows(&table, inputs).sum_dim_intlist(0, false, Kind::Float);
                let logits =
                    outputs.mv(&(sum.detach() / inputs.len() as f64 + (&sum - sum.detach())));
                let likelihoods = match candidates {
                    [] => rows(&logits.log_softmax(0, Kind::Float), targets),
                    _ => {
                        let others: Vec<_> = candidates
                            .iter()
                            .copied()
                            .filter(|&symbol| symbol != targets[0])
                            .collect();
                        Tensor::cat(&[rows(&logits, targets), -rows(&logits, &others)], 0)
                            .log_sigmoid()
                    }
                };
                loss -= likelihoods.sum(Kind::Float);
            }
            assert!(
                (f64::from(arch.dispatch(Learn(&mut step))) / loss.double_value(&[]) - 1.0).abs()
                    < 1e-5
            );
            let gradients = Tensor::run_backward(&[loss], &[&table, &outputs], false, false);
            for ((found, before), gradient) in
                step.tables.iter().zip([table, outputs]).zip(gradients)
            {
                assert!(
                    found.to_tensor().allclose(&(before - gradient * 0.1), 0.0, 1e-5, false),
                    "{arch:?}"
                );
            }
        }
    }
}
