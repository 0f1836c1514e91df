//! A dense network that trains many steps in one launch. See `dense.cu`.

use super::{DEVICE, Gpu, Grid, Program, UpdateRule, address, address_of_shape, send};
use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use tch::{Kind, Tensor};

const TILE_ROWS: usize = 16;
const TILE_COLUMNS: usize = 32;
/// The batches of one launch hold about so many cells, so that they stay in the GPU's cache.
const CELLS_IN_LAUNCH: usize = 1 << 22;

/// The activations that `dense.cu` has, in the order of its enum.
#[derive(Clone, Copy)]
pub enum ActivationCode {
    Linear,
    Sigmoid,
    Tanh,
    Relu,
    LeakyRelu,
    Elu,
    Silu,
    Gelu,
    Sinusoid,
    Quadratic,
}

/// The losses that `dense.cu` has.
#[derive(Clone, Copy)]
pub enum CriterionCode {
    Squared,
    CrossEntropy,
    Correntropy { bandwidth: f32 },
}

/// A linear layer and the activation after it.
#[derive(Clone, Copy)]
pub struct DenseLayer {
    pub inputs: usize,
    pub outputs: usize,
    pub has_bias: bool,
    pub activation: ActivationCode,
}

/// The width of a padded matrix of so many units, which leaves a column for the bias.
fn padded(units: usize) -> usize {
    (units + 1).next_multiple_of(TILE_COLUMNS)
}

/// A network's weights, moments and buffers on the GPU, padded as `dense.cu` needs them.
pub struct DenseNetwork {
    layers: Vec<DenseLayer>,
    /// For each layer, its padded weights and their two moments.
    states: Vec<[Tensor; 3]>,
    /// For each layer, its padded activations, their slopes and their gradients.
    activations: Vec<[Tensor; 3]>,
    /// `[steps in a launch, padded batch, padded features]`.
    inputs: Tensor,
    /// The same, if they are not the inputs.
    targets: Option<Tensor>,
    clamp: Option<[Tensor; 2]>,
    criterion: CriterionCode,
    bf16: bool,
    /// One for each block.
    losses: Tensor,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layer {
    state: [u64; 3],
    activations: [u64; 3],
    input_stride: u32,
    output_stride: u32,
    outputs: u32,
    activation: u32,
    bias_input: f32,
    unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Network {
    layers: [Layer; DenseNetwork::MAX_LAYERS],
    inputs: u64,
    targets: u64,
    clamp: [u64; 2],
    updates: u64,
    losses: u64,
    arrivals: u64,
    step_stride: i64,
    depth: u32,
    steps: u32,
    batch_size: u32,
    criterion: u32,
    ceiling: f32,
    unused: u32,
}

impl DenseNetwork {
    pub const MAX_LAYERS: usize = 16;

    /// The kernel multiplies on tensor cores, which GPUs have had in this form since Ampere.
    pub fn runs_on(gpu: &Gpu) -> Result<bool> {
        Ok(gpu.stream.context().compute_capability()?.0 >= 8)
    }

    /// With all weights zero, for batches of up to `batch_size` rows. `layers` rebuild their input.
    pub fn new(
        gpu: &Gpu,
        layers: Vec<DenseLayer>,
        criterion: CriterionCode,
        clamp: Option<&[Vec<f32>; 2]>,
        batch_size: usize,
        has_targets: bool,
        bf16: bool,
    ) -> Result<Self> {
        let features = layers[0].inputs;
        let following = layers.iter().cycle().skip(1);
        assert!(layers.iter().zip(following).all(|(layer, next)| layer.outputs == next.inputs));
        assert!(layers.len() <= Self::MAX_LAYERS);
        let zeros = |shape: &[usize]| {
            assert!(shape.iter().product::<usize>() < i32::MAX as usize);
            Tensor::zeros(Vec::from_iter(shape.iter().map(|&it| it as i64)), (Kind::Float, DEVICE))
        };
        let three = |shape: [usize; 2]| [(); 3].map(|()| zeros(&shape));
        let batch = batch_size.next_multiple_of(TILE_ROWS);
        let steps = (CELLS_IN_LAUNCH / (batch * padded(features))).clamp(1, 256);
        let inputs = zeros(&[steps, batch, padded(features)]);
        _ = inputs.select(2, features as i64).fill_(f64::from(layers[0].has_bias));
        let bound = |values: &Vec<f32>| {
            let row = zeros(&[padded(features)]);
            row.narrow(0, 0, features as i64).copy_(&Tensor::from_slice(values));
            row
        };

        // Each block costs time at every barrier, so there are no more than can all have a tile.
        let tiles = |it: &DenseLayer| {
            let widest = padded(it.inputs).max(padded(it.outputs));
            (batch * widest).max(padded(it.inputs) * padded(it.outputs))
                / (TILE_ROWS * TILE_COLUMNS)
        };
        let processors =
            gpu.stream.context().attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let blocks = layers.iter().map(tiles).fold(1, usize::max).min(processors as usize);
        Ok(Self {
            states: layers
                .iter()
                .map(|it| three([padded(it.outputs), padded(it.inputs)]))
                .collect(),
            activations: layers.iter().map(|it| three([batch, padded(it.outputs)])).collect(),
            targets: has_targets.then(|| inputs.zeros_like()),
            inputs,
            clamp: clamp.map(|bounds| bounds.each_ref().map(bound)),
            losses: Tensor::zeros([blocks as i64], (Kind::Double, DEVICE)),
            layers,
            criterion,
            bf16,
        })
    }

    /// Views of the weights and biases in PyTorch's order and shapes, and then of each of their moments.
    pub fn parameters(&self) -> [Vec<Tensor>; 3] {
        std::array::from_fn(|part| {
            let mut views = Vec::new();
            for (layer, state) in self.layers.iter().zip(&self.states) {
                let units = state[part].narrow(0, 0, layer.outputs as i64);
                views.push(units.narrow(1, 0, layer.inputs as i64));
                views.extend(layer.has_bias.then(|| units.select(1, layer.inputs as i64)));
            }
            views
        })
    }

    pub fn steps_in_launch(&self) -> usize {
        self.inputs.size()[0] as usize
    }

    /// Where the inputs and the targets of a launch go, as `[steps, batch size, features]`.
    pub fn batches(&self, steps: usize, batch_size: usize) -> (Tensor, Option<Tensor>) {
        let features = self.layers[0].inputs as i64;
        let view = |all: &Tensor| {
            all.narrow(0, 0, steps as i64).narrow(1, 0, batch_size as i64).narrow(2, 0, features)
        };
        (view(&self.inputs), self.targets.as_ref().map(view))
    }

    /// Takes a step for each of `updates`, on the batches that have been put in place.
    pub fn train(&self, gpu: &mut Gpu, updates: &[UpdateRule], batch_size: usize) -> Result<()> {
        let (steps, batch, _) = self.inputs.size3()?;
        assert!(updates.len() as i64 <= steps && batch_size as i64 <= batch);
        let floats = |tensor: &Tensor| address(tensor, Kind::Float);
        let mut layers = [Layer::zeroed(); Self::MAX_LAYERS];
        for (at, layer) in self.layers.iter().enumerate() {
            layers[at] = Layer {
                state: self.states[at].each_ref().map(floats),
                activations: self.activations[at].each_ref().map(floats),
                input_stride: padded(layer.inputs) as u32,
                output_stride: padded(layer.outputs) as u32,
                outputs: layer.outputs as u32,
                activation: layer.activation as u32,
                bias_input: self.layers.get(at + 1).is_some_and(|next| next.has_bias).into(),
                unused: 0,
            };
        }
        // The numbers are the places in the enum `Criterion` of `dense.cu`.
        let (criterion, ceiling) = match self.criterion {
            CriterionCode::Squared => (0, 0.0),
            CriterionCode::CrossEntropy => (1, 0.0),
            CriterionCode::Correntropy { bandwidth } => (2, 2.0 * bandwidth * bandwidth),
        };
        let rules = send(&Tensor::from_slice::<i32>(bytemuck::cast_slice(updates)), DEVICE);
        let arrivals = Tensor::zeros([1], (Kind::Int, DEVICE));
        let blocks = self.losses.size()[0];
        let network = Network {
            layers,
            inputs: floats(&self.inputs),
            targets: floats(self.targets.as_ref().unwrap_or(&self.inputs)),
            clamp: self.clamp.as_ref().map_or([0; 2], |bounds| bounds.each_ref().map(floats)),
            updates: address(&rules, Kind::Int),
            losses: address_of_shape(&self.losses, Kind::Double, &[blocks]),
            arrivals: address(&arrivals, Kind::Int),
            step_stride: self.inputs.stride()[0],
            depth: self.layers.len() as u32,
            steps: updates.len() as u32,
            batch_size: batch_size as u32,
            criterion,
            ceiling,
            unused: 0,
        };
        let kernel = gpu.kernel(Program::Dense { bf16: self.bf16 }, "train_dense")?;
        let threads = kernel.max_threads_per_block()? as u32;
        let grid = Grid { blocks: [blocks as u32, 1], threads, is_cooperative: true };
        // SAFETY: `new` gave every tensor the padded shape that the kernel assumes.
        unsafe { gpu.launch(&kernel, grid, network) }
    }

    /// The loss of the steps since the last call, summed over their rows. It waits for them.
    pub fn take_loss(&mut self) -> f64 {
        let loss = self.losses.sum(Kind::Double).double_value(&[]);
        _ = self.losses.zero_();
        loss
    }
}
