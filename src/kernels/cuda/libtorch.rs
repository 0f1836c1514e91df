//! libtorch's streams and cuDNN settings, which tch does not wrap.
//!
//! libtorch's CUDA half is opened only when it is needed, so these are found by name. A C++ name
//! spells out the function's parameters, so a torch in which they have changed gives an error.

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use libloading::Library;
use std::ffi::c_void;
use std::sync::{Mutex, Once, PoisonError};

pub(super) const CUDA: &str = "libtorch_cuda.so";
const CPU: &str = "libtorch_cpu.so";

/// A pointer to a C++ object.
pub(super) type Object = *mut c_void;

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
pub(super) unsafe fn function<F: Copy>(library: &str, name: &str) -> Result<F> {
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
pub struct DeterministicCudnn {
    context: Object,
    set: unsafe extern "C" fn(Object, bool),
}

/// The guards that are alive, of which folds have one each, and the setting before them.
static GUARDS: Mutex<(usize, bool)> = Mutex::new((0, false));

impl DeterministicCudnn {
    pub fn set() -> Result<Self> {
        let (alive, before) = &mut *GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: these are `at::globalContext` and two methods of what it gives, which only touch a flag.
        unsafe {
            let context =
                function::<unsafe extern "C" fn() -> Object>(CPU, "_ZN2at13globalContextEv")?();
            let get: unsafe extern "C" fn(Object) -> bool =
                function(CPU, "_ZNK2at7Context18deterministicCuDNNEv")?;
            let set: unsafe extern "C" fn(Object, bool) =
                function(CPU, "_ZN2at7Context21setDeterministicCuDNNEb")?;
            if *alive == 0 {
                *before = get(context);
            }
            *alive += 1;
            set(context, true);
            Ok(Self { context, set })
        }
    }
}

impl Drop for DeterministicCudnn {
    fn drop(&mut self) {
        let (alive, before) = &mut *GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
        *alive -= 1;
        if *alive == 0 {
            // SAFETY: the context lives as long as the process.
            unsafe { (self.set)(self.context, *before) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The setting lies in libtorch's CPU half, so this needs no GPU.
    #[test]
    fn cudnn_is_deterministic_until_the_last_guard_goes() {
        let first = DeterministicCudnn::set().unwrap();
        let second = DeterministicCudnn::set().unwrap();
        let context = first.context;
        let name = "_ZNK2at7Context18deterministicCuDNNEv";
        // SAFETY: as in `set`.
        let is_set = || unsafe {
            function::<unsafe extern "C" fn(Object) -> bool>(CPU, name).unwrap()(context)
        };
        drop(first);
        assert!(is_set());
        drop(second);
        assert!(!is_set());
    }
}
