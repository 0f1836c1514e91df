//! Each layer as a Python class, for `model.py` and for TorchScript.

use super::custom_classes as custom;
use crate::nn::{
    Activation, Filter, Function, Interpolation, Layer, LayerSizes, Norm, NormKind, PadMode,
    Padding, Pool, PoolKind, Recurrent,
};
use crate::util::text::keyword;

/// The PyTorch module that stands for one layer.
pub struct PythonClass {
    pub name: String,
    /// The arguments of its constructor.
    pub arguments: String,
    /// Its source, if `torch.nn` has no such module.
    pub definition: Option<&'static str>,
    /// Its `forward`, in TorchScript's operators.
    pub expression: String,
}

fn class(
    name: impl Into<String>,
    arguments: impl Into<String>,
    expression: impl Into<String>,
) -> PythonClass {
    PythonClass {
        name: name.into(),
        arguments: arguments.into(),
        definition: None,
        expression: expression.into(),
    }
}

fn boolean(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

/// `(3, 3)`, or for a signal `3`.
fn tuple(sides: &[usize]) -> String {
    match sides {
        [height, width] => format!("({height}, {width})"),
        _ => sides[0].to_string(),
    }
}

/// TorchScript's name for the layer's tensor `name`, or `None` if it `is_absent`.
fn tensor(name: &str, is_absent: bool) -> String {
    if is_absent { "None".into() } else { format!("self.{name}") }
}

impl PythonClass {
    fn defined_as(self, source: &'static str) -> Self {
        Self { definition: Some(source), ..self }
    }

    /// For a `layer` that takes rows of so many axes. `source` is the module that it is tied to.
    /// The marks of a residual block all give the block's class.
    pub fn of(layer: Layer, rank: usize, source: Option<&str>) -> Self {
        // An image has two axes beside its channels, and a signal one.
        let sides = rank.saturating_sub(1).clamp(1, 2);
        match layer {
            Layer::Linear(link) => linear(link, source),
            Layer::Conv { link, filter } => convolution(link, filter),
            Layer::Deconv { link, filter, output_padding } => {
                transposed_convolution(link, filter, output_padding, source)
            }
            Layer::Lstm(sizes) => recurrent(layer, sizes, "LSTM").defined_as(custom::LSTM),
            Layer::Gru(sizes) => recurrent(layer, sizes, "GRU").defined_as(custom::GRU),
            Layer::Activation { function } => activation(function),
            Layer::Function(function) => of_function(function),
            Layer::Prelu { slopes } => {
                class("PReLU", slopes.to_string(), "torch.prelu(x, self.weight)")
            }
            Layer::Norm(norm) => normalisation(norm, sides),
            Layer::FixedAffine { shape } => {
                class("FixedAffine", format!("{shape:?}"), "x * self.weight + self.bias")
                    .defined_as(custom::FIXED_AFFINE)
            }
            Layer::Dropout { probability, whole_channels } => {
                let (name, operator) = match whole_channels {
                    true => (format!("Dropout{sides}d"), "feature_dropout"),
                    false => ("Dropout".into(), "dropout"),
                };
                let expression = format!("torch.{operator}(x, {probability:?}, self.training)");
                class(name, format!("{probability:?}"), expression)
            }
            Layer::Pool(pool) => pooling(pool, sides),
            Layer::AdaptivePool { kind, size } => {
                let size = &size[2 - sides..];
                let (name, expression) = match kind {
                    PoolKind::Max => {
                        ("Max", format!("torch.adaptive_max_pool{sides}d(x, {size:?})[0]"))
                    }
                    PoolKind::Average => {
                        ("Avg", format!("torch.adaptive_avg_pool{sides}d(x, {size:?})"))
                    }
                };
                class(format!("Adaptive{name}Pool{sides}d"), tuple(size), expression)
            }
            Layer::Upsample { size, mode, align_corners } => {
                upsampling(&size[2 - sides..], mode, align_corners)
            }
            Layer::PixelShuffle { factor } => class(
                "PixelShuffle",
                factor.to_string(),
                format!("torch.pixel_shuffle(x, {factor})"),
            ),
            Layer::Pad(padding) => {
                let arguments = pad_arguments(padding, rank);
                class("Pad", &arguments, format!("torch.pad(x, {arguments})"))
                    .defined_as(custom::PAD)
            }
            Layer::Flatten => class("Flatten", "", "torch.flatten(x, 1)"),
            Layer::Unflatten { shape } => class(
                "Unflatten",
                format!("1, {shape:?}"),
                format!("torch.unflatten(x, 1, {shape:?})"),
            ),
            Layer::Reshape { shape } => class(
                "Reshape",
                format!("{shape:?}"),
                format!("torch.reshape(x, [-1] + {shape:?})"),
            )
            .defined_as(custom::RESHAPE),
            Layer::Permute { order } => {
                let dims = Vec::from_iter([0].into_iter().chain(order.iter().map(|axis| axis + 1)));
                class("Permute", format!("{dims:?}"), format!("torch.permute(x, {dims:?})"))
                    .defined_as(custom::PERMUTE)
            }
            Layer::Last => {
                class("LastStep", "", "torch.select(x, 1, -1)").defined_as(custom::LAST_STEP)
            }
            Layer::FinalStates => {
                let expression =
                    "torch.cat([x.chunk(2, 2)[0].select(1, -1), x.chunk(2, 2)[1].select(1, 0)], 1)";
                class("FinalStates", "", expression).defined_as(custom::FINAL_STATES)
            }
            Layer::Repeat { steps } => class(
                "Repeat",
                steps.to_string(),
                format!("x.unsqueeze(1).expand([-1, {steps}, -1])"),
            )
            .defined_as(custom::REPEAT),
            Layer::Gaussian => class("GaussianMean", "", "torch.chunk(x, 2, 1)[0]")
                .defined_as(custom::GAUSSIAN_MEAN),
            Layer::Embedding { symbols, outputs } => class(
                "Embedding",
                format!("{symbols}, {outputs}"),
                "torch.embedding(self.weight, x)",
            ),
            Layer::Residual | Layer::Shortcut | Layer::Add => {
                class("Residual", "", "self.body.forward(x) + self.shortcut.forward(x)")
                    .defined_as(custom::RESIDUAL)
            }
        }
    }
}

/// The constructor's argument that leaves the bias out, and the bias as TorchScript names it.
fn bias_of(link: LayerSizes) -> (&'static str, String) {
    (if link.no_bias { ", bias=False" } else { "" }, tensor("bias", link.no_bias))
}

fn linear(link: LayerSizes, source: Option<&str>) -> PythonClass {
    let (no_bias, bias) = bias_of(link);
    match source {
        None => class(
            "Linear",
            format!("{}, {}{no_bias}", link.inputs, link.outputs),
            format!("torch.linear(x, self.weight, {bias})"),
        ),
        Some(source) => class(
            "TiedLinear",
            format!("{source}{no_bias}"),
            format!("torch.linear(x, self.weight.t(), {bias})"),
        )
        .defined_as(custom::TIED_LINEAR),
    }
}

/// The arguments that both kinds of convolution have, but for the bias.
fn convolution_arguments(link: LayerSizes, filter: Filter) -> String {
    let [kernel, stride, padding, dilation] =
        [filter.kernel, filter.stride, filter.padding, filter.dilation]
            .map(|it| tuple(&filter.sides(it)));
    let padding = if filter.end_padding == [0, 0] { &padding } else { "\"same\"" };
    let mut arguments =
        format!("{}, {}, {kernel}, stride={stride}, padding={padding}", link.inputs, link.outputs);
    if (filter.dilation, filter.groups) != ([1, 1], 1) {
        arguments += &format!(", dilation={dilation}, groups={}", filter.groups);
    }
    if filter.padding_mode != PadMode::Constant {
        arguments += &format!(", padding_mode=\"{}\"", keyword(&filter.padding_mode));
    }
    arguments
}

fn convolution(link: LayerSizes, filter: Filter) -> PythonClass {
    let (no_bias, bias) = bias_of(link);
    let sides = filter.sides(filter.kernel).len();
    let (input, padding) = match filter.separate_padding() {
        Some(padding) => (format!("torch.pad(x, {})", pad_arguments(padding, sides + 1)), [0, 0]),
        None => ("x".into(), filter.padding),
    };
    let [stride, padding, dilation] =
        [filter.stride, padding, filter.dilation].map(|it| filter.sides(it));
    let rest = if filter.is_plain() {
        String::new()
    } else {
        format!(", {dilation:?}, {}", filter.groups)
    };
    class(
        format!("Conv{sides}d"),
        convolution_arguments(link, filter) + no_bias,
        format!("torch.conv{sides}d({input}, self.weight, {bias}, {stride:?}, {padding:?}{rest})"),
    )
}

fn transposed_convolution(
    link: LayerSizes,
    filter: Filter,
    output_padding: [usize; 2],
    source: Option<&str>,
) -> PythonClass {
    let (no_bias, bias) = bias_of(link);
    let [stride, padding, extra, dilation] =
        [filter.stride, filter.padding, output_padding, filter.dilation].map(|it| filter.sides(it));
    let sides = stride.len();
    let rest = if filter.is_plain() {
        String::new()
    } else {
        format!(", {}, {dilation:?}", filter.groups)
    };
    let expression = format!(
        "torch.conv_transpose{sides}d(x, self.weight, {bias}, {stride:?}, {padding:?}, {extra:?}{rest})"
    );
    let own_arguments = format!("output_padding={}{no_bias}", tuple(&extra));
    match source {
        None => {
            let arguments = format!("{}, {own_arguments}", convolution_arguments(link, filter));
            class(format!("ConvTranspose{sides}d"), arguments, expression)
        }
        Some(source) => {
            class("TiedConvTranspose2d", format!("{source}, {own_arguments}"), expression)
                .defined_as(custom::TIED_CONVOLUTION)
        }
    }
}

fn pad_arguments(padding: Padding, rank: usize) -> String {
    let is_constant = padding.mode == PadMode::Constant;
    let value = if is_constant { format!("{:?}", padding.value) } else { "None".into() };
    format!("{:?}, \"{}\", {value}", padding.in_torch_order(rank), keyword(&padding.mode))
}

fn recurrent(layer: Layer, sizes: Recurrent, name: &str) -> PythonClass {
    let Recurrent { inputs, outputs, layers, dropout, .. } = sizes;
    let has_bias = boolean(!sizes.no_bias);
    let bidirectional = boolean(sizes.bidirectional);
    let mut arguments = format!("{inputs}, {outputs}, batch_first=True");
    if sizes != Recurrent::new(inputs, outputs) {
        arguments += &format!(
            ", num_layers={layers}, bias={has_bias}, dropout={dropout:?}, bidirectional={bidirectional}"
        );
    }
    let weights =
        Vec::from_iter(layer.parameters().iter().map(|it| tensor(&it.name, false))).join(", ");
    let zeros = format!("x.new_zeros([{}, x.size(0), {outputs}])", layers * sizes.directions());
    let state = if name == "LSTM" { format!("[{zeros}, {zeros}]") } else { zeros };
    // cuDNN can only go backward in training mode, which changes nothing if there is no dropout.
    let is_training = if dropout > 0.0 { "self.training" } else { "True" };
    let expression = format!(
        "torch.{}(x, {state}, [{weights}], {has_bias}, {layers}, {dropout:?}, {is_training}, {bidirectional}, True)[0]",
        name.to_lowercase()
    );
    class(name, arguments, expression)
}

fn normalisation(
    Norm { kind, shape, eps, has_weight, has_bias }: Norm,
    sides: usize,
) -> PythonClass {
    let affine = boolean(has_weight);
    let tensors = format!("{}, {}", tensor("weight", !has_weight), tensor("bias", !has_bias));
    match kind {
        NormKind::Batch { momentum } => class(
            format!("BatchNorm{sides}d"),
            format!("{}, eps={eps:?}, momentum={momentum:?}, affine={affine}", shape[0]),
            format!(
                "torch.batch_norm(x, {tensors}, self.running_mean, self.running_var, self.training, {momentum:?}, {eps:?}, True)"
            ),
        ),
        NormKind::Layer => class(
            "LayerNorm",
            format!(
                "{shape:?}, eps={eps:?}, elementwise_affine={affine}, bias={}",
                boolean(has_bias)
            ),
            format!("torch.layer_norm(x, {shape:?}, {tensors}, {eps:?})"),
        ),
        NormKind::Group { groups } => class(
            "GroupNorm",
            format!("{groups}, {}, eps={eps:?}, affine={affine}", shape[0]),
            format!("torch.group_norm(x, {groups}, {tensors}, {eps:?})"),
        ),
    }
}

fn pooling(Pool { kind, filter, ceil_mode, count_include_pad }: Pool, sides: usize) -> PythonClass {
    let [kernel, stride, padding, dilation] =
        [filter.kernel, filter.stride, filter.padding, filter.dilation].map(|it| filter.sides(it));
    let window = format!("{kernel:?}, {stride:?}, {padding:?}");
    let ceil_mode = boolean(ceil_mode);
    let (name, rest) = match kind {
        PoolKind::Max => ("Max", format!("dilation={dilation:?}, ceil_mode={ceil_mode}")),
        PoolKind::Average => (
            "Avg",
            format!("ceil_mode={ceil_mode}, count_include_pad={}", boolean(count_include_pad)),
        ),
    };
    let expression = format!("torch.{}_pool{sides}d(x, {window}, {rest})", name.to_lowercase());
    class(format!("{name}Pool{sides}d"), format!("{window}, {rest}"), expression)
}

fn upsampling(size: &[usize], mode: Interpolation, align_corners: bool) -> PythonClass {
    let name = match (mode, size.len()) {
        (Interpolation::Linear, 2) => "bilinear".into(),
        _ => keyword(&mode),
    };
    let aligned = match mode {
        Interpolation::Nearest => String::new(),
        _ => format!(", align_corners={}", boolean(align_corners)),
    };
    class(
        "Upsample",
        format!("{}, mode=\"{name}\"{aligned}", tuple(size)),
        format!("torch.upsample_{name}{}d(x, {size:?}{aligned})", size.len()),
    )
}

fn activation(function: Activation) -> PythonClass {
    match function {
        Activation::Linear => class("Identity", "", "x"),
        Activation::Sigmoid => class("Sigmoid", "", "torch.sigmoid(x)"),
        Activation::Tanh => class("Tanh", "", "torch.tanh(x)"),
        Activation::Relu => class("ReLU", "", "torch.relu(x)"),
        Activation::LeakyRelu => class("LeakyReLU", "", "torch.leaky_relu(x)"),
        Activation::Elu => class("ELU", "", "torch.elu(x)"),
        Activation::Silu => class("SiLU", "", "torch.silu(x)"),
        Activation::Gelu => class("GELU", "", "torch.gelu(x)"),
        Activation::Sinusoid => class("Sinusoid", "", "torch.sin(x)").defined_as(custom::SINUSOID),
        Activation::Quadratic => {
            class("Quadratic", "", "torch.square(x)").defined_as(custom::QUADRATIC)
        }
    }
}

fn of_function(function: Function) -> PythonClass {
    // Here the module and the operator take the same numbers, in the same order.
    let with_numbers = |name: &str, operator: &str, numbers: &[f64]| {
        let listed = Vec::from_iter(numbers.iter().map(|number| format!("{number:?}")));
        let operands = [vec!["x".into()], listed.clone()].concat().join(", ");
        class(name, listed.join(", "), format!("torch.{operator}({operands})"))
    };
    match function {
        Function::LeakyRelu { negative_slope } => {
            with_numbers("LeakyReLU", "leaky_relu", &[negative_slope])
        }
        Function::Elu { alpha } => with_numbers("ELU", "elu", &[alpha]),
        Function::Celu { alpha } => with_numbers("CELU", "celu", &[alpha]),
        Function::Selu => with_numbers("SELU", "selu", &[]),
        Function::Mish => with_numbers("Mish", "mish", &[]),
        Function::Softplus { beta, threshold } => {
            with_numbers("Softplus", "softplus", &[beta, threshold])
        }
        Function::LogSigmoid => with_numbers("LogSigmoid", "log_sigmoid", &[]),
        Function::Hardtanh { min, max } => with_numbers("Hardtanh", "hardtanh", &[min, max]),
        Function::Hardsigmoid => with_numbers("Hardsigmoid", "hardsigmoid", &[]),
        Function::Hardswish => with_numbers("Hardswish", "hardswish", &[]),
        // In an archive of our version, `gelu` takes no argument. 1 + tanh z is 2 σ(2z).
        Function::GeluTanh => class(
            "GELU",
            "\"tanh\"",
            "x * torch.sigmoid((x + x * x * x * 0.044715) * 1.5957691216057308)",
        ),
        Function::Softsign => class("Softsign", "", "x / (torch.abs(x) + 1.0)"),
        Function::Affine { scale, shift } => {
            class("Affine", format!("{scale:?}, {shift:?}"), format!("x * {scale:?} + {shift:?}"))
                .defined_as(custom::AFFINE)
        }
        Function::Softmax { axis } => {
            class("Softmax", (axis + 1).to_string(), format!("torch.softmax(x, {})", axis + 1))
        }
        Function::Normalize { axis, eps } => {
            let length = format!("torch.linalg_vector_norm(x, 2, [{}], True)", axis + 1);
            class(
                "Normalize",
                format!("{}, {eps:?}", axis + 1),
                format!("x / {length}.clamp_min({eps:?})"),
            )
            .defined_as(custom::NORMALIZE)
        }
    }
}
