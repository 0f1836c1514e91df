//! A plan's forward pass on libtorch, which runs every layer.

mod layers;

use super::{Layer, Layout, Norm, NormKind, Plan, Weights};
use crate::kernels;
use layers::{Operands, reshaped, signed};
use ndarray::ArrayD;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use tch::Tensor;

/// A plan with its weights as tensors, like a `torch.nn.Module`. It starts in evaluation mode.
pub struct Module {
    layout: Layout,
    layers: Arc<[PlacedLayer]>,
    /// Whether images lie in memory with their channels last.
    is_channels_last: bool,
    /// The number of layers in the encoder.
    depth: usize,
    code_shape: Arc<[usize]>,
    /// One for each of [`Plan::parameters`].
    pub parameters: Vec<Tensor>,
    /// In training, one for each of [`Plan::dropouts`].
    masks: Option<Vec<Tensor>>,
}

/// A layer, with the places of its tensors among those of the whole module.
struct PlacedLayer {
    layer: Layer,
    parameters: Range<usize>,
    masks: Range<usize>,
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
        let mut layers: Vec<PlacedLayer> = Vec::new();
        for (layer, shape) in plan.layers().into_iter().zip(plan.shapes()) {
            let (first, first_mask) =
                layers.last().map_or((0, 0), |it| (it.parameters.end, it.masks.end));
            layers.push(PlacedLayer {
                layer,
                parameters: first..first + layer.parameters().len(),
                masks: first_mask..first_mask + layer.dropouts(&shape).len(),
            });
        }
        Self {
            layout: plan.layout,
            layers: layers.into(),
            is_channels_last: true,
            depth: plan.encoder.len(),
            code_shape: plan.code_shape().into(),
            parameters: weights.iter().map(tensor).collect(),
            masks: None,
        }
    }

    /// A module that is never trained. With the channels last, oneDNN's vectors run along the
    /// channels, so a network with few of them is faster in PyTorch's usual order.
    pub fn for_inference(plan: &Plan, weights: &Weights) -> Self {
        const MANY_CHANNELS: usize = 16;
        let mut module = Self::new(plan, weights);
        let has_many = |shape: &Vec<usize>| shape.len() == 3 && shape[0] >= MANY_CHANNELS;
        if !plan.shapes().iter().any(has_many) {
            module.is_channels_last = false;
            // With one input channel a filter is contiguous in both orders, and its strides decide.
            let in_usual_order = |tensor: &Tensor| tensor.flatten(0, -1).view_as(tensor);
            module.parameters = module.parameters.iter().map(in_usual_order).collect();
        }
        module
    }

    /// Puts it into training mode, for the one batch that these dropout `masks` belong to.
    pub fn training(self, masks: &[Tensor]) -> Self {
        Self { masks: Some(masks.iter().map(Tensor::shallow_clone).collect()), ..self }
    }

    pub fn on(mut self, device: tch::Device) -> Self {
        self.parameters.iter_mut().for_each(|it| *it = it.to(device));
        self
    }

    /// In f32, another handle on the same tensors. Gradients pass through to them.
    pub fn to_kind(&self, kind: tch::Kind) -> Self {
        let mut parameters = Vec::new();
        for PlacedLayer { layer, parameters: own, .. } in self.layers.iter() {
            // A batch norm takes f32 beside any input, and must move its own statistics, not copies.
            let stays = matches!(layer, Layer::Norm(Norm { kind: NormKind::Batch { .. }, .. }));
            let kind = if stays { tch::Kind::Float } else { kind };
            parameters.extend(self.parameters[own.clone()].iter().map(|it| it.to_kind(kind)));
        }
        let code_shape = self.code_shape.clone();
        Self { layers: self.layers.clone(), code_shape, parameters, masks: None, ..*self }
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

    /// Through the first `count` layers alone, to flat rows.
    pub fn encode_until(&self, count: usize, rows: &Tensor) -> Tensor {
        let arranged = match self.layout {
            Layout::Flat => rows.shallow_clone(),
            Layout::Image { shape: [channels, height, width], channels_last }
                if channels_last || (channels == 1 && self.is_channels_last) =>
            {
                reshaped(rows, &[height, width, channels]).permute([0, 3, 1, 2])
            }
            Layout::Image { .. } | Layout::Sequence { .. } | Layout::Symbol => {
                reshaped(rows, &self.layout.shape(0))
            }
        };
        self.run(0..count, arranged).flatten(1, -1)
    }

    /// From `[rows, dim]` to `[rows, outputs]`.
    pub fn decode(&self, codes: &Tensor) -> Tensor {
        let x = self.run(self.depth..self.layers.len(), reshaped(codes, &self.code_shape));
        let turned =
            x.dim() == 4 && matches!(self.layout, Layout::Image { channels_last: true, .. });
        if turned { x.permute([0, 2, 3, 1]) } else { x }.flatten(1, -1)
    }

    /// `layers` must hold each residual block whole.
    fn run(&self, layers: Range<usize>, mut x: Tensor) -> Tensor {
        let mut set_aside = Vec::new();
        for placed in &self.layers[layers] {
            match placed.layer {
                Layer::Residual => set_aside.push(x.shallow_clone()),
                Layer::Shortcut => {
                    std::mem::swap(&mut x, set_aside.last_mut().expect("a block is open"))
                }
                Layer::Add => x = set_aside.pop().expect("a block is open") + x,
                layer => x = layers::apply(layer, &self.operands(placed), &x),
            }
        }
        x
    }

    fn operands(&self, placed: &PlacedLayer) -> Operands<'_> {
        let source = placed.layer.link().and_then(|link| link.tied);
        Operands {
            own: &self.parameters[placed.parameters.clone()],
            tied_weight: source.map(|place| &self.parameters[self.layers[place].parameters.start]),
            masks: self.masks.as_ref().map(|masks| &masks[placed.masks.clone()]),
        }
    }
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
