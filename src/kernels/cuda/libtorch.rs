//! libtorch's streams, graphs and cuDNN settings, which tch does not wrap.
//!
//! libtorch's CUDA half is opened only when it is needed, so these are found by name. A C++ name
//! spells out the function's parameters, so a torch in which they have changed gives an error.

use super::Gpu;
use anyhow::{Context, Result, bail, ensure};
use cudarc::driver::sys::CUstreamCaptureStatus;
use cudarc::driver::{CudaStream, result};
use libloading::Library;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Once;

const CUDA: &str = "libtorch_cuda.so";
const CPU: &str = "libtorch_cpu.so";

/// A pointer to a C++ object.
type Object = *mut c_void;

/// Opens a library of torch's or of the driver's, and never closes it.
pub(super) fn open_for_good(name: &str) -> Result<&'static Library> {
    // SAFETY: their initialisers only register with the libtorch that we link.
    Ok(Box::leak(Box::new(unsafe { Library::new(name) }?)))
}

/// Opens libtorch's CUDA half. Linking it would triple every command's memory.
pub fn load_cuda() -> Result<()> {
    open_for_good(CUDA).map(drop)
}

/// Call it before libtorch's first backward pass. That pass settles for the whole process which
/// devices there are, so neither we nor the user's own torch could start CUDA afterwards.
pub fn load_cuda_beside_a_driver() {
    static TRIED: Once = Once::new();
    // With no driver, or with a torch for the CPU alone, there is no CUDA to lose.
    TRIED.call_once(|| _ = open_for_good("libcuda.so.1").and_then(|_| load_cuda()));
}

/// # Safety
/// `F` is the type of the function `name`.
unsafe fn function<F: Copy>(library: &str, name: &str) -> Result<F> {
    let missing = || format!("this torch lacks {name}, which training on a GPU needs");
    // SAFETY: the caller vouches for the type. The library is already open for good, so the
    // function outlives this handle.
    unsafe {
        let library = Library::new(library)?;
        let symbol = library.get::<F>(name).with_context(missing)?;
        Ok(*symbol)
    }
}

/// While it lives, this thread's tensor operations go to a stream of ours.
pub(super) struct StreamGuard {
    guard: Object,
    delete: unsafe extern "C" fn(Object) -> i32,
}

impl StreamGuard {
    pub fn set(stream: &CudaStream) -> Result<Self> {
        type Create = unsafe extern "C" fn(*mut c_void, i32, *mut Object) -> i32;
        let mut guard = std::ptr::null_mut();
        // SAFETY: the types are those of torch's stable C interface, and our stream is never destroyed.
        unsafe {
            let create: Create = function(CUDA, "aoti_torch_create_cuda_stream_guard")?;
            let delete = function(CUDA, "aoti_torch_delete_cuda_stream_guard")?;
            ensure!(
                create(stream.cu_stream().cast(), 0, &mut guard) == 0,
                "torch refuses our stream"
            );
            Ok(Self { guard, delete })
        }
    }
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        // SAFETY: the guard was created on this thread, since a raw pointer cannot be sent.
        unsafe { (self.delete)(self.guard) };
    }
}

/// While it lives, cuDNN takes only algorithms that give the same bits every time. That is
/// `torch.backends.cudnn.deterministic`, so the user's own setting is put back afterwards.
pub(super) struct DeterministicCudnn {
    context: Object,
    set: unsafe extern "C" fn(Object, bool),
    before: bool,
}

impl DeterministicCudnn {
    pub fn set() -> Result<Self> {
        // SAFETY: these are `at::globalContext` and two methods of what it gives, which only touch a flag.
        unsafe {
            let context =
                function::<unsafe extern "C" fn() -> Object>(CPU, "_ZN2at13globalContextEv")?();
            let get: unsafe extern "C" fn(Object) -> bool =
                function(CPU, "_ZNK2at7Context18deterministicCuDNNEv")?;
            let set = function(CPU, "_ZN2at7Context21setDeterministicCuDNNEb")?;
            let own = Self { context, set, before: get(context) };
            (own.set)(context, true);
            Ok(own)
        }
    }
}

impl Drop for DeterministicCudnn {
    fn drop(&mut self) {
        // SAFETY: the context lives as long as the process.
        unsafe { (self.set)(self.context, self.before) };
    }
}

/// Room for an `at::cuda::CUDAGraph`, which takes under 1 KiB.
#[repr(C, align(64))]
struct GraphObject([u8; 8192]);

/// The `std::pair` that names a memory pool. Zeros ask for a new one.
#[repr(C)]
struct PoolId(u64, u64);

/// The tensor operations of one pass, which can be run again with one call, as `torch.cuda.graph`
/// does it. They read and write the same tensors each time. It must not outlive its [`Gpu`].
pub struct Graph {
    object: *mut GraphObject,
    replay: unsafe extern "C" fn(Object),
    destroy: unsafe extern "C" fn(Object),
}

impl Graph {
    /// Records `pass` without running it, and gives the tensors that a replay will fill. The same
    /// pass must have run before, so that cuBLAS and cuDNN are set up, and it may not read from the GPU.
    pub fn capture<T>(gpu: &Gpu, pass: impl FnOnce() -> T) -> Result<(Self, T)> {
        /// `cudaStreamCaptureModeRelaxed`, which leaves other threads free to use the GPU.
        const RELAXED: i32 = 2;
        type Begin = unsafe extern "C" fn(Object, PoolId, i32);
        type Method = unsafe extern "C" fn(Object);
        // An error of earlier work must show here: Rust cannot catch what the calls below would throw.
        gpu.stream.synchronize()?;
        // SAFETY: the names give these types. The object is constructed before any other use, and it
        // stays in its place until it is destroyed.
        unsafe {
            let construct: unsafe extern "C" fn(Object, bool) =
                function(CUDA, "_ZN2at4cuda9CUDAGraphC1Eb")?;
            let begin: Begin = function(
                CUDA,
                "_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode",
            )?;
            let end: Method = function(CUDA, "_ZN2at4cuda9CUDAGraph11capture_endEv")?;
            let replay = function(CUDA, "_ZN2at4cuda9CUDAGraph6replayEv")?;
            let destroy = function(CUDA, "_ZN2at4cuda9CUDAGraphD1Ev")?;
            let object = Box::into_raw(Box::new(GraphObject([0; _])));
            construct(object.cast(), false);
            begin(object.cast(), PoolId(0, 0), RELAXED);
            let outcome = catch_unwind(AssertUnwindSafe(pass));
            let status = gpu.stream.capture_status()?;
            if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
                // libtorch would throw on ending it, so the driver does that, and the object is leaked.
                result::stream::end_capture(gpu.stream.cu_stream()).ok();
                bail!("another thread waited for the whole GPU while a step was being recorded");
            }
            end(object.cast());
            let graph = Self { object, replay, destroy };
            match outcome {
                Ok(tensors) => Ok((graph, tensors)),
                Err(panic) => resume_unwind(panic),
            }
        }
    }

    pub fn replay(&self, _: &Gpu) {
        // SAFETY: the capture has ended, and the GPU is ours, so no other capture is under way.
        unsafe { (self.replay)(self.object.cast()) };
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the object was constructed in this box, and is not used again.
        unsafe {
            (self.destroy)(self.object.cast());
            drop(Box::from_raw(self.object));
        }
    }
}
