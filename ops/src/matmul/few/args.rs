//! Launch arguments of `matmul_few`.

use bytemuck::NoUninit;

use crate::fused::grouped_matmul::args::InputNormArgs;
use crate::matmul::args::MatmulArgs;

/// One matmul of a launch.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct FewPartArgs {
    /// The operands.
    pub matmul: MatmulArgs,
    /// The first of its blocks. An unused part's is past the end of the grid.
    pub first_block: u32,
    /// The blocks that share a run of tokens.
    pub row_blocks: u32,
    /// A bit at the place of its format among the kernel's.
    pub format_bit: u64,
    /// Bytes in a chunk of a row.
    pub chunk_bytes: u32,
    /// Bytes in a row.
    pub row_bytes: u32,
}

/// Arguments of `matmul_few`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct FewArgs {
    /// What is applied to the activations.
    pub norm: InputNormArgs,
    /// The most tokens of a block.
    pub tokens: u32,
    /// The runs of that many in a plane.
    pub plane_groups: u32,
    /// Warps of a block that take different rows.
    pub row_warps: u32,
    /// The warps that share rows.
    pub parts: u32,
    /// Chunks in a row.
    pub chunks: u32,
    /// Chunks of activations that shared memory holds.
    pub window_chunks: u32,
    /// Where those start.
    pub window_offset: u32,
    /// Shared memory for one span of all tokens.
    pub span_bytes: u32,
    /// The matmuls, in the order of their blocks. Only an array of `Pod` could be `NoUninit`.
    pub first: FewPartArgs,
    /// The next.
    pub second: FewPartArgs,
    /// The next.
    pub third: FewPartArgs,
    /// The last.
    pub fourth: FewPartArgs,
}
