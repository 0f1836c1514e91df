//! A chain of dense layers on our own kernels.

use super::{Activation, Layer, Link, Plan, Weights};
use crate::kernels::{self, Lanes, Matrix, vectors, vectors_mut};
use ndarray::{ArrayView2, arr1};
use pulp::Simd;
use std::ops::Range;

/// A linear layer and the activation after it.
#[derive(Clone)]
pub struct Stage {
    pub link: Link,
    /// The place of its weights among the chain's matrices.
    pub matrix: usize,
    /// One row, which stays zero in a layer that has no bias.
    pub bias: Matrix,
    /// Whether its outputs lie along the rows of its matrix.
    pub widens: bool,
    pub activation: Activation,
}

impl Stage {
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
    /// Each is `[narrow, wide]`: PyTorch's layout if its layer narrows, and the transpose if it
    /// widens. So two tied layers use one matrix as it is.
    pub matrices: Vec<Matrix>,
    pub stages: Vec<Stage>,
    /// The number of stages in the encoder.
    pub depth: usize,
}

impl Chain {
    /// For a dense `plan`. A Gaussian layer is left to the caller. `widens` may say of a stage which way
    /// its matrix lies, whatever its shape.
    pub fn new(plan: &Plan, weights: &Weights, widens: impl Fn(usize) -> Option<bool>) -> Self {
        assert!(plan.is_dense());
        let stages_in = |layers: &[Layer]| layers.iter().filter_map(|layer| layer.link()).count();
        let mut chain =
            Self { matrices: Vec::new(), stages: Vec::new(), depth: stages_in(&plan.encoder) };
        let mut arrays = weights.iter();
        let mut next = || arrays.next().expect("the weights fit the plan");
        for layer in plan.layers() {
            if let (Layer::Activation { function }, Some(stage)) = (layer, chain.stages.last_mut())
            {
                stage.activation = function;
            }
            let Some(link) = layer.link() else { continue };
            let (matrix, widens) =
                match link.tied.map(|place| &chain.stages[stages_in(&plan.encoder[..place])]) {
                    Some(source) => (source.matrix, !source.widens),
                    None => {
                        let (weight, widens) = (
                            next().view().into_dimensionality().expect("a matrix"),
                            widens(chain.stages.len()).unwrap_or(link.outputs > link.inputs),
                        );
                        chain.matrices.push(Matrix::from_view(if widens {
                            weight.reversed_axes()
                        } else {
                            weight
                        }));
                        (chain.matrices.len() - 1, widens)
                    }
                };
            let bias = if link.no_bias {
                vec![0.0; link.outputs]
            } else {
                next().iter().copied().collect()
            };
            chain.stages.push(Stage {
                link,
                matrix,
                bias: Matrix::from_row(&bias),
                widens,
                activation: Activation::Linear,
            });
        }
        chain
    }

    /// `[outputs, inputs]`.
    pub fn weight(&self, stage: &Stage) -> ArrayView2<'_, f32> {
        let stored = self.matrices[stage.matrix].view();
        if stage.widens { stored.reversed_axes() } else { stored }
    }

    /// In PyTorch's layout.
    pub fn weights(&self) -> Weights {
        let arrays = |stage: &Stage| {
            let weight = || self.weight(stage).as_standard_layout().into_owned().into_dyn();
            [
                stage.link.tied.is_none().then(weight),
                (!stage.link.no_bias).then(|| arr1(stage.bias.row(0)).into_dyn()),
            ]
        };
        self.stages.iter().flat_map(arrays).flatten().collect()
    }

    /// Of the input of `stages`, and of each one's output.
    pub fn widths(&self, stages: Range<usize>) -> Vec<usize> {
        let outputs = self.stages[stages.clone()].iter().map(|stage| stage.link.outputs);
        std::iter::once(self.stages[stages.start].link.inputs).chain(outputs).collect()
    }

    /// Multiplies by a stage's weights, or `backward` by their transpose. `ahead` is needed next.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        stage: &Stage,
        from: &Matrix,
        to: &mut Matrix,
        backward: bool,
        ahead: &[u8],
    ) {
        if stage.widens != backward {
            kernels::expand(simd, from, &self.matrices[stage.matrix], to);
        } else {
            kernels::contract(simd, from, &self.matrices[stage.matrix], to, ahead);
        }
    }

    /// Fills `values[1..]` from `values[0]`, the input of `stages`.
    #[inline(always)]
    pub fn forward<S: Simd>(&self, simd: S, stages: Range<usize>, values: &mut [Matrix]) {
        for (at, stage) in self.stages[stages].iter().enumerate() {
            let (before, after) = values.split_at_mut(at + 1);
            self.multiply(simd, stage, &before[at], &mut after[0], false, &[]);
            stage.activate(simd, &mut after[0], None);
        }
    }

    /// [`Self::forward`] with the best instructions that the processor has.
    pub fn infer(&self, stages: Range<usize>, values: &mut [Matrix]) {
        struct Infer<'a>(&'a Chain, Range<usize>, &'a mut [Matrix]);
        impl pulp::WithSimd for Infer<'_> {
            type Output = ();
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                self.0.forward(simd, self.1, self.2);
            }
        }
        pulp::Arch::new().dispatch(Infer(self, stages, values));
    }
}
