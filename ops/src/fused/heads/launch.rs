//! Arguments for the launch.

use super::plan::HEADS_PARTS;
use crate::common::args::TeamShape;
use crate::common::items::{ItemPlan, address};
use crate::fused::heads::args::{HeadsArgs, HeadsPartArgs};
use crate::fused::heads::{Heads, HeadsPart};
use crate::rope::rotation_of;

pub(super) fn heads(Heads { parts }: &Heads, plan: &ItemPlan) -> HeadsArgs {
    let part = |index: usize| {
        let earlier = parts.iter().take(index).map(|part| part.blocks(plan.geometry.threads));
        heads_part(parts.get(index).unwrap_or(&parts[0]), earlier.sum::<u64>() as u32, plan.width)
    };
    let [first, second, third]: [_; HEADS_PARTS] = [0, 1, 2].map(part);
    HeadsArgs { first, second, third }
}

fn heads_part(part: &HeadsPart, first_block: u32, width: u64) -> HeadsPartArgs {
    let HeadsPart { input, weight, indices, output, .. } = part;
    let mut first_round = *input;
    first_round.shape[1] /= part.rounds();
    HeadsPartArgs {
        first_block,
        normalizes: part.epsilon.is_some().into(),
        constant_weight: weight.is_none_or(|weight| weight.is_constant).into(),
        shape: TeamShape::of(&first_round, width, part.teams().lanes),
        input: input.into(),
        output: output.into(),
        weight: address(weight.map(|weight| weight.tensor)),
        indices: address(*indices),
        index_bytes: indices.map_or(0, |indices| indices.format.block_bytes() as u32),
        planes: output.shape[2] as u32,
        share: 1.0 / input.shape[0] as f32,
        epsilon: part.epsilon.unwrap_or(0.0),
        factor: part.factor,
        rounds: part.rounds() as u32,
        rotation: part.rotation.as_ref().map(|r| rotation_of(r, input)).unwrap_or_default(),
    }
}
