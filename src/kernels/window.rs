//! From images to the patches that a filter sees (im2col), and back (col2im). A convolution is then
//! a matrix product.

use super::Matrix;
use bytemuck::{cast_slice, cast_slice_mut};

/// An image in a row of a matrix.
#[derive(Clone, Copy)]
pub struct Image {
    /// `[channels, height, width]`.
    pub shape: [usize; 3],
    pub channels_last: bool,
}

/// Values move in blocks of these sizes, each of which is one instruction.
const SIZES: [usize; 3] = [16, 4, 1];

/// Where a block of values starts in one image's patches, and in the image.
#[derive(Clone, Copy)]
struct Block {
    in_patches: u32,
    in_image: u32,
}

/// Values that are consecutive both in the patches and in the image.
struct Run {
    in_patches: usize,
    in_image: usize,
    length: usize,
}

/// The places of a filter on an image. Each gives a patch,
/// `[kernel height, kernel width, channels]`.
pub struct Window {
    /// What to copy, for each of [`SIZES`]. The padding around the image is never copied.
    blocks: [Vec<Block>; 3],
    /// The number of patches in an image.
    pub places: usize,
    /// The number of values in a patch.
    pub patch: usize,
}

impl Window {
    /// Each pair is for the height and the width.
    pub fn new(image: Image, [places, kernel, stride, padding]: [[usize; 2]; 4]) -> Self {
        let [channels, height, width] = image.shape;
        let (pixel_stride, channel_stride) =
            if image.channels_last || channels == 1 { (channels, 1) } else { (1, height * width) };
        let patch = kernel[0] * kernel[1] * channels;
        let patch_stride = Matrix::zeros(0, patch).cells_per_row();
        // The index and the coordinates of each cell of a grid.
        let grid = |[rows, columns]: [usize; 2]| {
            (0..rows * columns).map(move |index| (index, [index / columns, index % columns]))
        };

        let mut runs: Vec<Run> = Vec::new();
        for (place, corner) in grid(places) {
            for (tap, offset) in grid(kernel) {
                // A coordinate in the padding before the image wraps around, and so is too large.
                let [y, x] = [0, 1].map(|axis| {
                    (corner[axis] * stride[axis] + offset[axis]).wrapping_sub(padding[axis])
                });
                if y >= height || x >= width {
                    continue;
                }
                let length = if channel_stride == 1 { channels } else { 1 };
                for channel in (0..channels).step_by(length) {
                    let in_patches = place * patch_stride + tap * channels + channel;
                    let in_image = (y * width + x) * pixel_stride + channel * channel_stride;
                    if let Some(last) = runs.last_mut()
                        && last.in_patches + last.length == in_patches
                        && last.in_image + last.length == in_image
                    {
                        last.length += length;
                    } else {
                        runs.push(Run { in_patches, in_image, length });
                    }
                }
            }
        }

        let mut blocks: [Vec<Block>; 3] = Default::default();
        for run in runs {
            let mut done = 0;
            for (blocks, size) in blocks.iter_mut().zip(SIZES) {
                while done + size <= run.length {
                    blocks.push(Block {
                        in_patches: (run.in_patches + done) as u32,
                        in_image: (run.in_image + done) as u32,
                    });
                    done += size;
                }
            }
        }
        Self { blocks, places: places[0] * places[1], patch }
    }

    /// The window whose patches are single pixels.
    pub fn of_pixels(image: Image) -> Self {
        Self::new(image, [[image.shape[1], image.shape[2]], [1, 1], [1, 1], [0, 0]])
    }

    /// Fills `patches` with those of the images in `rows`. Cells that stand for padding are not
    /// written, so `patches` must have been zero, or last filled by this window.
    pub fn unfold(&self, images: &Matrix, rows: std::ops::Range<usize>, patches: &mut Matrix) {
        patches.set_rows(rows.len() * self.places);
        let size = self.places * patches.stride();
        for (row, patches) in rows.zip(patches.lines_mut().chunks_mut(size)) {
            let image = images.row(row);
            let patches = cast_slice_mut::<_, f32>(patches);
            self.move_blocks::<false>(image, patches);
        }
    }

    /// The transpose of [`Self::unfold`]: each value of the images from row `first` on becomes the
    /// sum of its copies in `patches`.
    pub fn fold(&self, patches: &Matrix, images: &mut Matrix, first: usize) {
        for (position, patches) in
            patches.lines().chunks(self.places * patches.stride()).enumerate()
        {
            let image = images.row_mut(first + position);
            let patches = cast_slice::<_, f32>(patches);
            image.fill(0.0);
            self.move_blocks::<true>(patches, image);
        }
    }

    fn move_blocks<const FOLDS: bool>(&self, from: &[f32], to: &mut [f32]) {
        super::vectorised(
            #[inline(always)]
            || {
                move_blocks::<FOLDS, { SIZES[0] }>(&self.blocks[0], from, to);
                move_blocks::<FOLDS, { SIZES[1] }>(&self.blocks[1], from, to);
                move_blocks::<FOLDS, { SIZES[2] }>(&self.blocks[2], from, to);
            },
        )
    }
}

/// Copies from an image to its patches or, if it `FOLDS`, adds from the patches to the image.
#[inline(always)]
fn move_blocks<const FOLDS: bool, const N: usize>(blocks: &[Block], from: &[f32], to: &mut [f32]) {
    for &Block { in_patches, in_image } in blocks {
        let source = if FOLDS { in_patches } else { in_image } as usize;
        let target = if FOLDS { in_image } else { in_patches } as usize;
        let from = &from[source..source + N];
        let to = &mut to[target..target + N];
        let mut values = [0.0; N];
        for lane in 0..N {
            values[lane] = if FOLDS { to[lane] + from[lane] } else { from[lane] };
        }
        to.copy_from_slice(&values);
    }
}
