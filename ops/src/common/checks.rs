//! The conditions that plans set on their operands.

use ggml_rs_core::{Format, Refusal, Tensor};

pub(crate) fn require(condition: bool, otherwise: &'static str) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::Unsupported(otherwise)) }
}

pub(crate) fn require_aligned(tensor: &Tensor) -> Result<(), Refusal> {
    require(tensor.is_aligned(), "a misaligned view")
}

pub(crate) fn require_float(role: &'static str, tensor: &Tensor) -> Result<(), Refusal> {
    if !tensor.format.is_float() {
        return Err(Refusal::Format(role, tensor.format));
    }
    require_aligned(tensor)
}

pub(crate) fn require_format(
    role: &'static str,
    tensor: &Tensor,
    format: Format,
) -> Result<(), Refusal> {
    if tensor.format != format {
        return Err(Refusal::Format(role, tensor.format));
    }
    require_aligned(tensor)
}

/// F32 in this shape, with any strides.
pub(crate) fn require_singles(
    role: &'static str,
    tensor: &Tensor,
    shape: [u64; 4],
) -> Result<(), Refusal> {
    require_format(role, tensor, Format::F32)?;
    require(tensor.shape == shape, "operands whose shapes disagree")
}

/// A count of blocks, or of anything else that a kernel holds in 31 bits.
pub(crate) fn counted(count: u64) -> Result<u32, Refusal> {
    i32::try_from(count)
        .map(i32::cast_unsigned)
        .or(Err(Refusal::Unsupported("a count of 2^31 or more")))
}

pub(crate) fn require_list(
    role: &'static str,
    list: &Tensor,
    format: Format,
    length: u64,
) -> Result<(), Refusal> {
    require_format(role, list, format)?;
    require(list.has_packed_rows() && list.shape[0] >= length, "a list that is short or has gaps")
}

/// Whether copies of `part` fill `whole`.
pub(crate) fn repeats_in(part: &[u64], whole: &[u64]) -> bool {
    part.iter().zip(whole).all(|(&part, whole)| part != 0 && whole.is_multiple_of(part))
}
