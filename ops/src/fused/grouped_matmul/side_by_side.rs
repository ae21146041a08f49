//! A batch's matmuls of one input, run at the same time on Hopper.
//!
//! Keys and values have too few rows to fill the card, and queries seldom a whole number of waves.
//! So all take one tile, and each gets as many SMs as let them end together.

use ggml_rs_core::{Caps, Evidence};

use crate::matmul::tensor_core::{Instruction, Overlap, TensorCorePlan};
use crate::matmul::{Choice, Matmul, MatmulPlan, Method, default_wgmma, plan_shape};

/// What a launch adds to the model of a matmul's time, and what converting its activations again does.
const LAUNCH_NANOSECONDS: u64 = 1500;
const CONVERSION_NANOSECONDS: u64 = 5000;

/// Their methods, if that should be faster than `plans` one after another.
pub(super) fn plan(
    matmuls: &[Matmul],
    plans: &[MatmulPlan],
    caps: &Caps,
) -> Option<Vec<TensorCorePlan>> {
    if !caps.uses_pdl() || !(2..=caps.sms as usize).contains(&plans.len()) {
        return None;
    }
    let in_turn = nanoseconds_in_turn(plans, caps)?;
    let widths = Instruction::Wgmma.widths(plans[0].shape.format, caps.architecture);
    let options = widths.iter().filter_map(|&tokens| with_tile(tokens, matmuls, plans, caps));
    let (nanoseconds, methods) = options.min_by_key(|option| option.0)?;
    (nanoseconds < in_turn).then_some(methods)
}

/// `None` if a plan is not wgmma's, or is not ours to change.
fn nanoseconds_in_turn(plans: &[MatmulPlan], caps: &Caps) -> Option<u64> {
    let (mut total, mut tokens) = (0, None);
    for MatmulPlan { choice, shape, evidence, .. } in plans {
        let Choice::TensorCore(tile) = choice else { return None };
        if !tile.instruction.is_wgmma() || matches!(evidence, Evidence::Tuned | Evidence::Forced) {
            return None;
        }
        let converts = tokens.replace(tile.tokens).is_some_and(|last| last != tile.tokens);
        total += default_wgmma::nanoseconds(tile, shape, caps)
            + LAUNCH_NANOSECONDS
            + if converts { CONVERSION_NANOSECONDS } else { 0 };
    }
    Some(total)
}

fn with_tile(
    tokens: u32,
    matmuls: &[Matmul],
    plans: &[MatmulPlan],
    caps: &Caps,
) -> Option<(u64, Vec<TensorCorePlan>)> {
    // An SM has the registers for only one such block.
    let tile = Instruction::Wgmma.tile(tokens, 8);
    let items = plans.iter().map(|MatmulPlan { shape, .. }| {
        tile.token_tiles(shape).saturating_mul(tile.row_tiles(shape, caps).into())
    });
    let shares = |waves: u64| items.clone().map(move |items| items.div_ceil(waves));
    let least = items.clone().fold(0, u64::saturating_add).div_ceil(caps.sms.into());
    let waves =
        (least..least.saturating_mul(2)).find(|&it| shares(it).sum::<u64>() <= caps.sms.into())?;

    let (mut longest, mut methods) = (0, Vec::<TensorCorePlan>::new());
    for ((op, MatmulPlan { shape, .. }), sms) in matmuls.iter().zip(plans).zip(shares(waves)) {
        let caps = Caps { sms: sms as u32, ..caps.clone() };
        let tile = default_wgmma::with_stages(tile, shape, &caps)?;
        let plan = plan_shape(op, *shape, &caps, Choice::TensorCore(tile)).ok()?;
        let Method::TensorCore(mut method) = plan.method else { return None };
        if methods.last().is_some_and(|last| !last.leaves_input_of(&method)) {
            return None;
        }
        method.overlap = if methods.is_empty() { Overlap::Leader } else { Overlap::Follower };
        longest = longest.max(default_wgmma::nanoseconds(&tile, shape, &caps));
        methods.push(method);
    }
    Some((longest + LAUNCH_NANOSECONDS, methods))
}
