//! One SGD update of word vectors, as three small matrix products.

use crate::kernels::{self, GradientSink, Lanes, Matrix, vectors, vectors_mut};
use crate::nn::objective::Criterion;
use bytemuck::Zeroable;
use pulp::Simd;
use std::ops::Range;

/// Lists of symbols, one for each example.
#[derive(Default)]
pub struct Bags {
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
    fn get(&self, at: usize) -> &[u32] {
        &self.symbols[if at == 0 { 0 } else { self.ends[at - 1] }..self.ends[at]]
    }

    fn clear(&mut self) {
        self.symbols.clear();
        self.ends.clear();
    }
}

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
    codes: Matrix,
    chosen: Matrix,
    /// Logits, and then their gradient times the negative rate.
    scores: Matrix,
    /// For each example: which candidate is right, and which count.
    marks: [Matrix; 2],
    back: Matrix,
}

impl WordStep {
    /// With no `negatives`, every symbol is scored.
    pub fn new(tables: [Matrix; 2], negatives: usize, group: usize) -> Self {
        let (dim, scored) =
            (tables[0].width(), if negatives == 0 { tables[0].rows() } else { negatives + group });
        let marks = [(); 2].map(|()| Matrix::zeros(0, scored));
        let (inputs, targets, candidates) = Default::default();
        let [codes, chosen, back] = [0, negatives + group, 0].map(|rows| Matrix::zeros(rows, dim));
        Self {
            tables,
            inputs,
            targets,
            candidates,
            codes,
            chosen,
            scores: Matrix::zeros(0, scored),
            marks,
            back,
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
            chosen,
            scores,
            marks: [right, counted],
            back,
        } = self;
        codes.set_rows(inputs.count());
        for at in 0..inputs.count() {
            let (bag, code) = (inputs.get(at), vectors_mut::<S>(codes.padded_mut(at)));
            code.fill(simd.splat_f32s(0.0));
            for &symbol in bag {
                add(simd, code, table, symbol as usize, (bag.len() as f32).recip());
            }
        }
        let negatives = candidates.len();
        if negatives > 0 {
            right.set_rows(inputs.count());
            counted.set_rows(inputs.count());
            right.lines_mut().fill(Zeroable::zeroed());
            counted.lines_mut().fill(Zeroable::zeroed());
            for (at, &target) in targets.symbols.iter().enumerate() {
                if at == 0 || target != targets.symbols[at - 1] {
                    candidates.push(target);
                }
                for (mark, &negative) in
                    counted.row_mut(at).iter_mut().zip(&candidates[..negatives])
                {
                    *mark = f32::from(negative != target);
                }
                (
                    right.row_mut(at)[candidates.len() - 1],
                    counted.row_mut(at)[candidates.len() - 1],
                ) = (1.0, 1.0);
            }
            candidates.resize(chosen.rows(), 0);
        }
        for (at, &symbol) in candidates.iter().enumerate() {
            chosen.padded_mut(at).copy_from_slice(outputs.padded(symbol as usize));
        }
        let scored = if candidates.is_empty() { &*outputs } else { &*chosen };
        kernels::contract(simd, codes, scored, scores, &[]);
        let mut loss = Lanes::splat(simd, 0.0);
        let mut total = 0.0;
        for at in 0..inputs.count() {
            if candidates.is_empty() {
                total += softmax(simd, scores, at, targets.get(at), rate);
                continue;
            }
            let marks = vectors::<S>(right.padded(at)).iter().zip(vectors::<S>(counted.padded(at)));
            for (score, (&right, &counts)) in
                vectors_mut::<S>(scores.padded_mut(at)).iter_mut().zip(marks)
            {
                let (own, slope) =
                    Criterion::CrossEntropy.on_lanes(Lanes(simd, *score), Lanes(simd, right));
                loss = own.mul_add(Lanes(simd, counts), loss);
                *score = (slope * Lanes(simd, counts) * -rate).1;
            }
        }
        kernels::expand(simd, scores, scored, back);
        kernels::outer(simd, &[(scores, codes)], 0..scores.width(), &mut Add(outputs, candidates));
        for at in 0..inputs.count() {
            for &symbol in inputs.get(at) {
                add(simd, vectors_mut::<S>(table.padded_mut(symbol as usize)), back, at, 1.0);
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

/// Replaces a row of logits by `-rate` times the gradient of its `targets`' cross-entropy, and gives that.
#[inline(always)]
fn softmax<S: Simd>(simd: S, scores: &mut Matrix, row: usize, targets: &[u32], rate: f32) -> f32 {
    let largest =
        scores.row(row).iter().fold(f32::MIN, |most, &it| if it > most { it } else { most });
    let margins: f32 =
        targets.iter().map(|&symbol| largest - scores.row(row)[symbol as usize]).sum();
    for score in vectors_mut::<S>(scores.padded_mut(row)) {
        *score = (Lanes(simd, *score) - largest).exp().1;
    }
    let (total, count) = (ndarray::aview1(scores.row(row)).sum(), targets.len() as f32);
    scores.row_mut(row).iter_mut().for_each(|weight| *weight *= -rate * count / total);
    targets.iter().for_each(|&symbol| scores.row_mut(row)[symbol as usize] += rate);
    margins + count * total.ln()
}

/// Adds a gradient to these rows of a table, or with none named to all.
struct Add<'a>(&'a mut Matrix, &'a [u32]);

impl<S: Simd> GradientSink<S> for Add<'_> {
    #[inline(always)]
    fn expect(&self, _: usize, _: Range<usize>) {}

    #[inline(always)]
    fn take(&mut self, simd: S, row: usize, column: usize, gradient: &[S::f32s]) {
        let row = self.1.get(row).map_or(row, |&symbol| symbol as usize);
        self.0.take(simd, row, column, gradient);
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
                &Tensor::from_slice(&rows.iter().map(|&it| it.into()).collect::<Vec<i64>>()),
            )
        };
        for (candidates, arch) in [&[][..], &[7, 2, 7, 18]]
            .into_iter()
            .flat_map(|it| kernels::instruction_sets().into_iter().map(move |arch| (it, arch)))
        {
            let tables =
                [0, 1].map(|seed| Noise::new(seed).normal_rows(&Vec::from_iter(0..19), 21));
            let [table, outputs] =
                tables.each_ref().map(|it| it.to_tensor().set_requires_grad(true));
            let (mut step, mut loss) =
                (WordStep::new(tables, candidates.len(), 4), Tensor::from(0.0_f32));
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
                        let others: Vec<_> =
                            candidates.iter().copied().filter(|&it| it != targets[0]).collect();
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
