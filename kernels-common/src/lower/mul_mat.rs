//! Launches of the matrix products.

use ggml_rs_dispatch::mul_mat::tensor_core::TensorCorePlan;
use ggml_rs_dispatch::mul_mat::{Choice, Method, MulMatPlan, Shape};
use ggml_rs_dispatch::{Activation, Format, MulMat, Tensor};

use crate::args::{FloatFormat, MatVecArgs, ProductArgs, TensorCoreArgs, TiledArgs, View};
use crate::{Command, Transfer};

pub(super) fn lower(op: &MulMat, plan: &MulMatPlan, scratch: u64, commands: &mut Vec<Command>) {
    let mut input = op.input;
    if plan.stash_bytes > 0 {
        let extent = input.extent();
        let bytes = extent.end - extent.start;
        commands.push(Command::Copy(Transfer::flat(input.address, scratch, bytes)));
        input.address = scratch;
    }
    let product = product_args(op, &input, &plan.shape);
    let (lookahead, late) = match plan.choice { Choice::MatVec(c) => (c.lookahead, c.late), _ => (0, 0) };

    match &plan.method {
        Method::MatVec(plan) => {
            let args = MatVecArgs {
                product,
                blocks_per_group: plan.blocks_per_group,
                team_shift: plan.team.ilog2(),
                stages: plan.stages,
                slot_bytes: plan.slot_bytes,
                lookahead,
                late,
            };
            commands.push(Command::launch(&plan.kernel, plan.geometry, &args));
        }
        Method::Tiled(plan) => {
            let args = TiledArgs { product, row_tiles: plan.row_tiles, slot_bytes: plan.slot_bytes };
            commands.push(Command::launch(&plan.kernel, plan.geometry, &args));
        }
        Method::TensorCore(method) => {
            tensor_core(product, method, scratch + plan.stash_bytes, commands);
        }
    }
}

fn tensor_core(
    product: ProductArgs,
    plan: &TensorCorePlan,
    scratch: u64,
    commands: &mut Vec<Command>,
) {
    for pass in plan.passes() {
        let args = TensorCoreArgs {
            product,
            narrowed: scratch,
            token_scales: scratch + plan.scratch.token_scales,
            partial_sums: scratch + plan.scratch.partial_sums,
            tile_tokens: plan.choice.tokens,
            plane_tiles: plan.plane_tiles,
            first_tile: pass.token_tiles.start,
            token_tiles: pass.token_tiles.end - pass.token_tiles.start,
            band_tiles: plan.band_tiles,
            row_tiles: plan.row_tiles,
            chunks: plan.chunks,
            splits: plan.choice.splits,
            split_chunks: plan.split_chunks,
            weight_stages: plan.choice.weight_stages,
            activation_stages: plan.choice.activation_stages,
            slot_bytes: plan.slot_bytes,
        };
        commands.push(Command::launch(&plan.narrow, pass.narrow, &args));
        commands.push(Command::launch(&plan.multiply, pass.multiply, &args));
        if let Some(kernel) = &plan.sum_splits {
            commands.push(Command::launch(kernel, pass.sum_splits, &args));
        }
    }
}

/// The plan has checked that every size fits in 31 bits.
fn product_args(op: &MulMat, input: &Tensor, shape: &Shape) -> ProductArgs {
    let MulMat { weights, output, .. } = op;
    let rows = weights.shape[1];
    ProductArgs {
        weights: weights.into(),
        gate: op.gate.as_ref().map_or(0, |gate| gate.weights.address),
        input: input.into(),
        output: output.into(),
        addend: op.addend.as_ref().map(repeating).unwrap_or_default(),
        glu: op.gate.as_ref().map_or(Activation::SwiGlu, |gate| gate.activation).into(),
        input_format: FloatFormat::of(input),
        depth: shape.depth,
        rows: rows as u32,
        pairs: shape.pairs,
        tokens: shape.tokens,
        channels: output.shape[2] as u32,
        repeats: [2, 3].map(|d| (output.shape[d] / weights.shape[d]) as u32),
        constant_weights: op.constant_weights,
        wide_input: input.format == Format::F32
            && input.has_packed_rows()
            && input.rows_aligned_to(16),
        wide_output: op.gate.is_none() && rows.is_multiple_of(2) && output.rows_aligned_to(8),
        wide_weights: shape.wide_weights,
        weight_format: FloatFormat::of(if weights.format.is_float() { weights } else { output }),
    }
}

/// A view that gives a dimension of length 1 at every index.
fn repeating(tensor: &Tensor) -> View {
    let stride = |d: usize| if tensor.shape[d] == 1 { 0 } else { tensor.strides[d] };
    View { address: tensor.address, strides: std::array::from_fn(stride) }
}
