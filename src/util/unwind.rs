//! Turns a panic into an error. tch reports libtorch's errors, such as a lack of memory, by a panic,
//! and some decoders panic on a damaged file.

use super::memory::OutOfMemory;
use anyhow::{Result, bail};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The calls of [`catch`] that are under way. It counts those of all threads, since a panic may
/// begin on any thread of a pool.
static CATCHING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether this thread is within [`in_decoder`].
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `decode`, and takes a panic in it for damage in the file. Decoders index by the sizes that
/// a file states, and not all of them check first.
pub fn in_decoder<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    silence_expected_panics();
    let was_decoding = IS_DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(was_decoding);
    outcome.unwrap_or_else(|_| bail!("damaged: the decoder cannot make sense of it"))
}

/// Runs `job`, and gives a panic in it as an error of one line.
pub fn catch<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    silence_expected_panics();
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

/// Those are a decoder's, and libtorch's within [`catch`]. Any other is still printed,
/// since its place in the source is what a bug report needs.
fn silence_expected_panics() {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info: &PanicHookInfo| {
            let is_libtorchs = info.payload_as_str().and_then(libtorch_error).is_some();
            let is_expected = IS_DECODING.get() || (is_libtorchs && CATCHING.load(Relaxed) > 0);
            if !is_expected {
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
            "libtorch failed: mm: mat1 and mat2 shapes cannot be multiplied (1x3 and 1x3)"
        );
        assert_eq!(workers::run(Some(2), || Ok(1)).unwrap(), 1);
    }
}
