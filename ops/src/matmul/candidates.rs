//! The choices worth timing or testing for a matmul.

use ggml_rs_core::{Caps, Feature};

use super::few::{self, Few};
use super::matvec::{self, FloatMatVec, MatVec};
use super::skinny::{self, Skinny};
use super::stationary::{self, Stationary};
use super::tensor_core::{Instruction, TensorCore};
use super::{Choice, MatmulPlan, Shape, default_few, defaults, plan_choice};
use crate::matmul::Matmul;

/// Plans of `op` with every kernel that suits its size, over a grid of their parameters.
pub fn candidates(op: &Matmul, caps: &Caps) -> Vec<MatmulPlan> {
    let Ok(shape) = Shape::of(op) else { return Vec::new() };
    let mut choices = vec![Choice::Tiled];
    if shape.batch() <= 16 {
        choices.extend(matrix_vector(&shape, caps).map(Choice::MatVec));
        choices.extend(float_matrix_vector(&shape).map(Choice::FloatMatVec));
    }
    choices.extend(one_token(&shape, caps).map(Choice::Stationary));
    choices.extend(few_tokens(&shape, caps).map(Choice::Skinny));
    choices.extend(few_tokens_direct(&shape, caps).map(Choice::Few));
    choices.extend(defaults::thin::choices(&shape, caps).map(Choice::Thin));
    for &instruction in Instruction::ALL {
        choices.extend(tensor_core(instruction, &shape, caps).map(Choice::TensorCore));
    }
    choices.into_iter().filter_map(|choice| plan_choice(op, caps, choice).ok()).collect()
}

/// Every combination of one value from each list.
fn grid<const N: usize>(lists: [&[u32]; N]) -> impl Iterator<Item = [u32; N]> + use<N> {
    let lists = lists.map(<[u32]>::to_vec);
    (0..lists.iter().map(|list| list.len()).product()).map(move |mut index: usize| {
        lists.each_ref().map(|list| {
            let value = list[index % list.len()];
            index /= list.len();
            value
        })
    })
}

/// The least of `widths` that holds `tokens`, or else the greatest.
pub(crate) fn covering(widths: &[u32], tokens: u32) -> Option<u32> {
    widths.iter().find(|&&width| width >= tokens).or(widths.last()).copied()
}

fn matrix_vector(shape: &Shape, caps: &Caps) -> impl Iterator<Item = MatVec> {
    let widths = matvec::usable_tokens(shape.format, caps);
    let tokens = [covering(&widths, shape.tokens).unwrap_or(1)];
    // Rings need background copies. Without them it takes many blocks to hide the loads.
    let lists: [&[u32]; 5] = if caps.architecture.has(Feature::AsyncCopy) {
        [&tokens, &[8, 12, 14, 16], &[4, 8, 16, 32], &[2, 3, 4], &[1, 2]]
    } else {
        [&tokens, &[1, 2, 4, 8, 16], &[4, 8, 16, 32, 64], &[1], &[1, 2, 4, 8, 16]]
    };
    grid(lists)
        .map(|[tokens, warps, team, stages, resident]| MatVec {
            tokens,
            warps,
            team,
            stages,
            resident,
        })
        .filter(|choice| {
            choice.shared_bytes(shape, caps) <= caps.shared_share(choice.resident).into()
        })
}

/// Blocks whose warps all have work.
fn one_token(shape: &Shape, caps: &Caps) -> impl Iterator<Item = Stationary> {
    let crew = stationary::windows(shape.depth).max(1) * stationary::TEAM;
    let is_full = |warps: &u32| warps * caps.warp_size % crew < caps.warp_size;
    let warps = Vec::from_iter((1..=16).filter(|warps| shape.tokens == 1 && is_full(warps)));
    let lists: [&[u32]; 3] = if caps.architecture.has(Feature::AsyncCopy) {
        [&warps[warps.partition_point(|&it| it < 6)..], &[2, 3, 4], &[1, 2]]
    } else {
        [&warps, &[1], &[1, 2, 4, 8, 16]]
    };
    grid(lists).map(|[warps, stages, resident]| Stationary { warps, stages, resident })
}

fn few_tokens(shape: &Shape, caps: &Caps) -> impl Iterator<Item = Skinny> {
    let width = covering(skinny::widths(shape.format, caps.architecture), shape.tokens);
    let splits = Vec::from_iter(skinny::distinct_splits(shape.chunks()));
    grid([width.as_slice(), &[8, 12, 16], &splits, &[2, 3], &[1], &[1, 2]]).map(
        |[tokens, warps, splits, stages, resident, launches]| Skinny {
            tokens,
            warps,
            splits,
            stages,
            resident,
            launches,
        },
    )
}

/// Twice the tokens of a block take two passes over the weights. One token is left to `matvec`, so
/// that it can still share a launch with the other matmuls of its input.
fn few_tokens_direct(shape: &Shape, caps: &Caps) -> impl Iterator<Item = Few> {
    let suits = few::is_built(shape.format, caps.architecture)
        && (shape.tokens > 1 || shape.experts.is_some())
        && shape.batch() <= 2 * few::MOST_TOKENS;
    let usual = suits.then(|| default_few(&[*shape], caps));
    let others =
        grid([usual.map(|it| it.tokens).as_slice(), &[1, 2, 3, 4, 6, 8, 12, 24], &[1, 2, 4, 8]])
            .map(|[tokens, row_warps, parts]| Few { tokens, row_warps, parts })
            .filter(move |&other| other.row_warps * other.parts >= 4 && Some(other) != usual);
    usual.into_iter().chain(others)
}

fn float_matrix_vector(shape: &Shape) -> impl Iterator<Item = FloatMatVec> {
    let tokens = if shape.tokens == 1 { 1 } else { 4 };
    [4, 16, 32, 64, 128, 256].into_iter().map(move |team| FloatMatVec { tokens, team })
}

fn tensor_core(
    instruction: Instruction,
    shape: &Shape,
    caps: &Caps,
) -> impl Iterator<Item = TensorCore> {
    let widths = instruction.usable_widths(shape.format, caps);
    let is_routed = shape.experts.is_some();
    let widest = covering(&widths, if is_routed { 2 * shape.batch() } else { shape.batch() });
    let lists = [
        &widths[..],
        &[1, 2, 4, 7, 8, 12, 16],
        &[1, 2, 4, 8],
        &[1, 2, 3, 4],
        &[1, 2, 3],
        &[1, 2, 3],
    ];
    grid(lists).filter_map(move |[tokens, row_warps, parts, splits, weight_stages, resident]| {
        let choice =
            TensorCore { parts, splits, weight_stages, ..instruction.tile(tokens, row_warps) }
                .fill_shared_memory(shape, caps, resident)?;
        let tiles = choice.token_tiles(shape) * u64::from(choice.row_tiles(shape, caps));
        let widest = widest?;
        // Kernels with rings have so many other parameters that their small tiles are left out.
        let is_large = (widest / 4..=widest).contains(&tokens)
            && (is_routed || tokens >= widest.min(32))
            && row_warps * parts >= 4;
        let is_sensible = (is_large || instruction.is_direct() && tokens <= widest)
            // Rings sized for some blocks may leave room for more, and are listed with those.
            && choice.resident(shape, caps).min(3) == resident
            && (splits == 1 || tiles <= 2 * u64::from(caps.sms));
        is_sensible.then_some(choice)
    })
}
