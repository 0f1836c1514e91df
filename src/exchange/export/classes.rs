//! Each layer as a Python class, for `model.py` and for TorchScript.

use crate::nn::{Activation, Filter, Layer};

/// The PyTorch module that stands for one layer.
pub struct PythonClass {
    pub name: &'static str,
    /// The arguments of its constructor.
    pub arguments: String,
    /// Its source, if `torch.nn` has no such module.
    pub definition: Option<&'static str>,
    /// Its `forward`, in TorchScript's operators.
    pub expression: String,
}

impl PythonClass {
    pub fn of(layer: Layer) -> Self {
        let from_torch = |name, arguments: String, expression: &str| Self {
            name,
            arguments,
            definition: None,
            expression: expression.into(),
        };
        let custom = |name, arguments, expression: &str, definition| Self {
            definition: Some(definition),
            ..from_torch(name, arguments, expression)
        };
        let link = layer.link();
        let has_bias = link.is_some_and(|link| !link.no_bias);
        let (bias, no_bias) = if has_bias { ("self.bias", "") } else { ("None", ", bias=False") };
        let sizes = link.map_or(String::new(), |link| format!("{}, {}", link.inputs, link.outputs));
        let source = link.and_then(|link| link.tied).map(|place| format!("self.encoder[{place}]"));
        let pair = |[height, width]: [usize; 2]| format!("({height}, {width})");
        let geometry = |Filter { kernel, stride, padding }| {
            format!("{}, stride={}, padding={}", pair(kernel), pair(stride), pair(padding))
        };
        match layer {
            Layer::Linear(_) => match source {
                None => from_torch(
                    "Linear",
                    format!("{sizes}{no_bias}"),
                    &format!("torch.linear(x, self.weight, {bias})"),
                ),
                Some(source) => custom(
                    "TiedLinear",
                    format!("{source}{no_bias}"),
                    &format!("torch.linear(x, self.weight.t(), {bias})"),
                    TIED_LINEAR,
                ),
            },
            Layer::Activation { function } => {
                let [name, expression] = match function {
                    Activation::Linear => ["Identity", "x"],
                    Activation::Sigmoid => ["Sigmoid", "torch.sigmoid(x)"],
                    Activation::Tanh => ["Tanh", "torch.tanh(x)"],
                    Activation::Relu => ["ReLU", "torch.relu(x)"],
                    Activation::LeakyRelu => ["LeakyReLU", "torch.leaky_relu(x)"],
                    Activation::Elu => ["ELU", "torch.elu(x)"],
                    Activation::Silu => ["SiLU", "torch.silu(x)"],
                    Activation::Gelu => ["GELU", "torch.gelu(x)"],
                    Activation::Sinusoid => {
                        return custom("Sinusoid", String::new(), "torch.sin(x)", SINUSOID);
                    }
                    Activation::Quadratic => {
                        return custom("Quadratic", String::new(), "torch.square(x)", QUADRATIC);
                    }
                };
                from_torch(name, String::new(), expression)
            }
            Layer::Conv { filter, .. } => {
                let expression = format!(
                    "torch.conv2d(x, self.weight, {bias}, {:?}, {:?})",
                    filter.stride, filter.padding
                );
                from_torch("Conv2d", format!("{sizes}, {}{no_bias}", geometry(filter)), &expression)
            }
            Layer::Deconv { filter, output_padding, .. } => {
                let expression = format!(
                    "torch.conv_transpose2d(x, self.weight, {bias}, {:?}, {:?}, {output_padding:?})",
                    filter.stride, filter.padding
                );
                let rest = format!("output_padding={}{no_bias}", pair(output_padding));
                match source {
                    None => from_torch(
                        "ConvTranspose2d",
                        format!("{sizes}, {}, {rest}", geometry(filter)),
                        &expression,
                    ),
                    Some(source) => custom(
                        "TiedConvTranspose2d",
                        format!("{source}, {rest}"),
                        &expression,
                        TIED_CONVOLUTION,
                    ),
                }
            }
            Layer::Flatten => from_torch("Flatten", String::new(), "torch.flatten(x, 1)"),
            Layer::Unflatten { shape } => from_torch(
                "Unflatten",
                format!("1, {shape:?}"),
                &format!("torch.unflatten(x, 1, {shape:?})"),
            ),
            Layer::Lstm { inputs, outputs } => {
                let (parameters, _) = layer.parameters();
                let weights: Vec<_> =
                    parameters.iter().map(|(name, _)| format!("self.{name}")).collect();
                let weights = weights.join(", ");
                let zero_state = format!("x.new_zeros([1, x.size(0), {outputs}])");
                let expression = format!(
                    "torch.lstm(x, [{zero_state}, {zero_state}], [{weights}], True, 1, 0.0, True, False, True)[0]"
                );
                custom("LSTM", format!("{inputs}, {outputs}, batch_first=True"), &expression, LSTM)
            }
            Layer::Last => custom("LastStep", String::new(), "torch.select(x, 1, -1)", LAST_STEP),
            Layer::Repeat { steps } => custom(
                "Repeat",
                steps.to_string(),
                &format!("x.unsqueeze(1).expand([-1, {steps}, -1])"),
                REPEAT,
            ),
            Layer::Gaussian => {
                custom("GaussianMean", String::new(), "torch.chunk(x, 2, 1)[0]", GAUSSIAN_MEAN)
            }
            Layer::Embedding { symbols, outputs } => from_torch(
                "Embedding",
                format!("{symbols}, {outputs}"),
                "torch.embedding(self.weight, x)",
            ),
        }
    }
}

const TIED_LINEAR: &str = r#"class TiedLinear(nn.Module):
    """The transpose of another layer, with a bias of its own."""

    def __init__(self, source: nn.Linear, bias: bool = True) -> None:
        super().__init__()
        self.sources = [source]  # In a list, so that the state dict holds its weight once.
        self.bias = nn.Parameter(torch.zeros(source.in_features)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.sources[0].weight.t(), self.bias)
"#;

const TIED_CONVOLUTION: &str = r#"class TiedConvTranspose2d(nn.Module):
    """Another layer's kernels, flipped, with a bias of its own."""

    def __init__(self, source: nn.Conv2d, output_padding: tuple[int, int], bias: bool = True) -> None:
        super().__init__()
        self.sources = [source]  # In a list, so that the state dict holds its weight once.
        self.output_padding = output_padding
        self.bias = nn.Parameter(torch.zeros(source.in_channels)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        source = self.sources[0]
        return nn.functional.conv_transpose2d(
            x, source.weight, self.bias, source.stride, source.padding, self.output_padding
        )
"#;

const SINUSOID: &str = "class Sinusoid(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin()
";

const QUADRATIC: &str = "class Quadratic(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.square()
";

const LSTM: &str = r#"class LSTM(nn.LSTM):
    """Gives the outputs alone, as a Sequential needs."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]
"#;

const LAST_STEP: &str = "class LastStep(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, -1]
";

const REPEAT: &str = "class Repeat(nn.Module):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        return x.unsqueeze(1).expand(-1, self.steps, -1)
";

const GAUSSIAN_MEAN: &str = r#"class GaussianMean(nn.Module):
    """The layer before gives the codes' means, and then their log variances."""

    def forward(self, x: Tensor) -> Tensor:
        return x.chunk(2, 1)[0]
"#;
