//! Launch arguments of `matmul_skinny`. Its blocks cannot fetch a weight until they have found their
//! work, so these spare them every division.

use bytemuck::{NoUninit, Pod, Zeroable};
use ggml_rs_kernels_common::prefetch_args::PrefetchArgs;

use crate::common::args::Extent;
use crate::matmul::head_target_args::HeadTargetArgs;
use crate::matmul::part_args::PartArgs;
use crate::rope::args::RotationArgs;

/// One matmul of a launch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SkinnyPartArgs {
    /// The groups among which its tiles are dealt.
    pub groups: u32,
    /// The tiles that each has.
    pub tiles: u32,
    /// The groups that have one more.
    pub long_groups: u32,
    /// The place of its format among the kernel's.
    pub format_index: u32,
    /// The depth of each warp's ring of weights.
    pub stages: u32,
    /// Not 0 if the launch has maps of its rows.
    pub has_maps: u16,
    /// Not 0 if its results go on to a [`HeadTargetArgs`].
    pub has_target: u16,
    /// The operands.
    pub matmul: PartArgs,
}

/// Arguments of `matmul_skinny` and `sum_slices`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct SkinnyArgs {
    /// Filled in once the next launch is known.
    pub prefetch: PrefetchArgs,
    /// The blocks of a group.
    pub splits: Extent,
    /// The chunks of a block's slice of k. The last slice may pass the end of the rows.
    pub chunks: Extent,
    /// The warps of a block.
    pub warps: Extent,
    /// T, the rows of the input.
    pub tokens: Extent,
    /// The first group of each matmul. An unused one's is past the last.
    pub first_groups: [u32; 4],
    /// K, the length of the sums.
    pub depth: u32,
    /// Not 0 if all weights, the norm's too, may be read before `pdl_wait`.
    pub constant_weights: u16,
    /// A block with at least this many tiles lets the next launch start at once.
    pub early_tiles: u16,
    /// Shared memory for one warp's ring.
    pub ring_bytes: u32,
    /// Shared memory for one token's slice.
    pub token_bytes: u32,
    /// Where the block's record starts in shared memory, if there is one split.
    pub record_offset: u32,
    /// Where the barriers start in shared memory.
    pub barriers_offset: u32,
    /// The size of a block's record.
    pub record_bytes: u32,
    /// Bytes between the input's tokens.
    pub input_stride: u32,
    /// The address of the F32 activations.
    pub input: u64,
    /// The address of the F32 weights of an RMS norm that is applied to them, or 0.
    pub norm_weights: u64,
    /// What that adds to the mean square.
    pub epsilon: f32,
    /// One over `depth`.
    pub share: f32,
    /// Scratch, with several splits: each block's record.
    pub records: u64,
    /// A counter for each group.
    pub counters: u64,
    /// The blocks that `sum_slices` has for each group, or 0 if the matmul's own add up.
    pub sum_blocks: u32,
    /// Zero.
    pub padding: u32,
    /// The matmuls, in the order of their groups.
    pub parts: [SkinnyPartArgs; 4],
    /// For each of those.
    pub targets: [HeadTargetArgs; 4],
    /// What turns the heads.
    pub rotation: RotationArgs,
}
