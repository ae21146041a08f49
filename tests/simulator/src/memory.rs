//! Memory in which stray accesses show.

use std::ops::Range;
use std::ptr;

/// Fills memory that nothing has written. `engine.h` has the same value.
pub const POISON: u8 = 0xff;

const PAGE: usize = 4096;
/// Wide enough to catch an index that is a few long rows out.
const GUARD: usize = 1 << 20;

/// Poisoned bytes that end as close to an inaccessible page as their alignment allows.
pub struct Guarded {
    accessible: Range<usize>,
    bytes: Range<usize>,
}

impl Guarded {
    /// Maps `bytes` at a multiple of `alignment`, a power of two up to 4096. `None` if the host
    /// has no room.
    pub fn new(bytes: usize, alignment: usize) -> Option<Self> {
        let pages = bytes.checked_next_multiple_of(PAGE)?;
        let length = pages.checked_add(2 * GUARD)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping aliases nothing.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return None;
        }
        let first = mapping as usize + GUARD;
        let start = first + pages - bytes.next_multiple_of(alignment);
        let guarded = Self { accessible: first..first + pages, bytes: start..start + bytes };
        // SAFETY: these pages are inside the new mapping, and are written only once writable.
        unsafe {
            if libc::mprotect(first as *mut _, pages, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return None;
            }
            ptr::write_bytes(first as *mut u8, POISON, pages);
        }
        Some(guarded)
    }

    /// The addresses of the bytes that were asked for.
    pub fn range(&self) -> Range<usize> {
        self.bytes.clone()
    }

    /// Those of the whole pages that hold them.
    pub fn pages(&self) -> Range<usize> {
        self.accessible.clone()
    }

    /// Lets every access to the bytes succeed, or makes every one fault.
    pub fn set_open(&self, is_open: bool) {
        let access = if is_open { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
        let Range { start, end } = self.accessible;
        // SAFETY: these pages are inside the mapping, and no reference to them is held.
        assert_eq!(unsafe { libc::mprotect(start as *mut _, end - start, access) }, 0);
    }

    /// How many accessible bytes lie before and after them.
    pub fn slack(&self) -> (usize, usize) {
        (self.bytes.start - self.accessible.start, self.accessible.end - self.bytes.end)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let mapping = self.accessible.start - GUARD;
        // SAFETY: this is the whole mapping that `new` made.
        unsafe { libc::munmap(mapping as *mut _, self.accessible.len() + 2 * GUARD) };
    }
}
