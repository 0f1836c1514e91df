//! The layers as ONNX nodes.

use super::builder::GraphBuilder;
use crate::exchange::export::portable::ExportedLayer;
use crate::nn::{Buffer, Layer, Norm, NormKind, Recurrent};

impl GraphBuilder<'_> {
    pub fn layers(&mut self, layers: &[ExportedLayer]) {
        let mut set_aside = Vec::new();
        for exported in layers {
            match exported.layer {
                Layer::Residual => set_aside.push(self.latest.clone()),
                Layer::Shortcut => {
                    std::mem::swap(&mut self.latest, set_aside.last_mut().expect("a block is open"))
                }
                Layer::Add => self.apply("Add", &[&set_aside.pop().expect("a block is open")], &[]),
                _ => self.layer(exported),
            }
        }
    }

    fn layer(&mut self, exported: &ExportedLayer) {
        let ExportedLayer { layer, path, tied_to, input: shape, output } = exported;
        let input = self.latest.clone();
        let weight = format!("{}.weight", tied_to.as_ref().unwrap_or(path));
        let bias = format!("{path}.bias");
        let has_bias = !layer.link().is_some_and(|link| link.no_bias);
        let parameters: &[&str] = if has_bias { &[&weight, &bias] } else { &[&weight] };
        match *layer {
            Layer::Linear(_) if shape.len() == 1 => {
                self.apply("Gemm", parameters, &[("transB", tied_to.is_none().into())])
            }
            Layer::Linear(_) => {
                let factor = match tied_to {
                    Some(_) => weight.clone(),
                    None => self.node("Transpose", &[&weight], &[]),
                };
                self.apply("MatMul", &[&factor], &[]);
                if has_bias {
                    self.apply("Add", &[&bias], &[]);
                }
            }
            Layer::Conv { filter, .. } => self.convolution("Conv", parameters, filter, shape),
            Layer::Deconv { filter, output_padding, .. } => {
                self.transposed_convolution(parameters, filter, output_padding, shape)
            }
            // ONNX orders an LSTM's gates i, o, f, c and a GRU's z, r, n. PyTorch has i, f, c, o and r, z, n.
            Layer::Lstm(sizes) => self.recurrent("LSTM", &[0, 3, 1, 2], path, sizes),
            Layer::Gru(sizes) => self.recurrent("GRU", &[1, 0, 2], path, sizes),
            Layer::Activation { function } => self.activation(function),
            Layer::Function(function) => self.function(function),
            Layer::Prelu { .. } => {
                let slopes = self.along_channels(&weight, shape);
                self.apply("PRelu", &[&slopes], &[]);
            }
            Layer::Norm(norm) => self.norm(norm, path, shape),
            Layer::FixedAffine { .. } => {
                self.apply("Mul", &[&weight], &[]);
                self.apply("Add", &[&bias], &[]);
            }
            Layer::Pool(pool) => self.pool(pool, shape, output),
            Layer::AdaptivePool { kind, .. } => self.adaptive_pool(kind, shape, output),
            Layer::Upsample { mode, align_corners, .. } => {
                self.upsample(mode, align_corners, shape, output)
            }
            Layer::PixelShuffle { factor } => {
                self.apply("DepthToSpace", &[], &[("blocksize", factor as i64)]);
                self.set_text("mode", "CRD");
            }
            Layer::Pad(padding) => self.pad(padding, shape),
            Layer::Flatten | Layer::Unflatten { .. } | Layer::Reshape { .. } => {
                self.reshape(output)
            }
            Layer::Permute { order } => self
                .transpose(&Vec::from_iter([0].into_iter().chain(order.iter().map(|it| it + 1)))),
            Layer::Last => {
                self.latest = self.slice(&input, 1, shape[0] - 1..shape[0]);
                self.reshape(output);
            }
            Layer::FinalStates => {
                let (steps, width) = (shape[0], shape[1]);
                self.reshape(&[steps * width]);
                let forwards = (steps - 1) * width..(steps - 1) * width + width / 2;
                self.gather(1, &Vec::from_iter(forwards.chain(width / 2..width)));
            }
            Layer::Repeat { steps } => {
                self.reshape(&[1, shape[0]]);
                let copies = self.integers(&[1, steps, 1]);
                self.apply("Tile", &[&copies], &[]);
            }
            Layer::Gaussian => self.latest = self.slice(&input, 1, 0..output[0]),
            Layer::Embedding { .. } => self.latest = self.node("Gather", &[&weight, &input], &[]),
            Layer::Dropout { .. } | Layer::Residual | Layer::Shortcut | Layer::Add => {}
        }
    }

    /// A vector with a value for each channel, shaped so that it is broadcast over rows of `shape`.
    pub fn along_channels(&mut self, vector: &str, shape: &[usize]) -> String {
        if shape.len() == 1 {
            return vector.into();
        }
        let axes = self.integers(&Vec::from_iter(1..shape.len()));
        self.node("Unsqueeze", &[vector, &axes], &[])
    }

    fn filled(&mut self, shape: &[usize], value: f32) -> String {
        self.constant_of_shape(shape.to_vec(), Buffer::F32(vec![value; shape.iter().product()]))
    }

    fn norm(&mut self, norm: Norm, path: &str, shape: &[usize]) {
        let own = |name: &str| format!("{path}.{name}");
        let mut affine = || {
            let weight =
                if norm.has_weight { own("weight") } else { self.filled(&norm.shape, 1.0) };
            [weight, if norm.has_bias { own("bias") } else { self.filled(&norm.shape, 0.0) }]
        };
        match norm.kind {
            NormKind::Batch { .. } => {
                let [weight, bias] = affine();
                let statistics = [own("running_mean"), own("running_var")];
                self.apply(
                    "BatchNormalization",
                    &[&weight, &bias, &statistics[0], &statistics[1]],
                    &[],
                );
                self.set_float("epsilon", norm.eps);
            }
            NormKind::Layer => {
                let [weight, bias] = affine();
                self.apply(
                    "LayerNormalization",
                    &[&weight, &bias],
                    &[("axis", -(norm.shape.len() as i64))],
                );
                self.set_float("epsilon", norm.eps);
            }
            // This opset has no group norm. It is an instance norm that takes each group for a channel.
            NormKind::Group { groups } => {
                self.reshape(&[groups, shape.iter().product::<usize>() / groups]);
                let [ones, zeros] = [1.0, 0.0].map(|value| self.filled(&[groups], value));
                self.apply("InstanceNormalization", &[&ones, &zeros], &[]);
                self.set_float("epsilon", norm.eps);
                self.reshape(shape);
                for (operator, name) in
                    [("Mul", "weight"), ("Add", "bias")].into_iter().filter(|_| norm.has_weight)
                {
                    let values = self.along_channels(&own(name), shape);
                    self.apply(operator, &[&values], &[]);
                }
            }
        }
    }

    /// ONNX puts the steps first, and has an axis for the directions. `gates` gives PyTorch's number
    /// for each of its gates.
    fn recurrent(&mut self, operator: &str, gates: &[usize], path: &str, sizes: Recurrent) {
        let width = sizes.outputs;
        let order = self.integers(&Vec::from_iter(
            gates.iter().flat_map(|gate| gate * width..(gate + 1) * width),
        ));
        let zero = self.integers(&[0]);
        let directions_axis = (!sizes.bidirectional).then(|| self.integers(&[1]));
        for layer in 0..sizes.layers {
            // `[directions, gates * width, ...]`.
            let mut stacked = |name: &str| {
                let directions = ["", "_reverse"][..sizes.directions()].iter().map(|direction| {
                    let tensor = format!("{path}.{name}_l{layer}{direction}");
                    let reordered = self.node("Gather", &[&tensor, &order], &[]);
                    self.node("Unsqueeze", &[&reordered, &zero], &[])
                });
                match &Vec::from_iter(directions)[..] {
                    [forwards, backwards] => {
                        self.node("Concat", &[forwards, backwards], &[("axis", 0)])
                    }
                    only => only.concat(),
                }
            };
            let mut tensors = vec![stacked("weight_ih"), stacked("weight_hh")];
            if !sizes.no_bias {
                let [of_input, of_state] = ["bias_ih", "bias_hh"].map(stacked);
                tensors.push(self.node("Concat", &[&of_input, &of_state], &[("axis", 1)]));
            }
            let mut attributes = vec![("hidden_size", width as i64)];
            attributes.extend((operator == "GRU").then_some(("linear_before_reset", 1)));
            self.transpose(&[1, 0, 2]);
            self.apply(operator, &Vec::from_iter(tensors.iter().map(String::as_str)), &attributes);
            if let Some(axis) = &directions_axis {
                self.apply("Squeeze", &[axis], &[]);
                self.transpose(&[1, 0, 2]);
            } else {
                self.set_text("direction", "bidirectional");
                self.transpose(&[2, 0, 1, 3]);
                self.reshape(&[0, 2 * width]);
            }
        }
    }
}
