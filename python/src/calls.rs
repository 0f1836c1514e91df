//! Runs Rust's work for Python: without the GIL, with its errors and warnings, and open to Ctrl-C.

use autoenc::Progress;
use autoenc::internals::{BLOCK, FrontEnd, OutOfMemory, unwind, workers};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// A count of rows for [`compute`], with which any job runs on the pool of threads.
pub const MANY_ROWS: usize = usize::MAX;
/// The time between two looks for a signal.
const TICK: Duration = Duration::from_millis(50);
/// How long Ctrl-C waits for a cancelled job to end.
const GRACE: Duration = Duration::from_millis(500);

/// Python's exception for an error, which names settings as Python's parameters.
pub fn raise(why: anyhow::Error) -> PyErr {
    let message = FrontEnd::Python.word_error(&why);
    if why.is::<OutOfMemory>() {
        PyMemoryError::new_err(message)
    } else if why.root_cause().is::<std::io::Error>() {
        PyOSError::new_err(message)
    } else {
        PyValueError::new_err(message)
    }
}

/// Runs `job` without the GIL, and for few `rows` on the calling thread.
pub fn compute<T: Send>(
    py: Python,
    rows: usize,
    threads: Option<usize>,
    job: impl FnOnce() -> anyhow::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| if rows <= BLOCK { unwind::catch(job) } else { workers::run(threads, job) })
        .map_err(raise)
}

/// Runs a `job` that is over too soon for Ctrl-C to matter, and raises its warnings.
pub fn directly<T>(py: Python, job: impl FnOnce(Python, &Progress) -> PyResult<T>) -> PyResult<T> {
    let progress = Arc::new(Progress::default());
    let outcome = workers::on_behalf_of(&progress, || job(py, &progress));
    raise_warnings(py, &progress)?;
    outcome
}

/// Runs `job` on a thread of its own, while this one listens for Ctrl-C, and raises its warnings.
///
/// A cancelled job ends at its next check. A call into a library, such as an eigendecomposition, has
/// no checks and can take minutes, so the job owns its inputs and may be left to end by itself.
pub fn interruptibly<T: Send + 'static>(
    py: Python,
    job: impl FnOnce(Python, &Progress) -> PyResult<T> + Send + 'static,
) -> PyResult<T> {
    let progress = Arc::new(Progress::default());
    let shared = progress.clone();
    let (running, ended) = mpsc::channel::<()>();
    let worker = std::thread::Builder::new().stack_size(workers::STACK_BYTES).spawn(move || {
        // Dropping this wakes the caller, also after a panic.
        let _running = running;
        workers::on_behalf_of(&shared, || Python::attach(|py| job(py, &shared)))
    })?;
    let watched = &progress;
    py.detach(move || {
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            if let Err(signal) = Python::attach(|py| py.check_signals()) {
                watched.cancel();
                ended.recv_timeout(GRACE).ok();
                return Err(signal);
            }
        }
        Ok(())
    })?;
    let outcome = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    // A signal that came since the last look must not be raised halfway through storing the result.
    py.check_signals()?;
    raise_warnings(py, &progress)?;
    outcome
}

fn raise_warnings(py: Python, progress: &Progress) -> PyResult<()> {
    // `fit` and `transform` each put two frames of Python between the user's line and us.
    const STACK_LEVEL: i32 = 3;
    for message in progress.take_warnings() {
        let message = CString::new(FrontEnd::Python.word(&message))?;
        PyErr::warn(py, &py.get_type::<PyUserWarning>(), &message, STACK_LEVEL)?;
    }
    Ok(())
}
