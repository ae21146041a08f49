//! Default parameters of the kernels that use `mma.sync`, and what all tiles share.

use ggml_rs_core::Caps;

use super::imma;
use crate::matmul::candidates::covering;
use crate::matmul::tensor_core::{Instruction, TensorCore};
use crate::matmul::{Choice, Shape};

/// The tokens that a tile should hold. Routed counts scatter about their mean as Poisson's do.
pub(crate) fn wanted_tokens(shape: &Shape) -> u32 {
    shape.batch() + if shape.experts.is_some() { shape.batch().isqrt() } else { 0 }
}

/// The tiles of tokens that there will probably be.
pub(crate) fn likely_token_tiles(shape: &Shape, width: u32) -> u64 {
    let matrices = shape.experts.map_or(shape.planes, |experts| experts.min(shape.planes));
    u64::from(matrices) * u64::from(wanted_tokens(shape).div_ceil(width))
}

/// Decoding bounds narrow tiles, so rows are shared until every SM has its 16 warps.
pub(crate) fn narrow_mma(shape: &Shape, caps: &Caps) -> Option<Choice> {
    if let Some(choice) = imma::choose(shape, caps) {
        return Some(choice);
    }
    let mut widths = Instruction::Mma.usable_widths(shape.format, caps);
    widths.retain(|&tokens| tokens <= 32);
    let tokens = covering(&widths, wanted_tokens(shape))?;
    let warps = likely_token_tiles(shape, tokens) * u64::from(shape.pairs.div_ceil(8));
    let spare = (u64::from(16 * caps.sms) / warps).min(shape.chunks().into());
    let most_parts = spare.clamp(1, 8).ilog2();
    (0..=most_parts)
        .rev()
        .find_map(|shift| {
            let parts = 1 << shift;
            let row_warps = match parts {
                ..=2 => 4,
                // Wider tiles move more activations, which the rows of a block share.
                _ if tokens > 8 => 2,
                _ => 1,
            };
            let choice = TensorCore { parts, ..Instruction::Mma.tile(tokens, row_warps) };
            [(2, 16 / (parts * row_warps)), (1, 2), (1, 1)].into_iter().find_map(
                |(weight_stages, blocks)| {
                    TensorCore { weight_stages, ..choice }.fill_shared_memory(shape, caps, blocks)
                },
            )
        })
        .map(Choice::TensorCore)
}

pub(crate) fn wide_mma(shape: &Shape, caps: &Caps) -> Option<Choice> {
    if let Some(choice) = imma::choose(shape, caps) {
        return Some(choice);
    }
    let tokens = Instruction::Mma.usable_widths(shape.format, caps).pop()?;
    let choices = [4, 8].into_iter().filter_map(|row_warps| {
        let choice = TensorCore { weight_stages: 1, ..Instruction::Mma.tile(tokens, row_warps) };
        choice
            .fill_shared_memory(shape, caps, 8 / row_warps)
            .or_else(|| choice.fill_shared_memory(shape, caps, 1))
    });
    // The slowest SM sets the time. Two small blocks beat a large one, as one can decode
    // while the other multiplies.
    let warps_in_turn = |choice: &TensorCore| {
        let blocks = likely_token_tiles(shape, tokens) * u64::from(choice.row_tiles(shape, caps));
        let is_crowded = choice.row_warps * choice.resident(shape, caps) >= 8;
        blocks.div_ceil(caps.sms.into())
            * u64::from(choice.row_warps)
            * if is_crowded { 2 } else { 3 }
    };
    let best = choices.min_by_key(warps_in_turn)?;

    // Few rows, such as a router's, would leave most SMs idle.
    let blocks = likely_token_tiles(shape, tokens) * u64::from(best.row_tiles(shape, caps));
    let most_splits = if shape.experts.is_some() { 1 } else { (shape.chunks() / 4).clamp(1, 8) };
    let splits = (u64::from(caps.sms) / blocks.max(1)).clamp(1, most_splits.into()) as u32;
    Some(Choice::TensorCore(TensorCore { splits, ..best }))
}
