//! The layers that the `model` settings describe. The decoder mirrors the encoder.

use super::{
    Activation, Architecture, Filter, Layer, LayerLists, LayerSizes, Layout, ModelSettings, Output,
    Plan, Recurrent,
};
use crate::util::text::{self, WrongCall, require};
use anyhow::{Result, bail};

/// The `model` settings that decide the layers, with a value in place of each `auto`.
pub struct NetworkSpec {
    pub dim: usize,
    pub hidden: Vec<usize>,
    /// Empty unless the rows are images.
    pub channels: Vec<usize>,
    pub activation: Activation,
    pub code_activation: Activation,
    pub output: Activation,
    pub tied: bool,
    pub bias: bool,
    pub kernel: usize,
    pub stride: usize,
}

impl ModelSettings {
    /// How the architecture sees `features` values that the data has in `shape`.
    pub fn layout(&self, shape: &[usize], features: usize) -> Result<Layout> {
        let given = self.shape.get();
        let shape = given.as_deref().unwrap_or(shape);
        if self.architecture == Architecture::Dense {
            return Ok(Layout::Flat);
        }
        let size = super::layer::product(shape);
        require!(
            size == features,
            "model.shape {} has {size} values, and a row has {features}",
            text::shape(shape)
        );
        if let (Architecture::Lstm, [steps, ..]) = (self.architecture, shape) {
            return Ok(Layout::Sequence { shape: [*steps, features / steps] });
        }
        match Layout::of_image(shape).filter(|_| given.is_none() || shape.len() > 1) {
            Some(image) => Ok(image),
            None => bail!(WrongCall(format!(
                "convolutions take images, and a row has the shape {}; give model.shape=[HEIGHT,WIDTH], or [1,{features}] for a signal",
                text::shape(shape)
            ))),
        }
    }

    /// Whether `encoder` and `decoder` list the layers, so that the keys for their sizes play no part.
    pub fn lists_layers(&self) -> bool {
        !self.encoder.is_empty() || !self.decoder.is_empty()
    }

    /// Gives the keys that describe layers in short their defaults, since listed layers replace them.
    pub fn reset_shorthand(&mut self) {
        let Self {
            encoder,
            decoder,
            dim,
            init,
            shape,
            output,
            neighbors,
            landmarks,
            shrinkage,
            ..
        } = std::mem::take(self);
        *self = Self {
            encoder,
            decoder,
            dim,
            init,
            shape,
            neighbors,
            landmarks,
            shrinkage,
            ..Self::default()
        };
        if matches!(output.get(), None | Some(Output::Clamp)) {
            self.output = output;
        }
    }

    /// The listed layers, for rows of so many `features` that the data has in `shape`.
    pub fn listed_plan(&self, shape: &[usize], features: usize) -> Result<Plan> {
        let given = self.shape.get();
        let shape = match given.as_deref() {
            Some(given) => given,
            None if super::layer::product(shape) == features => shape,
            // A table's categories have become several features each.
            None => &[features],
        };
        self.layer_lists().plan(features, self.layer_lists().layout(shape)?)
    }

    pub fn layer_lists(&self) -> LayerLists<'_> {
        LayerLists { encoder: &self.encoder, decoder: &self.decoder }
    }

    /// Takes what the keys `dim`, `hidden`, `channels` and `output` were resolved to.
    pub fn spec(
        &self,
        dim: usize,
        hidden: Vec<usize>,
        channels: Vec<usize>,
        output: Output,
    ) -> NetworkSpec {
        let Self { activation, code_activation, tied, bias, kernel, stride, .. } = *self;
        let output = output.activation();
        NetworkSpec {
            dim,
            hidden,
            channels,
            activation,
            code_activation,
            output,
            tied,
            bias,
            kernel,
            stride,
        }
    }
}

impl NetworkSpec {
    /// One linear layer each way.
    #[cfg(test)]
    pub fn linear(dim: usize) -> Self {
        ModelSettings::default().spec(dim, Vec::new(), Vec::new(), Output::Linear)
    }

    pub fn plan(&self, features: usize, layout: Layout, variational: bool) -> Result<Plan> {
        let Self { dim, ref hidden, output, .. } = *self;
        let code = if variational { dim.saturating_mul(2) } else { dim };
        let mirrored: Vec<_> = hidden.iter().rev().copied().collect();
        let dense = |width: usize, last: Activation| {
            let encoder = Layer::stack(
                &[&[width], &hidden[..], &[code]].concat(),
                self.activation,
                self.code_activation,
            );
            (
                encoder,
                Layer::stack(&[&[dim], &mirrored[..], &[width]].concat(), self.activation, last),
            )
        };
        let (mut encoder, mut decoder) = match layout {
            Layout::Flat | Layout::Symbol => dense(features, output),
            Layout::Image { shape, .. } => {
                let (down, up, shape) = self.convolutions(shape, output)?;
                let (encoder, decoder) = dense(super::layer::product(&shape), self.activation);
                (
                    [down, vec![Layer::Flatten], encoder].concat(),
                    [decoder, vec![Layer::Unflatten { shape }], up].concat(),
                )
            }
            Layout::Sequence { shape: [steps, width] } => {
                require!(
                    !hidden.is_empty(),
                    "model.hidden gives the widths of the LSTM layers, and needs at least one"
                );
                require!(
                    !self.tied && self.bias,
                    "an LSTM has no transpose and always has biases; leave out model.tied and model.bias"
                );
                let lstms = |first: usize, widths: &[usize]| -> Vec<_> {
                    let inputs = std::iter::once(first).chain(widths.iter().copied());
                    inputs
                        .zip(widths)
                        .map(|(inputs, &outputs)| Layer::Lstm(Recurrent::new(inputs, outputs)))
                        .collect()
                };
                let head = |widths: [usize; 2], last| Layer::stack(&widths, last, last);
                (
                    [
                        lstms(width, hidden),
                        vec![Layer::Last],
                        head([mirrored[0], code], self.code_activation),
                    ]
                    .concat(),
                    [
                        vec![Layer::Repeat { steps }],
                        lstms(dim, &mirrored),
                        head([hidden[0], width], output),
                    ]
                    .concat(),
                )
            }
        };
        let sources = (0..encoder.len()).rev().filter(|&at| encoder[at].link().is_some());
        // A variational encoder's last layer is twice as wide as its mirror image.
        for (link, source) in
            decoder.iter_mut().filter_map(Layer::link_mut).zip(sources).skip(variational.into())
        {
            link.tied = self.tied.then_some(source);
        }
        encoder
            .iter_mut()
            .chain(&mut decoder)
            .filter_map(Layer::link_mut)
            .for_each(|link| link.no_bias = !self.bias);
        encoder.extend(variational.then_some(Layer::Gaussian));
        Plan { inputs: features, layout, encoder, decoder }.checked()
    }

    /// The encoder's convolutions, the decoder's, and the shape between them.
    fn convolutions(
        &self,
        mut shape: [usize; 3],
        output: Activation,
    ) -> Result<(Vec<Layer>, Vec<Layer>, [usize; 3])> {
        let (mut down, mut up, channels) = (Vec::new(), Vec::new(), self.channels.clone());
        require!(!channels.is_empty(), "model.channels needs at least one layer");
        for outputs in channels {
            let [inputs, sides @ ..] = shape;
            // A side of one pixel is left as it is.
            let along = |value: usize| sides.map(|side| if side == 1 { 1 } else { value });
            let kernel = along(self.kernel);
            let filter = Filter::new(kernel, along(self.stride), kernel.map(|size| (size - 1) / 2));
            let convolution = Layer::Conv { link: LayerSizes::new(inputs, outputs), filter };
            shape.copy_from_slice(&convolution.shape_after(&[inputs, sides[0], sides[1]])?);
            let output_padding = [0, 1].map(|axis| {
                (sides[axis] + 2 * filter.padding[axis] - kernel[axis]) % filter.stride[axis]
            });
            let transposed =
                Layer::Deconv { link: LayerSizes::new(outputs, inputs), filter, output_padding };
            let after = Layer::activation(if up.is_empty() { output } else { self.activation });
            up.splice(..0, std::iter::once(transposed).chain(after));
            down.extend(std::iter::once(convolution).chain(Layer::activation(self.activation)));
        }
        Ok((down, up, shape))
    }
}
