//! Launch arguments of `matvec_stationary`.

use bytemuck::{NoUninit, Pod, Zeroable};
use ggml_rs_kernels_common::prefetch_args::PrefetchArgs;

use crate::common::args::Extent;
use crate::fused::grouped_matmul::args::InputNormArgs;
use crate::matmul::head_target_args::HeadTargetArgs;
use crate::matmul::part_args::PartArgs;
use crate::rope::args::RotationArgs;

/// One matmul of a launch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StationaryPartArgs {
    /// The blocks among which its pairs are dealt.
    pub blocks: u32,
    /// The pairs that each has.
    pub pairs: u32,
    /// The blocks that have one more.
    pub long_blocks: u32,
    /// The place of its format among the kernel's.
    pub format_index: u16,
    /// Not 0 if its results go on to a [`HeadTargetArgs`].
    pub has_target: u16,
    /// The operands.
    pub matmul: PartArgs,
}

/// Arguments of `matvec_stationary`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct StationaryArgs {
    /// Filled in once the next launch is known.
    pub prefetch: PrefetchArgs,
    /// The address of the token's F32 activations.
    pub input: u64,
    /// What is applied to them.
    pub norm: InputNormArgs,
    /// Their number, a multiple of 64.
    pub depth: u32,
    /// The windows in a row.
    pub windows: Extent,
    /// The crews in a block.
    pub crews: Extent,
    /// The depth of each team's ring.
    pub stages: u32,
    /// Where the windows' sums start in shared memory.
    pub sums_offset: u32,
    /// The same for the rings.
    pub rings_offset: u32,
    /// Not 0 if all weights, the norm's too, may be read before `pdl_wait`.
    pub constant_weights: u64,
    /// The lanes whose activations go through one Hadamard transform, or 0.
    pub hadamard_lanes: u32,
    /// One over the root of its size.
    pub hadamard_scale: f32,
    /// The first block of each matmul. An unused one's is past the last.
    pub first_blocks: [u32; 4],
    /// The matmuls, in the order of their blocks.
    pub parts: [StationaryPartArgs; 4],
    /// For each of those.
    pub targets: [HeadTargetArgs; 4],
    /// What turns the heads.
    pub rotation: RotationArgs,
}
