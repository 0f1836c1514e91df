//! Skipping zeros: in rows such as digits, in sparse codes, and in the residual of a clamped
//! output.
//!
//! Two of a stage's three products share an operand, which is its input or the gradient at its
//! output. If the stage's matrix has a row for each of that operand's columns, both can pass over
//! its zeros. The order of the sums stays the same, and so do their bits.

use crate::kernels::{self, Matrix, SparseColumns, SparseRows, WORD, vectors, vectors_mut};
use crate::nn::objective::{Criterion, NoiseDraw};
use crate::nn::{Activation, Layer, LayerSizes, Plan, background_of};
use crate::train::{Examples, Target};
use pulp::Simd;

/// Beyond this share of values that are not zero, the dense products are as fast.
const MAX_DENSITY: f64 = 0.6;
/// The rows from which the density of the data is estimated.
const SAMPLE_ROWS: usize = 64;

/// The operand of a stage that is mostly zero.
#[derive(Clone, Copy, PartialEq)]
pub enum SparseOperand {
    /// The stage's input.
    Input,
    /// The gradient at its output.
    Gradient,
    /// The rows to be reconstructed. Only the last stage has them: see [`super::gram`].
    Target,
}

/// Which stages take sparse products. It is chosen once, before training.
pub struct SparsityPlan {
    /// For each stage, the operand whose zeros it skips.
    pub sparse: Vec<Option<SparseOperand>>,
    /// What preprocessing makes of a row of zeros, `[1, features]`. A sparse row reaches the
    /// network as this background plus a few differences.
    pub background: Matrix,
}

impl SparsityPlan {
    /// Chooses by the plan, the objective and a sample of the training `rows`. With `bf16` the
    /// dense products are twice as fast, so a sparse one must save more.
    pub fn new(
        plan: &Plan,
        examples: &Examples,
        rows: &[usize],
        batch_size: usize,
        bf16: bool,
    ) -> Self {
        let Examples { preprocess, objective, target, .. } = *examples;
        let background = background_of(preprocess);
        let links: Vec<_> = plan.layers().into_iter().filter_map(Layer::link).collect();
        let mut sparse = vec![None; links.len()];
        if !plan.is_dense() {
            return Self { sparse, background };
        }

        let sample: Vec<_> =
            rows.iter().copied().step_by(rows.len().div_ceil(SAMPLE_ROWS)).collect();
        let mut inputs = Matrix::zeros(0, plan.inputs);
        let mut targets = Matrix::zeros(0, plan.inputs);
        let batch = examples.gather(&sample, NoiseDraw::Fixed, &mut inputs, &mut targets);
        let dense_speed = if bf16 { 2.0 } else { 1.0 };
        // A sparse product works in whole words of the other side, so a narrow one wastes some.
        let sparse_is_faster = |density: f64, sparse_width: usize, other_width: usize| {
            let sparse_cost = density * other_width.next_multiple_of(WORD) as f64;
            let dense_cost = MAX_DENSITY * other_width as f64 / dense_speed;
            sparse_width >= 2 * WORD && sparse_cost <= dense_cost
        };

        // Sparse data, such as digits.
        let input_density = density(&inputs, background.row(0));
        if sparse_is_faster(input_density, links[0].inputs, links[0].outputs) {
            sparse[0] = Some(SparseOperand::Input);
        }
        if links.iter().any(|link| link.tied.is_some()) {
            // A tied matrix cannot be stored for one layer's convenience. So only the first layer's
            // forward pass skips zeros, and only if it has a row for each input anyway.
            sparse[0].take_if(|_| links[0].outputs <= links[0].inputs);
            return Self { sparse, background };
        }

        // A clamped output. Most targets on the lower bound come to be rebuilt exactly, and then
        // their gradient is zero.
        let last = links.len() - 1;
        if let (Target::Input, Some([low, _])) = (target, &preprocess.clamp)
            && last > 0
        {
            let targets = if batch.has_targets { &targets } else { &inputs };
            let gradient_density = 0.25 + density(targets, low);
            let LayerSizes { inputs, outputs, .. } = links[last];
            // The forward pass then sums along the inputs, which must be many.
            if inputs >= 2 * WORD && sparse_is_faster(gradient_density, outputs, inputs) {
                sparse[last] = Some(SparseOperand::Gradient);
            }
        }

        // Sparse codes: ReLU under an L1 penalty.
        let depth = plan.encoder.iter().filter_map(|layer| layer.link()).count();
        let ends_in_relu =
            plan.encoder.last() == Some(&Layer::Activation { function: Activation::Relu });
        if ends_in_relu
            && objective.settings.l1 > 0.0
            && sparse_is_faster(0.25, links[depth].inputs, links[depth].outputs)
        {
            sparse[depth] = Some(SparseOperand::Input);
        }

        // An output that need not be formed, since the loss is quadratic in the last weights.
        let is_quadratic =
            matches!((target, plan.decoder.last()), (Target::Input, Some(Layer::Linear(_))))
                && objective.criterion(NoiseDraw::Fixed) == Criterion::Squared
                && objective.corrupter.is_none()
                && preprocess.clamp.is_none()
                && preprocess.fill.is_none();
        // Counted in dense products, of which the last stage otherwise takes three.
        let gram_cost =
            2.0 * (links[last].inputs as f64 / batch_size as f64 + input_density / MAX_DENSITY);
        if is_quadratic && last > 0 && sparse[0].is_some() && gram_cost < 2.5 / dense_speed {
            sparse[last] = Some(SparseOperand::Target);
        }
        Self { sparse, background }
    }
}

/// The share of the cells of `rows` that differ from `background`.
fn density(rows: &Matrix, background: &[f32]) -> f64 {
    let differences = &rows.view() - &ndarray::aview1(background);
    let differing = differences.iter().filter(|difference| difference.abs() > 1e-6).count();
    differing as f64 / differences.len() as f64
}

/// The sparsity pattern of one operand in one part of the batch. The forward or backward pass finds
/// it, and the weights' gradient uses it again.
pub struct SparsityPattern {
    /// The operand less its background. `None` if the background is zero.
    differences: Option<Matrix>,
    /// `background · weights`, from which each row's sum starts.
    background_product: Matrix,
    /// `0..count`, since every row takes the sparse product.
    rows: Vec<usize>,
    /// A bit for each cell that is not zero, row by row and column by column.
    by_row: Vec<u64>,
    by_column: Vec<u64>,
    /// The share of those bits that are set.
    density: f64,
}

impl SparsityPattern {
    pub fn new(weights: &Matrix) -> Self {
        Self {
            differences: None,
            background_product: Matrix::zeros(1, weights.width()),
            rows: Vec::new(),
            by_row: Vec::new(),
            by_column: Vec::new(),
            density: 0.0,
        }
    }

    /// Sets `sums` to `operand · weights`, as [`kernels::expand`] does, and keeps the pattern.
    #[inline(always)]
    pub fn expand<S: Simd>(
        &mut self,
        simd: S,
        operand: &Matrix,
        background: Option<&Matrix>,
        weights: &Matrix,
        sums: &mut Matrix,
    ) {
        kernels::outlined(
            simd,
            #[inline(always)]
            || {
                let count = operand.rows();
                if let Some(background) = background
                    .filter(|background| background.row(0).iter().any(|&value| value != 0.0))
                {
                    kernels::expand(simd, background, weights, &mut self.background_product);
                    let differences =
                        self.differences.get_or_insert_with(|| Matrix::zeros(0, operand.width()));
                    differences.set_rows(count);
                    for row in 0..count {
                        let pairs = vectors::<S>(operand.padded(row))
                            .iter()
                            .zip(vectors::<S>(background.padded(0)));
                        for (difference, (&value, &background)) in
                            vectors_mut::<S>(differences.padded_mut(row)).iter_mut().zip(pairs)
                        {
                            *difference = simd.sub_f32s(value, background);
                        }
                    }
                }
                let operand = self.differences.as_ref().unwrap_or(operand);
                kernels::find_masks(simd, operand, &mut self.by_row, &mut self.by_column);
                let non_zeros: u32 = self.by_row.iter().map(|mask| mask.count_ones()).sum();
                self.density = f64::from(non_zeros) / (count * operand.width()) as f64;
                self.rows.clear();
                self.rows.extend(0..count);
                if self.is_dense() {
                    return kernels::expand(simd, operand, weights, sums);
                }
                sums.set_rows(count);
                for row in 0..count {
                    sums.padded_mut(row).copy_from_slice(self.background_product.padded(0));
                }
                kernels::add_sparse(simd, &self.rows(operand), weights, sums, &[]);
            },
        )
    }

    /// The `operand` of the last call to [`Self::expand`], as sparse rows.
    pub fn rows<'a>(&'a self, operand: &'a Matrix) -> SparseRows<'a> {
        SparseRows {
            values: self.differences.as_ref().unwrap_or(operand),
            rows: &self.rows,
            masks: &self.by_row,
        }
    }

    /// Whether the dense products serve this operand better. They cannot if it has a background,
    /// which only the sparse ones add back.
    pub fn is_dense(&self) -> bool {
        self.density > MAX_DENSITY && self.differences.is_none()
    }

    /// The two operands of the weights' gradient, of which `narrow` is the one with this pattern.
    pub fn columns<'a>(&'a self, narrow: &'a Matrix, wide: &'a Matrix) -> SparseColumns<'a> {
        SparseColumns {
            values: self.differences.as_ref().unwrap_or(narrow),
            masks: &self.by_column,
            wide,
        }
    }
}
