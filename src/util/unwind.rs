//! Turns a panic into an error. tch reports libtorch's errors, such as a lack of memory, by a panic.

use super::memory::OutOfMemory;
use anyhow::{Result, bail};
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The calls of [`catch`] that are under way. It counts those of all threads, since a panic may
/// begin on any thread of a pool.
static CATCHING: AtomicUsize = AtomicUsize::new(0);

/// Runs `job`, and gives a panic in it as an error of one line.
pub fn catch<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    silence_caught_libtorch_panics();
    CATCHING.fetch_add(1, Relaxed);
    let outcome = panic::catch_unwind(AssertUnwindSafe(job));
    CATCHING.fetch_sub(1, Relaxed);
    let payload = match outcome {
        Ok(result) => return result,
        Err(payload) => payload,
    };
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    match libtorch_error(message) {
        // The first is libtorch's own allocator, and the second is cuBLAS's or cuDNN's.
        Some(error) if error.contains("CUDA") && error.contains("out of memory") => {
            bail!(OutOfMemory::on_gpu())
        }
        Some(error) if error.contains("_ALLOC_FAILED") => bail!(OutOfMemory::on_gpu()),
        Some(error) => bail!("libtorch failed: {error}"),
        None => bail!("autoenc crashed, which is a bug: {message}"),
    }
}

/// The first line of libtorch's own message, if this is tch's panic. The rest is a C++ backtrace.
fn libtorch_error(message: &str) -> Option<String> {
    let (_, debug_form) = message.split_once("Torch(\"")?;
    let first_line = debug_form.split("\\n").next()?;
    Some(first_line.trim_end_matches("\")").replace("\\\"", "\""))
}

/// Any other panic is still printed, since its place in the source is what a bug report needs.
fn silence_caught_libtorch_panics() {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info: &PanicHookInfo| {
            let is_libtorchs = info.payload_as_str().and_then(libtorch_error).is_some();
            if !is_libtorchs || CATCHING.load(Relaxed) == 0 {
                print(info);
            }
        }));
    });
}

#[cfg(test)]
mod tests {
    use crate::util::workers;
    use tch::Tensor;

    #[test]
    fn a_failure_of_libtorch_on_a_worker_is_an_error_of_one_line() {
        let multiply = || {
            let row = Tensor::from_slice(&[1.0_f32, 2.0, 3.0]).view([1, 3]);
            row.mm(&row).numel()
        };
        let error = workers::run(Some(2), || Ok(rayon::join(|| 0, multiply))).unwrap_err();
        assert_eq!(
            error.to_string(),
            "libtorch failed: mat1 and mat2 shapes cannot be multiplied (1x3 and 1x3)"
        );
        assert_eq!(workers::run(Some(2), || Ok(1)).unwrap(), 1);
    }
}
