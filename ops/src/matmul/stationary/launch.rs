//! The launch of `matvec_stationary`.

use bytemuck::Zeroable;
use ggml_rs_kernels_common::Command;

use super::args::{StationaryArgs, StationaryPartArgs};
use super::{StationaryPlan, windows};
use crate::common::args::Extent;
use crate::fused::grouped_matmul::GroupedMatmul;
use crate::matmul::part::{self, MOST_PARTS};
use crate::matmul::{Matmul, head_target};

/// `ops` are those that `plan` was made for, and may be of a `group`.
pub(crate) fn command(
    ops: &[&Matmul],
    plan: &StationaryPlan,
    group: Option<&GroupedMatmul>,
) -> Command {
    let (norm, hadamard) = group.map_or((None, None), |group| (group.norm, group.hadamard));
    let heads = group.map_or(&[][..], |group| &group.heads);
    let depth = plan.parts[0].0.depth;
    let is_constant =
        ops.iter().all(|op| op.constant_weights) && norm.is_none_or(|it| it.weight.is_constant);
    let mut args = StationaryArgs {
        prefetch: Zeroable::zeroed(),
        input: ops[0].input.address,
        norm: norm.map(Into::into).unwrap_or_default(),
        depth,
        windows: Extent::new(windows(depth).into()),
        crews: Extent::new(plan.crews.into()),
        stages: plan.stages,
        sums_offset: plan.sums_offset,
        rings_offset: plan.rings_offset,
        constant_weights: is_constant.into(),
        hadamard_lanes: hadamard.unwrap_or(0) as u32 / 16,
        hadamard_scale: (hadamard.unwrap_or(1) as f32).sqrt().recip(),
        first_blocks: [u32::MAX; MOST_PARTS],
        parts: Zeroable::zeroed(),
        targets: Zeroable::zeroed(),
        rotation: head_target::rotation(heads),
    };
    let mut first_block = 0;
    for (index, (op, &(shape, blocks))) in ops.iter().zip(&plan.parts).enumerate() {
        let head = head_target::of(op, heads);
        args.targets[index] = head.unwrap_or_else(Zeroable::zeroed);
        args.first_blocks[index] = first_block;
        args.parts[index] = StationaryPartArgs {
            blocks,
            pairs: shape.pairs / blocks,
            long_blocks: shape.pairs % blocks,
            format_index: plan.formats.iter().take_while(|&&it| it != shape.format).count() as u16,
            has_target: head.is_some().into(),
            matmul: part::args(op, &shape),
        };
        first_block += blocks;
    }
    Command::launch(&plan.kernel, plan.geometry, &args).streaming(part::streamed(ops))
}
