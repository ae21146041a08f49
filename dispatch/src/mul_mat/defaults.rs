//! The choices that are made when nothing else is asked for.

use super::candidates::covering;
use super::matvec::{self, FloatMatVec, MatVec};
use super::tensor_core::{Instruction, TensorCore};
use super::{Choice, MulMatPlan, Shape};
use crate::{Caps, Evidence, MulMat, Requirement, Standing};

/// Choices from best to worst. The first that can compute the product is taken.
pub(super) fn choices<'a>(shape: &'a Shape, caps: &'a Caps) -> impl Iterator<Item = Choice> + 'a {
    type Rule = fn(&Shape, &Caps) -> Option<Choice>;
    let rules: &[Rule] = if has_few_tokens(shape) {
        &[matrix_vector, narrow_tiles]
    } else if shape.batch() <= 32 {
        &[narrow_tiles, matrix_vector]
    } else {
        &[wgmma_tiles, wide_mma_tiles]
    };
    let last: Option<Rule> = shape.experts.map(|_| matrix_vector as Rule);
    rules.iter().copied().chain(last).filter_map(|rule| rule(shape, caps))
}

fn has_few_tokens(shape: &Shape) -> bool {
    shape.experts.map_or(shape.tokens <= 2, |experts| shape.planes <= experts / 2)
}

pub(super) fn rate(op: &MulMat, plan: &MulMatPlan, caps: &Caps) -> (Evidence, Standing) {
    let is_tuned = match plan.choice {
        Choice::MatVec(_) | Choice::FloatMatVec(_) => plan.shape.batch() <= 4,
        Choice::TensorCore(_) => true,
        Choice::Tiled => false,
    };
    let is_layer = (op.weights.planes() == 1 || op.routes.is_some()) && !op.hadamard;
    if is_tuned && is_layer && Requirement::Wgmma.is_met_by(caps.architecture) {
        (Evidence::Measured, Standing::Preferred)
    } else {
        (Evidence::Guessed, Standing::Fallback)
    }
}

fn matrix_vector(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let tokens = covering(matvec::built_tokens(shape.format), shape.tokens)?;
    if !shape.format.is_quantized() {
        let pieces = (shape.format.row_bytes(shape.depth.into()) / 16) as u32;
        let team = (pieces / 4).next_power_of_two().clamp(4, matvec::FLOAT_THREADS);
        return Some(Choice::FloatMatVec(FloatMatVec { tokens, team }));
    }
    let spans = shape.depth.div_ceil(64);
    let team = [32, 16, 8]
        .into_iter()
        .find(|&team| spans.next_multiple_of(team) * 7 <= spans * 8)
        .unwrap_or(4);
    [(16, 3), (12, 3), (12, 2), (8, 2), (4, 2)]
        .map(|(warps, stages)| MatVec { tokens, warps, team, stages, resident: 1 })
        .into_iter()
        .find(|choice| choice.shared_bytes(shape, caps) <= caps.shared_bytes.into())
        .map(Choice::MatVec)
}

fn tile(instruction: Instruction, tokens: u32, row_warps: u32) -> TensorCore {
    TensorCore {
        instruction,
        tokens,
        row_warps,
        parts: 1,
        splits: 1,
        weight_stages: 1,
        activation_stages: 0,
    }
}

fn narrow_tiles(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let wanted = if shape.experts.is_some() { 2 * shape.batch() } else { shape.batch() };
    let tokens = covering(Instruction::Mma.widths(shape.format), wanted.min(32))?;
    let warps =
        tile(Instruction::Mma, tokens, 1).token_tiles(shape) * u64::from(shape.pairs.div_ceil(8));
    let row_warps = warps.div_ceil(caps.processors.into()).min(8) as u32;
    let parts =
        if shape.experts.is_some() { 1 } else { (16 / row_warps).min(shape.chunks()).clamp(1, 8) };
    (1..=parts)
        .rev()
        .flat_map(|parts| [(parts, 2), (parts, 1)])
        .find_map(|(parts, weight_stages)| {
            TensorCore { parts, weight_stages, ..tile(Instruction::Mma, tokens, row_warps) }
                .fill_shared_memory(shape, caps, 1)
        })
        .map(Choice::TensorCore)
}

fn wide_mma_tiles(shape: &Shape, caps: &Caps) -> Option<Choice> {
    [8, 4]
        .into_iter()
        .find_map(|warps| tile(Instruction::Mma, 128, warps).fill_shared_memory(shape, caps, 1))
        .map(Choice::TensorCore)
}

fn wgmma_tiles(shape: &Shape, caps: &Caps) -> Option<Choice> {
    let splits: &[u32] = if shape.experts.is_some() { &[1] } else { &[1, 2, 3, 4] };
    let candidates = Instruction::Wgmma.widths(shape.format).iter().flat_map(|&tokens| {
        splits.iter().map(move |&splits| TensorCore {
            splits,
            weight_stages: if tokens == 256 { 1 } else { 2 },
            ..tile(Instruction::Wgmma, tokens, 8)
        })
    });
    candidates
        .min_by_key(|choice| {
            let tiles = u64::from(choice.row_tiles(shape)) * choice.token_tiles(shape);
            let waves = (tiles * u64::from(choice.splits)).div_ceil(caps.processors.into());
            let depth = shape.chunks().div_ceil(choice.splits) * shape.chunk_elements();
            let tile = u64::from(depth) * u64::from(12 * choice.tokens + 1500) / 256
                + 1000
                + 16 * u64::from(choice.tokens);
            let sums = if choice.splits > 1 {
                4000 + tiles * u64::from(choice.splits * choice.tokens) / 3
            } else {
                0
            };
            waves * tile + sums
        })?
        .fill_shared_memory(shape, caps, 1)
        .map(Choice::TensorCore)
}
