//! The shape of a block that sifts or selects.

use super::{GROUP, HEADER, Problem};
use crate::{Caps, Geometry, Kernel};

/// Histogram bins for each thread: one 16-byte load.
const BINS: u32 = 4;

/// The most keys in a tile. At a word of shared memory for each, any card has room.
const MAX_TILE: u32 = 8192;

/// Threads that a processor must run at once, which leaves each 64 registers.
pub(super) const RESIDENT_THREADS: u32 = 1024;

/// A block whose threads each hold a chunk of neighbouring keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Threads, in whole warps.
    pub threads: u32,
    /// Keys in a chunk.
    pub items: u32,
    shared_bytes: u32,
}

impl Block {
    /// Finishes a small row soonest, and streams best.
    pub(super) const SHORT_CHUNK: u32 = 8;
    /// Spends less on sums across the block.
    pub(super) const LONG_CHUNK: u32 = 16;

    pub(super) fn new(threads: u32, items: u32, caps: &Caps) -> Self {
        let threads = threads.next_multiple_of(caps.warp_size).min(Self::most_threads(items, caps));
        // Two rows of 8-byte mail for the warps, a 32-byte result and a word for each key.
        let shared_bytes = 16 * caps.warp_size + 32 + 4 * items * threads;
        Self { threads, items, shared_bytes }
    }

    /// A block that holds `keys` in one tile, or else the largest.
    pub(super) fn holding(keys: u32, items: u32, caps: &Caps) -> Self {
        Self::new(keys.div_ceil(items), items, caps)
    }

    /// The block that selects from a row with no sifting.
    pub(super) fn for_row(problem: &Problem, caps: &Caps) -> Self {
        let short = Self::holding(problem.places, Self::SHORT_CHUNK, caps);
        let most_threads = if problem.fills(caps) { caps.warp_size } else { 512 };
        // A lone row of several tiles waits for each load, and more threads hide that better.
        let waits_for_loads = problem.places > MAX_TILE && !problem.fills(caps);
        if short.threads <= most_threads || waits_for_loads {
            short
        } else {
            Self::holding(problem.places, Self::LONG_CHUNK, caps)
        }
    }

    /// One warp adds up the warps' sums, a lane for each.
    fn most_threads(items: u32, caps: &Caps) -> u32 {
        (MAX_TILE / items).min(caps.max_threads).min(caps.warp_size * caps.warp_size)
    }

    pub(super) fn kernel(function: &'static str, items: u32) -> Kernel {
        let max_threads = MAX_TILE / items;
        let kernel = Kernel::new(HEADER, function, max_threads).with(items).with(BINS).with(GROUP);
        Kernel { resident_blocks: RESIDENT_THREADS / max_threads, ..kernel }
    }

    /// The keys that the block holds at once.
    pub fn tile(&self) -> u32 {
        self.threads * self.items
    }

    pub(super) fn geometry(&self, blocks: u64) -> Geometry {
        Geometry { blocks: blocks as u32, threads: self.threads, shared_bytes: self.shared_bytes }
    }
}
