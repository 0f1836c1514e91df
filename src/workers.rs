//! The threads that a job runs on, and how its caller watches and stops it.

use anyhow::{Result, ensure};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// The threads to use: all cores, or as many as were `asked` for. More than the cores would only
/// wait for each other at every step.
pub fn thread_count(asked: Option<usize>) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    asked.unwrap_or(cores).clamp(1, cores)
}

/// Runs `job` on threads of our own, on which denormal numbers are flushed to zero. Adam's moments
/// decay into that range, where arithmetic is many times slower.
///
/// Starting threads costs as much as a small job, so one set is kept. A job that finds it busy gets another.
pub fn run<T: Send>(threads: Option<usize>, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    /// With its process, and the threads that were asked for.
    static KEPT: Mutex<Option<(u32, Option<usize>, ThreadPool)>> = Mutex::new(None);
    let (mut kept, mut own, process) = (KEPT.try_lock().ok(), None, std::process::id());
    let slot = kept.as_deref_mut().unwrap_or(&mut own);
    // Threads do not survive a fork, so there they cannot be told to end.
    std::mem::forget(slot.take_if(|it| it.0 != process));
    let pool = match slot {
        Some((_, asked, pool)) if *asked == threads => pool,
        _ => {
            let builder =
                ThreadPoolBuilder::new().num_threads(thread_count(threads)).stack_size(16 << 20);
            let pool = builder.start_handler(|_| crate::kernels::flush_denormals()).build()?;
            &slot.insert((process, threads, pool)).2
        }
    };
    pool.install(job)
}

/// Shared between a job and whoever waits for it. Work is counted in training steps.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    planned: AtomicU64,
    cancelled: AtomicBool,
    stopped: AtomicBool,
}

impl Progress {
    pub fn plan(&self, steps: usize) {
        self.planned.fetch_add(steps as u64, Relaxed);
    }

    /// Fails once the job is cancelled.
    pub fn advance(&self, steps: usize) -> Result<()> {
        self.done.fetch_add(steps as u64, Relaxed);
        ensure!(!self.cancelled.load(Relaxed), "interrupted");
        Ok(())
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Ends training early. Unlike a cancelled job, it gives the best model so far.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    /// Steps done, and steps planned so far.
    pub fn position(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.planned.load(Relaxed))
    }

    /// Runs `job` on another thread, and calls `tick` on this one ten times a second until it ends.
    pub fn watch<T: Send>(&self, job: impl FnOnce() -> T + Send, mut tick: impl FnMut()) -> T {
        let (running, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let _running = running;
                job()
            });
            while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
