//! The launch of `matvec_stationary`.

use bytemuck::Zeroable;
use ggml_rs_kernels_common::Command;
use ggml_rs_kernels_common::args::ElementFormat;

use super::args::{HeadTargetArgs, StationaryArgs, StationaryPartArgs};
use super::{StationaryPlan, windows};
use crate::common::args::Extent;
use crate::common::items::address;
use crate::fused::grouped_matmul::GroupedMatmul;
use crate::fused::heads::HeadsPart;
use crate::matmul::Matmul;
use crate::matmul::part::{self, MOST_PARTS};
use crate::rope::rotation_of;

/// `ops` are those that `plan` was made for, and may be of a `group`.
pub(crate) fn command(
    ops: &[&Matmul],
    plan: &StationaryPlan,
    group: Option<&GroupedMatmul>,
) -> Command {
    let (norm, hadamard) = group.map_or((None, None), |group| (group.norm, group.hadamard));
    let heads = group.map_or(&[][..], |group| &group.heads);
    let rotation = heads.iter().find_map(|it| Some(rotation_of(it.rotation.as_ref()?, &it.input)));
    let depth = plan.parts[0].0.depth;
    let is_constant =
        ops.iter().all(|op| op.constant_weights) && norm.is_none_or(|it| it.weight.is_constant);
    let mut args = StationaryArgs {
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
        rotation: rotation.unwrap_or_default(),
    };
    let mut first_block = 0;
    for (index, (op, &(shape, blocks))) in ops.iter().zip(&plan.parts).enumerate() {
        let head = heads.iter().find(|head| head.input.address == op.output.address);
        args.targets[index] = head.map_or_else(Zeroable::zeroed, target);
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
    Command::launch(&plan.kernel, plan.geometry, &args)
}

fn target(
    HeadsPart { input, output, rotation, factor, indices, .. }: &HeadsPart,
) -> HeadTargetArgs {
    HeadTargetArgs {
        address: output.address,
        cell_stride: output.strides[2],
        index: address(*indices),
        index_bytes: indices.map_or(0, |indices| indices.format.block_bytes() as u32),
        cells: output.shape[2] as u32,
        format: ElementFormat::from(output.format) as u32,
        factor: *factor,
        turns: rotation.is_some().into(),
        head_pairs: Extent::new(input.shape[0] / 2),
    }
}
