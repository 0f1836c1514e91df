//! A network in its plainest form for inference, so that more networks run on our own kernels.
//!
//! Dropout goes. Outside training a batch norm is `x * scale + shift`, which becomes part of the
//! layer before it or after it.

use super::{Activation, Function, Layer, Layout, Norm, NormKind, Plan, Weights};
use ndarray::{Array1, ArrayD, Axis, Ix2};

/// A layer with its tensors, and the shape of a row of its input.
struct Entry {
    layer: Layer,
    arrays: Weights,
    input: Vec<usize>,
}

/// `x * scale + shift`, with a value for each channel or unit.
struct ChannelAffine {
    scale: Array1<f64>,
    shift: Array1<f64>,
}

impl Plan {
    /// The same function outside training, with flat codes and without a variational encoder's variances.
    pub fn folded(&self, weights: &Weights) -> (Self, Weights) {
        let (plan, weights) = self.without_variances(weights);
        // A tied weight serves two layers, and is found by its place.
        if plan.decoder.iter().any(|layer| layer.link().is_some_and(|link| link.tied.is_some())) {
            return (plan, weights);
        }
        let mut arrays = weights.into_iter();
        let mut entries =
            Vec::from_iter(plan.layers().into_iter().zip(plan.shapes()).map(|(layer, input)| {
                let arrays = arrays.by_ref().take(layer.parameters().len()).collect();
                Entry { layer, arrays, input }
            }));
        let mut decoder = fold(entries.split_off(plan.encoder.len()));
        let mut encoder = fold(entries);
        if let [channels, height, width] = plan.code_shape()[..] {
            let bare = |layer| Entry { layer, arrays: Vec::new(), input: Vec::new() };
            encoder.push(bare(Layer::Flatten));
            decoder.insert(0, bare(Layer::Unflatten { shape: [channels, height, width] }));
        }
        // The output is flattened anyway, unless its channels must first move to the end.
        if !matches!(plan.layout, Layout::Image { channels_last: true, .. }) {
            decoder.pop_if(|last| last.layer.is_reshape());
        }
        let layers = |entries: &[Entry]| entries.iter().map(|entry| entry.layer).collect();
        let plan = Self { encoder: layers(&encoder), decoder: layers(&decoder), ..plan };
        (plan, encoder.into_iter().chain(decoder).flat_map(|entry| entry.arrays).collect())
    }
}

fn fold(entries: Vec<Entry>) -> Vec<Entry> {
    let mut kept: Vec<Entry> = Vec::new();
    for mut entry in entries.into_iter().filter(|entry| !entry.does_nothing()) {
        if let Some((affine, previous)) = entry.as_affine().zip(kept.last_mut())
            && previous.absorb_after(&affine)
        {
            continue;
        }
        while let Some(affine) = kept.last().and_then(Entry::as_affine)
            && entry.absorb_before(&affine)
        {
            kept.pop();
        }
        kept.push(entry);
    }
    kept
}

impl Entry {
    fn does_nothing(&self) -> bool {
        match self.layer {
            Layer::Dropout { .. } | Layer::Activation { function: Activation::Linear } => true,
            Layer::Flatten => self.input.len() == 1,
            _ => false,
        }
    }

    fn as_affine(&self) -> Option<ChannelAffine> {
        let channels = *self.input.first()?;
        let constant = |value: f64| Array1::from_elem(channels, value);
        let vector =
            |index: usize| Array1::from_iter(self.arrays[index].iter().map(|&it| f64::from(it)));
        match self.layer {
            Layer::Norm(Norm { kind: NormKind::Batch { .. }, eps, has_weight, .. }) => {
                let (weight, bias) = if has_weight {
                    (vector(0), vector(1))
                } else {
                    (constant(1.0), constant(0.0))
                };
                let mean = vector(self.arrays.len() - 2);
                let scale = weight / (vector(self.arrays.len() - 1) + eps).sqrt();
                Some(ChannelAffine { shift: bias - mean * &scale, scale })
            }
            Layer::Function(Function::Affine { scale, shift }) => {
                Some(ChannelAffine { scale: constant(scale), shift: constant(shift) })
            }
            Layer::FixedAffine { shape } if shape[..] == self.input && shape.len() == 1 => {
                Some(ChannelAffine { scale: vector(0), shift: vector(1) })
            }
            _ => None,
        }
    }

    /// Makes `affine` part of this layer, which comes before it. Gives whether it could.
    fn absorb_after(&mut self, affine: &ChannelAffine) -> bool {
        let output_axis = match self.layer {
            Layer::Linear(_) if self.input.len() == 1 => 0,
            Layer::Conv { .. } => 0,
            Layer::Deconv { filter, .. } if filter.groups == 1 => 1,
            _ => return false,
        };
        self.scale_weight(Axis(output_axis), &affine.scale);
        self.change_bias(|bias| bias * &affine.scale + &affine.shift);
        true
    }

    /// The same for an `affine` that comes before this layer. A convolution cannot take one, since
    /// its padding would not be shifted.
    fn absorb_before(&mut self, affine: &ChannelAffine) -> bool {
        let weight = match (self.layer, self.input.len()) {
            (Layer::Linear(_), 1) => self.arrays[0].mapv(f64::from).into_dimensionality::<Ix2>(),
            _ => return false,
        };
        let Ok(weight) = weight else { return false };
        // The shift would cancel most digits of the product, as it does for a column of years.
        let is_far_from_zero = affine.shift.iter().any(|shift| shift.abs() > 10.0);
        if is_far_from_zero {
            return false;
        }
        self.change_bias(|bias| bias + weight.dot(&affine.shift));
        self.scale_weight(Axis(1), &affine.scale);
        true
    }

    fn scale_weight(&mut self, axis: Axis, factors: &Array1<f64>) {
        for (mut slice, factor) in self.arrays[0].axis_iter_mut(axis).zip(factors) {
            slice.mapv_inplace(|weight| (f64::from(weight) * factor) as f32);
        }
    }

    /// A layer without a bias gets one.
    fn change_bias(&mut self, change: impl FnOnce(Array1<f64>) -> Array1<f64>) {
        let Some(link) = self.layer.link_mut() else { return };
        if std::mem::take(&mut link.no_bias) {
            self.arrays.push(ArrayD::zeros(vec![link.outputs]));
        }
        let bias = self.arrays[1].iter().map(|&value| f64::from(value)).collect();
        self.arrays[1] = change(bias).mapv(|value| value as f32).into_dyn();
    }
}
