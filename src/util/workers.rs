//! The threads that a job runs on, and how its caller watches and stops it.

use anyhow::{Result, ensure};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The stack size of each thread that we start.
pub const STACK_BYTES: usize = 16 << 20;

/// The progress of the caller that some threads work for. The threads of a pool share one.
type Caller = Arc<Mutex<Option<Arc<Progress>>>>;

thread_local! {
    static CALLER: RefCell<Caller> = RefCell::default();
}

/// No panic can leave the values behind these locks half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn caller() -> Option<Arc<Progress>> {
    CALLER.with_borrow(|caller| lock(caller).clone())
}

/// Runs `job` so that [`check_cancelled`] and [`warn`] reach `progress`, also from the threads of
/// [`run`]. That spares every function on the way a parameter for it.
pub fn on_behalf_of<T>(progress: &Arc<Progress>, job: impl FnOnce() -> T) -> T {
    let earlier = CALLER.replace(Arc::new(Mutex::new(Some(progress.clone()))));
    let result = job();
    CALLER.set(earlier);
    result
}

/// Wraps `job` for a new thread, on which it then has the same caller as this thread has.
pub fn for_same_caller<T>(job: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let caller = caller();
    move || match caller {
        Some(progress) => on_behalf_of(&progress, job),
        None => job(),
    }
}

/// Fails once the caller has cancelled the job. Every long loop calls this or [`Progress::advance`].
pub fn check_cancelled() -> Result<()> {
    ensure!(!caller().is_some_and(|progress| progress.cancelled.load(Relaxed)), "interrupted");
    Ok(())
}

/// Hands a warning to the caller, or logs it if there is none. Python does not see the log.
pub fn warn(message: impl std::fmt::Display) {
    match caller() {
        Some(progress) => lock(&progress.warnings).push(message.to_string()),
        None => tracing::warn!("{message}"),
    }
}

/// The threads to use: all cores, or as many as were `asked` for. More than the cores would only
/// wait for each other at every step.
pub fn thread_count(asked: Option<usize>) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    asked.unwrap_or(cores).clamp(1, cores)
}

struct Pool {
    threads: ThreadPool,
    caller: Caller,
    /// The process that started the threads, and how many it asked for.
    process: u32,
    asked: Option<usize>,
}

impl Pool {
    fn new(asked: Option<usize>) -> Result<Self> {
        let caller = Caller::default();
        let shared = caller.clone();
        let threads = ThreadPoolBuilder::new()
            .num_threads(thread_count(asked))
            .stack_size(STACK_BYTES)
            .start_handler(move |_| {
                crate::kernels::flush_denormals();
                CALLER.set(shared.clone());
            })
            .build()?;
        Ok(Self { threads, caller, process: std::process::id(), asked })
    }
}

/// Runs `job` on threads of our own, on which denormal numbers are flushed to zero. Adam's moments
/// decay into that range, where arithmetic is many times slower.
///
/// A panic in `job` becomes an error.
///
/// Starting threads costs as much as a small job, so one set is kept. A job that finds it busy gets another.
pub fn run<T: Send>(threads: Option<usize>, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    static KEPT: Mutex<Option<Pool>> = Mutex::new(None);
    let mut kept = KEPT.try_lock().ok();
    let mut temporary = None;
    let slot = kept.as_deref_mut().unwrap_or(&mut temporary);
    // Threads do not survive a fork, so there they cannot be told to end.
    std::mem::forget(slot.take_if(|pool| pool.process != std::process::id()));
    let pool = match slot {
        Some(pool) if pool.asked == threads => pool,
        _ => slot.insert(Pool::new(threads)?),
    };
    *lock(&pool.caller) = caller();
    super::unwind::catch(|| pool.threads.install(job))
}

/// The stages of a fit. It starts in the first, and goes from training to one of the last two.
enum Stage {
    Preparing,
    Training,
    Stopped,
    Trained,
}

/// Shared between a job and whoever waits for it. Work is counted in training steps.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    planned: AtomicU64,
    cancelled: AtomicBool,
    /// A [`Stage`].
    stage: AtomicU8,
    warnings: Mutex<Vec<String>>,
}

impl Progress {
    /// Adds to the steps that are planned.
    pub fn plan(&self, steps: usize) {
        self.planned.fetch_add(steps as u64, Relaxed);
    }

    /// Counts `steps` as done. Fails once the job is cancelled.
    pub fn advance(&self, steps: usize) -> Result<()> {
        self.done.fetch_add(steps as u64, Relaxed);
        ensure!(!self.cancelled.load(Relaxed), "interrupted");
        check_cancelled()
    }

    /// Makes the job fail at its next check.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Whether the fit was in the stage `from`, and has moved on.
    fn change(&self, from: Stage, to: Stage) -> bool {
        self.stage.compare_exchange(from as u8, to as u8, Relaxed, Relaxed).is_ok()
    }

    /// From here on there is a best model so far, and the job heeds [`Self::stop`].
    pub(crate) fn begin_training(&self) {
        self.change(Stage::Preparing, Stage::Training);
    }

    /// From here on it is too late to stop. Gives whether training was stopped early.
    pub(crate) fn end_training(&self) -> bool {
        self.change(Stage::Training, Stage::Trained);
        self.is_stopped()
    }

    /// Ends training early. Unlike a cancelled job, it gives the best model so far. Gives false,
    /// and does nothing, if no training is under way.
    pub fn stop(&self) -> bool {
        self.change(Stage::Training, Stage::Stopped)
    }

    /// Whether [`Self::stop`] has ended training.
    pub fn is_stopped(&self) -> bool {
        self.stage.load(Relaxed) == Stage::Stopped as u8
    }

    /// What the job has handed to [`warn`].
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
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
