//! The GPU: our CUDA kernels, and the parts of libtorch's CUDA half that tch does not wrap.
//!
//! The kernels are compiled when they are first needed, by the NVRTC that comes with torch. So
//! building autoenc needs no CUDA toolkit. All memory is libtorch's, and kernels get pointers into it.

mod batches;
mod compiler;
mod dense;
mod graph;
mod libtorch;
mod update;

pub use batches::{BatchKeys, BatchRecipe, BatchSchedule, CorruptionTable, MoveTable};
pub use dense::{ActivationCode, CriterionCode, DenseLayer, DenseNetwork};
pub use graph::Graph;
pub(super) use libtorch::load_cuda_beside_a_driver;
pub use libtorch::{DeterministicCudnn, load_cuda};
pub use update::{ParameterUpdate, Rule, UpdateRule};

use anyhow::{Context, Result};
use bytemuck::Pod;
use compiler::Program;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg,
};
use libtorch::StreamGuard;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tch::{Device, Kind, Tensor};

/// The first GPU, which is the only one that we use.
pub const DEVICE: Device = Device::Cuda(0);

/// What a process sets up once.
struct Shared {
    /// libtorch caches memory for each stream, so all our trainings take the same one.
    stream: Arc<CudaStream>,
    kernels: HashMap<(Program, &'static str), CudaFunction>,
}

/// The sole use of the GPU within autoenc. While it lives, this thread's tensor operations and our
/// kernels go to one stream, in order.
///
/// Its holder must not wait for rayon, whose other jobs may be waiting for the GPU.
pub struct Gpu {
    _deterministic: DeterministicCudnn,
    _current: StreamGuard,
    stream: Arc<CudaStream>,
    shared: MutexGuard<'static, Option<Shared>>,
}

impl Gpu {
    /// Waits until no other training has it.
    pub fn acquire() -> Result<Self> {
        static SHARED: Mutex<Option<Shared>> = Mutex::new(None);
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let stream = match &*shared {
            Some(shared) => shared.stream.clone(),
            None => {
                let stream = CudaContext::new(0)?.new_stream()?;
                *shared = Some(Shared { stream: stream.clone(), kernels: HashMap::new() });
                stream
            }
        };
        stream.context().bind_to_thread()?;
        Ok(Self {
            _deterministic: DeterministicCudnn::set()?,
            _current: StreamGuard::set(&stream)?,
            stream,
            shared,
        })
    }

    pub fn free_bytes(&self) -> Result<usize> {
        Ok(self.stream.context().mem_get_info()?.0)
    }

    /// The function `name` of a program, which is compiled on first use.
    fn kernel(&mut self, program: Program, name: &'static str) -> Result<CudaFunction> {
        let kernels = &mut self.shared.as_mut().context("the GPU is not set up")?.kernels;
        if !kernels.contains_key(&(program, name)) {
            let context = self.stream.context();
            let module = context.load_module(program.compile(context.compute_capability()?)?)?;
            for &name in program.kernel_names() {
                kernels.insert((program, name), module.load_function(name)?);
            }
        }
        Ok(kernels[&(program, name)].clone())
    }

    /// Queues a kernel that takes one struct.
    ///
    /// # Safety
    /// `T` has the layout of that struct, and its pointers reach all that the kernel touches.
    unsafe fn launch<T: Pod>(&self, kernel: &CudaFunction, grid: Grid, argument: T) -> Result<()> {
        let config = LaunchConfig {
            grid_dim: (grid.blocks[0], grid.blocks[1], 1),
            block_dim: (grid.threads, 1, 1),
            shared_mem_bytes: 0,
        };
        let argument = Argument(argument);
        let mut launch = self.stream.launch_builder(kernel);
        launch.arg(&argument);
        // SAFETY: the caller vouches for the argument. libtorch reuses freed memory only for later
        // work on the same stream, so the tensors need not outlive this call.
        unsafe {
            match grid.is_cooperative {
                true => launch.launch_cooperative(config)?,
                false => launch.launch(config)?,
            }
        };
        Ok(())
    }
}

struct Grid {
    blocks: [u32; 2],
    threads: u32,
    /// Whether all blocks must run at once, so that they can wait for each other.
    is_cooperative: bool,
}

#[repr(transparent)]
struct Argument<T>(T);

// SAFETY: plain bytes can be copied to the device.
unsafe impl<T: Pod> DeviceRepr for Argument<T> {}

/// Where a tensor of this `kind` starts on the GPU.
fn address(tensor: &Tensor, kind: Kind) -> u64 {
    assert!(tensor.device() == DEVICE && tensor.kind() == kind);
    tensor.data_ptr() as u64
}

/// The same for a contiguous tensor, which must have this `shape`.
fn address_of_shape(tensor: &Tensor, kind: Kind, shape: &[i64]) -> u64 {
    assert!(tensor.is_contiguous() && tensor.size() == shape);
    address(tensor, kind)
}

/// Copies a tensor of the host to `device`, without waiting for the device's earlier work.
pub fn send(tensor: &Tensor, device: Device) -> Tensor {
    tensor.to_device_(device, tensor.kind(), true, false)
}
