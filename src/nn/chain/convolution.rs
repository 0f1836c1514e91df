//! A convolution or its transpose as a matrix product (im2col): unfold the input into patches,
//! multiply, and fold the product into the output.
//!
//! In a convolution, a patch of the input is what the filter covers, and a patch of the output is
//! one pixel. In a transposed convolution it is the other way round.

use super::weight::{FilterGradients, WeightMatrix};
use crate::kernels::{self, Image, Matrix, Window};
use crate::nn::{Filter, Layer, Layout, Plan};
use pulp::Simd;
use std::cell::Cell;
use std::ops::Range;

/// The values in the patches of one chunk of images, which then stay in the second-level cache from
/// the unfolding to the product.
const CHUNK_VALUES: usize = 1 << 15;

/// Working memory for one chunk of images.
#[derive(Default)]
struct Workspace {
    /// The input and the output's gradient, unfolded.
    patches: [Matrix; 2],
    /// The same in bf16.
    pairs: [Matrix; 2],
    product: Matrix,
}

thread_local! {
    /// All of a thread's convolutions share one, which then stays in its cache.
    static WORKSPACE: Cell<Workspace> = Cell::default();
}

/// The geometry and the bias of one convolution, as our kernels take them.
pub struct Convolution {
    pub kernel: [usize; 2],
    pub transposed: bool,
    /// How the input and the output are cut into patches.
    windows: [Window; 2],
    output: Image,
    /// `[1, output values]`: the bias of each value's channel.
    pub broadcast_bias: Matrix,
}

impl Convolution {
    /// The convolution that is layer number `place` of `plan`, or `None` for another kind of layer.
    pub fn at(plan: &Plan, place: usize) -> Option<Self> {
        let layers = plan.layers();
        let shapes = plan.shapes();
        let filter = |layer: Layer| match layer {
            Layer::Conv { filter, .. } => Some((filter, false)),
            Layer::Deconv { filter, .. } => Some((filter, true)),
            _ => None,
        };
        let (Filter { kernel, stride, padding, .. }, transposed) = filter(layers[place])?;
        // Between two convolutions the channels lie last, which suits the patches. Beside a
        // flattening layer the order must be PyTorch's, and at either end that of the data.
        let image = |shape: &[usize], neighbor: Option<&Layer>| Image {
            shape: [shape[0], shape[1], shape[2]],
            channels_last: match neighbor {
                Some(&layer) => filter(layer).is_some(),
                None => matches!(plan.layout, Layout::Image { channels_last: true, .. }),
            },
        };
        let is_not_activation =
            |layer: &&Layer| !matches!(layer, Layer::Activation { .. } | Layer::Function(_));
        let input = image(&shapes[place], layers[..place].iter().rfind(is_not_activation));
        let output = image(&shapes[place + 1], layers[place + 1..].iter().find(is_not_activation));
        let (covered, pixels) = if transposed { (output, input) } else { (input, output) };
        let places = [pixels.shape[1], pixels.shape[2]];
        let filter_window = Window::new(covered, [places, kernel, stride, padding]);
        let pixel_window = Window::of_pixels(pixels);
        let windows =
            if transposed { [pixel_window, filter_window] } else { [filter_window, pixel_window] };
        let broadcast_bias = Matrix::zeros(1, output.shape.iter().product());
        Some(Self { kernel, transposed, windows, output, broadcast_bias })
    }

    /// The sizes of a patch of the input and of the output.
    pub fn patches(&self) -> [usize; 2] {
        self.windows.each_ref().map(|window| window.patch)
    }

    /// Takes a bias of one value a channel.
    pub(super) fn set_bias(&mut self, bias: &[f32]) {
        let row = self.broadcast_bias.row_mut(0);
        if self.output.channels_last {
            row.chunks_mut(bias.len()).for_each(|pixel| pixel.copy_from_slice(bias));
        } else {
            let pixels = row.len() / bias.len();
            row.chunks_mut(pixels).zip(bias).for_each(|(plane, &bias)| plane.fill(bias));
        }
    }

    /// Splits `rows` images into chunks of equal size, and zeroes `patches` for one chunk: those of
    /// the input and, if there are two, those of the output.
    #[inline(always)]
    fn chunks(
        &self,
        rows: usize,
        patches: &mut [Matrix],
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let values_per_image = self.windows[0].places * self.patches().iter().sum::<usize>();
        let chunk_count = rows.div_ceil(CHUNK_VALUES.div_ceil(values_per_image));
        let size = rows.div_ceil(chunk_count);
        for (patches, window) in patches.iter_mut().zip(&self.windows) {
            patches.reset(size * window.places, window.patch);
        }
        (0..rows).step_by(size).map(move |first| first..rows.min(first + size))
    }

    #[inline(always)]
    pub fn forward<S: Simd>(
        &self,
        simd: S,
        weight: &WeightMatrix,
        widens: bool,
        inputs: &Matrix,
        outputs: &mut Matrix,
    ) {
        let mut workspace = WORKSPACE.take();
        let Workspace { pairs, patches, product } = &mut workspace;
        outputs.set_rows(inputs.rows());
        for rows in self.chunks(inputs.rows(), &mut patches[..1]) {
            self.windows[0].unfold(inputs, rows.clone(), &mut patches[0]);
            product.reshape(0, self.windows[1].patch);
            weight.multiply(simd, widens, &patches[0], product, &mut pairs[0], &[]);
            self.windows[1].fold(product, outputs, rows.start);
        }
        WORKSPACE.set(workspace);
    }

    /// From `deltas`, the gradient at the output, finds those of the parameters and, if it is
    /// wanted, that at the input.
    #[inline(always)]
    pub fn backward<S: Simd>(
        &self,
        simd: S,
        weight: &WeightMatrix,
        widens: bool,
        [inputs, deltas]: [&Matrix; 2],
        mut input_gradient: Option<&mut Matrix>,
        FilterGradients { filters: filter_gradient, bias: bias_gradient }: &mut FilterGradients,
    ) {
        let mut workspace = WORKSPACE.take();
        let Workspace { pairs, patches, product } = &mut workspace;
        filter_gradient.reset(weight.stored.rows(), weight.stored.width());
        if let Some(input_gradient) = &mut input_gradient {
            input_gradient.set_rows(inputs.rows());
        }
        for rows in self.chunks(inputs.rows(), patches) {
            for (side, images) in [inputs, deltas].into_iter().enumerate() {
                self.windows[side].unfold(images, rows.clone(), &mut patches[side]);
            }
            let narrow = usize::from(!widens);
            let wide = usize::from(widens);
            let all = 0..filter_gradient.rows();
            if let Some(bf16) = weight.bf16() {
                patches.iter().zip(&mut *pairs).for_each(|(from, to)| bf16.pair_rows(from, to));
                bf16.outer(simd, &[(&pairs[narrow], &pairs[wide])], all, filter_gradient);
            } else {
                kernels::outer(simd, &[(&patches[narrow], &patches[wide])], all, filter_gradient);
            }
            if let Some(input_gradient) = &mut input_gradient {
                product.reshape(0, self.windows[0].patch);
                weight.multiply(simd, !widens, &patches[1], product, &mut pairs[0], &[]);
                self.windows[0].fold(product, input_gradient, rows.start);
            }
        }

        // The bias's gradient: the deltas summed over the images, and then over the pixels.
        let channels = self.output.shape[0];
        product.reset(1, deltas.width());
        bias_gradient.reset(1, channels);
        for row in 0..deltas.rows() {
            add(product.row_mut(0), deltas.row(row));
        }
        if self.output.channels_last {
            product.row(0).chunks(channels).for_each(|pixel| add(bias_gradient.row_mut(0), pixel));
        } else {
            let planes = product.row(0).chunks(deltas.width() / channels);
            for (sum, plane) in bias_gradient.row_mut(0).iter_mut().zip(planes) {
                *sum = plane.iter().sum();
            }
        }
        WORKSPACE.set(workspace);
    }
}

#[inline(always)]
fn add(sums: &mut [f32], values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += value;
    }
}
