//! What a kernel is told of a later launch's weights.

use bytemuck::{Pod, Zeroable};

/// The arguments of `prefetch_weights` in `prefetch.h`. Zeros ask for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PrefetchArgs {
    /// Where the two runs start.
    pub starts: [u64; 2],
    /// The cache lines that each block takes of both together.
    pub block_lines: u64,
}
