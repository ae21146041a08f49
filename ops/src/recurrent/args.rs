//! Launch arguments of the recurrent layers.

#![allow(missing_docs)]

use bytemuck::{NoUninit, Pod, Zeroable};
use ggml_rs_kernels_common::args::View;

use crate::common::args::Extent;

/// One of the vectors that a head's rows share.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ScanVector {
    pub view: View,
    /// Its heads, which repeat.
    pub heads: u32,
    /// The sequences that each of its own serves.
    pub sharers: u32,
}

/// Arguments of `scan`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ScanArgs {
    pub vectors: [ScanVector; 5],
    pub values: View,
    pub gates: View,
    pub rates: View,
    /// By column, row, head and slot.
    pub initial: View,
    /// By column, row, head and sequence.
    pub last: View,
    /// Bytes from there to the state a token earlier.
    pub snapshot_stride: u64,
    pub output: View,
    /// 0 if each sequence starts from its own slot.
    pub slots: u64,
    pub slot_count: u32,
    pub run_rows: Extent,
    pub keys: u32,
    pub rows: u32,
    pub heads: u32,
    pub tokens: u32,
    pub snapshots: u32,
    /// Blocks that share a head.
    pub row_tiles: u32,
    /// The logarithms of the lanes that share a row, and of the rows in a block.
    pub lane_bits: u32,
    pub row_bits: u32,
    /// Tokens that shared memory holds.
    pub staged_tokens: u32,
    /// Whether every row of every state is made of aligned vectors.
    pub has_vectors: u32,
    pub scale: f32,
    pub padding: u32,
}

/// Arguments of `causal_conv`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct CausalConvArgs {
    pub input: View,
    pub taps: View,
    pub output: View,
    /// 0 if there is none.
    pub bias: u64,
    /// What shared memory holds of a channel: the inputs of a tile, and then the taps.
    pub pitch: Extent,
    pub tap_count: u32,
    pub channels: u32,
    pub tokens: u32,
    pub channel_bits: u32,
    pub tile_tokens: u32,
    pub channel_tiles: u32,
    pub token_tiles: u32,
    pub has_silu: u32,
    pub padding: u32,
}
