//! A plan's forward pass on libtorch, which runs every layer.

use super::{Filter, Layer, LayerSizes, Layout, Plan, Weights};
use crate::kernels;
use ndarray::ArrayD;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use tch::Tensor;

/// A plan with its weights as tensors, like a `torch.nn.Module`.
pub struct Module {
    layout: Layout,
    /// Each with the place of its first parameter.
    layers: Vec<(Layer, usize)>,
    /// The number of layers in the encoder.
    depth: usize,
    pub parameters: Vec<Tensor>,
}

fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

impl Module {
    pub fn new(plan: &Plan, weights: &Weights) -> Self {
        let tensor = |array: &ArrayD<f32>| {
            let cells = array.as_standard_layout();
            let tensor = Tensor::from_slice(cells.as_slice().unwrap_or_default())
                .view(&signed(array.shape())[..]);
            // With the channels last in memory, oneDNN convolves without reordering.
            match array.ndim() {
                4 => tensor.permute([0, 2, 3, 1]).contiguous().permute([0, 3, 1, 2]).detach(),
                _ => tensor.detach(),
            }
        };
        let placed = |(at, layer)| (layer, plan.arrays_before(at));
        let layers = plan.layers().into_iter().enumerate().map(placed).collect();
        Self {
            layout: plan.layout,
            layers,
            depth: plan.encoder.len(),
            parameters: weights.iter().map(tensor).collect(),
        }
    }

    pub fn on(mut self, device: tch::Device) -> Self {
        self.parameters.iter_mut().for_each(|it| *it = it.to(device));
        self
    }

    /// In f32, another handle on the same tensors. Gradients pass through to them.
    pub fn to_kind(&self, kind: tch::Kind) -> Self {
        let parameters = self.parameters.iter().map(|it| it.to_kind(kind)).collect();
        Self { layers: self.layers.clone(), parameters, ..*self }
    }

    pub fn weights(&self) -> Weights {
        let array = |tensor: &Tensor| {
            let shape: Vec<_> = tensor.size().iter().map(|&size| size as usize).collect();
            let cells =
                kernels::cells(&mut tensor.detach().to(tch::Device::Cpu).contiguous()).to_vec();
            ArrayD::from_shape_vec(shape, cells).expect("the cells fill the shape")
        };
        self.parameters.iter().map(array).collect()
    }

    /// From `[rows, features]` to `[rows, dim]`.
    pub fn encode(&self, rows: &Tensor) -> Tensor {
        self.encode_until(self.depth, rows)
    }

    /// Through the first `count` layers alone.
    pub fn encode_until(&self, count: usize, rows: &Tensor) -> Tensor {
        let arranged = match self.layout {
            Layout::Flat => rows.shallow_clone(),
            Layout::Image { shape: [channels, height, width], channels_last }
                if channels_last || channels == 1 =>
            {
                rows.view(&[&[-1], &signed(&[height, width, channels])[..]].concat()[..])
                    .permute([0, 3, 1, 2])
            }
            Layout::Image { .. } | Layout::Sequence { .. } | Layout::Symbol => {
                rows.view(&[&[-1], &signed(&self.layout.shape(0))[..]].concat()[..])
            }
        };
        self.run(0..count, arranged)
    }

    /// From `[rows, dim]` to `[rows, outputs]`.
    pub fn decode(&self, codes: &Tensor) -> Tensor {
        let x = self.run(self.depth..self.layers.len(), codes.shallow_clone());
        let turned =
            x.dim() == 4 && matches!(self.layout, Layout::Image { channels_last: true, .. });
        if turned { x.permute([0, 2, 3, 1]) } else { x }.flatten(1, -1)
    }

    pub fn run(&self, layers: Range<usize>, x: Tensor) -> Tensor {
        self.layers[layers]
            .iter()
            .fold(x, |x, &(layer, first)| self.apply(layer, &self.parameters[first..], &x))
    }

    /// `own` starts with the layer's parameters.
    fn apply(&self, layer: Layer, own: &[Tensor], x: &Tensor) -> Tensor {
        let weight = |link: LayerSizes| {
            link.tied.map_or_else(|| &own[0], |source| &self.parameters[self.layers[source].1])
        };
        let bias =
            |link: LayerSizes| (!link.no_bias).then(|| &own[usize::from(link.tied.is_none())]);
        match layer {
            Layer::Linear(link) if link.tied.is_some() => x.linear(&weight(link).tr(), bias(link)),
            Layer::Linear(link) => x.linear(weight(link), bias(link)),
            Layer::Activation { function } => function.on_tensor(x),
            Layer::Conv { link, filter: Filter { stride, padding, .. } } => {
                x.conv2d(weight(link), bias(link), signed(&stride), signed(&padding), [1, 1], 1)
            }
            Layer::Deconv { link, filter: Filter { stride, padding, .. }, output_padding } => x
                .conv_transpose2d(
                    weight(link),
                    bias(link),
                    signed(&stride),
                    signed(&padding),
                    signed(&output_padding),
                    1,
                    [1, 1],
                ),
            Layer::Flatten => x.flatten(1, -1),
            Layer::Unflatten { shape } => x.unflatten(1, signed(&shape)),
            Layer::Lstm { outputs, .. } => {
                let rest = x.new_zeros([1, x.size()[0], outputs as i64], (x.kind(), x.device()));
                x.lstm(
                    &[&rest, &rest],
                    &lstm_weights(&own[..4]).iter().collect::<Vec<_>>(),
                    true,
                    1,
                    0.0,
                    // cuDNN keeps what the backward pass needs only in training mode.
                    x.device().is_cuda(),
                    false,
                    true,
                )
                .0
            }
            Layer::Last => x.select(1, -1),
            Layer::Repeat { steps } => x.unsqueeze(1).expand([-1, steps as i64, -1], false),
            Layer::Gaussian => x.narrow(1, 0, x.size()[1] / 2),
            Layer::Embedding { .. } => own[0].index_select(0, &x.to_kind(tch::Kind::Int64)),
        }
    }
}

/// cuDNN wants an LSTM's weights one after another in a buffer of their own. Given any others, it
/// warns at every call.
fn lstm_weights(weights: &[Tensor]) -> Vec<Tensor> {
    if !weights[0].device().is_cuda() {
        return weights.iter().map(Tensor::shallow_clone).collect();
    }
    let buffer = Tensor::cat(&Vec::from_iter(weights.iter().map(|it| it.view(-1))), 0);
    let parts =
        buffer.split_with_sizes(Vec::from_iter(weights.iter().map(|it| it.numel() as i64)), 0);
    parts.iter().zip(weights).map(|(part, weight)| part.view_as(weight)).collect()
}

/// Sets the number of threads that libtorch's operations use on this thread.
///
/// libtorch also keeps the count as its default for other threads, which may be a user's, so the
/// last guard to be dropped puts back what the first one found.
pub struct TorchThreads(());

/// The guards that are alive, and the count before them.
static GUARDS: Mutex<(usize, i32)> = Mutex::new((0, 0));

impl TorchThreads {
    pub fn set(count: usize) -> Self {
        let (alive, before) = &mut *GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
        if *alive == 0 {
            *before = tch::get_num_threads();
        }
        *alive += 1;
        set_threads(count as i32);
        Self(())
    }
}

/// Setting the count also empties oneDNN's cache, so it is left alone where it is right.
fn set_threads(count: i32) {
    if tch::get_num_threads() != count {
        tch::set_num_threads(count);
    }
}

impl Drop for TorchThreads {
    fn drop(&mut self) {
        let (alive, before) = &mut *GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
        *alive -= 1;
        if *alive == 0 {
            set_threads(*before);
        }
    }
}
