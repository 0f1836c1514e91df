//! The structure of a network, as plain data.

use super::layer::product;
use super::shapes::ShapeTracker;
use super::{Activation, Layer, LayerSizes, ParameterInfo};
use crate::data::Schema;
use crate::util::rng::Rng;
use anyhow::{Result, ensure};
use ndarray::{ArrayD, Axis, Slice};
use serde::{Deserialize, Serialize};

const MAX_PARAMETERS: usize = 500_000_000;
const MAX_LAYERS: usize = 1000;

/// How the layers see a row's features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Layout {
    #[default]
    Flat,
    /// As `[channels, height, width]`, wherever the row has its channels.
    Image { shape: [usize; 3], channels_last: bool },
    /// As `[steps, features]`.
    Sequence { shape: [usize; 2] },
    /// As one index into a vocabulary. The decoder scores each entry of that.
    Symbol,
}

impl Layout {
    fn is_flat(&self) -> bool {
        *self == Self::Flat
    }

    /// How convolutions see rows of `shape`. A flat row is taken for a square image, if its length
    /// allows.
    pub(super) fn of_image(shape: &[usize]) -> Option<Self> {
        let (shape, channels_last) = match *shape {
            [height, width] => ([1, height, width], false),
            [height, width, channels] if channels <= height => ([channels, height, width], true),
            [channels, height, width] => ([channels, height, width], false),
            [size] if size.isqrt().pow(2) == size => ([1, size.isqrt(), size.isqrt()], false),
            _ => return None,
        };
        Some(Self::Image { shape, channels_last })
    }

    /// The image that a network with this layout is given, whether or not it convolves.
    pub fn or_image(self, schema: &Schema) -> Option<Self> {
        if matches!(self, Self::Image { .. }) {
            return Some(self);
        }
        Self::of_image(&schema.shape)
            .filter(|_| schema.columns.is_empty() && schema.framing.is_none())
    }

    /// The shape in which the first layer gets a row of so many `features`.
    pub fn shape(self, features: usize) -> Vec<usize> {
        match self {
            Self::Flat => vec![features],
            Self::Image { shape, .. } => shape.to_vec(),
            Self::Sequence { shape } => shape.to_vec(),
            Self::Symbol => Vec::new(),
        }
    }
}

/// One array for each of [`Plan::parameters`], in that order.
pub type Weights = Vec<ArrayD<f32>>;

/// The layers of a network, without weights. Training, inference and every exporter work from it.
///
/// In a classifier, the decoder is the head that predicts the class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The number of features in a row.
    pub inputs: usize,
    #[serde(default, skip_serializing_if = "Layout::is_flat")]
    pub layout: Layout,
    pub encoder: Vec<Layer>,
    pub decoder: Vec<Layer>,
}

impl Plan {
    /// A checked plan for flat rows.
    pub fn new(inputs: usize, encoder: Vec<Layer>, decoder: Vec<Layer>) -> Result<Self> {
        Self { inputs, layout: Layout::Flat, encoder, decoder }.checked()
    }

    /// One linear layer each way.
    pub fn linear(features: usize, dim: usize) -> Result<Self> {
        let layer = |inputs, outputs| vec![Layer::Linear(LayerSizes::new(inputs, outputs))];
        Self::new(features, layer(features, dim), layer(dim, features))
    }

    /// Checks that the layers fit together, and the limits of size.
    pub fn checked(self) -> Result<Self> {
        let mut tracker = ShapeTracker::new(self.layout.shape(self.inputs));
        ensure!(
            product(tracker.shape()) == self.inputs,
            "{} values do not have the shape {:?}",
            self.inputs,
            tracker.shape()
        );
        for (name, half) in self.halves() {
            ensure!(
                half.len() <= MAX_LAYERS,
                "{} layers are more than the limit of {MAX_LAYERS}",
                half.len()
            );
            for (place, &layer) in half.iter().enumerate() {
                let rank = tracker.shape().len();
                tracker.apply(layer)?;
                let is_well_placed = match (layer, &half[..place]) {
                    (Layer::Gaussian, _) if name == "decoder" || place + 1 < half.len() => false,
                    (Layer::Gaussian, [.., Layer::Linear(_)]) => rank == 1,
                    (Layer::Gaussian, [.., Layer::Conv { filter, .. }]) => filter.groups == 1,
                    (Layer::Gaussian, _) => false,
                    _ => layer.link().is_none_or(|link| {
                        link.tied.is_none() || (name == "decoder" && self.mirrors(layer, link))
                    }),
                };
                ensure!(
                    is_well_placed,
                    "the layer \"{layer}\" cannot stand at place {place} of the {name}"
                );
            }
            ensure!(tracker.is_outside_blocks(), "the {name} ends within a residual block");
        }
        let parameters = self.parameter_count();
        ensure!(
            parameters <= MAX_PARAMETERS,
            "{parameters} parameters are more than the limit of {MAX_PARAMETERS}"
        );
        Ok(self)
    }

    /// Whether `layer` is the transpose of the one that it is tied to.
    fn mirrors(&self, layer: Layer, link: LayerSizes) -> bool {
        let Some(&source) = link.tied.and_then(|place| self.encoder.get(place)) else {
            return false;
        };
        let same_kind = match (source, layer) {
            (Layer::Conv { filter: forward, .. }, Layer::Deconv { filter: backward, .. }) => {
                forward == backward && forward.is_plain()
            }
            pair => matches!(pair, (Layer::Linear(_), Layer::Linear(_))),
        };
        let is_transpose =
            |source: LayerSizes| source.inputs == link.outputs && source.outputs == link.inputs;
        let before = &self.encoder[..link.tied.unwrap_or(0)];
        let count = |mark: Layer| before.iter().filter(|&&layer| layer == mark).count();
        let is_outside_blocks = count(Layer::Residual) == count(Layer::Add);
        same_kind && is_outside_blocks && source.link().is_some_and(is_transpose)
    }

    /// The encoder and the decoder, each with its name in the state dict.
    pub fn halves(&self) -> [(&'static str, &[Layer]); 2] {
        [("encoder", &self.encoder), ("decoder", &self.decoder)]
    }

    /// The layers of the encoder, and then those of the decoder.
    pub fn layers(&self) -> Vec<Layer> {
        [&self.encoder[..], &self.decoder].concat()
    }

    /// Whether all its weights are in linear layers, as in a multilayer perceptron.
    pub fn is_dense(&self) -> bool {
        self.layout == Layout::Flat && self.layers().into_iter().all(Layer::is_dense)
    }

    pub fn convolves(&self) -> bool {
        self.layers().iter().any(|layer| matches!(layer, Layer::Conv { .. } | Layer::Deconv { .. }))
    }

    pub fn is_variational(&self) -> bool {
        self.encoder.last() == Some(&Layer::Gaussian)
    }

    /// The shape of one row before each layer, and after the last.
    pub fn shapes(&self) -> Vec<Vec<usize>> {
        let mut tracker = ShapeTracker::new(self.layout.shape(self.inputs));
        let mut shapes = vec![tracker.shape().to_vec()];
        for layer in self.layers() {
            tracker.apply(layer).expect("the plan is checked");
            shapes.push(tracker.shape().to_vec());
        }
        shapes
    }

    /// Each layer's place among PyTorch's modules, such as `encoder.2` or `encoder.4.body.0`. The
    /// three marks of a residual block all have the block's own path.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for (half, layers) in self.halves() {
            // The sequence that is being numbered, and around it those of the open blocks.
            let mut sequence = (half.to_owned(), 0);
            let mut outer: Vec<(String, usize)> = Vec::new();
            let path_in = |(prefix, index): &(String, usize)| format!("{prefix}.{index}");
            for layer in layers {
                let block = outer.last().map(path_in).unwrap_or_default();
                match layer {
                    Layer::Residual => {
                        let path = path_in(&sequence);
                        outer.push(std::mem::replace(&mut sequence, (format!("{path}.body"), 0)));
                        paths.push(path);
                    }
                    Layer::Shortcut => {
                        sequence = (format!("{block}.shortcut"), 0);
                        paths.push(block);
                    }
                    _ => {
                        if *layer == Layer::Add {
                            sequence = outer.pop().expect("the plan is checked");
                        }
                        paths.push(path_in(&sequence));
                        sequence.1 += 1;
                    }
                }
            }
        }
        paths
    }

    /// The shapes of the input and after each layer with weights, as in `784-50-784`.
    pub fn outline(&self) -> String {
        let has_weights = |layer: Layer| {
            matches!(layer, Layer::Lstm(_) | Layer::Gru(_) | Layer::Embedding { .. })
                || layer.link().is_some()
        };
        let shown = std::iter::once(true).chain(self.layers().into_iter().map(has_weights));
        let shapes = self.shapes().into_iter().zip(shown).filter(|&(_, shown)| shown);
        shapes.map(|(shape, _)| crate::util::text::shape(&shape)).collect::<Vec<_>>().join("-")
    }

    /// The number of codes for a row.
    pub fn dim(&self) -> usize {
        product(&self.code_shape())
    }

    /// The shape in which the encoder gives a row's codes. Outside the layers they are always flat.
    pub fn code_shape(&self) -> Vec<usize> {
        self.shapes().swap_remove(self.encoder.len())
    }

    /// The number of values that the decoder gives for a row.
    pub fn outputs(&self) -> usize {
        product(&self.shapes()[self.encoder.len() + self.decoder.len()])
    }

    /// The multiplications in one row's forward pass.
    pub fn multiplications(&self) -> usize {
        let shapes = self.shapes();
        self.layers()
            .into_iter()
            .zip(shapes.windows(2))
            .map(|(layer, pair)| layer.multiplications(&pair[0], &pair[1]))
            .sum()
    }

    /// The tensors of the state dict, in PyTorch's order and under their keys.
    pub fn parameters(&self) -> Vec<ParameterInfo> {
        let mut parameters = Vec::new();
        for (layer, path) in self.layers().into_iter().zip(self.paths()) {
            let under_key =
                |own: ParameterInfo| ParameterInfo { name: format!("{path}.{}", own.name), ..own };
            parameters.extend(layer.parameters().into_iter().map(under_key));
        }
        parameters
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters()
            .iter()
            .map(|parameter| product(&parameter.shape))
            .fold(0, usize::saturating_add)
    }

    /// How many arrays of the [`Weights`] belong to the first `count` layers.
    pub fn arrays_before(&self, count: usize) -> usize {
        self.encoder
            .iter()
            .chain(&self.decoder)
            .take(count)
            .map(|layer| layer.parameters().len())
            .sum()
    }

    /// PyTorch's initial weights.
    pub fn draw(&self, rng: &mut Rng) -> Weights {
        self.parameters().into_iter().map(|parameter| parameter.draw(rng)).collect()
    }

    /// The decoder's last activation, which only reshapings may follow.
    pub fn output_activation(&self) -> Activation {
        match self.decoder.iter().rfind(|layer| !layer.is_reshape()) {
            Some(&Layer::Activation { function }) => function,
            _ => Activation::Linear,
        }
    }

    /// The same network without a sigmoid at its output, for a loss that applies that itself.
    pub fn giving_logits(&self) -> Self {
        let mut plan = self.clone();
        let sigmoid = Layer::Activation { function: Activation::Sigmoid };
        let last = plan.decoder.iter().rposition(|layer| !layer.is_reshape());
        if let Some(place) = last.filter(|&place| plan.decoder[place] == sigmoid) {
            plan.decoder.remove(place);
        }
        plan
    }

    /// The values that each dropout masks in one row, and its probability, in the order of the pass.
    pub fn dropouts(&self) -> Vec<(usize, f64)> {
        let layers = self.layers().into_iter().zip(self.shapes());
        layers.flat_map(|(layer, shape)| layer.dropouts(&shape)).collect()
    }

    /// The same function, without the units that give a variational encoder's log variances.
    pub fn without_variances(&self, weights: &Weights) -> (Self, Weights) {
        let mut plan = self.clone();
        let mut weights = weights.clone();
        if let [.., Layer::Linear(link) | Layer::Conv { link, .. }, Layer::Gaussian] =
            &mut plan.encoder[..]
        {
            link.outputs /= 2;
            let first = self.arrays_before(self.encoder.len() - 2);
            let end = self.arrays_before(self.encoder.len());
            for array in &mut weights[first..end] {
                *array = array.slice_axis(Axis(0), Slice::from(..link.outputs)).to_owned();
            }
            plan.encoder.pop();
        }
        (plan, weights)
    }
}
