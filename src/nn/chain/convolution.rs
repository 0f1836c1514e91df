//! A convolution or its transpose: unfold the input, multiply, and fold the product into the output.
//!
//! One side's patches are what the filter covers, and the other's are single pixels.

use super::Weight;
use crate::kernels::{self, Image, Matrix, Window};
use crate::nn::{Filter, Layer, Layout, Plan};
use pulp::Simd;
use std::cell::Cell;
use std::ops::Range;

/// Values of patches that stay in the second-level cache between the steps.
const CHUNK_VALUES: usize = 1 << 15;

/// For one group of images.
#[derive(Default)]
struct Workspace {
    /// The input and the output's gradient, unfolded.
    patches: [Matrix; 2],
    pairs: [Matrix; 2],
    product: Matrix,
}

thread_local! {
    /// All of a thread's convolutions share one, which then stays in its cache.
    static WORKSPACE: Cell<Workspace> = Cell::default();
}

pub struct Convolution {
    pub kernel: [usize; 2],
    pub transposed: bool,
    /// On the input and on the output.
    windows: [Window; 2],
    output: Image,
    /// One row, with the bias of each value's channel.
    pub spread_bias: Matrix,
}

impl Convolution {
    /// Of the layer at `place`, if it is one.
    pub fn at(plan: &Plan, place: usize) -> Option<Self> {
        let (layers, shapes) = (plan.layers(), plan.shapes());
        let filter = |layer: Layer| match layer {
            Layer::Conv { filter, .. } => Some((filter, false)),
            Layer::Deconv { filter, .. } => Some((filter, true)),
            _ => None,
        };
        let (Filter { kernel, stride, padding }, transposed) = filter(layers[place])?;
        // Between two convolutions we choose the order. Flattening has PyTorch's, and the data its own.
        let image = |shape: &[usize], neighbor: Option<&Layer>| Image {
            shape: [shape[0], shape[1], shape[2]],
            channels_last: match neighbor {
                Some(&layer) => filter(layer).is_some(),
                None => matches!(plan.layout, Layout::Image { channels_last: true, .. }),
            },
        };
        let reorders = |layer: &&Layer| !matches!(layer, Layer::Activation { .. });
        let input = image(&shapes[place], layers[..place].iter().rfind(reorders));
        let output = image(&shapes[place + 1], layers[place + 1..].iter().find(reorders));
        let (covered, pixels) = if transposed { (output, input) } else { (input, output) };
        let places = [pixels.shape[1], pixels.shape[2]];
        let mut windows =
            [Window::new(covered, [places, kernel, stride, padding]), Window::of_pixels(pixels)];
        windows.rotate_left(transposed.into());
        let spread_bias = Matrix::zeros(1, output.shape.iter().product());
        Some(Self { kernel, transposed, windows, output, spread_bias })
    }

    /// The sizes of a patch of the input and of the output.
    pub fn patches(&self) -> [usize; 2] {
        self.windows.each_ref().map(|window| window.patch)
    }

    pub(super) fn spread(&mut self, bias: &[f32]) {
        let row = self.spread_bias.row_mut(0);
        if self.output.channels_last {
            row.chunks_mut(bias.len()).for_each(|pixel| pixel.copy_from_slice(bias));
        } else {
            let pixels = row.len() / bias.len();
            row.chunks_mut(pixels).zip(bias).for_each(|(plane, &bias)| plane.fill(bias));
        }
    }

    /// Splits `rows` images into groups, and clears the `patches` of the first sides for those.
    #[inline(always)]
    fn chunks(
        &self,
        rows: usize,
        patches: &mut [Matrix],
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let values = self.windows[0].places * self.patches().iter().sum::<usize>();
        let size = rows.div_ceil(rows.div_ceil(CHUNK_VALUES.div_ceil(values)));
        for (patches, window) in patches.iter_mut().zip(&self.windows) {
            patches.reset(size * window.places, window.patch);
        }
        (0..rows).step_by(size).map(move |first| first..rows.min(first + size))
    }

    #[inline(always)]
    pub fn forward<S: Simd>(
        &self,
        simd: S,
        weight: &Weight,
        widens: bool,
        (inputs, outputs): (&Matrix, &mut Matrix),
    ) {
        let mut space = WORKSPACE.take();
        let Workspace { pairs, patches, product } = &mut space;
        outputs.set_rows(inputs.rows());
        for rows in self.chunks(inputs.rows(), &mut patches[..1]) {
            self.windows[0].unfold(inputs, rows.clone(), &mut patches[0]);
            product.reshape(0, self.windows[1].patch);
            weight.multiply(simd, widens, (&patches[0], product), &mut pairs[0], &[]);
            self.windows[1].fold(product, outputs, rows.start);
        }
        WORKSPACE.set(space);
    }

    /// From the gradient at the output, `deltas`, to those of the parameters and that at the input.
    #[inline(always)]
    pub fn backward<S: Simd>(
        &self,
        simd: S,
        weight: &Weight,
        widens: bool,
        [inputs, deltas]: [&Matrix; 2],
        mut lower: Option<&mut Matrix>,
        [of_weight, of_bias]: &mut [Matrix; 2],
    ) {
        let mut space = WORKSPACE.take();
        let Workspace { pairs, patches, product } = &mut space;
        of_weight.reset(weight.stored.rows(), weight.stored.width());
        lower.iter_mut().for_each(|lower| lower.set_rows(inputs.rows()));
        for rows in self.chunks(inputs.rows(), patches) {
            for (side, images) in [inputs, deltas].into_iter().enumerate() {
                self.windows[side].unfold(images, rows.clone(), &mut patches[side]);
            }
            let (narrow, wide, all) =
                (usize::from(!widens), usize::from(widens), 0..of_weight.rows());
            if let Some(bf16) = weight.bf16() {
                patches.iter().zip(&mut *pairs).for_each(|(from, to)| bf16.pair_rows(from, to));
                bf16.outer(simd, &[(&pairs[narrow], &pairs[wide])], all, of_weight);
            } else {
                kernels::outer(simd, &[(&patches[narrow], &patches[wide])], all, of_weight);
            }
            if let Some(lower) = &mut lower {
                product.reshape(0, self.windows[0].patch);
                weight.multiply(simd, !widens, (&patches[1], product), &mut pairs[0], &[]);
                self.windows[0].fold(product, lower, rows.start);
            }
        }
        let channels = self.output.shape[0];
        product.reset(1, deltas.width());
        of_bias.reset(1, channels);
        for row in 0..deltas.rows() {
            add(product.row_mut(0), deltas.row(row));
        }
        if self.output.channels_last {
            product.row(0).chunks(channels).for_each(|pixel| add(of_bias.row_mut(0), pixel));
        } else {
            let planes = product.row(0).chunks(deltas.width() / channels);
            of_bias.row_mut(0).iter_mut().zip(planes).for_each(|(sum, it)| *sum = it.iter().sum());
        }
        WORKSPACE.set(space);
    }
}

#[inline(always)]
fn add(sums: &mut [f32], values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += value;
    }
}
