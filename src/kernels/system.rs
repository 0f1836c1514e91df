//! The calls to the system that Rust cannot check.

use memmap2::Mmap;
use std::fs::File;

pub fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the map is only read, as plain numbers or as text that is checked first. Our own files
    // have no name, and we replace others by renaming. That no other program writes into a mapped
    // file is a condition that docs/large.md states.
    unsafe { Mmap::map(file) }
}

/// Asks for huge pages behind a large vector that is not written yet, as NumPy does. Faulting in
/// small ones takes longer than most passes over the cells.
pub fn on_huge_pages<T>(mut cells: Vec<T>) -> Vec<T> {
    const HUGE: usize = 2 << 20;
    let (start, bytes) = (cells.as_mut_ptr().cast::<u8>(), cells.capacity() * size_of::<T>());
    if bytes >= 2 * HUGE {
        let lead = start.align_offset(HUGE);
        #[cfg(target_os = "linux")]
        // SAFETY: the range lies within the allocation, and this advice changes no content.
        unsafe {
            libc::madvise(start.add(lead).cast(), (bytes - lead) / HUGE * HUGE, libc::MADV_HUGEPAGE)
        };
    }
    cells
}
