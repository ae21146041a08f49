//! What the kernels that take several matmuls of one input have in common.

use ggml_rs_core::Refusal;
use ggml_rs_kernels_common::Streamed;

use super::part_args::PartArgs;
use super::{Matmul, Shape, count, matmul_args};
use crate::common::checks::require;
use crate::common::items::float_width;

/// The matmuls that one launch can take: queries, keys, values and a gate, or the projections
/// of a recurrent layer.
pub const MOST_PARTS: usize = 4;

/// One of the matmuls of a launch.
pub(crate) type Member<'a> = (&'a Matmul, &'a Shape);

/// Whether [`PartArgs`] can describe `op`, and its input can be read in vectors.
pub(super) fn check(op: &Matmul) -> Result<(), Refusal> {
    require(float_width(&[&op.input]) > 1, "activations that are not F32 vectors")?;
    let affines = [&op.affine].into_iter().chain(op.gate_matmul().map(|(_, affine)| affine));
    let terms = affines.flat_map(|affine| affine.scale.iter().chain(&affine.bias));
    let tensors =
        terms.chain(&op.addend).chain(op.gate_values()).chain([&op.weights, &op.input, &op.output]);
    tensors.flat_map(|tensor| &tensor.strides[..2]).try_for_each(|&stride| count(stride).map(drop))
}

/// `op` has passed [`check`].
pub(super) fn args(op: &Matmul, shape: &Shape) -> PartArgs {
    let matmul = matmul_args(op, &op.input, shape);
    PartArgs {
        rows: matmul.rows,
        row_stride: matmul.weights.strides[1] as u32,
        weights: matmul.weights.address,
        gate: matmul.gate,
        output: matmul.output.address,
        extra: matmul.extra.address,
        output_stride: matmul.output.strides[1] as u32,
        extra_strides: [0, 1].map(|d| matmul.extra.strides[d] as u32),
        extra_is_gate: matmul.extra_is_gate.into(),
        has_affine: matmul.has_affine.into(),
        squares_relu: op.squares_relu.into(),
        glu: matmul.glu,
        scales: matmul.scales.map(|view| view.address),
        biases: matmul.biases.map(|view| view.address),
        scale_strides: matmul.scales.map(|view| view.strides[0] as u32),
        bias_strides: matmul.biases.map(|view| view.strides[0] as u32),
    }
}

/// The largest weights of `ops`, if they are constant and lie in one piece.
pub(super) fn streamed(ops: &[&Matmul]) -> Option<Streamed> {
    let length = |op: &Matmul| op.weights.shape[1] * op.weights.strides[1];
    let op = ops.iter().max_by_key(|op| length(op))?;
    let (start, bytes) = (op.weights.address, length(op));
    // Without a gate the runs are two halves, either of which spares the memory as much.
    let streamed = match op.gate_matmul() {
        Some((gate, _)) => Streamed { starts: [gate.address, start], run_bytes: bytes },
        None => Streamed { starts: [start, start + bytes / 2], run_bytes: bytes / 2 },
    };
    (op.constant_weights && op.weights.is_packed()).then_some(streamed)
}
