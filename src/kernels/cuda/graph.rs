//! libtorch's CUDA graphs, which tch does not wrap.

use super::Gpu;
use super::libtorch::{CUDA, Object, function};
use anyhow::{Result, bail};
use cudarc::driver::result;
use cudarc::driver::sys::CUstreamCaptureStatus;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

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
