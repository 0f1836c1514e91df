//! Fetches memory into the cache before it is needed.

use super::CacheLine;

/// Asks for the cache line that holds `item`.
#[inline(always)]
pub fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that the program can see, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(item).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}

/// Memory that is needed next. A kernel fetches it a little at a time, behind its arithmetic.
pub struct Prefetcher<'a>(std::slice::Chunks<'a, u8>);

impl<'a> Prefetcher<'a> {
    /// Spreads `bytes` over `steps` calls to [`Self::advance`].
    #[inline(always)]
    pub fn new(bytes: &'a [u8], steps: usize) -> Self {
        let bytes_per_step = bytes.len().div_ceil(steps.max(1)).max(1);
        Self(bytes.chunks(bytes_per_step.next_multiple_of(size_of::<CacheLine>())))
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        if let Some(part) = self.0.next() {
            part.iter().step_by(size_of::<CacheLine>()).for_each(prefetch);
        }
    }
}
