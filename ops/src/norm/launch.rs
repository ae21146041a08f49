//! Arguments for norms, softmax and sums.

use crate::common::args::{Repeated, TeamShape};
use crate::common::items::{ItemPlan, address};
use crate::norm::args::{NormArgs, SoftMaxArgs, SumRowsArgs};
use crate::norm::{Norm, NormKind, SoftMax, SumRows};

pub(super) fn norm(op: &Norm, plan: &ItemPlan) -> NormArgs {
    let [share, epsilon, least_size] = op.kind.terms(op.input.shape[0], op.epsilon);
    NormArgs {
        input: (&op.input).into(),
        weight: Repeated::of(op.weight.as_ref().map(|weight| &weight.tensor), plan.width),
        addend: Repeated::of(op.addend.as_ref(), plan.width),
        factor: address(op.factor),
        output: (&op.output).into(),
        shape: TeamShape::of(&op.input, plan.width, plan.lanes),
        share,
        epsilon,
        least_size,
        centres: (op.kind == NormKind::Layer).into(),
        constant_weight: op.weight.is_none_or(|weight| weight.is_constant).into(),
    }
}

pub(super) fn soft_max(op: &SoftMax, plan: &ItemPlan) -> SoftMaxArgs {
    let geometric_heads = 1 << op.input.shape[2].ilog2();
    SoftMaxArgs {
        input: (&op.input).into(),
        mask: Repeated::of(op.mask.as_ref(), plan.width),
        output: (&op.output).into(),
        shape: TeamShape::of(&op.input, plan.width, plan.lanes),
        sinks: address(op.sinks),
        scale: op.scale,
        log2_slope_ratio: -op.max_bias.max(0.0) / geometric_heads as f32,
        geometric_heads,
        padding: 0,
    }
}

pub(super) fn sum_rows(op: &SumRows, plan: &ItemPlan) -> SumRowsArgs {
    SumRowsArgs {
        input: (&op.input).into(),
        output: (&op.output).into(),
        shape: TeamShape::of(&op.input, plan.width, plan.lanes),
        divisor: if op.averages { op.input.shape[0] as f32 } else { 1.0 },
        padding: 0,
    }
}
