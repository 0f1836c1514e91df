//! Skipping zeros: in rows such as digits, in sparse codes, and in the residual of a clamped output.
//!
//! Two of a stage's three products share an operand, which is its input or the gradient at its
//! output. If the stage's matrix has a row for each of that operand's columns, both can pass over
//! its zeros. The order of the sums stays the same, and so do their bits.

use crate::kernels::{self, Matrix, SparseColumns, SparseRows, WORD, vectors, vectors_mut};
use crate::nn::objective::{Criterion, Draw};
use crate::nn::{Activation, Layer, Plan, rest_of};
use crate::train::{Examples, Target};
use pulp::Simd;

/// Beyond this share of values that are not zero, the dense products are as fast.
const MAX_DENSITY: f64 = 0.6;

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Input,
    Gradient,
    /// The rows themselves, in the last stage: see [`super::gram`].
    Target,
}

/// Where zeros are expected.
pub struct Outlook {
    /// For each stage.
    pub sparse: Vec<Option<Operand>>,
    /// Preprocessing turns a zero into its feature's *rest* value, so a sparse row is the rest plus
    /// a few differences.
    pub rest: Matrix,
}

impl Outlook {
    /// From the plan, the objective and a sample of `rows`. The dense products may be `rounded` to
    /// bf16, which makes them twice as fast.
    pub fn new(
        plan: &Plan,
        examples: &Examples,
        rows: &[usize],
        batch_size: usize,
        rounded: bool,
    ) -> Self {
        let (rest, links) = (
            rest_of(examples.preprocess),
            Vec::from_iter(plan.layers().into_iter().filter_map(Layer::link)),
        );
        let mut outlook = Self { sparse: vec![None; links.len()], rest };
        if !plan.is_dense() {
            return outlook;
        }
        let sample = Vec::from_iter(rows.iter().copied().step_by(rows.len().div_ceil(64)));
        let [mut inputs, mut targets] = [(); 2].map(|()| Matrix::zeros(0, plan.inputs));
        let batch = examples.gather(&sample, Draw::Fixed, &mut inputs, &mut targets);
        let density = |rows: &Matrix, base: &[f32]| {
            (&rows.view() - &ndarray::aview1(base)).iter().filter(|it| it.abs() > 1e-6).count()
                as f64
                / rows.view().len() as f64
        };
        // A narrow layer fills its vectors with padding.
        let pays = |density: f64, sparse: usize, other: usize| {
            sparse >= 2 * WORD
                && density * other.next_multiple_of(WORD) as f64
                    <= MAX_DENSITY * other as f64 / if rounded { 2.0 } else { 1.0 }
        };
        let filled = density(&inputs, outlook.rest.row(0));
        outlook.sparse[0] =
            pays(filled, links[0].inputs, links[0].outputs).then_some(Operand::Input);
        if links.iter().any(|link| link.tied.is_some()) {
            // Only the way forward skips zeros, and only where the matrix lies that way in any case.
            outlook.sparse[0].take_if(|_| links[0].outputs <= links[0].inputs);
            return outlook;
        }
        let (last, depth) =
            (links.len() - 1, plan.encoder.iter().filter_map(|layer| layer.link()).count());
        if let (Target::Input, Some([low, _]), 1..) =
            (examples.target, &examples.preprocess.clamp, last)
        {
            // Most of the cells that sit on the bound come to be rebuilt exactly.
            let misses = 0.25 + density(if batch.has_targets { &targets } else { &inputs }, low);
            // The way forward then sums along the inputs, which must be many.
            let (inputs, outputs) = (links[last].inputs, links[last].outputs);
            outlook.sparse[last] =
                (inputs >= 2 * WORD && pays(misses, outputs, inputs)).then_some(Operand::Gradient);
        }
        let is_rectified =
            plan.encoder.last() == Some(&Layer::Activation { function: Activation::Relu });
        if is_rectified
            && examples.objective.settings.l1 > 0.0
            && pays(0.25, links[depth].inputs, links[depth].outputs)
        {
            outlook.sparse[depth] = Some(Operand::Input);
        }
        let Examples { preprocess, objective, target, .. } = *examples;
        let is_quadratic =
            matches!((target, plan.decoder.last()), (Target::Input, Some(Layer::Linear(_))))
                && objective.criterion(Draw::Fixed) == Criterion::Squared
                && objective.corrupter.is_none()
                && preprocess.clamp.is_none()
                && preprocess.fill.is_none();
        // In dense products, of which the last stage otherwise takes three.
        let cost = 2.0 * (links[last].inputs as f64 / batch_size as f64 + filled / MAX_DENSITY);
        if is_quadratic
            && last > 0
            && outlook.sparse[0].is_some()
            && cost < if rounded { 1.25 } else { 2.5 }
        {
            outlook.sparse[last] = Some(Operand::Target);
        }
        outlook
    }
}

/// Where some rows of an operand are not zero.
pub struct Pattern {
    /// The operand less the rest, if it has one.
    differences: Option<Matrix>,
    /// The product with the rest.
    at_rest: Matrix,
    rows: Vec<usize>,
    by_row: Vec<u64>,
    by_column: Vec<u64>,
    density: f64,
}

impl Pattern {
    pub fn new(weights: &Matrix) -> Self {
        let (rows, by_row, by_column) = Default::default();
        Self {
            differences: None,
            at_rest: Matrix::zeros(1, weights.width()),
            rows,
            by_row,
            by_column,
            density: 0.0,
        }
    }

    /// As [`kernels::expand`]. Keeps what the weights' gradient needs.
    #[inline(always)]
    pub fn expand<S: Simd>(
        &mut self,
        simd: S,
        operand: &Matrix,
        rest: Option<&Matrix>,
        weights: &Matrix,
        sums: &mut Matrix,
    ) {
        kernels::apart(
            simd,
            #[inline(always)]
            || {
                let count = operand.rows();
                if let Some(rest) =
                    rest.filter(|rest| rest.row(0).iter().any(|&value| value != 0.0))
                {
                    kernels::expand(simd, rest, weights, &mut self.at_rest);
                    let differences =
                        self.differences.get_or_insert_with(|| Matrix::zeros(0, operand.width()));
                    differences.set_rows(count);
                    for row in 0..count {
                        let pairs = vectors::<S>(operand.padded(row))
                            .iter()
                            .zip(vectors::<S>(rest.padded(0)));
                        for (difference, (&value, &rest)) in
                            vectors_mut::<S>(differences.padded_mut(row)).iter_mut().zip(pairs)
                        {
                            *difference = simd.sub_f32s(value, rest);
                        }
                    }
                }
                let operand = self.differences.as_ref().unwrap_or(operand);
                kernels::find_masks(simd, operand, &mut self.by_row, &mut self.by_column);
                self.density =
                    f64::from(self.by_row.iter().map(|mask| mask.count_ones()).sum::<u32>())
                        / (count * operand.width()) as f64;
                self.rows.clear();
                self.rows.extend(0..count);
                if self.is_dense() {
                    return kernels::expand(simd, operand, weights, sums);
                }
                sums.set_rows(count);
                (0..count)
                    .for_each(|row| sums.padded_mut(row).copy_from_slice(self.at_rest.padded(0)));
                kernels::add_sparse(simd, &self.rows(operand), weights, sums, &[]);
            },
        )
    }

    /// Of the `operand` that it last expanded.
    pub fn rows<'a>(&'a self, operand: &'a Matrix) -> SparseRows<'a> {
        SparseRows {
            values: self.differences.as_ref().unwrap_or(operand),
            rows: &self.rows,
            masks: &self.by_row,
        }
    }

    /// Only the sparse products know of a rest.
    pub fn is_dense(&self) -> bool {
        self.density > MAX_DENSITY && self.differences.is_none()
    }

    /// With the two operands of the weights' gradient.
    pub fn columns<'a>(&'a self, (narrow, wide): (&'a Matrix, &'a Matrix)) -> SparseColumns<'a> {
        SparseColumns {
            values: self.differences.as_ref().unwrap_or(narrow),
            masks: &self.by_column,
            wide,
        }
    }
}
