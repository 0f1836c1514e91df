//! A chain of linear layers and convolutions on our own kernels.

mod convolution;
mod weight;

pub use convolution::Convolution;
pub use weight::{Scratch, Weight};

use super::layer::product;
use super::{Activation, Layer, Layout, Link, Plan, Weights};
use crate::kernels::{self, Lanes, Matrix, vectors, vectors_mut};
use ndarray::{ArrayD, ArrayView2, arr1};
use pulp::Simd;
use std::ops::Range;

/// The patches of larger images would not stay in the cache.
const MAX_PIXELS: usize = 128 * 128;

/// A layer with weights, and the activation after it.
pub struct Stage {
    pub link: Link,
    /// The values of a row before it and after it.
    pub widths: [usize; 2],
    pub convolution: Option<Convolution>,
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
        kernels::apart(
            simd,
            #[inline(always)]
            || {
                let bias = self.convolution.as_ref().map_or(&self.bias, |it| &it.spread_bias);
                let bias = vectors::<S>(bias.padded(0));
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
                    let slopes =
                        slopes.as_mut().map(|slopes| vectors_mut::<S>(slopes.padded_mut(row)));
                    // The usual ones get loops with no choices in them.
                    match self.activation {
                        Activation::Sigmoid => {
                            activate_row(simd, Activation::Sigmoid, cells, bias, slopes)
                        }
                        Activation::Silu => {
                            activate_row(simd, Activation::Silu, cells, bias, slopes)
                        }
                        other => activate_row(simd, other, cells, bias, slopes),
                    }
                    values.clear_padding(row);
                }
            },
        )
    }

    /// After the bias has changed.
    pub fn refresh(&mut self) {
        self.convolution.iter_mut().for_each(|it| it.spread(self.bias.row(0)));
    }

    /// Whether PyTorch's weight, as a matrix, is the transpose of ours.
    pub fn is_turned(&self) -> bool {
        self.widens != self.convolution.as_ref().is_some_and(|it| it.transposed)
    }
}

#[inline(always)]
fn activate_row<S: Simd>(
    simd: S,
    function: Activation,
    cells: &mut [S::f32s],
    bias: &[S::f32s],
    mut slopes: Option<&mut [S::f32s]>,
) {
    for (at, (cell, &bias)) in cells.iter_mut().zip(bias).enumerate() {
        let (value, slope) = function.on_lanes(Lanes(simd, *cell) + Lanes(simd, bias));
        *cell = value.1;
        if let Some(slopes) = &mut slopes {
            slopes[at] = slope.1;
        }
    }
}

pub struct Chain {
    /// Each is `[narrow, wide]`: `[outputs, inputs]` if its layer narrows, and the transpose if it
    /// widens. So two tied layers use one matrix as it is.
    pub matrices: Vec<Weight>,
    pub stages: Vec<Stage>,
    /// The number of stages in the encoder.
    pub depth: usize,
}

impl Chain {
    /// Whether it can run `plan`.
    pub fn takes(plan: &Plan) -> bool {
        let (layers, shapes) = (plan.layers(), plan.shapes());
        let begins = match plan.layout {
            Layout::Flat => true,
            Layout::Image { .. } => matches!(layers[0], Layer::Conv { .. }),
            Layout::Sequence { .. } | Layout::Symbol => false,
        };
        let runs = |(layer, before): (&Layer, &Vec<usize>)| match layer {
            Layer::Linear(_) => before.len() == 1,
            Layer::Conv { .. } | Layer::Deconv { .. } => product(&before[1..]) <= MAX_PIXELS,
            Layer::Activation { .. }
            | Layer::Gaussian
            | Layer::Flatten
            | Layer::Unflatten { .. } => true,
            Layer::Lstm { .. } | Layer::Last | Layer::Repeat { .. } | Layer::Embedding { .. } => {
                false
            }
        };
        let ends = !matches!(layers.last(), Some(Layer::Unflatten { .. }));
        begins && ends && layers.iter().zip(&shapes).all(runs)
    }

    /// A Gaussian layer is left to the caller. `widens` may say of a stage which way its matrix
    /// lies, whatever its shape.
    pub fn new(plan: &Plan, weights: &Weights, widens: impl Fn(usize) -> Option<bool>) -> Self {
        assert!(Self::takes(plan));
        let stages_in = |layers: &[Layer]| layers.iter().filter_map(|layer| layer.link()).count();
        let mut chain =
            Self { matrices: Vec::new(), stages: Vec::new(), depth: stages_in(&plan.encoder) };
        let (mut arrays, shapes) = (weights.iter(), plan.shapes());
        let mut next = || arrays.next().expect("the weights fit the plan");
        for (place, layer) in plan.layers().into_iter().enumerate() {
            if let (Layer::Activation { function }, Some(stage)) = (layer, chain.stages.last_mut())
            {
                stage.activation = function;
            }
            let Some(link) = layer.link() else { continue };
            let convolution = Convolution::at(plan, place);
            let [inputs, outputs] =
                convolution.as_ref().map_or([link.inputs, link.outputs], Convolution::patches);
            let source = link.tied.map(|place| &chain.stages[stages_in(&plan.encoder[..place])]);
            let mut stage = Stage {
                link,
                widths: [place, place + 1].map(|at| product(&shapes[at])),
                convolution,
                matrix: source.map_or(chain.matrices.len(), |source| source.matrix),
                bias: Matrix::zeros(1, link.outputs),
                widens: source.map_or_else(
                    || widens(chain.stages.len()).unwrap_or(outputs > inputs),
                    |source| !source.widens,
                ),
                activation: Activation::Linear,
            };
            if source.is_none() {
                let (array, convolves) = (next().view(), stage.convolution.is_some());
                let shape = (array.shape()[0], product(&array.shape()[1..]));
                let array = if convolves { array.permuted_axes(&[0, 2, 3, 1][..]) } else { array };
                let flat = array.to_shape(shape).expect("the sizes agree");
                let stored =
                    Matrix::from_view(if stage.is_turned() { flat.t() } else { flat.view() });
                chain.matrices.push(Weight::new(stored, convolves));
            }
            if !link.no_bias {
                stage.bias.row_mut(0).iter_mut().zip(next()).for_each(|(to, &from)| *to = from);
            }
            stage.refresh();
            chain.stages.push(stage);
        }
        chain
    }

    /// For a linear layer, `[outputs, inputs]`.
    pub fn weight(&self, stage: &Stage) -> ArrayView2<'_, f32> {
        let stored = self.matrices[stage.matrix].stored.view();
        if stage.is_turned() { stored.reversed_axes() } else { stored }
    }

    /// In PyTorch's layout.
    pub fn weights(&self) -> Weights {
        let weight = |stage: &Stage| -> ArrayD<f32> {
            let flat = self.weight(stage);
            let Some(Convolution { kernel: [height, width], .. }) = stage.convolution else {
                return flat.as_standard_layout().into_owned().into_dyn();
            };
            let shape = (flat.nrows(), height, width, flat.ncols() / (height * width));
            let filters =
                flat.to_shape(shape).expect("the sizes agree").permuted_axes([0, 3, 1, 2]);
            filters.as_standard_layout().into_owned().into_dyn()
        };
        let arrays = |stage: &Stage| {
            [
                stage.link.tied.is_none().then(|| weight(stage)),
                (!stage.link.no_bias).then(|| arr1(stage.bias.row(0)).into_dyn()),
            ]
        };
        self.stages.iter().flat_map(arrays).flatten().collect()
    }

    /// Of the input of `stages`, and of each one's output.
    pub fn widths(&self, stages: Range<usize>) -> Vec<usize> {
        let outputs = self.stages[stages.clone()].iter().map(|stage| stage.widths[1]);
        std::iter::once(self.stages[stages.start].widths[0]).chain(outputs).collect()
    }

    /// A stage without its bias and activation. `ahead` is needed next.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        stage: &Stage,
        (from, to): (&Matrix, &mut Matrix),
        scratch: &mut Scratch,
        ahead: &[u8],
    ) {
        let weight = &self.matrices[stage.matrix];
        match &stage.convolution {
            Some(convolution) => convolution.forward(simd, weight, stage.widens, (from, to)),
            None => weight.multiply(simd, stage.widens, (from, to), &mut scratch.pairs[0], ahead),
        }
    }

    /// Fills `values[1..]` from `values[0]`, the input of `stages`.
    #[inline(always)]
    pub fn forward<S: Simd>(&self, simd: S, stages: Range<usize>, values: &mut [Matrix]) {
        for (at, stage) in self.stages[stages].iter().enumerate() {
            let (before, after) = values.split_at_mut(at + 1);
            self.multiply(simd, stage, (&before[at], &mut after[0]), &mut Scratch::default(), &[]);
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
        kernels::arch().dispatch(Infer(self, stages, values));
    }
}
