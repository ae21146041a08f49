//! The choices worth timing or testing for a product.

use super::matvec::{self, FloatMatVec, MatVec};
use super::tensor_core::{self, TensorCore};
use super::{Choice, MulMatPlan, Shape, plan_choice};
use crate::{Caps, MulMat};

/// Plans of `op` with every kernel that suits its size, over a grid of their parameters.
pub fn candidates(op: &MulMat, caps: &Caps) -> Vec<MulMatPlan> {
    let Ok(shape) = Shape::of(op) else { return Vec::new() };
    let mut choices = vec![Choice::Tiled];
    if shape.tokens <= 16 {
        choices.extend(matrix_vector(&shape, caps).map(Choice::MatVec));
        choices.extend(float_matrix_vector(&shape).map(Choice::FloatMatVec));
    }
    if shape.tokens > 1 {
        choices.extend(tensor_core(&shape, caps).map(Choice::TensorCore));
    }
    choices.into_iter().filter_map(|choice| plan_choice(op, caps, choice).ok()).collect()
}

/// Every combination of one value from each list.
fn grid<const N: usize>(lists: [&[u32]; N]) -> impl Iterator<Item = [u32; N]> {
    (0..lists.iter().map(|list| list.len()).product()).map(move |mut index: usize| {
        lists.map(|list| {
            let value = list[index % list.len()];
            index /= list.len();
            value
        })
    })
}

fn matrix_vector(shape: &Shape, caps: &Caps) -> impl Iterator<Item = MatVec> {
    let tokens = shape.tokens.next_power_of_two().min(4);
    grid([&[8, 12, 16], &[8, 32], &[2, 3, 4], &[1, 2], &[0, 3], &[0, 1]])
        .map(move |[warps, team, stages, resident, lookahead, late]| MatVec {
            tokens,
            warps,
            team,
            stages,
            resident,
            lookahead,
            late,
        })
        .filter(|choice| choice.shared_bytes(shape, caps) <= caps.shared_share(choice.resident).into())
}

fn float_matrix_vector(shape: &Shape) -> impl Iterator<Item = FloatMatVec> {
    grid([&matvec::FLOAT_TOKENS, &[4, 16, 32, 64, 128, 256]])
        .filter(|&[tokens, _]| (tokens == 1) == (shape.tokens == 1))
        .map(|[tokens, team]| FloatMatVec { tokens, team })
}

fn tensor_core(shape: &Shape, caps: &Caps) -> impl Iterator<Item = TensorCore> {
    let widths = tensor_core::tile_tokens(shape.format);
    let covering = widths.iter().find(|&&width| width >= shape.tokens).or(widths.last());
    grid([widths, &[1, 2], &[1, 2, 3, 4, 7, 8], &[1, 2, 3, 4], &[1, 2, 4]]).filter_map(
        move |[tokens, warpgroups, splits, weight_stages, resident]| {
            let choice =
                TensorCore { tokens, warpgroups, splits, weight_stages, activation_stages: 0, resident };
            let tiles = choice.tiles(shape);
            let is_sensible = (covering?.div_ceil(4)..=*covering?).contains(&tokens)
                && (tokens == *covering? || tiles <= 4 * u64::from(caps.processors))
                && (splits == 1 || tiles * u64::from(splits) <= 4 * u64::from(caps.processors * resident))
                && resident <= choice.most_resident(shape);
            is_sensible.then(|| choice.fill_shared_memory(shape, caps))?
        },
    )
}
