//! The launches of `matmul_skinny`.

use bytemuck::Zeroable;
use ggml_rs_core::COUNTER_BYTES;
use ggml_rs_kernels_common::Command;

use super::args::{SkinnyArgs, SkinnyPartArgs};
use super::plan::Part;
use super::{SkinnyPlan, sibling_index};
use crate::common::args::Extent;
use crate::fused::grouped_matmul::GroupedMatmul;
use crate::matmul::part::{self, MOST_PARTS};
use crate::matmul::{Matmul, head_target, row_maps};

/// `ops` are those that `plan` was made for, and may be of a `group`. The records lie `offset` bytes
/// into the scratch memory.
pub(crate) fn lower(
    ops: &[&Matmul],
    SkinnyPlan { kernel, sum, layout: plan, .. }: &SkinnyPlan,
    group: Option<&GroupedMatmul>,
    (scratch, offset): (u64, u64),
    commands: &mut Vec<Command>,
) {
    let (input, shape) = (&ops[0].input, &plan.parts[0].shape);
    let (norm, heads) = group.map_or((None, &[][..]), |group| (group.norm, &group.heads));
    let extent = |length: u32| Extent::new(length.into());
    let is_constant =
        ops.iter().all(|op| op.constant_weights) && norm.is_none_or(|it| it.weight.is_constant);
    let mut args = SkinnyArgs {
        prefetch: Zeroable::zeroed(),
        splits: extent(plan.splits),
        chunks: extent(plan.chunks),
        warps: extent(plan.geometry.threads / 32),
        tokens: extent(shape.tokens),
        first_groups: [u32::MAX; MOST_PARTS],
        depth: shape.depth,
        constant_weights: is_constant.into(),
        early_tiles: plan.early_tiles,
        ring_bytes: plan.ring_bytes,
        token_bytes: plan.token_bytes,
        record_offset: plan.record_offset,
        barriers_offset: plan.barriers_offset,
        record_bytes: plan.record_bytes,
        input_stride: input.strides[1] as u32,
        input: input.address,
        norm_weights: norm.map_or(0, |norm| norm.weight.tensor.address),
        epsilon: norm.map_or(0.0, |norm| norm.epsilon),
        share: 1.0 / shape.depth as f32,
        records: scratch + offset,
        counters: scratch.wrapping_sub(COUNTER_BYTES),
        sum_blocks: plan.sum_blocks,
        padding: 0,
        parts: Zeroable::zeroed(),
        targets: Zeroable::zeroed(),
        rotation: head_target::rotation(heads),
    };
    let (mut maps, mut first_group) = (vec![None; 2 * MOST_PARTS], 0);
    for (index, (op, part)) in ops.iter().zip(&plan.parts).enumerate() {
        let head = head_target::of(op, heads);
        args.targets[index] = head.unwrap_or_else(Zeroable::zeroed);
        args.parts[index] = part_args(op, part, head.is_some());
        args.first_groups[index] = first_group;
        first_group += part.groups;
        if part.has_maps {
            maps[2 * index..][..2].copy_from_slice(&row_maps::plain(op, &part.shape));
        }
    }
    let launch = Command::launch_with_maps(kernel, plan.geometry, &args, maps);
    commands.push(launch.streaming(part::streamed(ops)));
    commands.extend(sum.iter().map(|(kernel, geometry)| Command::launch(kernel, *geometry, &args)));
}

fn part_args(op: &Matmul, part: &Part, has_target: bool) -> SkinnyPartArgs {
    SkinnyPartArgs {
        groups: part.groups,
        tiles: part.tiles() / part.groups,
        long_groups: part.tiles() % part.groups,
        format_index: sibling_index(part.shape.format),
        stages: part.stages,
        has_maps: part.has_maps.into(),
        has_target: has_target.into(),
        matmul: part::args(op, &part.shape),
    }
}
