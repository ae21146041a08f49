//! Launches of the matmuls.

use ggml_rs_core::{Format, Tensor};
use ggml_rs_kernels_common::args::View;
use ggml_rs_kernels_common::{Command, Transfer};

use super::tensor_core::wgmma_args::{StreamArgs, WgmmaArgs};
use super::tensor_core::{Instruction, TensorCorePlan};
use super::{Method, Shape, few, row_maps, skinny, stationary};
use crate::common::Activation;
use crate::fused::grouped_matmul::args::{InputNormArgs, NormedTilesArgs};
use crate::matmul::args::{MatVecArgs, MatmulArgs, TensorCoreArgs, TiledArgs};
use crate::matmul::{Affine, Matmul, MatmulPlan};

pub(crate) fn lower(op: &Matmul, plan: &MatmulPlan, scratch: u64, commands: &mut Vec<Command>) {
    let mut input = op.input;
    if plan.stash_bytes > 0 {
        let extent = input.extent();
        let bytes = extent.end - extent.start;
        commands.push(Command::Copy(Transfer::flat(input.address, scratch, bytes)));
        input.address = scratch;
    }
    let shape = &plan.shape;
    let matmul = matmul_args(op, &input, shape);

    match &plan.method {
        Method::MatVec(plan) => {
            let args = MatVecArgs {
                matmul,
                blocks_per_group: plan.blocks_per_group,
                team_shift: plan.team.ilog2(),
                stages: plan.stages,
                slot_bytes: plan.slot_bytes,
            };
            commands.push(Command::launch(&plan.kernel, plan.geometry, &args));
        }
        Method::Stationary(plan) => {
            commands.push(stationary::command(&[&Matmul { input, ..op.clone() }], plan, None));
        }
        Method::Skinny(method) => {
            let op = Matmul { input, ..op.clone() };
            skinny::lower(&[&op], method, None, (scratch, plan.stash_bytes), commands);
        }
        Method::Few(plan) => commands.push(few::command(&[matmul], plan, None)),
        Method::Thin(method) => {
            commands.push(method.command(matmul, shape, (scratch, plan.stash_bytes)));
        }
        Method::Tiled(plan) => {
            let args = TiledArgs { matmul, row_tiles: plan.row_tiles, slot_bytes: plan.slot_bytes };
            commands.push(Command::launch(&plan.kernel, plan.geometry, &args));
        }
        Method::TensorCore(method) => {
            tensor_core(op, matmul, shape, method, None, scratch + plan.stash_bytes, commands);
        }
    }
}

pub(crate) fn tensor_core(
    op: &Matmul,
    matmul: MatmulArgs,
    shape: &Shape,
    plan: &TensorCorePlan,
    norm: Option<InputNormArgs>,
    scratch: u64,
    commands: &mut Vec<Command>,
) {
    for pass in plan.passes() {
        let args = TensorCoreArgs {
            matmul,
            converted: scratch,
            lines: scratch + plan.scratch.lines,
            expert_tiles: scratch + plan.scratch.expert_tiles,
            plane_lines: scratch + plan.scratch.plane_lines,
            partial_sums: scratch + plan.scratch.partial_sums,
            tile_tokens: plan.choice.tokens,
            plane_tiles: plan.plane_tiles,
            first_tile: pass.token_tiles.start,
            token_tiles: pass.token_tiles.end - pass.token_tiles.start,
            band_tiles: plan.band_tiles,
            row_tiles: plan.row_tiles,
            row_warps: plan.choice.row_warps,
            parts: plan.choice.parts,
            chunks: plan.chunks,
            splits: plan.choice.splits,
            split_chunks: plan.split_chunks,
            weight_stages: plan.choice.weight_stages,
            activation_stages: plan.choice.activation_stages,
            slot_bytes: plan.slot_bytes,
        };
        if let Some((kernel, geometry)) = plan.sort_routes.as_ref().filter(|_| args.first_tile == 0)
        {
            commands.push(Command::launch(kernel, *geometry, &args));
        }
        commands.extend(plan.convert.iter().map(|kernel| match norm {
            Some(norm) => {
                Command::launch(kernel, pass.convert, &NormedTilesArgs { tiles: args, norm })
            }
            None => Command::launch(kernel, pass.convert, &args),
        }));
        let (kernel, geometry) = (&plan.multiply, pass.multiply);
        commands.push(match plan.choice.instruction {
            Instruction::Wgmma => {
                let args = WgmmaArgs { tiles: args, overlap: plan.overlap };
                Command::launch_with_maps(kernel, geometry, &args, row_maps::plain(op, shape))
            }
            Instruction::Stream => {
                let (maps, leads) = row_maps::by_class(op, shape);
                let class_shift = shape.row_classes.map_or(0, u32::ilog2).into();
                let args = StreamArgs { tiles: args, class_shift, leads };
                Command::launch_with_maps(kernel, geometry, &args, maps)
            }
            _ => Command::launch(kernel, geometry, &args),
        });
        if let Some(kernel) = &plan.sum_splits {
            commands.push(Command::launch(kernel, pass.sum_splits, &args));
        }
    }
}

/// The plan has checked that every size fits in 31 bits.
pub(crate) fn matmul_args(op: &Matmul, input: &Tensor, shape: &Shape) -> MatmulArgs {
    let Matmul { weights, output, .. } = op;
    let rows = weights.shape[1];
    let is_routed = op.routes.is_some();
    let by_token = |tensor: &Tensor| {
        let View { address, strides: [element, slot, token, _] } = repeating(tensor);
        // Slots and tokens become the planes. Tensor-core kernels instead count the rows of a
        // packed tensor straight through, by the stride of dimension 1.
        let strides = [element, tensor.format.row_bytes(tensor.shape[0]), slot, token];
        if is_routed { View { address, strides } } else { repeating(tensor) }
    };
    let gate = op.gate_matmul();
    let affines = [gate.map_or(&op.affine, |(_, affine)| affine), &op.affine];
    let optional = |tensor: &Option<Tensor>| tensor.as_ref().map(repeating).unwrap_or_default();
    let extra = op.gate_values().or(op.addend.as_ref());
    let has_wide_pairs = |tensor: &Tensor| {
        let has_pairs = gate.is_none() && rows.is_multiple_of(2) && tensor.shape[0] == rows;
        has_pairs && tensor.has_packed_rows() && tensor.rows_aligned_to(8)
    };
    MatmulArgs {
        weights: weights.into(),
        gate: gate.map_or(0, |(weights, _)| weights.address),
        input: by_token(input),
        output: by_token(output),
        extra: extra.map(by_token).unwrap_or_default(),
        routes: op.routes.map_or_else(View::default, |routes| View {
            address: routes.address,
            strides: [0, 0, routes.strides[0], routes.strides[1]],
        }),
        scales: affines.map(|affine| optional(&affine.scale)),
        biases: affines.map(|affine| optional(&affine.bias)),
        glu: op.gate.as_ref().map_or(Activation::SwiGlu, |gate| gate.activation).into(),
        input_format: input.format.into(),
        depth: shape.depth,
        rows: rows as u32,
        pairs: shape.pairs,
        tokens: shape.tokens,
        channels: output.shape[if is_routed { 1 } else { 2 }] as u32,
        repeats: [2, 3].map(|d| (output.shape[d] / weights.shape[d]) as u32),
        // Which weights a routed matmul needs is itself an input.
        constant_weights: op.constant_weights && !is_routed,
        wide_input: input.format == Format::F32
            && input.has_packed_rows()
            && input.rows_aligned_to(16),
        wide_output: has_wide_pairs(output),
        wide_extra: extra.is_some_and(has_wide_pairs),
        wide_weights: shape.wide_weights,
        has_affine: affines.iter().any(|&affine| *affine != Affine::default()),
        extra_is_gate: op.gate_values().is_some(),
        has_maps: shape.mappable_weights,
        experts: weights.shape[2] as u32,
        planes: shape.planes,
        squares_relu: op.squares_relu.into(),
    }
}

/// A view that gives a dimension of length 1 at every index.
fn repeating(tensor: &Tensor) -> View {
    let stride = |d: usize| if tensor.shape[d] == 1 { 0 } else { tensor.strides[d] };
    View { address: tensor.address, strides: std::array::from_fn(stride) }
}
