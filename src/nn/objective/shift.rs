//! Moves some training images by one pixel. Interpolated moves would blur them, and cost more than they teach.

use crate::data::{Rows, Statistics};
use crate::kernels::Matrix;
use crate::kernels::cuda::MoveTable;
use crate::nn::{Layout, Preprocess};
use crate::util::noise::Noise;

/// In the network's units, where a feature's shift and scale are its own.
struct Move {
    /// Each feature becomes `row[source] * gain + offset`.
    sources: Vec<u32>,
    gains: Vec<f32>,
    offsets: Vec<f32>,
}

/// Augments training images by moving some of them one pixel.
pub struct Shifter {
    share: f64,
    /// Both ways along each side that is longer than a pixel.
    moves: Vec<Move>,
}

impl Shifter {
    /// `None` unless `layout` is an image's. The edge that a move uncovers is repeated.
    pub fn new(share: f64, layout: Layout, preprocess: &Preprocess) -> Option<Self> {
        let Layout::Image { shape: [channels, height, width], channels_last } = layout else {
            return None;
        };
        let (features, pixel) =
            (channels * height * width, if channels_last { channels } else { 1 });
        let affine =
            |at: usize| preprocess.scaling().map_or((0.0, 1.0), |it| (it.shift[at], it.scale[at]));
        let along = |side: usize, step: usize, way: isize| {
            let mut made = Move { sources: Vec::new(), gains: Vec::new(), offsets: Vec::new() };
            for at in 0..features {
                let place = at / step % side;
                let source =
                    at - place * step + place.saturating_add_signed(way).min(side - 1) * step;
                let ((from_shift, from_scale), (shift, scale)) = (affine(source), affine(at));
                made.sources.push(source as u32);
                made.gains.push((from_scale / scale) as f32);
                made.offsets.push(((from_shift - shift) / scale) as f32);
            }
            made
        };
        let sides = [(height, width * pixel), (width, pixel)].into_iter().filter(|it| it.0 > 1);
        let moves: Vec<_> =
            sides.flat_map(|(side, step)| [-1, 1].map(|way| along(side, step, way))).collect();
        (!moves.is_empty()).then_some(Self { share, moves })
    }

    /// The same moves, for the kernel that makes batches on the GPU.
    pub fn on_gpu(&self) -> MoveTable {
        let moves = self.moves.iter();
        let sources: Vec<_> = moves.clone().flat_map(|it| &it.sources).copied().collect();
        let gains: Vec<_> = moves.clone().flat_map(|it| &it.gains).copied().collect();
        let offsets: Vec<_> = moves.flat_map(|it| &it.offsets).copied().collect();
        MoveTable::new(self.moves[0].sources.len(), &sources, &gains, &offsets, self.share)
    }

    /// `images` holds `rows`, each of which takes its child of `noise`.
    pub fn apply(&self, noise: Noise, rows: &[usize], images: &mut Matrix) {
        let mut before = Vec::new();
        for (at, &row) in rows.iter().enumerate() {
            let choice = noise.child(row as u64).unit() / self.share * self.moves.len() as f64;
            let Some(Move { sources, gains, offsets }) = self.moves.get(choice as usize) else {
                continue;
            };
            images.row(at).clone_into(&mut before);
            for (((cell, &source), gain), offset) in
                images.row_mut(at).iter_mut().zip(sources).zip(gains).zip(offsets)
            {
                *cell = before[source as usize] * gain + offset;
            }
        }
    }
}

/// Whether a move of one pixel is small: both sides are long, and along each a pixel's correlation
/// with the next is over a half. Rows of time steps by sensors have the shape of images, and not this.
pub fn suits_shifts(layout: Layout, rows: &Rows, train: &[usize]) -> bool {
    let Layout::Image { shape: [channels, height @ (16..), width @ (16..)], channels_last } =
        layout
    else {
        return false;
    };
    let sample = Vec::from_iter(train.iter().copied().step_by(train.len().div_ceil(64)));
    let mean = Statistics::of(rows, &sample).mean;
    let pixel = if channels_last { channels } else { 1 };
    [(height, width * pixel), (width, pixel)].into_iter().all(|(side, step)| {
        let (mut products, mut squares) = (0.0, 0.0);
        for &row in &sample {
            for at in (0..mean.len()).filter(|at| at / step % side + 1 < side) {
                let [own, next] = [at, at + step].map(|at| rows.cell(row, at) - mean[at]);
                if !(own + next).is_nan() {
                    (products, squares) =
                        (products + own * next, squares + own * own + next * next);
                }
            }
        }
        4.0 * products > squares
    })
}
