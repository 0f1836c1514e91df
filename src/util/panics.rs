//! Keeps a library's panic on a damaged file from ending the program.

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
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_CAUGHT.set(was_caught);
    match outcome {
        Ok(result) => result,
        Err(_) => bail!("damaged: the decoder cannot make sense of it"),
    }
}
