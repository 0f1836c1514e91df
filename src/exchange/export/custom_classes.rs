//! The source of the modules in `model.py` that `torch.nn` lacks.

pub const TIED_LINEAR: &str = r#"class TiedLinear(nn.Module):
    """The transpose of another layer, with a bias of its own."""

    def __init__(self, source: nn.Linear, bias: bool = True) -> None:
        super().__init__()
        self.sources = [source]  # In a list, so that the state dict holds its weight once.
        self.bias = nn.Parameter(torch.zeros(source.in_features)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.sources[0].weight.t(), self.bias)
"#;

pub const TIED_CONVOLUTION: &str = r#"class TiedConvTranspose2d(nn.Module):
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

pub const SINUSOID: &str = "class Sinusoid(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin()
";

pub const QUADRATIC: &str = "class Quadratic(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.square()
";

pub const LSTM: &str = r#"class LSTM(nn.LSTM):
    """Gives the outputs alone, as a Sequential needs."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]
"#;

pub const LAST_STEP: &str = "class LastStep(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, -1]
";

pub const REPEAT: &str = "class Repeat(nn.Module):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        return x.unsqueeze(1).expand(-1, self.steps, -1)
";

pub const GAUSSIAN_MEAN: &str = r#"class GaussianMean(nn.Module):
    """The layer before gives the codes' means, and then their log variances."""

    def forward(self, x: Tensor) -> Tensor:
        return x.chunk(2, 1)[0]
"#;

pub const GRU: &str = r#"class GRU(nn.GRU):
    """Gives the outputs alone, as a Sequential needs."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]
"#;

pub const FINAL_STATES: &str = r#"class FinalStates(nn.Module):
    """Where each direction of a bidirectional layer ends."""

    def forward(self, x: Tensor) -> Tensor:
        forwards, backwards = x.chunk(2, 2)
        return torch.cat([forwards[:, -1], backwards[:, 0]], 1)
"#;

pub const RESIDUAL: &str = "class Residual(nn.Module):
    def __init__(self, body: nn.Sequential, shortcut: nn.Sequential) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)
";

pub const RESHAPE: &str = "class Reshape(nn.Module):
    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape([-1, *self.shape])
";

pub const PERMUTE: &str = "class Permute(nn.Module):
    def __init__(self, dims: list[int]) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.dims)
";

pub const PAD: &str = "class Pad(nn.Module):
    def __init__(self, padding: list[int], mode: str, value: float | None) -> None:
        super().__init__()
        self.padding = padding
        self.mode = mode
        self.value = value

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.pad(x, self.padding, self.mode, self.value)
";

pub const AFFINE: &str = "class Affine(nn.Module):
    def __init__(self, scale: float, shift: float) -> None:
        super().__init__()
        self.scale = scale
        self.shift = shift

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift
";

pub const FIXED_AFFINE: &str = r#"class FixedAffine(nn.Module):
    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.register_buffer("weight", torch.ones(shape))
        self.register_buffer("bias", torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight + self.bias
"#;

pub const NORMALIZE: &str = "class Normalize(nn.Module):
    def __init__(self, dim: int, eps: float) -> None:
        super().__init__()
        self.dim = dim
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=self.dim, eps=self.eps)
";
