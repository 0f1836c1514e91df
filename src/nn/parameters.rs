//! The tensors that each layer holds, and their initial values, which are PyTorch's.

use super::layer::product;
use super::{Layer, LayerSizes, Norm, NormKind, Recurrent};
use crate::util::rng::Rng;
use ndarray::ArrayD;

/// The description of one weight, bias or running statistic, without its values.
pub struct ParameterInfo {
    /// Its key in the state dict of its layer, or of its plan.
    pub name: String,
    pub shape: Vec<usize>,
    /// False for what PyTorch calls a buffer, which the optimiser leaves alone.
    pub is_trained: bool,
    pub(super) start: Start,
}

/// The initial values of a tensor.
#[derive(Clone, Copy)]
pub(super) enum Start {
    /// From U(±1/√fan_in).
    Uniform {
        fan_in: usize,
    },
    Constant(f32),
}

impl ParameterInfo {
    fn new(name: impl Into<String>, shape: &[usize], start: Start) -> Self {
        Self { name: name.into(), shape: shape.to_vec(), is_trained: true, start }
    }

    fn buffer(name: &str, shape: &[usize], value: f32) -> Self {
        Self { is_trained: false, ..Self::new(name, shape, Start::Constant(value)) }
    }

    pub(super) fn draw(self, rng: &mut Rng) -> ArrayD<f32> {
        match self.start {
            Start::Uniform { fan_in } => {
                let bound = (1.0 / (fan_in as f64).sqrt()) as f32;
                ArrayD::from_shape_simple_fn(self.shape, || rng.symmetric(bound))
            }
            Start::Constant(value) => ArrayD::from_elem(self.shape, value),
        }
    }
}

impl Layer {
    /// Its own tensors, in the order of PyTorch's state dict.
    pub fn parameters(self) -> Vec<ParameterInfo> {
        match self {
            Self::Linear(link) => of_link(link, &[link.outputs, link.inputs]),
            Self::Conv { link, filter } => {
                let channels = vec![link.outputs, link.inputs / filter.groups];
                of_link(link, &[channels, filter.sides(filter.kernel)].concat())
            }
            Self::Deconv { link, filter, .. } => {
                let channels = vec![link.inputs, link.outputs / filter.groups];
                of_link(link, &[channels, filter.sides(filter.kernel)].concat())
            }
            Self::Lstm(sizes) => of_recurrent(sizes, 4),
            Self::Gru(sizes) => of_recurrent(sizes, 3),
            Self::Embedding { symbols, outputs } => {
                let start = Start::Uniform { fan_in: outputs };
                vec![ParameterInfo::new("weight", &[symbols, outputs], start)]
            }
            Self::Prelu { slopes } => {
                vec![ParameterInfo::new("weight", &[slopes], Start::Constant(0.25))]
            }
            Self::Norm(norm) => of_norm(norm),
            Self::FixedAffine { shape } => vec![
                ParameterInfo::buffer("weight", &shape, 1.0),
                ParameterInfo::buffer("bias", &shape, 0.0),
            ],
            Self::Activation { .. }
            | Self::Function(_)
            | Self::Flatten
            | Self::Unflatten { .. }
            | Self::Reshape { .. }
            | Self::Permute { .. }
            | Self::Last
            | Self::FinalStates
            | Self::Repeat { .. }
            | Self::Gaussian
            | Self::Dropout { .. }
            | Self::Pool(_)
            | Self::AdaptivePool { .. }
            | Self::Upsample { .. }
            | Self::PixelShuffle { .. }
            | Self::Pad(_)
            | Self::Residual
            | Self::Shortcut
            | Self::Add => Vec::new(),
        }
    }
}

fn of_link(link: LayerSizes, weight_shape: &[usize]) -> Vec<ParameterInfo> {
    let start = Start::Uniform { fan_in: product(&weight_shape[1..]) };
    let weight = link.tied.is_none().then(|| ParameterInfo::new("weight", weight_shape, start));
    let bias = (!link.no_bias).then(|| ParameterInfo::new("bias", &[link.outputs], start));
    weight.into_iter().chain(bias).collect()
}

fn of_recurrent(sizes: Recurrent, gates: usize) -> Vec<ParameterInfo> {
    let start = Start::Uniform { fan_in: sizes.outputs };
    let rows = sizes.outputs.saturating_mul(gates);
    let mut parameters = Vec::new();
    for layer in 0..sizes.layers {
        let inputs = if layer == 0 { sizes.inputs } else { sizes.outputs * sizes.directions() };
        for direction in &["", "_reverse"][..sizes.directions()] {
            let tensor = |name: &str, shape: &[usize]| {
                ParameterInfo::new(format!("{name}_l{layer}{direction}"), shape, start)
            };
            parameters.push(tensor("weight_ih", &[rows, inputs]));
            parameters.push(tensor("weight_hh", &[rows, sizes.outputs]));
            if !sizes.no_bias {
                parameters.extend(["bias_ih", "bias_hh"].map(|name| tensor(name, &[rows])));
            }
        }
    }
    parameters
}

fn of_norm(Norm { kind, shape, has_weight, has_bias, .. }: Norm) -> Vec<ParameterInfo> {
    let mut parameters = Vec::new();
    parameters
        .extend(has_weight.then(|| ParameterInfo::new("weight", &shape, Start::Constant(1.0))));
    parameters.extend(has_bias.then(|| ParameterInfo::new("bias", &shape, Start::Constant(0.0))));
    if let NormKind::Batch { .. } = kind {
        parameters.push(ParameterInfo::buffer("running_mean", &shape, 0.0));
        parameters.push(ParameterInfo::buffer("running_var", &shape, 1.0));
    }
    parameters
}
