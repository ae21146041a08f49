//! The launch of `matmul_few`.

use ggml_rs_kernels_common::Command;

use super::args::{FewArgs, FewPartArgs};
use super::{FewPlan, siblings};
use crate::fused::grouped_matmul::args::InputNormArgs;
use crate::matmul::args::MatmulArgs;

/// `matmuls` are those that `plan` was made for.
pub(crate) fn command(
    matmuls: &[MatmulArgs],
    plan: &FewPlan,
    norm: Option<InputNormArgs>,
) -> Command {
    let FewPlan { choice, shapes, .. } = plan;
    let [first, second, third, fourth] = std::array::from_fn(|slot| {
        // Unused slots repeat the last matmul, from a block past the end.
        let index = slot.min(shapes.len() - 1);
        let shape = &shapes[index];
        FewPartArgs {
            matmul: matmuls[index],
            first_block: shapes.iter().take(slot).map(|it| choice.blocks(it) as u32).sum(),
            row_blocks: choice.row_blocks(shape),
            format_bit: 1
                << siblings(shape.format).take_while(|&format| format != shape.format).count(),
            chunk_bytes: shape.chunk_bytes(),
            row_bytes: shape.format.row_bytes(shape.depth.into()) as u32,
        }
    });
    let args = FewArgs {
        norm: norm.unwrap_or_default(),
        tokens: choice.tokens,
        plane_groups: shapes[0].tokens.div_ceil(choice.tokens),
        row_warps: choice.row_warps,
        parts: choice.parts,
        chunks: shapes[0].chunks(),
        window_chunks: plan.window_chunks,
        window_offset: plan.window_offset,
        span_bytes: choice.span_bytes(),
        first,
        second,
        third,
        fourth,
    };
    Command::launch(&plan.kernel, plan.geometry, &args)
}
