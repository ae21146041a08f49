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
    /// The spans in a row.
    pub spans: u32,
    /// The windows in a row.
    pub windows: Extent,
    /// Routed and shared.
    pub slots: u32,
    /// Of rows, in a slot.
    pub pairs: u32,
    /// In a block.
    pub crews: Extent,
    /// The depth of each team's ring.
    pub stages: u32,
    /// Where the windows' sums start in shared memory.
    pub sums_offset: u32,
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
    pub is_gated: u32,
    /// The crews of the launch that share a slot.
    pub slot_crews: Extent,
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
    /// The windows in the rows of all slots.
    pub crew_teams: Extent,
    /// The pairs of a block.
    pub block_pairs: u32,
}
