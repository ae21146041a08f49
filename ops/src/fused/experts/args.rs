//! Launch arguments of one token's experts.

use bytemuck::NoUninit;

use crate::common::args::Extent;
use crate::common::glu_args::GluArgs;
use crate::routing::args::RouteArgs;

/// Where the weights of some slots are.
#[derive(Clone, Copy, Debug, Default, NoUninit)]
#[repr(C)]
pub struct SlotWeightsArgs {
    /// The two rows of the first pair.
    pub sides: [u64; 2],
    /// To the next expert, or the next part of the shared one.
    pub stride: u64,
    /// To the next pair.
    pub pair_stride: u64,
}

/// One matmul in every slot.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct SlotMatmulArgs {
    /// What picks the experts of the first slots.
    pub route: RouteArgs,
    /// Their weights.
    pub routed: SlotWeightsArgs,
    /// Their F32 biases, or zeros.
    pub biases: SlotWeightsArgs,
    /// The weights of the remaining slots.
    pub shared: SlotWeightsArgs,
    /// Rows of F32 activations, one after another.
    pub input: u64,
    /// F32.
    pub output: u64,
    /// The length of a row.
    pub depth: u32,
    /// The groups of 16 activations in a row that is padded to whole spans.
    pub row_groups: Extent,
    /// Routed and shared.
    pub slots: u32,
    /// Of rows, in a slot.
    pub pairs: u32,
    /// The units into which each slot is cut, for the launch or for one block.
    pub runs: Extent,
    /// The logarithm of the lanes that share a pair.
    pub team_shift: u32,
    /// The depth of each warp's ring.
    pub stages: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
    /// Where the activations start in shared memory.
    pub spans_offset: u32,
    /// The same for the rings.
    pub rings_offset: u32,
}

/// Arguments of `experts_up`.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ExpertsUpArgs {
    /// It has one row of input, and one of output for each slot.
    pub matmul: SlotMatmulArgs,
    /// What a pair's sums go through, if they are a gate and its up.
    pub glu: GluArgs,
    /// Otherwise each goes through RELU and is squared.
    pub is_gated: u64,
}

/// Arguments of `experts_down`. An absent operand has the address 0.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub struct ExpertsDownArgs {
    /// It has a row of input for each slot, and one of output.
    pub matmul: SlotMatmulArgs,
    /// A row that is added to the output.
    pub addend: u64,
    /// The result of a shared expert that has no slots.
    pub shared_result: u64,
    /// The shared expert's result is multiplied by the sigmoid of the product of these two rows.
    pub gate: [u64; 2],
}
