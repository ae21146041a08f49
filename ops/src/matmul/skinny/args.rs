//! Launch arguments of `matmul_skinny`. Its blocks cannot fetch a weight until they have found their
//! work, so these spare them every division.

use bytemuck::{Pod, Zeroable};

use crate::common::args::Extent;
use crate::common::glu_args::GluArgs;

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
    /// Not 0 if the result is the square of the matmul's RELU.
    pub squares_relu: u16,
    /// N, the rows of the weights.
    pub rows: u32,
    /// Bytes between rows of the weights.
    pub row_stride: u32,
    /// The address of the weights; with a gate, of the up weights.
    pub weights: u64,
    /// The address of gate weights, or 0.
    pub gate: u64,
    /// The address of the result.
    pub output: u64,
    /// The address of an addend or of a gate's values, or 0.
    pub extra: u64,
    /// Bytes between the result's tokens.
    pub output_stride: u32,
    /// Bytes between the rows of `extra`, and between its tokens.
    pub extra_strides: [u32; 2],
    /// Not 0 if `extra` is a gate's values.
    pub extra_is_gate: u16,
    /// Not 0 if there is any scale or bias.
    pub has_affine: u16,
    /// How gate and up combine.
    pub glu: GluArgs,
    /// The addresses of each side's factors, or 0.
    pub scales: [u64; 2],
    /// The addresses of each side's biases, or 0.
    pub biases: [u64; 2],
    /// Bytes between the rows of `scales`.
    pub scale_strides: [u32; 2],
    /// Bytes between the rows of `biases`.
    pub bias_strides: [u32; 2],
}

/// Arguments of `matmul_skinny`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SkinnyArgs {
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
    pub constant_weights: u32,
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
    /// The matmuls, in the order of their groups.
    pub parts: [SkinnyPartArgs; 4],
}
