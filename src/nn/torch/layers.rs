//! Each layer's forward pass on libtorch. `x` is always a batch of rows.

use crate::nn::{
    Filter, Interpolation, Layer, Norm, NormKind, PadMode, Padding, Pool, PoolKind, Recurrent,
};
use crate::util::text::keyword;
use tch::{Kind, Tensor};

pub fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

/// The rows of `x`, each in this `shape`.
pub fn reshaped(x: &Tensor, shape: &[usize]) -> Tensor {
    x.reshape([&[-1], &signed(shape)[..]].concat())
}

/// The tensors that one layer works with.
pub struct Operands<'a> {
    /// Its own, in the order of [`Layer::parameters`].
    pub own: &'a [Tensor],
    /// The weight of the layer that it is tied to.
    pub tied_weight: Option<&'a Tensor>,
    /// In training, `[rows, values]` for each of its dropouts. `None` outside training.
    pub masks: Option<&'a [Tensor]>,
}

impl Operands<'_> {
    fn weight_and_bias(&self) -> (&Tensor, Option<&Tensor>) {
        match self.tied_weight {
            Some(weight) => (weight, self.own.first()),
            None => (&self.own[0], self.own.get(1)),
        }
    }

    /// `x` after the layer's dropout of this `index`. A mask of channels is broadcast over their values.
    fn dropped(&self, index: usize, x: &Tensor) -> Tensor {
        let Some(mask) = self.masks.and_then(|masks| masks.get(index)) else {
            return x.shallow_clone();
        };
        let mut shape = x.size();
        if mask.numel() < x.numel() {
            shape[2..].fill(1);
        }
        x * mask.view(&shape[..]).to_kind(x.kind())
    }
}

/// The marks of a residual block are left to the caller.
pub fn apply(layer: Layer, operands: &Operands, x: &Tensor) -> Tensor {
    let own = operands.own;
    match layer {
        Layer::Linear(link) => match operands.weight_and_bias() {
            (weight, bias) if link.tied.is_some() => x.linear(&weight.tr(), bias),
            (weight, bias) => x.linear(weight, bias),
        },
        Layer::Conv { filter, .. } => convolve(x, operands, filter, None),
        Layer::Deconv { filter, output_padding, .. } => {
            convolve(x, operands, filter, Some(output_padding))
        }
        Layer::Lstm(sizes) => recur(x, operands, sizes, true),
        Layer::Gru(sizes) => recur(x, operands, sizes, false),
        Layer::Activation { function } => function.on_tensor(x),
        Layer::Function(function) => function.on_tensor(x),
        Layer::Prelu { .. } => x.prelu(&own[0]),
        Layer::Norm(norm) => normalise(x, operands, norm),
        Layer::FixedAffine { .. } => own[1].addcmul(x, &own[0]),
        Layer::Dropout { .. } => operands.dropped(0, x),
        // Outside training this has a kernel of its own, which finds no indices.
        Layer::Pool(Pool { kind: PoolKind::Max, filter, ceil_mode, .. }) if filter.is_1d => {
            let [kernel, stride, padding, dilation] =
                [filter.kernel, filter.stride, filter.padding, filter.dilation]
                    .map(|it| it[1] as i64);
            x.max_pool1d(kernel, stride, padding, dilation, ceil_mode)
        }
        Layer::Pool(pool) => on_image(x, |x| pooled(x, pool)),
        Layer::AdaptivePool { kind, size } => on_image(x, |x| match kind {
            PoolKind::Max => x.adaptive_max_pool2d(signed(&size)).0,
            PoolKind::Average => x.adaptive_avg_pool2d(signed(&size)),
        }),
        Layer::Upsample { size, mode, align_corners } => on_image(x, |x| match mode {
            Interpolation::Nearest => x.upsample_nearest2d(signed(&size), None, None),
            Interpolation::Linear => {
                x.upsample_bilinear2d(signed(&size), align_corners, None, None)
            }
            Interpolation::Bicubic => {
                x.upsample_bicubic2d(signed(&size), align_corners, None, None)
            }
        }),
        Layer::PixelShuffle { factor } => x.pixel_shuffle(factor as i64),
        Layer::Pad(padding) => padded(x, padding),
        Layer::Flatten => x.flatten(1, -1),
        Layer::Unflatten { shape } => x.unflatten(1, signed(&shape)),
        Layer::Reshape { shape } => reshaped(x, &shape),
        Layer::Permute { order } => {
            x.permute(Vec::from_iter([0].into_iter().chain(order.iter().map(|&it| it as i64 + 1))))
        }
        Layer::Last => x.select(1, -1),
        Layer::FinalStates => {
            let directions = x.chunk(2, 2);
            Tensor::cat(&[directions[0].select(1, -1), directions[1].select(1, 0)], 1)
        }
        Layer::Repeat { steps } => x.unsqueeze(1).expand([-1, steps as i64, -1], false),
        Layer::Gaussian => x.narrow(1, 0, x.size()[1] / 2),
        Layer::Embedding { .. } => own[0].index_select(0, &x.to_kind(Kind::Int64)),
        Layer::Residual | Layer::Shortcut | Layer::Add => x.shallow_clone(),
    }
}

/// Runs a function of images, for which a signal is an image of one line.
fn on_image(x: &Tensor, function: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    if x.dim() == 3 { function(&x.unsqueeze(2)).squeeze_dim(2) } else { function(x) }
}

fn padded(x: &Tensor, padding: Padding) -> Tensor {
    let value = (padding.mode == PadMode::Constant).then_some(padding.value);
    x.pad(padding.in_torch_order(x.dim() - 1), &keyword(&padding.mode), value)
}

/// With an `output_padding`, the convolution is transposed.
fn convolve(
    x: &Tensor,
    operands: &Operands,
    filter: Filter,
    output_padding: Option<[usize; 2]>,
) -> Tensor {
    let (weight, bias) = operands.weight_and_bias();
    let (x, padding) = match filter.separate_padding() {
        Some(padding) => (&padded(x, padding), [0, 0]),
        None => (x, filter.padding),
    };
    let sides = |pair| signed(&filter.sides(pair));
    x.convolution(
        weight,
        bias,
        sides(filter.stride),
        sides(padding),
        sides(filter.dilation),
        output_padding.is_some(),
        sides(output_padding.unwrap_or_default()),
        filter.groups as i64,
    )
}

fn pooled(x: &Tensor, Pool { kind, filter, ceil_mode, count_include_pad }: Pool) -> Tensor {
    let [kernel, stride, padding, dilation] =
        [filter.kernel, filter.stride, filter.padding, filter.dilation].map(|pair| signed(&pair));
    match kind {
        PoolKind::Max => x.max_pool2d(kernel, stride, padding, dilation, ceil_mode),
        PoolKind::Average => {
            x.avg_pool2d(kernel, stride, padding, ceil_mode, count_include_pad, None)
        }
    }
}

/// In training, a batch norm also moves its running statistics, in place.
fn normalise(x: &Tensor, operands: &Operands, norm: Norm) -> Tensor {
    let own = operands.own;
    let weight = own.first().filter(|_| norm.has_weight);
    let bias = own.get(1).filter(|_| norm.has_bias);
    match norm.kind {
        NormKind::Batch { momentum } => {
            let (mean, variance) = (own.get(own.len() - 2), own.last());
            // One value has no variance. PyTorch stops there, and we take the running statistics.
            let is_training = operands.masks.is_some() && x.numel() > norm.shape[0];
            x.batch_norm(weight, bias, mean, variance, is_training, momentum, norm.eps, true)
        }
        NormKind::Layer => x.layer_norm(signed(&norm.shape), weight, bias, norm.eps, true),
        // With the channels last, libtorch sums squares for the variance, and loses digits.
        NormKind::Group { groups } => {
            x.contiguous().group_norm(groups as i64, weight, bias, norm.eps, true)
        }
    }
}

/// One layer at a time, so that the dropout between them takes our masks.
fn recur(x: &Tensor, operands: &Operands, sizes: Recurrent, is_lstm: bool) -> Tensor {
    let state_shape = [sizes.directions() as i64, x.size()[0], sizes.outputs as i64];
    let zeros = x.new_zeros(state_shape, (x.kind(), x.device()));
    // cuDNN keeps what the backward pass needs only in training mode.
    let is_training = x.device().is_cuda();
    let Recurrent { bidirectional, no_bias, .. } = sizes;
    let mut x = x.shallow_clone();
    for (layer, weights) in operands.own.chunks(operands.own.len() / sizes.layers).enumerate() {
        if layer > 0 {
            x = operands.dropped(layer - 1, &x);
        }
        let weights = in_one_buffer(weights);
        x = if is_lstm {
            let state = [zeros.shallow_clone(), zeros.shallow_clone()];
            x.lstm(&state, &weights, !no_bias, 1, 0.0, is_training, bidirectional, true).0
        } else {
            x.gru(&zeros, &weights, !no_bias, 1, 0.0, is_training, bidirectional, true).0
        };
    }
    x
}

/// cuDNN wants a recurrent layer's weights one after another in a buffer of their own. Given any
/// others, it warns at every call.
fn in_one_buffer(weights: &[Tensor]) -> Vec<Tensor> {
    if !weights[0].device().is_cuda() {
        return weights.iter().map(Tensor::shallow_clone).collect();
    }
    let buffer = Tensor::cat(&Vec::from_iter(weights.iter().map(|it| it.view(-1))), 0);
    let parts =
        buffer.split_with_sizes(Vec::from_iter(weights.iter().map(|it| it.numel() as i64)), 0);
    parts.iter().zip(weights).map(|(part, weight)| part.view_as(weight)).collect()
}
