//! The layers that a list may name, and what becomes of their arguments.

use super::arguments::Arguments;
use crate::nn::layer::product;
use crate::nn::{
    Activation, Axes, Filter, Function, Interpolation, Layer, LayerSizes, Norm, NormKind, PadMode,
    Padding, Pool, PoolKind, Recurrent,
};
use crate::util::text;
use anyhow::{Context, Result, bail, ensure};

/// Those of the last line are ours, for what a `forward` does by functions.
const NAMES: &str = "Linear Conv1d Conv2d ConvTranspose1d ConvTranspose2d LSTM GRU
    BatchNorm1d BatchNorm2d LayerNorm GroupNorm InstanceNorm1d InstanceNorm2d Dropout Dropout1d Dropout2d
    MaxPool1d MaxPool2d AvgPool1d AvgPool2d AdaptiveMaxPool1d AdaptiveMaxPool2d AdaptiveAvgPool1d
    AdaptiveAvgPool2d Upsample UpsamplingNearest2d UpsamplingBilinear2d PixelShuffle
    ZeroPad1d ZeroPad2d ConstantPad1d ConstantPad2d ReflectionPad1d ReflectionPad2d ReplicationPad1d
    ReplicationPad2d CircularPad1d CircularPad2d Flatten Unflatten Identity
    Sigmoid Tanh ReLU ReLU6 LeakyReLU PReLU ELU CELU SELU SiLU GELU Mish Softplus Softsign LogSigmoid
    Hardtanh Hardsigmoid Hardswish Softmax
    Residual Gaussian Reshape Permute LastStep FinalStates Repeat Affine FixedAffine Normalize Sinusoid Quadratic";

/// The name as the catalog spells it. Letter case and a prefix such as `nn.` do not matter.
pub fn known_name(given: &str) -> Result<&'static str> {
    let bare = given.trim_start_matches("torch.").trim_start_matches("nn.").trim_end_matches("()");
    let bare = bare.replace('_', "");
    NAMES.split_whitespace().find(|name| name.eq_ignore_ascii_case(&bare)).with_context(|| {
        let nearest = text::nearest(&bare, NAMES.split_whitespace()).unwrap_or("Linear");
        format!("there is no layer {}; the nearest name is {nearest}", text::quoted(given))
    })
}

/// What a network's first layer takes the data's rows for.
#[derive(Clone, Copy)]
pub enum InputKind {
    Flat,
    /// `[channels, length]`.
    Signal,
    /// `[steps, features]`.
    Sequence,
    Image,
    AsGiven,
}

/// `None` for a layer that takes any shape.
pub fn input_kind(name: &str) -> Option<InputKind> {
    match name {
        "Linear" | "Flatten" | "Unflatten" | "Reshape" => Some(InputKind::Flat),
        "LSTM" | "GRU" => Some(InputKind::Sequence),
        "Permute" => Some(InputKind::AsGiven),
        "BatchNorm1d" => None,
        _ if name.ends_with("1d") => Some(InputKind::Signal),
        _ if name.ends_with("2d") => Some(InputKind::Image),
        _ => None,
    }
}

/// What a layer's sizes may follow from.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// That of one row of its input.
    pub shape: &'a [usize],
    /// The values in a row of the data.
    pub features: usize,
    /// For each entry of the encoder, its first layer's place there, and that layer.
    pub tie_sources: &'a [(usize, Layer)],
}

/// `name` is a [`known_name`], and not `Residual`.
pub fn layer(name: &str, arguments: &mut Arguments, around: Surroundings) -> Result<Layer> {
    let shape = around.shape;
    let is_1d = name.ends_with("1d");
    let stem = name.trim_end_matches("1d").trim_end_matches("2d");
    if stem != name {
        let is_flat_batch_norm = name == "BatchNorm1d" && shape.len() == 1;
        let (rank, axes) = if is_1d { (2, "length") } else { (3, "height, width") };
        ensure!(
            shape.len() == rank || is_flat_batch_norm || matches!(stem, "ZeroPad" | "ConstantPad"),
            "it takes rows of [channels, {axes}], and gets {shape:?}"
        );
    }
    Ok(match stem {
        "Linear" => {
            let inputs = shape[shape.len() - 1];
            // With no size given, it rebuilds the row.
            let whole_row = around.features / product(&shape[..shape.len() - 1]);
            Layer::Linear(link(
                arguments,
                ["in_features", "out_features"],
                inputs,
                Some(whole_row),
                around,
            )?)
        }
        "Conv" | "ConvTranspose" => convolution(arguments, stem == "ConvTranspose", is_1d, around)?,
        "LSTM" => Layer::Lstm(recurrent(arguments, shape)?),
        "GRU" => Layer::Gru(recurrent(arguments, shape)?),
        "BatchNorm" | "LayerNorm" | "GroupNorm" | "InstanceNorm" => {
            Layer::Norm(norm(stem, arguments, shape)?)
        }
        "Dropout" => {
            Layer::Dropout { probability: arguments.or("p", 0.5)?, whole_channels: stem != name }
        }
        "MaxPool" => Layer::Pool(pool(PoolKind::Max, arguments, is_1d)?),
        "AvgPool" => Layer::Pool(pool(PoolKind::Average, arguments, is_1d)?),
        "AdaptiveMaxPool" | "AdaptiveAvgPool" => Layer::AdaptivePool {
            kind: if stem == "AdaptiveMaxPool" { PoolKind::Max } else { PoolKind::Average },
            size: arguments.pair("output_size", is_1d, 1)?.context("it needs output_size")?,
        },
        "Upsample" => {
            let mode = arguments.or("mode", Interpolation::Nearest)?;
            let align_corners = arguments.or("align_corners", false)?;
            upsample(arguments, shape, mode, align_corners)?
        }
        "UpsamplingNearest" => upsample(arguments, shape, Interpolation::Nearest, false)?,
        "UpsamplingBilinear" => upsample(arguments, shape, Interpolation::Linear, true)?,
        "PixelShuffle" => Layer::PixelShuffle { factor: arguments.required("upscale_factor")? },
        "ZeroPad" | "ConstantPad" => pad(PadMode::Constant, arguments, is_1d)?,
        "ReflectionPad" => pad(PadMode::Reflect, arguments, is_1d)?,
        "ReplicationPad" => pad(PadMode::Replicate, arguments, is_1d)?,
        "CircularPad" => pad(PadMode::Circular, arguments, is_1d)?,
        "Flatten" | "Unflatten" | "Reshape" => reshape(shape, &new_shape(stem, arguments, shape)?)?,
        "Permute" => {
            let dims: Vec<isize> = arguments.required("dims")?;
            ensure!(dims.first() == Some(&0), "dims must start with 0, which is the batch");
            let order = dims[1..].iter().map(|&dim| row_axis(dim, shape));
            Layer::Permute { order: Axes::new(&order.collect::<Result<Vec<_>>>()?)? }
        }
        "LastStep" => Layer::Last,
        "FinalStates" => Layer::FinalStates,
        "Repeat" => Layer::Repeat { steps: arguments.required("steps")? },
        "Gaussian" => Layer::Gaussian,
        "FixedAffine" => Layer::FixedAffine { shape: arguments.required("shape")? },
        "PReLU" => {
            arguments.implied("init", 0.25)?;
            Layer::Prelu { slopes: arguments.or("num_parameters", 1)? }
        }
        _ => activation(stem, arguments, shape)?,
    })
}

/// PyTorch's `dim`, which counts the batch or counts from the end, as an axis of a row of `shape`.
fn row_axis(dim: isize, shape: &[usize]) -> Result<usize> {
    let axis = if dim < 0 { dim.saturating_add(shape.len() as isize) } else { dim - 1 };
    let axis = usize::try_from(axis).ok().filter(|&axis| axis < shape.len());
    axis.with_context(|| format!("dim {dim} is no axis of rows of {shape:?}, behind the batch's"))
}

/// `names` are those of its input and output sizes. `outputs` is the default of the latter.
fn link(
    arguments: &mut Arguments,
    names: [&'static str; 2],
    inputs: usize,
    mut outputs: Option<usize>,
    around: Surroundings,
) -> Result<LayerSizes> {
    arguments.implied(names[0], inputs)?;
    let mut tied = None;
    if let Some(entry) = arguments.optional::<usize>("tied_to")? {
        let source = around.tie_sources.get(entry).and_then(|&(at, it)| Some((at, it.link()?)));
        let (place, sizes) =
            source.context("tied_to must be the index of a layer with weights in the encoder")?;
        tied = Some(place);
        outputs = Some(sizes.inputs);
    }
    let outputs = arguments.optional(names[1])?.or(outputs);
    let outputs = outputs.with_context(|| format!("it needs {}", names[1]))?;
    Ok(LayerSizes { inputs, outputs, no_bias: !arguments.or("bias", true)?, tied })
}

/// With no `stride`, it moves by one place if it `overlaps`, and otherwise by its kernel.
fn filter(arguments: &mut Arguments, is_1d: bool, overlaps: bool) -> Result<Filter> {
    let kernel = arguments.pair("kernel_size", is_1d, 1)?.context("it needs kernel_size")?;
    let stride =
        arguments.pair("stride", is_1d, 1)?.unwrap_or(if overlaps { [1, 1] } else { kernel });
    let padding = arguments.pair("padding", is_1d, 0)?.unwrap_or([0, 0]);
    let dilation = arguments.pair("dilation", is_1d, 1)?.unwrap_or([1, 1]);
    Ok(Filter { dilation, is_1d, ..Filter::new(kernel, stride, padding) })
}

fn convolution(
    arguments: &mut Arguments,
    is_transposed: bool,
    is_1d: bool,
    around: Surroundings,
) -> Result<Layer> {
    let link = link(arguments, ["in_channels", "out_channels"], around.shape[0], None, around)?;
    arguments.take_if("padding", "valid");
    let keeps_size = !is_transposed && arguments.take_if("padding", "same");
    let mut filter = filter(arguments, is_1d, true)?;
    filter.groups = arguments.or("groups", 1)?;
    filter.padding_mode = arguments.or("padding_mode", PadMode::Constant)?;
    if keeps_size {
        ensure!(filter.stride == [1, 1], "the padding same needs a stride of 1");
        let gaps = |axis: usize| {
            filter.kernel[axis].saturating_sub(1).saturating_mul(filter.dilation[axis])
        };
        let total = [0, 1].map(gaps);
        filter.padding = total.map(|total| total / 2);
        filter.end_padding = total.map(|total| total % 2);
    }
    if !is_transposed {
        return Ok(Layer::Conv { link, filter });
    }
    let output_padding = arguments.pair("output_padding", is_1d, 0)?.unwrap_or([0, 0]);
    Ok(Layer::Deconv { link, filter, output_padding })
}

fn recurrent(arguments: &mut Arguments, shape: &[usize]) -> Result<Recurrent> {
    let &[_, inputs] = shape else {
        bail!(
            "it takes rows of [steps, features], and gets {shape:?}; Repeat makes steps of a code"
        )
    };
    arguments.implied("input_size", inputs)?;
    arguments.implied("batch_first", true)?;
    arguments.implied("proj_size", 0)?;
    Ok(Recurrent {
        inputs,
        outputs: arguments.required("hidden_size")?,
        layers: arguments.or("num_layers", 1)?,
        bidirectional: arguments.or("bidirectional", false)?,
        no_bias: !arguments.or("bias", true)?,
        dropout: arguments.or("dropout", 0.0)?,
    })
}

fn norm(stem: &str, arguments: &mut Arguments, shape: &[usize]) -> Result<Norm> {
    let eps = arguments.or("eps", 1e-5)?;
    if stem == "LayerNorm" {
        let last = shape[shape.len() - 1];
        arguments.take_if("normalized_shape", last);
        let has_weight = arguments.or("elementwise_affine", true)?;
        return Ok(Norm {
            kind: NormKind::Layer,
            shape: arguments.or("normalized_shape", Axes::new(&[last])?)?,
            eps,
            has_weight,
            has_bias: arguments.or("bias", true)? && has_weight,
        });
    }
    let channels = shape[0];
    let kind = if stem == "GroupNorm" {
        arguments.implied("num_channels", channels)?;
        NormKind::Group { groups: arguments.required("num_groups")? }
    } else {
        let is_batch = stem == "BatchNorm";
        arguments.implied("num_features", channels)?;
        arguments.implied("track_running_stats", is_batch)?;
        let is_cumulative = is_batch && arguments.take_if("momentum", serde_json::Value::Null);
        ensure!(!is_cumulative, "momentum must be a number, since there is no cumulative average");
        let momentum = arguments.or("momentum", 0.1)?;
        if is_batch { NormKind::Batch { momentum } } else { NormKind::Group { groups: channels } }
    };
    let is_affine = arguments.or("affine", stem != "InstanceNorm")?;
    Ok(Norm {
        kind,
        shape: Axes::new(&[channels])?,
        eps,
        has_weight: is_affine,
        has_bias: is_affine,
    })
}

fn pool(kind: PoolKind, arguments: &mut Arguments, is_1d: bool) -> Result<Pool> {
    arguments.take_if("return_indices", false);
    Ok(Pool {
        kind,
        filter: filter(arguments, is_1d, false)?,
        ceil_mode: arguments.or("ceil_mode", false)?,
        count_include_pad: kind == PoolKind::Max || arguments.or("count_include_pad", true)?,
    })
}

fn upsample(
    arguments: &mut Arguments,
    shape: &[usize],
    mode: Interpolation,
    align_corners: bool,
) -> Result<Layer> {
    ensure!(matches!(shape.len(), 2 | 3), "it takes an image or a signal, and gets {shape:?}");
    let sides = &shape[1..];
    let size = arguments.pair("size", sides.len() == 1, 1)?;
    let size = match (size, arguments.each::<f64>("scale_factor", sides.len())?) {
        (Some(size), None) => size,
        (None, Some(factors)) => {
            let mut size = [1, 1];
            for ((new, &old), factor) in
                size.iter_mut().rev().zip(sides.iter().rev()).zip(factors.iter().rev())
            {
                // Otherwise PyTorch places the pixels by the factor, and not by the two sizes.
                let exact = old as f64 * factor;
                ensure!(exact.fract() == 0.0, "{old} times {factor} is no whole number; give size");
                *new = exact as usize;
            }
            size
        }
        _ => bail!("it needs either size or scale_factor"),
    };
    let align_corners = align_corners && mode != Interpolation::Nearest;
    Ok(Layer::Upsample { size, mode, align_corners })
}

fn pad(mode: PadMode, arguments: &mut Arguments, is_1d: bool) -> Result<Layer> {
    let listed =
        arguments.each("padding", if is_1d { 2 } else { 4 })?.context("it needs padding")?;
    let vertical = if is_1d { [0, 0] } else { [listed[2], listed[3]] };
    let value = if mode == PadMode::Constant { arguments.or("value", 0.0)? } else { 0.0 };
    Ok(Layer::Pad(Padding { amounts: [vertical, [listed[0], listed[1]]], mode, value }))
}

/// The shape of a row after `Flatten`, `Unflatten` or `Reshape`.
fn new_shape(name: &str, arguments: &mut Arguments, shape: &[usize]) -> Result<Vec<usize>> {
    // The axes from `first` to `last` become `sizes`.
    let (first, last, sizes): (usize, usize, Vec<isize>) = match name {
        "Flatten" => {
            let first = row_axis(arguments.or("start_dim", 1)?, shape)?;
            (first, row_axis(arguments.or("end_dim", -1)?, shape)?.max(first), vec![-1])
        }
        "Unflatten" => {
            let axis = row_axis(arguments.or("dim", 1)?, shape)?;
            (axis, axis, arguments.required("unflattened_size")?)
        }
        _ => (0, shape.len() - 1, arguments.required("shape")?),
    };
    let values = product(&shape[first..=last]);
    let given = product(&Vec::from_iter(sizes.iter().map(|size| size.unsigned_abs())));
    // A size of −1 takes what the others leave.
    let size = |&size: &isize| usize::try_from(size).unwrap_or(values / given.max(1));
    let sizes = Vec::from_iter(sizes.iter().map(size));
    ensure!(product(&sizes) == values, "{values} values do not have the shape {sizes:?}");
    Ok([&shape[..first], &sizes, &shape[last + 1..]].concat())
}

/// The plainest layer that does it.
fn reshape(from: &[usize], to: &[usize]) -> Result<Layer> {
    Ok(match (from, to) {
        (_, [_]) => Layer::Flatten,
        ([_], &[channels, height, width]) => Layer::Unflatten { shape: [channels, height, width] },
        _ => Layer::Reshape { shape: Axes::new(to)? },
    })
}

/// With PyTorch's default arguments it is an `Activation` if there is one, since our kernels have those.
fn activation(name: &str, arguments: &mut Arguments, shape: &[usize]) -> Result<Layer> {
    let plain = |function| Ok(Layer::Activation { function });
    Ok(Layer::Function(match name {
        "Identity" => return plain(Activation::Linear),
        "Sigmoid" => return plain(Activation::Sigmoid),
        "Tanh" => return plain(Activation::Tanh),
        "ReLU" => return plain(Activation::Relu),
        "SiLU" => return plain(Activation::Silu),
        "Sinusoid" => return plain(Activation::Sinusoid),
        "Quadratic" => return plain(Activation::Quadratic),
        "LeakyReLU" => match arguments.or("negative_slope", 0.01)? {
            0.01 => return plain(Activation::LeakyRelu),
            negative_slope => Function::LeakyRelu { negative_slope },
        },
        "ELU" => match arguments.or("alpha", 1.0)? {
            1.0 => return plain(Activation::Elu),
            alpha => Function::Elu { alpha },
        },
        "GELU" if arguments.take_if("approximate", "tanh") => Function::GeluTanh,
        "GELU" => return arguments.implied("approximate", "none").and(plain(Activation::Gelu)),
        "CELU" => Function::Celu { alpha: arguments.or("alpha", 1.0)? },
        "SELU" => Function::Selu,
        "Mish" => Function::Mish,
        "Softplus" => Function::Softplus {
            beta: arguments.or("beta", 1.0)?,
            threshold: arguments.or("threshold", 20.0)?,
        },
        "Softsign" => Function::Softsign,
        "LogSigmoid" => Function::LogSigmoid,
        "ReLU6" => Function::Hardtanh { min: 0.0, max: 6.0 },
        "Hardtanh" => Function::Hardtanh {
            min: arguments.or("min_val", -1.0)?,
            max: arguments.or("max_val", 1.0)?,
        },
        "Hardsigmoid" => Function::Hardsigmoid,
        "Hardswish" => Function::Hardswish,
        "Affine" => Function::Affine {
            scale: arguments.or("scale", 1.0)?,
            shift: arguments.or("shift", 0.0)?,
        },
        "Softmax" => Function::Softmax { axis: row_axis(arguments.or("dim", 1)?, shape)? },
        "Normalize" => Function::Normalize {
            axis: row_axis(arguments.or("dim", 1)?, shape)?,
            eps: arguments.or("eps", 1e-12)?,
        },
        _ => bail!("the catalog names it, and does not build it, which is a bug"),
    }))
}
