//! The shape of a block that sifts or selects.

use ggml_rs_core::{Caps, Geometry, Kernel};

use super::{GROUP, HEADER, Problem};

/// Histogram bins for each thread: one 16-byte load.
const BINS: u32 = 4;

/// The most keys in a tile. Each takes a word of shared memory.
const MAX_TILE: u32 = 8192;

/// The most threads in a block, whatever the size of a warp.
const MAX_THREADS: u32 = MAX_TILE / Block::SHORT_CHUNK;

/// Threads that an SM must run at once, which leaves each 64 registers.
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
        Self { threads, items, shared_bytes: header_bytes(caps) + 4 * items * threads }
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

    /// The block that scans a row. It keeps no keys in shared memory.
    pub(super) fn for_scan(problem: &Problem, caps: &Caps) -> Self {
        // Where rows fill the card, a few tiles for each block spread the cost of its barriers.
        let keys = problem.places.div_ceil(if problem.fills(caps) { 4 } else { 1 });
        Self { shared_bytes: header_bytes(caps), ..Self::holding(keys, Self::SHORT_CHUNK, caps) }
    }

    fn most_threads(items: u32, caps: &Caps) -> u32 {
        let tile = MAX_TILE.min((caps.shared_bytes - header_bytes(caps)) / 4);
        (tile / items).min(caps.max_threads) / caps.warp_size * caps.warp_size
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

/// `Block::Header` in `top_k_block.h`: two rows of 8-byte mail for the warps, and a result.
fn header_bytes(caps: &Caps) -> u32 {
    16 * (MAX_THREADS / caps.warp_size).next_multiple_of(caps.warp_size) + 32
}
