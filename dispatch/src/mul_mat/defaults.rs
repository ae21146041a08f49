//! The choices that are made when nothing else is asked for.

use super::matvec::{self, FloatMatVec, MatVec};
use super::tensor_core::{self, TensorCore};
use super::{Choice, MulMatPlan, Shape};
use crate::{Caps, Evidence, MulMat, Requirement, Standing};

/// Choices from best to worst. The first that can compute the product is taken.
pub(super) fn choices(_: &MulMat, shape: &Shape, caps: &Caps) -> Vec<Choice> {
    let mut choices = Vec::new();
    let few_tokens = shape.tokens <= 4;
    if !few_tokens {
        choices.extend(tensor_core(shape, caps).map(Choice::TensorCore));
    }
    if shape.tokens <= 32 {
        choices.extend(matrix_vector(shape, caps));
    }
    if few_tokens {
        choices.extend(tensor_core(shape, caps).map(Choice::TensorCore));
    }
    choices
}

pub(super) fn rate(op: &MulMat, plan: &MulMatPlan, caps: &Caps) -> (Evidence, Standing) {
    let is_tuned = match plan.choice {
        Choice::MatVec(_) | Choice::FloatMatVec(_) => plan.shape.tokens <= 4,
        Choice::TensorCore(_) => true,
        Choice::Tiled => false,
    };
    let is_layer = op.weights.planes() == 1 && !op.hadamard;
    if is_tuned && is_layer && Requirement::Wgmma.is_met_by(caps.architecture) {
        (Evidence::Measured, Standing::Preferred)
    } else {
        (Evidence::Guessed, Standing::Fallback)
    }
}

fn matrix_vector(shape: &Shape, caps: &Caps) -> Option<Choice> {
    if shape.format.is_float() {
        let tokens = if shape.tokens == 1 { 1 } else { 4 };
        let pieces = (shape.format.row_bytes(shape.depth.into()) / 16) as u32;
        let team = (pieces / 4).next_power_of_two().clamp(4, matvec::FLOAT_THREADS);
        return Some(Choice::FloatMatVec(FloatMatVec { tokens, team }));
    }
    let spans = shape.depth.div_ceil(64);
    let team = [32, 16, 8, 4]
        .into_iter()
        .find(|&team| spans.next_multiple_of(team) * 7 <= spans * 8)
        .unwrap_or(4);
    let widest = shape.tokens.next_power_of_two().min(4);
    [4, 2, 1].into_iter().filter(|&tokens| tokens <= widest).find_map(|tokens| {
        let with = |warps| MatVec { tokens, warps, team, stages: 2, resident: 1, lookahead: 0, late: 0 };
        let within = |bytes: u32, least| {
            (least..=16).rev().map(with).find(|c| c.shared_bytes(shape, caps) <= bytes.into())
        };
        within(caps.shared_bytes / 2 - 1024, 8).or_else(|| within(caps.shared_bytes, 4)).map(Choice::MatVec)
    })
}

fn tensor_core(shape: &Shape, caps: &Caps) -> Option<TensorCore> {
    let candidates = tensor_core::tile_tokens(shape.format).iter().flat_map(|&tokens| {
        [1, 2, 3, 4, 6, 8].map(|splits| {
            let resident = if tokens <= 32 { 2 } else { 1 };
            let mut choice = TensorCore { tokens, warpgroups: 2, splits, weight_stages: 2, activation_stages: 6, resident };
            while choice.activation_stages > 3 && choice.shared_bytes(shape) > caps.shared_bytes / resident - 1024 {
                choice.activation_stages -= 1;
            }
            choice
        })
    });
    candidates.min_by_key(|choice| {
        let tiles = u64::from(choice.row_tiles(shape)) * u64::from(shape.tokens.div_ceil(choice.tokens)) * u64::from(shape.planes);
        let waves = (tiles * u64::from(choice.splits)).div_ceil(caps.processors.into());
        let depth = shape.chunks().div_ceil(choice.splits) * shape.chunk_elements();
        let tile = u64::from(depth) * u64::from((16 * choice.tokens).max(1200) + 200) / 256 + 1000 + 16 * u64::from(choice.tokens);
        let sums = if choice.splits > 1 { 3000 + tiles * u64::from(choice.splits * choice.tokens) / 3 } else { 0 };
        waves * tile + sums
    })
}
