//! Launches of matmuls that share their input.

use ggml_rs_kernels_common::Command;

use super::matvec::{GroupedMatVecPlan, GroupedPart, MOST_PARTS};
use crate::fused::grouped_matmul::args::{GroupedMatVecArgs, GroupedPartArgs, InputNormArgs};
use crate::fused::grouped_matmul::{GroupedMatmul, GroupedPlan, Sharing};
use crate::matmul::args::MatmulArgs;
use crate::matmul::{Matmul, few, lower_tensor_core, matmul_args, skinny};

pub(super) fn lower(
    op: &GroupedMatmul,
    plan: &GroupedPlan,
    scratch: u64,
    commands: &mut Vec<Command>,
) {
    let matmul = |index: usize| {
        let matmul: &Matmul = &op.matmuls[index];
        matmul_args(matmul, &matmul.input, &plan.matmuls[index].shape)
    };
    let norm = op.norm.map(|norm| InputNormArgs {
        weights: norm.weight.tensor.address,
        epsilon: norm.epsilon,
        share: 1.0 / norm.weight.tensor.shape[0] as f32,
    });
    match &plan.sharing {
        Sharing::Launches(launches) => {
            let is_constant = op.matmuls.iter().all(|matmul| matmul.constant_weights)
                && op.norm.is_none_or(|norm| norm.weight.is_constant);
            commands.extend(launches.iter().map(|launch| {
                let args = GroupedMatVecArgs {
                    input: op.matmuls[0].input.address,
                    norm: norm.unwrap_or_default(),
                    depth: plan.matmuls[0].shape.depth,
                    sums_offset: launch.sums_offset,
                    constant_weights: is_constant.into(),
                    parts: parts(launch, matmul),
                };
                Command::launch(&launch.kernel, launch.geometry, &args)
            }));
        }
        Sharing::Skinny(launches) => {
            commands.extend(launches.iter().map(|(indices, launch)| {
                let ops = Vec::from_iter(indices.iter().map(|&index| &op.matmuls[index]));
                skinny::command(&ops, launch, op.norm, (scratch, 0))
            }));
        }
        Sharing::Few(launches) => {
            commands.extend(launches.iter().map(|(indices, launch)| {
                few::command(&Vec::from_iter(indices.iter().copied().map(matmul)), launch, norm)
            }));
        }
        Sharing::Conversion(methods) => {
            for (index, method) in methods.iter().enumerate() {
                let (op, shape) = (&op.matmuls[index], &plan.matmuls[index].shape);
                lower_tensor_core(op, matmul(index), shape, method, norm, scratch, commands);
            }
        }
    }
}

fn parts(
    plan: &GroupedMatVecPlan,
    matmul: impl Fn(usize) -> MatmulArgs,
) -> [GroupedPartArgs; MOST_PARTS] {
    let mut next_block = 0;
    std::array::from_fn(|slot| {
        // Unused slots repeat the last part, from a block past the end.
        let GroupedPart { matmul: index, launch, format_index } =
            &plan.parts[slot.min(plan.parts.len() - 1)];
        let (matmul, first_block) = (matmul(*index), next_block);
        next_block += launch.geometry.blocks;
        let addend = if matmul.has_affine { matmul.biases[1] } else { matmul.extra };
        GroupedPartArgs {
            weights: matmul.weights.address,
            gate: matmul.gate,
            row_stride: matmul.weights.strides[1],
            output: matmul.output.address,
            addend: addend.address,
            addend_stride: addend.strides[0],
            glu: matmul.glu,
            rows: matmul.rows,
            pairs: matmul.pairs,
            first_block,
            blocks: launch.blocks_per_group,
            team_shift: launch.team.ilog2(),
            stages: launch.stages,
            slot_bytes: launch.slot_bytes,
            format_index: *format_index,
            squares_relu: matmul.squares_relu as u16,
        }
    })
}
