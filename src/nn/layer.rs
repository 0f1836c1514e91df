//! The modules that a network is made of.

use super::geometry::{is_default, is_one, one};
use super::{Activation, Axes, Filter, Function, Interpolation, Padding, Pool, PoolKind};
use crate::util::text::{self, keyword};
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

/// The sizes of an LSTM or a GRU, which takes `[steps, inputs]` and starts from a state of zeros.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recurrent {
    pub inputs: usize,
    /// Of each direction.
    pub outputs: usize,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub layers: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bidirectional: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_bias: bool,
    /// Between its layers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropout: f64,
}

impl Recurrent {
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { inputs, outputs, layers: 1, bidirectional: false, no_bias: false, dropout: 0.0 }
    }

    pub fn directions(self) -> usize {
        1 + usize::from(self.bidirectional)
    }
}

/// Which values a normalisation takes its mean and its variance over.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "over", rename_all = "lowercase")]
pub enum NormKind {
    /// Each channel of the whole batch. Outside training, the running statistics stand in.
    Batch { momentum: f64 },
    /// The last axes of each row.
    Layer,
    /// Each of so many groups of a row's channels.
    Group { groups: usize },
}

/// Batch, layer or group normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Norm {
    #[serde(flatten)]
    pub kind: NormKind,
    /// That of its weight: the channels, or for a layer norm the last axes.
    pub shape: Axes,
    pub eps: f64,
    pub has_weight: bool,
    pub has_bias: bool,
}

/// One module of an `nn.Sequential`. A residual block lies flat among them, as `Residual`, its
/// body, `Shortcut`, any layers on the shortcut, and `Add`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "layer", rename_all = "lowercase")]
pub enum Layer {
    /// `nn.Linear`, on the last axis.
    Linear(LayerSizes),
    Activation {
        function: Activation,
    },
    /// `nn.Conv2d` or `nn.Conv1d`.
    Conv {
        #[serde(flatten)]
        link: LayerSizes,
        #[serde(flatten)]
        filter: Filter,
    },
    /// `nn.ConvTranspose2d` or `nn.ConvTranspose1d`.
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
    /// To any other shape.
    Reshape {
        shape: Axes,
    },
    /// Axis `i` of its output is the axis `order[i]` of its input.
    Permute {
        order: Axes,
    },
    Lstm(Recurrent),
    Gru(Recurrent),
    /// The last step of a sequence.
    Last,
    /// Where each direction of a bidirectional layer ends: the first half of the last step, and the
    /// second half of the first step.
    FinalStates,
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
    Function(Function),
    /// With one slope, or one for each channel.
    Prelu {
        slopes: usize,
    },
    Norm(Norm),
    /// `x * weight + bias`, for constants that are broadcast from this shape and are not trained.
    FixedAffine {
        shape: Axes,
    },
    Dropout {
        probability: f64,
        whole_channels: bool,
    },
    Pool(Pool),
    /// To this height and width.
    AdaptivePool {
        kind: PoolKind,
        size: [usize; 2],
    },
    /// To this height and width.
    Upsample {
        size: [usize; 2],
        mode: Interpolation,
        align_corners: bool,
    },
    PixelShuffle {
        factor: usize,
    },
    Pad(Padding),
    /// Sets its input aside.
    Residual,
    /// Sets the body's output aside, and takes up the block's input again.
    Shortcut,
    /// Adds the body's output.
    Add,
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
            _ => None,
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

    /// Whether it only changes the shape, and leaves the values in their order.
    pub fn is_reshape(self) -> bool {
        matches!(self, Self::Flatten | Self::Unflatten { .. } | Self::Reshape { .. })
    }
}

/// The number of values in an array of this shape, or `usize::MAX` if that overflows.
pub(super) fn product(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |total, &size| total.saturating_mul(size))
}

impl fmt::Display for Recurrent {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} -> {}", self.inputs, self.outputs)?;
        if self.layers > 1 {
            write!(out, " ({} layers)", self.layers)?;
        }
        if self.bidirectional { write!(out, " (bidirectional)") } else { Ok(()) }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Linear(_) => write!(out, "linear")?,
            Self::Conv { filter, .. } => {
                write!(out, "{} convolution", text::shape(&filter.sides(filter.kernel)))?
            }
            Self::Deconv { filter, .. } => {
                write!(out, "{} transposed convolution", text::shape(&filter.sides(filter.kernel)))?
            }
            Self::Activation { function } => write!(out, "{}", keyword(&function))?,
            Self::Flatten => write!(out, "flatten")?,
            Self::Unflatten { shape } => write!(out, "unflatten to {}", text::shape(&shape))?,
            Self::Reshape { shape } => write!(out, "reshape to {}", text::shape(&shape))?,
            Self::Permute { order } => write!(out, "axes in the order {order:?}")?,
            Self::Lstm(sizes) => write!(out, "LSTM {sizes}")?,
            Self::Gru(sizes) => write!(out, "GRU {sizes}")?,
            Self::FinalStates => write!(out, "final states")?,
            Self::Function(function) => write!(out, "{function}")?,
            Self::Prelu { .. } => write!(out, "prelu")?,
            Self::Norm(Norm { kind: NormKind::Batch { .. }, .. }) => write!(out, "batch norm")?,
            Self::Norm(Norm { kind: NormKind::Layer, .. }) => write!(out, "layer norm")?,
            Self::Norm(Norm { kind: NormKind::Group { groups }, .. }) => {
                write!(out, "group norm of {}", text::counted(groups, "group"))?
            }
            Self::FixedAffine { .. } => write!(out, "fixed scaling")?,
            Self::Dropout { probability, .. } => write!(out, "dropout {probability}")?,
            Self::Pool(Pool { kind, filter, .. }) => {
                let window = text::shape(&filter.sides(filter.kernel));
                write!(out, "{window} {} pooling", keyword(&kind))?
            }
            Self::AdaptivePool { kind, size } => {
                write!(out, "{} pooling to {}", keyword(&kind), text::shape(&size))?
            }
            Self::Upsample { size, mode, .. } => {
                write!(out, "{} upsampling to {}", keyword(&mode), text::shape(&size))?
            }
            Self::PixelShuffle { factor } => write!(out, "pixel shuffle by {factor}")?,
            Self::Pad(Padding { amounts, mode, .. }) => {
                write!(out, "{} padding {amounts:?}", keyword(&mode))?
            }
            Self::Residual => write!(out, "start of a residual block")?,
            Self::Shortcut => write!(out, "its shortcut")?,
            Self::Add => write!(out, "their sum")?,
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
