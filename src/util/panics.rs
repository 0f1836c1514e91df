//! Keeps a library's panic from ending the program.

use anyhow::{Result, bail};
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    /// Whether a panic on this thread is about to be caught, and so need not be printed.
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// Runs `decode`, and takes a panic in it for damage in the file. Decoders index by the sizes that
/// a file states, and not all of them check first.
pub fn as_error<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch(decode).unwrap_or_else(|_| bail!("damaged: the decoder cannot make sense of it"))
}

/// Runs `job`, and gives the message of a panic in it instead of printing that.
pub fn catch<T>(job: impl FnOnce() -> T) -> Result<T, String> {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CAUGHT.get() {
                print(info);
            }
        }));
    });
    let was_caught = IS_CAUGHT.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(job));
    IS_CAUGHT.set(was_caught);
    outcome.map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().to_owned(),
    })
}
