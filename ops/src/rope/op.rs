//! Rotary position embedding.

use std::array;

use ggml_rs_core::{Refusal, Tensor};
use ggml_rs_ffi::Fields;

use crate::NO_KERNEL;

/// Rotary position embedding, which shifting a KV cache applies in place.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// `[head size, heads, tokens, ..]`
    pub input: Tensor,
    /// How far each pair turns.
    pub rotation: Rotation,
    /// The result, which may be the input.
    pub output: Tensor,
}

/// The angles of a [`Rope`].
#[derive(Clone, Debug, PartialEq)]
pub struct Rotation {
    /// One I32 position per token; with sections, four such lists in a row.
    pub positions: Tensor,
    /// An F32 divisor for each pair's frequency.
    pub frequency_factors: Option<Tensor>,
    /// ggml's `op_params` of the node, whose meaning is the same on every supported host.
    pub parameters: [i32; 16],
    /// Whether the pairs turn back: ggml's ROPE_BACK.
    pub is_inverse: bool,
}

pub(crate) fn read(fields: &Fields<'_>) -> Result<Rope, Refusal> {
    if !matches!(fields.node().op(), "ROPE" | "ROPE_BACK") {
        return Err(NO_KERNEL);
    }
    Ok(Rope {
        input: fields.operand(0)?,
        rotation: read_rotation(fields)?,
        output: fields.output()?,
    })
}

fn read_rotation(fields: &Fields<'_>) -> Result<Rotation, Refusal> {
    fields.boolean(3)?;
    Ok(Rotation {
        positions: fields.operand(1)?,
        frequency_factors: fields.optional(2)?,
        // ggml has retired the first.
        parameters: array::from_fn(|index| if index == 0 { 0 } else { fields.integer(index) }),
        is_inverse: fields.node().op() == "ROPE_BACK",
    })
}
