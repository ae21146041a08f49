//! Default parameters of the kernels that are built on `direct.h`.

use ggml_rs_core::Caps;

use super::matvec;
use super::tensor_core::{likely_token_tiles, wanted_tokens};
use crate::matmul::tensor_core::{Instruction, TensorCore};
use crate::matmul::{Choice, Shape};

/// A tile and a matrix-vector kernel with at most so many warps, the better first.
pub(super) fn choices(
    instruction: Instruction,
    tile_warps: u32,
    matvec_warps: u32,
    shape: &Shape,
    caps: &Caps,
) -> Vec<Choice> {
    let tile = choose(instruction, tile_warps, shape, caps);
    let matvec = matvec::unstaged(matvec_warps, shape, caps);

    // Up to here, two passes over the weights cost less than a tile that is mostly padding.
    let narrowest = instruction.usable_widths(shape.format, caps).first().copied();
    let few = if narrowest.is_some_and(|tokens| tokens <= 16) { 4 } else { 8 };
    let order = match shape.experts {
        Some(experts) if shape.planes <= 2 * experts => [matvec, tile],
        // The last resort would spend a whole tile on each routed token.
        Some(_) => [tile, matvec],
        None if shape.tokens <= few => [matvec, tile],
        None => [tile, matvec.filter(|_| shape.tokens <= 32)],
    };
    order.into_iter().flatten().collect()
}

/// The tile that wastes the least, among those that do not spill. It has at most `most_warps`.
fn choose(instruction: Instruction, most_warps: u32, shape: &Shape, caps: &Caps) -> Option<Choice> {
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

    // Only other blocks hide a block's loads, so every SM should have two.
    let blocks =
        likely_token_tiles(shape, tokens).saturating_mul(tile.row_tiles(shape, caps).into());
    let most_splits = if shape.experts.is_some() { 1 } else { (shape.chunks() / 2).clamp(1, 8) };
    let splits = (u64::from(2 * caps.sms) / blocks).clamp(1, most_splits.into()) as u32;
    Some(Choice::TensorCore(TensorCore { splits, ..tile }))
}
