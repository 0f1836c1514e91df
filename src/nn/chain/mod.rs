//! A sequence of linear layers and convolutions that runs on our own kernels, without libtorch.
//! Inference and the dense training step both use it.

mod convolution;
mod weight;

pub use convolution::Convolution;
pub use weight::{StageScratch, WeightMatrix};

use super::layer::product;
use super::{Activation, Function, Layer, LayerSizes, Layout, Plan, Weights};
use crate::kernels::{self, Lanes, Matrix, vectors, vectors_mut};
use ndarray::{ArrayD, ArrayView2, arr1};
use pulp::Simd;
use std::ops::Range;

/// The patches of larger images would not stay in the cache.
const MAX_PIXELS: usize = 128 * 128;

/// A layer with weights, and the activation after it.
pub struct Stage {
    pub link: LayerSizes,
    /// The number of values in a row of its input, and in one of its output.
    pub widths: [usize; 2],
    pub convolution: Option<Convolution>,
    /// The index of its weights in [`Chain::matrices`].
    pub matrix: usize,
    /// `[1, outputs]`. It stays zero in a layer that has no bias.
    pub bias: Matrix,
    /// Whether its matrix is stored as `[inputs, outputs]`, and not as `[outputs, inputs]`.
    pub widens: bool,
    pub activation: Activation,
    /// The slope of a leaky ReLU below zero.
    pub leak: f32,
}

impl Stage {
    /// Adds the bias and applies the activation, in place. `slopes` gets the activation's
    /// derivative.
    #[inline(always)]
    pub fn activate<S: Simd>(&self, simd: S, values: &mut Matrix, mut slopes: Option<&mut Matrix>) {
        kernels::outlined(
            simd,
            #[inline(always)]
            || {
                let bias = match &self.convolution {
                    Some(convolution) => &convolution.broadcast_bias,
                    None => &self.bias,
                };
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
                    // With a constant function, the usual ones compile to loops with no branch.
                    match self.activation {
                        Activation::Sigmoid => {
                            activate_row(simd, Activation::Sigmoid, self.leak, cells, bias, slopes)
                        }
                        Activation::Silu => {
                            activate_row(simd, Activation::Silu, self.leak, cells, bias, slopes)
                        }
                        other => activate_row(simd, other, self.leak, cells, bias, slopes),
                    }
                    values.clear_padding(row);
                }
            },
        )
    }

    /// Brings a convolution's copy of the bias up to date.
    pub fn refresh(&mut self) {
        if let Some(convolution) = &mut self.convolution {
            convolution.set_bias(self.bias.row(0));
        }
    }

    /// Whether PyTorch's weight, as a matrix, is the transpose of ours.
    pub fn is_transposed(&self) -> bool {
        self.widens != self.convolution.as_ref().is_some_and(|convolution| convolution.transposed)
    }
}

#[inline(always)]
fn activate_row<S: Simd>(
    simd: S,
    function: Activation,
    leak: f32,
    cells: &mut [S::f32s],
    bias: &[S::f32s],
    mut slopes: Option<&mut [S::f32s]>,
) {
    for (column, (cell, &bias)) in cells.iter_mut().zip(bias).enumerate() {
        let (value, slope) = function.on_lanes(Lanes(simd, *cell) + Lanes(simd, bias), leak);
        *cell = value.1;
        if let Some(slopes) = &mut slopes {
            slopes[column] = slope.1;
        }
    }
}

/// A network laid out for our own kernels: the stages of the encoder and then of the decoder.
pub struct Chain {
    /// Each is `[narrow, wide]`: `[outputs, inputs]` if its layer narrows, and the transpose if it
    /// widens. So two tied layers use one matrix as it is.
    pub matrices: Vec<WeightMatrix>,
    pub stages: Vec<Stage>,
    /// The number of stages in the encoder.
    pub depth: usize,
}

impl Chain {
    /// Whether it can run `plan`.
    pub fn takes(plan: &Plan) -> bool {
        let layers = plan.layers();
        let shapes = plan.shapes();
        let input_fits = match plan.layout {
            Layout::Flat => true,
            Layout::Image { .. } => matches!(layers.first(), Some(Layer::Conv { .. })),
            Layout::Sequence { .. } | Layout::Symbol => false,
        };
        let is_supported = |place: usize| {
            let input_shape = &shapes[place];
            // A stage has one activation, and the codes must be the output of a stage.
            let follows_link =
                place > 0 && place != plan.encoder.len() && layers[place - 1].link().is_some();
            match layers[place] {
                Layer::Linear(_) => input_shape.len() == 1,
                Layer::Conv { filter, .. } | Layer::Deconv { filter, .. } => {
                    filter.is_plain()
                        && (0..2).all(|axis| filter.padding[axis] < filter.kernel[axis])
                        && product(&input_shape[1..]) <= MAX_PIXELS
                }
                Layer::Activation { .. } => follows_link,
                // The codes' own function is applied on autograd, which takes only an `Activation`.
                Layer::Function(Function::LeakyRelu { .. }) => {
                    follows_link && place + 1 != plan.encoder.len()
                }
                Layer::Gaussian | Layer::Flatten | Layer::Unflatten { .. } => true,
                _ => false,
            }
        };
        // The codes must be flat, and the output of the encoder's last stage.
        let last_link = plan.encoder.iter().rfind(|layer| layer.link().is_some());
        let codes_fit = shapes[plan.encoder.len()].len() == 1
            && match last_link {
                Some(Layer::Linear(_)) => plan.encoder.last().is_some_and(|it| !it.is_reshape()),
                Some(_) => plan.encoder.last() == Some(&Layer::Flatten),
                None => plan.encoder.is_empty(),
            };
        let output_fits = plan.decoder.iter().any(|layer| layer.link().is_some())
            && !layers.last().is_some_and(|layer| layer.is_reshape());
        input_fits && codes_fit && output_fits && (0..layers.len()).all(is_supported)
    }

    /// A Gaussian layer is left to the caller. For each stage, `widens` may set [`Stage::widens`];
    /// by default a matrix is stored with its narrow side as the rows.
    pub fn new(plan: &Plan, weights: &Weights, widens: impl Fn(usize) -> Option<bool>) -> Self {
        assert!(Self::takes(plan));
        let stages_in = |layers: &[Layer]| layers.iter().filter_map(|layer| layer.link()).count();
        let mut chain =
            Self { matrices: Vec::new(), stages: Vec::new(), depth: stages_in(&plan.encoder) };
        let mut arrays = weights.iter();
        let shapes = plan.shapes();
        let mut next_array = || arrays.next().expect("the weights fit the plan");
        for (place, layer) in plan.layers().into_iter().enumerate() {
            match (layer, chain.stages.last_mut()) {
                (Layer::Activation { function }, Some(stage)) => stage.activation = function,
                (Layer::Function(Function::LeakyRelu { negative_slope }), Some(stage)) => {
                    stage.activation = Activation::LeakyRelu;
                    stage.leak = negative_slope as f32;
                }
                _ => {}
            }
            let Some(link) = layer.link() else { continue };
            let convolution = Convolution::at(plan, place);
            let [inputs, outputs] =
                convolution.as_ref().map_or([link.inputs, link.outputs], Convolution::patches);
            let tied_to = link.tied.map(|place| &chain.stages[stages_in(&plan.encoder[..place])]);
            let mut stage = Stage {
                link,
                widths: [place, place + 1].map(|side| product(&shapes[side])),
                convolution,
                matrix: tied_to.map_or(chain.matrices.len(), |tied_to| tied_to.matrix),
                bias: Matrix::zeros(1, link.outputs),
                widens: tied_to.map_or_else(
                    || widens(chain.stages.len()).unwrap_or(outputs > inputs),
                    |tied_to| !tied_to.widens,
                ),
                activation: Activation::Linear,
                leak: Activation::LEAK,
            };
            if tied_to.is_none() {
                let array = next_array().view();
                let convolves = stage.convolution.is_some();
                let shape = (array.shape()[0], product(&array.shape()[1..]));
                // PyTorch's filters are `[out, in, height, width]`, and a patch has its channels
                // last.
                let array = if convolves { array.permuted_axes(&[0, 2, 3, 1][..]) } else { array };
                let flat = array.to_shape(shape).expect("the sizes agree");
                let stored =
                    Matrix::from_view(if stage.is_transposed() { flat.t() } else { flat.view() });
                chain.matrices.push(WeightMatrix::new(stored, convolves));
            }
            if !link.no_bias {
                stage
                    .bias
                    .row_mut(0)
                    .iter_mut()
                    .zip(next_array())
                    .for_each(|(to, &from)| *to = from);
            }
            stage.refresh();
            chain.stages.push(stage);
        }
        chain
    }

    /// A stage's weight as a matrix in PyTorch's orientation: `[outputs, inputs]` for a linear
    /// layer.
    pub fn weight(&self, stage: &Stage) -> ArrayView2<'_, f32> {
        let stored = self.matrices[stage.matrix].stored.view();
        if stage.is_transposed() { stored.reversed_axes() } else { stored }
    }

    /// A copy of all parameters, in PyTorch's order and layout.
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

    /// The width of the input of `stages`, and then that of each one's output.
    pub fn widths(&self, stages: Range<usize>) -> Vec<usize> {
        let outputs = self.stages[stages.clone()].iter().map(|stage| stage.widths[1]);
        std::iter::once(self.stages[stages.start].widths[0]).chain(outputs).collect()
    }

    /// Applies a stage without its bias and activation. `ahead` is memory to prefetch meanwhile.
    #[inline(always)]
    pub fn multiply<S: Simd>(
        &self,
        simd: S,
        stage: &Stage,
        from: &Matrix,
        to: &mut Matrix,
        scratch: &mut StageScratch,
        ahead: &[u8],
    ) {
        let weight = &self.matrices[stage.matrix];
        match &stage.convolution {
            Some(convolution) => convolution.forward(simd, weight, stage.widens, from, to),
            None => weight.multiply(simd, stage.widens, from, to, &mut scratch.pairs[0], ahead),
        }
    }

    /// Fills `values[1..]` from `values[0]`, the input of `stages`.
    #[inline(always)]
    pub fn forward<S: Simd>(&self, simd: S, stages: Range<usize>, values: &mut [Matrix]) {
        for (position, stage) in self.stages[stages].iter().enumerate() {
            let (before, after) = values.split_at_mut(position + 1);
            let output = &mut after[0];
            self.multiply(
                simd,
                stage,
                &before[position],
                output,
                &mut StageScratch::default(),
                &[],
            );
            stage.activate(simd, output, None);
        }
    }

    /// [`Self::forward`] with the best instructions that the processor has.
    pub fn infer(&self, stages: Range<usize>, values: &mut [Matrix]) {
        struct Infer<'a> {
            chain: &'a Chain,
            stages: Range<usize>,
            values: &'a mut [Matrix],
        }
        impl pulp::WithSimd for Infer<'_> {
            type Output = ();
            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                self.chain.forward(simd, self.stages, self.values);
            }
        }
        kernels::arch().dispatch(Infer { chain: self, stages, values });
    }
}
