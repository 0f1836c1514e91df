//! The shape of a row after each layer, and the work that the layer takes.

use super::layer::product;
use super::{Filter, Interpolation, Layer, LayerSizes, Norm, NormKind, PadMode, Pool, PoolKind};
use crate::util::text;
use anyhow::{Context, Result, bail, ensure};

/// The most values that one row may have after any layer.
const MAX_VALUES: usize = 1 << 24;
/// The most residual blocks within one another.
const MAX_NESTING: usize = 16;
const MAX_RECURRENT_LAYERS: usize = 100;

/// Follows the shape of a row through layers, and through the residual blocks among them.
pub(super) struct ShapeTracker {
    shape: Vec<usize>,
    open_blocks: Vec<OpenBlock>,
}

/// What a residual block has set aside.
enum OpenBlock {
    InBody { input: Vec<usize> },
    InShortcut { body_output: Vec<usize> },
}

impl ShapeTracker {
    pub fn new(shape: Vec<usize>) -> Self {
        Self { shape, open_blocks: Vec::new() }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn is_outside_blocks(&self) -> bool {
        self.open_blocks.is_empty()
    }

    /// Fails if `layer` cannot come next.
    pub fn apply(&mut self, layer: Layer) -> Result<()> {
        match layer {
            Layer::Residual => {
                ensure!(
                    self.open_blocks.len() < MAX_NESTING,
                    "residual blocks lie more than {MAX_NESTING} deep, which is the limit"
                );
                self.open_blocks.push(OpenBlock::InBody { input: self.shape.clone() });
            }
            Layer::Shortcut | Layer::Add => match (layer, self.open_blocks.pop()) {
                (Layer::Shortcut, Some(OpenBlock::InBody { input })) => {
                    let body_output = std::mem::replace(&mut self.shape, input);
                    self.open_blocks.push(OpenBlock::InShortcut { body_output });
                }
                (Layer::Add, Some(OpenBlock::InShortcut { body_output })) => ensure!(
                    body_output == self.shape,
                    "a residual block's body gives {} values, and its shortcut {}",
                    text::shape(&body_output),
                    text::shape(&self.shape)
                ),
                _ => bail!("the marks of a residual block are out of order"),
            },
            _ => self.shape = layer.shape_after(&self.shape)?,
        }
        ensure!(
            product(&self.shape) <= MAX_VALUES,
            "the layer \"{layer}\" gives more than the limit of {MAX_VALUES} values a row"
        );
        Ok(())
    }
}

impl Layer {
    /// The shape of its output for one row of `shape`. Fails if it cannot take such a row.
    pub(super) fn shape_after(self, shape: &[usize]) -> Result<Vec<usize>> {
        self.try_shape(shape).filter(|after| !after.contains(&0)).with_context(|| {
            format!("the layer \"{self}\" cannot follow {} values", text::shape(shape))
        })
    }

    fn try_shape(self, shape: &[usize]) -> Option<Vec<usize>> {
        let unchanged_if = |condition: bool| condition.then(|| shape.to_vec());
        let reshaped = |to: &[usize]| (product(to) == product(shape)).then(|| to.to_vec());
        if let Self::Embedding { outputs, .. } = self {
            return shape.is_empty().then(|| vec![outputs]);
        }
        let (&last, outer) = shape.split_last()?;
        let channels = shape[0];
        match self {
            Self::Linear(link) => (last == link.inputs).then(|| [outer, &[link.outputs]].concat()),
            Self::Conv { link, filter } => {
                convolved(shape, link, filter, |axis, size| filter.side_after(axis, size, false))
            }
            Self::Deconv { link, filter, output_padding } => {
                convolved(shape, link, filter, |axis, size| {
                    filter.transposed_side(axis, size, output_padding[axis])
                })
            }
            Self::Pool(Pool { kind, filter, ceil_mode, .. }) => {
                let is_allowed = (0..2).all(|axis| filter.padding[axis] <= filter.kernel[axis] / 2)
                    && (kind == PoolKind::Max || filter.dilation == [1, 1])
                    && filter.separate_padding().is_none();
                let link = is_allowed.then_some(LayerSizes::new(channels, channels))?;
                convolved(shape, link, filter, |axis, size| {
                    filter.side_after(axis, size, ceil_mode)
                })
            }
            Self::Upsample { mode: Interpolation::Bicubic, .. } if shape.len() == 2 => None,
            Self::AdaptivePool { size, .. } | Self::Upsample { size, .. } => {
                resized(shape, channels, |axis, _| Some(size[axis]))
            }
            Self::PixelShuffle { factor } => {
                let area = factor.checked_mul(factor).filter(|&area| area > 0)?;
                let fits = shape.len() == 3 && channels.is_multiple_of(area);
                resized(shape, channels / area, |_, size| size.checked_mul(factor)).filter(|_| fits)
            }
            Self::Pad(padding) => {
                let mut padded = shape.to_vec();
                for (size, axis) in padded.iter_mut().rev().zip([1, 0]) {
                    *size = padding.side_after(axis, *size)?;
                }
                let is_horizontal = padding.amounts[0] == [0, 0];
                let is_allowed = match (padding.mode, shape.len()) {
                    (PadMode::Constant, 2..) | (_, 3) => true,
                    (PadMode::Constant, _) | (_, 2) => is_horizontal,
                    _ => false,
                };
                is_allowed.then_some(padded)
            }
            Self::Norm(norm) => unchanged_if(normalises(norm, shape)),
            Self::Prelu { slopes } => unchanged_if(slopes == 1 || slopes == channels),
            Self::FixedAffine { shape: own } => {
                let mut sizes = own.iter().rev().zip(shape.iter().rev());
                unchanged_if(own.len() <= shape.len() && sizes.all(|(a, b)| *a == 1 || a == b))
            }
            Self::Dropout { probability, whole_channels } => unchanged_if(
                (0.0..1.0).contains(&probability)
                    && (!whole_channels || matches!(shape.len(), 2 | 3)),
            ),
            Self::Function(function) => unchanged_if(function.suits(shape.len())),
            Self::Activation { .. } => unchanged_if(true),
            Self::Flatten => Some(vec![product(shape)]),
            Self::Unflatten { shape: to } => reshaped(&to).filter(|_| outer.is_empty()),
            Self::Reshape { shape: to } => reshaped(&to),
            Self::Permute { order } => {
                let has_all = (0..shape.len()).all(|axis| order.contains(&axis));
                (has_all && order.len() == shape.len())
                    .then(|| order.iter().map(|&axis| shape[axis]).collect())
            }
            Self::Lstm(sizes) | Self::Gru(sizes) => {
                let is_allowed = (1..=MAX_RECURRENT_LAYERS).contains(&sizes.layers)
                    && (0.0..1.0).contains(&sizes.dropout);
                let width = sizes.outputs.checked_mul(sizes.directions())?;
                (is_allowed && shape[1..] == [sizes.inputs]).then(|| vec![shape[0], width])
            }
            Self::Last => (shape.len() == 2).then(|| vec![last]),
            Self::FinalStates => (shape.len() == 2 && last.is_multiple_of(2)).then(|| vec![last]),
            Self::Repeat { steps } => outer.is_empty().then(|| vec![steps, last]),
            Self::Gaussian => {
                channels.is_multiple_of(2).then(|| [&[channels / 2], &shape[1..]].concat())
            }
            // Only a `ShapeTracker` knows what a block has set aside.
            Self::Residual | Self::Shortcut | Self::Add | Self::Embedding { .. } => None,
        }
    }

    /// The multiplications for one row, which has the shapes `before` and `after` this layer.
    pub(super) fn multiplications(self, before: &[usize], after: &[usize]) -> usize {
        match self {
            Self::Linear(link) => product(after) * (link.inputs + 1),
            Self::Conv { link, filter } => {
                product(after) * (link.inputs / filter.groups) * product(&filter.kernel)
            }
            Self::Deconv { link, filter, .. } => {
                product(before) * (link.outputs / filter.groups) * product(&filter.kernel)
            }
            Self::Lstm(_) | Self::Gru(_) => {
                let weights = self.parameters().into_iter().filter(|it| it.shape.len() == 2);
                before[0] * weights.map(|weight| product(&weight.shape)).sum::<usize>()
            }
            // The others take a few operations for each value, which is little beside a product.
            _ => 0,
        }
    }

    /// For each of its dropouts: the values that it masks in a row of `shape`, and its probability.
    pub(super) fn dropouts(self, shape: &[usize]) -> Vec<(usize, f64)> {
        match self {
            Self::Dropout { probability, whole_channels } if probability > 0.0 => {
                vec![(if whole_channels { shape[0] } else { product(shape) }, probability)]
            }
            Self::Lstm(sizes) | Self::Gru(sizes) if sizes.dropout > 0.0 => {
                let values = shape[0] * sizes.outputs * sizes.directions();
                vec![(values, sizes.dropout); sizes.layers - 1]
            }
            _ => Vec::new(),
        }
    }
}

/// An image or a signal with new `channels`. `side` gives its size along the axis 0 or 1 from the old one.
fn resized(
    shape: &[usize],
    channels: usize,
    side: impl Fn(usize, usize) -> Option<usize>,
) -> Option<Vec<usize>> {
    match *shape {
        [_, length] => (side(0, 1)? == 1).then_some(vec![channels, side(1, length)?]),
        [_, height, width] => Some(vec![channels, side(0, height)?, side(1, width)?]),
        _ => None,
    }
}

fn convolved(
    shape: &[usize],
    link: LayerSizes,
    filter: Filter,
    side: impl Fn(usize, usize) -> Option<usize>,
) -> Option<Vec<usize>> {
    let fits = shape[0] == link.inputs
        && filter.is_1d == (shape.len() == 2)
        && link.inputs.is_multiple_of(filter.groups)
        && link.outputs.is_multiple_of(filter.groups);
    resized(shape, link.outputs, side).filter(|_| fits)
}

fn normalises(norm: Norm, shape: &[usize]) -> bool {
    let is_of_channels = norm.shape[..] == shape[..1] && norm.has_weight == norm.has_bias;
    let fits = match norm.kind {
        NormKind::Batch { momentum } => {
            is_of_channels && shape.len() <= 3 && (0.0..=1.0).contains(&momentum)
        }
        NormKind::Group { groups } => is_of_channels && shape[0].is_multiple_of(groups),
        NormKind::Layer => shape.ends_with(&norm.shape) && (norm.has_weight || !norm.has_bias),
    };
    fits && norm.eps > 0.0
}
