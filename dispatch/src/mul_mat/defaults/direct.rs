//! Default parameters of the kernels that are built on `direct_product.h`.

use super::tensor_core::{likely_token_tiles, wanted_tokens};
use crate::Caps;
use crate::mul_mat::tensor_core::{Instruction, TensorCore};
use crate::mul_mat::{Choice, Shape};

/// The tile that wastes the least, among those that do not spill. It has at most `most_warps`.
pub(super) fn choose(
    instruction: Instruction,
    most_warps: u32,
    shape: &Shape,
    caps: &Caps,
) -> Option<Choice> {
    // Every tile decodes the weights again, which takes about as long as this many tokens do.
    let decoding = if instruction == Instruction::Dot4 { 6 } else { 32 };
    let cost = |&tokens: &u32| {
        u64::from(wanted_tokens(shape).div_ceil(tokens)) * u64::from(tokens + decoding)
    };
    let tokens = instruction.usable_widths(shape.format, caps).into_iter().min_by_key(cost)?;

    // Warps that would have no rows are left out.
    let tile = (1..=most_warps)
        .rev()
        .map(|row_warps| instruction.tile(tokens, row_warps))
        .take_while(|tile| tile.row_warps == most_warps || tile.row_tiles(shape, caps) == 1)
        .last()?;

    // Only other blocks hide a block's loads, so every processor should have two.
    let blocks =
        likely_token_tiles(shape, tokens).saturating_mul(tile.row_tiles(shape, caps).into());
    let most_splits = if shape.experts.is_some() { 1 } else { (shape.chunks() / 2).clamp(1, 8) };
    let splits = (u64::from(2 * caps.processors) / blocks).clamp(1, most_splits.into()) as u32;
    Some(Choice::TensorCore(TensorCore { splits, ..tile }))
}
