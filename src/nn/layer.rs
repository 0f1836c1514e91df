//! The modules that a network is made of.

use super::Activation;
use crate::util::text::{self, keyword};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The sizes and the weight sharing of a linear layer or a convolution. Sizes count units, or
/// channels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerSizes {
    pub inputs: usize,
    pub outputs: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_bias: bool,
    /// The place in the encoder of the layer whose weight this one uses, transposed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tied: Option<usize>,
}

impl LayerSizes {
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { inputs, outputs, no_bias: false, tied: None }
    }
}

/// The geometry of a convolution. Each pair is for the height and the width.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
}

/// One module of an `nn.Sequential`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "layer", rename_all = "lowercase")]
pub enum Layer {
    /// `nn.Linear`, on the last axis.
    Linear(LayerSizes),
    Activation {
        function: Activation,
    },
    /// `nn.Conv2d`.
    Conv {
        #[serde(flatten)]
        link: LayerSizes,
        #[serde(flatten)]
        filter: Filter,
    },
    /// `nn.ConvTranspose2d`.
    Deconv {
        #[serde(flatten)]
        link: LayerSizes,
        #[serde(flatten)]
        filter: Filter,
        output_padding: [usize; 2],
    },
    Flatten,
    /// To `[channels, height, width]`.
    Unflatten {
        shape: [usize; 3],
    },
    /// From `[steps, inputs]` to `[steps, outputs]`.
    Lstm {
        inputs: usize,
        outputs: usize,
    },
    /// The last step of a sequence.
    Last,
    /// A sequence of copies of its input.
    Repeat {
        steps: usize,
    },
    /// Takes means and then as many log variances, and gives the means. Training samples instead.
    Gaussian,
    /// From an index to that row of its weight.
    Embedding {
        symbols: usize,
        outputs: usize,
    },
}

impl Layer {
    /// Linear layers through `widths`, with `between` after each but the last, which gets `last`.
    pub fn stack(widths: &[usize], between: Activation, last: Activation) -> Vec<Self> {
        let mut layers = Vec::new();
        for (index, pair) in widths.windows(2).enumerate() {
            layers.push(Self::Linear(LayerSizes::new(pair[0], pair[1])));
            layers.extend(Self::activation(if index + 2 == widths.len() { last } else { between }));
        }
        layers
    }

    /// A linear activation adds no module.
    pub fn activation(function: Activation) -> Option<Self> {
        (function != Activation::Linear).then_some(Self::Activation { function })
    }

    pub fn link_mut(&mut self) -> Option<&mut LayerSizes> {
        match self {
            Self::Linear(link) | Self::Conv { link, .. } | Self::Deconv { link, .. } => Some(link),
            Self::Activation { .. }
            | Self::Flatten
            | Self::Unflatten { .. }
            | Self::Lstm { .. }
            | Self::Last
            | Self::Repeat { .. }
            | Self::Gaussian
            | Self::Embedding { .. } => None,
        }
    }

    /// `None` for anything but a linear layer or a convolution.
    pub fn link(mut self) -> Option<LayerSizes> {
        self.link_mut().copied()
    }

    /// Whether it may be part of a multilayer perceptron.
    pub fn is_dense(self) -> bool {
        matches!(self, Self::Linear(_) | Self::Activation { .. } | Self::Gaussian)
    }

    /// The names and shapes of its own parameters, in PyTorch's order, and their fan-in.
    pub fn parameters(self) -> (Vec<(&'static str, Vec<usize>)>, usize) {
        let of_link = |link: LayerSizes, shape: Vec<usize>| {
            let fan_in = product(&shape[1..]);
            let weight = link.tied.is_none().then_some(("weight", shape));
            let bias = (!link.no_bias).then(|| ("bias", vec![link.outputs]));
            (weight.into_iter().chain(bias).collect(), fan_in)
        };
        match self {
            Self::Linear(link) => of_link(link, vec![link.outputs, link.inputs]),
            Self::Conv { link, filter } => {
                of_link(link, [[link.outputs, link.inputs], filter.kernel].concat())
            }
            Self::Deconv { link, filter, .. } => {
                of_link(link, [[link.inputs, link.outputs], filter.kernel].concat())
            }
            Self::Lstm { inputs, outputs } => {
                let gates = outputs.saturating_mul(4);
                let names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"];
                let shapes = [vec![gates, inputs], vec![gates, outputs], vec![gates], vec![gates]];
                (names.into_iter().zip(shapes).collect(), outputs)
            }
            Self::Embedding { symbols, outputs } => {
                (vec![("weight", vec![symbols, outputs])], outputs)
            }
            Self::Activation { .. }
            | Self::Flatten
            | Self::Unflatten { .. }
            | Self::Last
            | Self::Repeat { .. }
            | Self::Gaussian => (Vec::new(), 0),
        }
    }

    /// The shape of its output for one row of `shape`. Fails if it cannot take such a row.
    pub fn shape_after(self, shape: &[usize]) -> Result<Vec<usize>> {
        // `side` gives the output's size along an axis from the input's. The arithmetic is checked,
        // since the sizes may come from a file.
        let image = |link: LayerSizes, side: &dyn Fn(usize, usize) -> Option<usize>| match *shape {
            [channels, height, width] if channels == link.inputs => {
                Some(vec![link.outputs, side(0, height)?, side(1, width)?])
            }
            _ => None,
        };
        let after = match (self, shape) {
            (Self::Linear(link), [outer @ .., last]) if *last == link.inputs && outer.len() < 2 => {
                Some([outer, &[link.outputs]].concat())
            }
            (Self::Activation { .. }, _) => Some(shape.to_vec()),
            (Self::Conv { link, filter: Filter { kernel, stride, padding } }, _) => {
                image(link, &|axis, size| {
                    let padded = padding[axis].checked_mul(2)?.checked_add(size)?;
                    (kernel[axis] > 0)
                        .then_some(padded.checked_sub(kernel[axis])?.checked_div(stride[axis])? + 1)
                })
            }
            (
                Self::Deconv { link, filter: Filter { kernel, stride, padding }, output_padding },
                _,
            ) => image(link, &|axis, size| {
                let spread = (size - 1).checked_mul(stride[axis])?.checked_add(kernel[axis])?;
                let side = spread
                    .checked_add(output_padding[axis])?
                    .checked_sub(padding[axis].checked_mul(2)?);
                side.filter(|_| kernel[axis] > 0 && output_padding[axis] < stride[axis])
            }),
            (Self::Flatten, _) => Some(vec![product(shape)]),
            (Self::Unflatten { shape }, &[width]) if width == product(&shape) => {
                Some(shape.to_vec())
            }
            (Self::Lstm { inputs, outputs }, &[steps, width]) if width == inputs => {
                Some(vec![steps, outputs])
            }
            (Self::Last, &[_, width]) => Some(vec![width]),
            (Self::Repeat { steps }, &[width]) => Some(vec![steps, width]),
            (Self::Gaussian, &[width]) if width.is_multiple_of(2) => Some(vec![width / 2]),
            (Self::Embedding { outputs, .. }, []) => Some(vec![outputs]),
            (
                Self::Linear(_)
                | Self::Unflatten { .. }
                | Self::Lstm { .. }
                | Self::Last
                | Self::Repeat { .. }
                | Self::Gaussian
                | Self::Embedding { .. },
                _,
            ) => None,
        };
        after.filter(|after| !after.contains(&0)).with_context(|| {
            format!("the layer \"{self}\" cannot follow {} values", text::shape(shape))
        })
    }

    /// The multiplications for one row, which has the shapes `before` and `after` this layer.
    pub fn multiplications(self, before: &[usize], after: &[usize]) -> usize {
        match self {
            Self::Linear(link) => product(after) * (link.inputs + 1),
            Self::Conv { link, filter } => product(after) * link.inputs * product(&filter.kernel),
            Self::Deconv { link, filter, .. } => {
                product(before) * link.outputs * product(&filter.kernel)
            }
            Self::Lstm { inputs, outputs } => product(after) * 4 * (inputs + outputs),
            Self::Activation { .. }
            | Self::Flatten
            | Self::Unflatten { .. }
            | Self::Last
            | Self::Repeat { .. }
            | Self::Gaussian
            | Self::Embedding { .. } => 0,
        }
    }
}

/// The number of values in an array of this shape, or `usize::MAX` if that overflows.
pub(super) fn product(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |total, &size| total.saturating_mul(size))
}

impl fmt::Display for Layer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Linear(_) => write!(out, "linear")?,
            Self::Conv { filter, .. } => {
                write!(out, "{} convolution", text::shape(&filter.kernel))?
            }
            Self::Deconv { filter, .. } => {
                write!(out, "{} transposed convolution", text::shape(&filter.kernel))?
            }
            Self::Activation { function } => write!(out, "{}", keyword(&function))?,
            Self::Flatten => write!(out, "flatten")?,
            Self::Unflatten { shape } => write!(out, "unflatten to {}", text::shape(&shape))?,
            Self::Lstm { inputs, outputs } => write!(out, "LSTM {inputs} -> {outputs}")?,
            Self::Last => write!(out, "last step")?,
            Self::Repeat { steps } => write!(out, "repeat {steps} times")?,
            Self::Gaussian => write!(out, "Gaussian mean")?,
            Self::Embedding { symbols, outputs } => {
                write!(out, "embedding {symbols} -> {outputs}")?
            }
        }
        let Some(LayerSizes { inputs, outputs, no_bias, tied }) = self.link() else {
            return Ok(());
        };
        let tied = tied.map_or("", |_| " (tied)");
        let no_bias = if no_bias { " (no bias)" } else { "" };
        write!(out, " {inputs} -> {outputs}{tied}{no_bias}")
    }
}
