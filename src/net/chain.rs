//! A chain of dense layers on our own kernels. One forward pass serves training and inference.

use super::{Activation, Layer, Weights};
use crate::kernels::{self, Lanes, Matrix, vectors, vectors_mut};
use ndarray::{ArrayD, ArrayView2, arr1};
use pulp::Simd;

/// A linear layer and the activation after it.
#[derive(Clone)]
pub struct Stage {
    /// `[narrow, wide]`: PyTorch's layout if the layer narrows, and its transpose if it widens.
    pub weights: Matrix,
    /// One row.
    pub bias: Matrix,
    pub widens: bool,
    pub activation: Activation,
}

impl Stage {
    fn new(inputs: usize, outputs: usize, weight: &ArrayD<f32>, bias: &ArrayD<f32>) -> Self {
        let widens = outputs > inputs;
        let weight = weight.view().into_dimensionality().expect("a weight is a matrix");
        let weights = Matrix::from_view(if widens { weight.reversed_axes() } else { weight });
        let bias = Matrix::from_row(&bias.iter().copied().collect::<Vec<_>>());
        Self { weights, bias, widens, activation: Activation::Linear }
    }

    pub fn outputs(&self) -> usize {
        self.bias.width()
    }

    /// `[outputs, inputs]`.
    pub fn weight(&self) -> ArrayView2<'_, f32> {
        let stored = self.weights.view();
        if self.widens { stored.reversed_axes() } else { stored }
    }

    /// The weight and the bias, in PyTorch's layout.
    fn arrays(&self) -> [ArrayD<f32>; 2] {
        [
            self.weight().as_standard_layout().into_owned().into_dyn(),
            arr1(self.bias.row(0)).into_dyn(),
        ]
    }

    /// Multiplies by the weights, or `backward` by their transpose. `ahead` is needed next.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        from: &Matrix,
        to: &mut Matrix,
        backward: bool,
        ahead: &[u8],
    ) {
        if self.widens != backward {
            kernels::expand(simd, from, &self.weights, to);
        } else {
            kernels::contract(simd, from, &self.weights, to, ahead);
        }
    }

    /// Adds the bias and applies the activation, in place.
    #[inline(always)]
    pub fn activate<S: Simd>(&self, simd: S, values: &mut Matrix, mut slopes: Option<&mut Matrix>) {
        let bias = vectors::<S>(self.bias.padded(0));
        if let Some(slopes) = &mut slopes {
            slopes.set_rows(values.rows());
        }
        for row in 0..values.rows() {
            let cells = vectors_mut::<S>(values.padded_mut(row));
            if self.activation == Activation::Linear {
                for (cell, &bias) in cells.iter_mut().zip(bias) {
                    *cell = simd.add_f32s(*cell, bias);
                }
                continue;
            }
            let mut slopes = slopes.as_mut().map(|slopes| vectors_mut::<S>(slopes.padded_mut(row)));
            for (at, (cell, &bias)) in cells.iter_mut().zip(bias).enumerate() {
                let (value, slope) =
                    self.activation.on_lanes(Lanes(simd, *cell) + Lanes(simd, bias));
                *cell = value.1;
                if let Some(slopes) = &mut slopes {
                    slopes[at] = slope.1;
                }
            }
            values.clear_padding(row);
        }
    }
}

#[derive(Clone)]
pub struct Chain {
    pub inputs: usize,
    pub stages: Vec<Stage>,
}

impl Chain {
    /// `weights` are those of `layers`, in order.
    pub fn new(inputs: usize, layers: &[Layer], weights: &[ArrayD<f32>]) -> Self {
        let mut stages: Vec<Stage> = Vec::new();
        for &layer in layers {
            let at = stages.len();
            match layer {
                Layer::Linear { inputs, outputs } => {
                    stages.push(Stage::new(inputs, outputs, &weights[2 * at], &weights[2 * at + 1]))
                }
                Layer::Activation { function } => stages[at - 1].activation = function,
            }
        }
        Self { inputs, stages }
    }

    pub fn weights(&self) -> Weights {
        self.stages.iter().flat_map(Stage::arrays).collect()
    }

    /// Empty matrices for the input and for each stage's output.
    pub fn buffers(&self) -> Vec<Matrix> {
        let widths = std::iter::once(self.inputs).chain(self.stages.iter().map(Stage::outputs));
        widths.map(|width| Matrix::zeros(0, width)).collect()
    }
}

/// Fills `values[1..]` from `values[0]`. Training also passes a matrix of `slopes` for each stage.
#[inline(always)]
pub fn forward<S: Simd>(simd: S, stages: &[Stage], values: &mut [Matrix], slopes: &mut [Matrix]) {
    for (at, stage) in stages.iter().enumerate() {
        let (before, after) = values.split_at_mut(at + 1);
        stage.multiply(simd, &before[at], &mut after[0], false, &[]);
        stage.activate(simd, &mut after[0], slopes.get_mut(at));
    }
}

/// [`forward`] for inference, with the best instructions that the processor has.
pub fn infer(stages: &[Stage], values: &mut [Matrix]) {
    struct Infer<'a>(&'a [Stage], &'a mut [Matrix]);
    impl pulp::WithSimd for Infer<'_> {
        type Output = ();
        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            forward(simd, self.0, self.1, &mut []);
        }
    }
    pulp::Arch::new().dispatch(Infer(stages, values));
}
