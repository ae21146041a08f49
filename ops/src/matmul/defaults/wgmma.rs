//! Default parameters of Hopper's tiles.

use ggml_rs_core::Caps;

use super::tensor_core::{likely_token_tiles, wanted_tokens};
use crate::matmul::candidates::covering;
use crate::matmul::tensor_core::{Instruction, TensorCore};
use crate::matmul::{Choice, Shape};

/// For experts with few tokens each. A wider tile has fewer warps, and less room for weights.
pub(crate) fn streamed_experts(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let widths = Instruction::Stream.usable_widths(shape.format, caps);
    let tokens = covering(&widths, wanted_tokens(shape))?;
    if shape.experts.is_none() || shape.batch() > tokens * 3 / 2 {
        return None;
    }
    let tile = Instruction::Stream.tile(tokens, Instruction::Stream.max_warps(tokens));
    let tiles = [3, 2, 1].map(|weight_stages| TensorCore { weight_stages, ..tile });
    tiles.into_iter().find_map(|it| it.fill_shared_memory(shape, caps, 1)).map(Choice::TensorCore)
}

/// wgmma, unless the format has only a tile that would be mostly padding.
pub(crate) fn narrow_wgmma(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let has_narrow_tile = Instruction::Wgmma.widths(shape.format, caps.architecture).contains(&32);
    let is_mostly_full = shape.experts.is_none() || wanted_tokens(shape) > 16;
    wide_wgmma(shape, caps).filter(|_| has_narrow_tile && is_mostly_full)
}

pub(crate) fn wide_wgmma(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let most_splits = if shape.experts.is_some() { 1 } else { shape.chunks().min(4) };
    let widths = Instruction::Wgmma.widths(shape.format, caps.architecture).iter();
    // An expert's short rows leave much of a block's time to starts and ends, which more warps hide.
    let suits =
        |tile: &TensorCore| tile.row_warps <= 8 || shape.experts.is_some() && tile.tokens <= 64;
    let tiles = widths
        .flat_map(|&tokens| [8, 4, 12].map(|warps| Instruction::Wgmma.tile(tokens, warps)))
        .filter(suits);
    let best = tiles
        .flat_map(|tile| (1..=most_splits).map(move |splits| TensorCore { splits, ..tile }))
        .min_by_key(|choice| nanoseconds(choice, shape, caps))?;
    with_stages(best, shape, caps).map(Choice::TensorCore)
}

pub(crate) fn with_stages(best: TensorCore, shape: &Shape, caps: &Caps) -> Option<TensorCore> {
    // A wide tile's chunk takes so long that one stage of weights hides their latency, and what
    // remains of shared memory is better spent on activations.
    let weight_stages = if best.tokens >= 128 || best.row_warps > 8 { 1 } else { 2 };
    let resident = if best.tokens <= 128 { (8 / best.row_warps).max(1) } else { 1 };
    let best = TensorCore { weight_stages, ..best };
    (1..=resident).rev().find_map(|blocks| best.fill_shared_memory(shape, caps, blocks))
}

/// A model of a matmul's time, less what is the same for every choice.
pub(crate) fn nanoseconds(choice: &TensorCore, shape: &Shape, caps: &Caps) -> u64 {
    let [tokens, row_warps, splits] =
        [choice.tokens, choice.row_warps, choice.splits].map(u64::from);
    let tiles = likely_token_tiles(shape, choice.tokens) * u64::from(choice.row_tiles(shape, caps));
    let items = tiles.saturating_mul(splits).min(u32::MAX.into());

    // An item's loop and epilogue when the SM runs four warps, and when it runs eight. A chunk
    // of F32 takes as long as one of F16.
    let depth = u64::from(shape.chunks().div_ceil(choice.splits) * shape.chunk_elements().max(128));
    let alone = depth * (500 + 5 * tokens) / 256 + 600 + 5 * tokens;
    let full = depth * (800 + 8 * tokens) / 256 + 600 + 10 * tokens;
    let in_turn = items.div_ceil(caps.sms.into());
    let multiplying = match row_warps {
        8 => in_turn * full,
        12 => in_turn * full * 4 / 3,
        // Two blocks share an SM, but fetch the activations twice.
        _ if tokens <= 128 => in_turn / 2 * (full + full / 16) + in_turn % 2 * alone,
        _ => in_turn * alone,
    };

    // Partial sums are written and read again, at 3000 bytes a nanosecond, by one more launch.
    let sum_bytes = items * row_warps * 16 * tokens * 4;
    multiplying + if splits > 1 { 2500 + 2 * sum_bytes / 3000 } else { 0 }
}
