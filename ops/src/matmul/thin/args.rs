//! Launch arguments of `matmul_thin`.

use bytemuck::NoUninit;

use crate::common::args::Extent;
use crate::matmul::args::MatmulArgs;

/// Arguments of `matmul_thin`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ThinArgs {
    /// The operands.
    pub matmul: MatmulArgs,
    /// Scratch, with several splits: each block's record.
    pub records: u64,
    /// A counter for each tile.
    pub counters: u64,
    /// The pairs of rows in a tile.
    pub width: Extent,
    /// The tiles along the rows.
    pub row_tiles: Extent,
    /// The warps that have the same rows and tokens.
    pub parts: Extent,
    /// The blocks of a tile.
    pub splits: Extent,
    /// The tokens in a tile.
    pub tile_tokens: u32,
    /// The values of k in each split but the last.
    pub split_depth: u32,
}
