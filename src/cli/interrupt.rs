//! What Ctrl-C does to a command.

use crate::util::files;
use crate::util::workers::Progress;
use anyhow::Result;
use signal_hook::consts::SIGINT;
use signal_hook::{flag, low_level};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Runs `command` while this thread listens for Ctrl-C.
///
/// While `training` is in its epochs, a first Ctrl-C only ends those, so that the best model so far is
/// kept. At any other time it ends the process, wherever the command has got to. That is safe, since
/// every file and model folder is replaced whole or not at all.
pub fn listening(training: &Progress, command: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    // The handlers run in this order, so a second signal finds the flag set and quits at once.
    let heard = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, heard.clone())?;
    flag::register(SIGINT, heard.clone())?;
    training.watch(command, || {
        if !heard.load(Relaxed) || training.is_stopped() {
            return;
        }
        if training.stop() {
            tracing::info!("stopping, to keep the best model so far; Ctrl-C again quits");
        } else {
            files::remove_transients();
            // Dying of the signal, and not by an exit status, also ends a shell's loop around us.
            low_level::emulate_default_handler(SIGINT).expect("SIGINT is a known signal");
        }
    })
}
