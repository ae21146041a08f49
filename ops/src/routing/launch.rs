//! Launches that sort rows, and arguments for routing.

use ggml_rs_core::{Caps, Tensor};
use ggml_rs_kernels_common::Command;
use ggml_rs_kernels_common::args::View;

use super::plan::{self, SortPlan};
use crate::common::args::{Elements, Extent, ItemShape, TeamShape};
use crate::common::items::{ItemPlan, address};
use crate::routing::args::{
    GatingKind, MergeArgs, RescalingKind, RouteArgs, SortArgs, WeightedSumArgs,
};
use crate::routing::{Gating, Groups, Rescaling, Route, Sort, WeightedSum};

pub(super) fn sort(op: &Sort, plan: &SortPlan, scratch: u64, commands: &mut Vec<Command>) {
    let Sort { input, output, ascends } = op;
    // Launches write to the output and to scratch memory by turns, and the last to the output.
    let written_by = |launch: u32| {
        let is_output = (plan.merges - launch).is_multiple_of(2);
        View::from(&Tensor { address: if is_output { output.address } else { scratch }, ..*output })
    };
    let (mut shape, run) = (input.shape, plan.runs.width);
    shape[0] = shape[0].next_multiple_of(run);
    let rows = ItemShape::new(output.format, shape, run);
    let args = SortArgs {
        input: input.into(),
        sorted: written_by(0),
        runs: TeamShape { rows, items: run as u32, lane_bits: plan.runs.lanes.ilog2() },
        columns: input.shape[0] as u32,
        ascends: (*ascends).into(),
    };
    commands.push(plan.runs.command(&args));
    for merge in 0..plan.merges {
        let args = MergeArgs {
            input: input.into(),
            runs: written_by(merge),
            merged: written_by(merge + 1),
            shape: ItemShape::of(output, 1),
            run_length: (run as u32) << merge,
            ascends: (*ascends).into(),
        };
        commands.push(plan.merge.command(&args));
    }
}

pub(super) fn route(op: &Route, plan: &ItemPlan) -> RouteArgs {
    let groups = op.groups.unwrap_or(Groups { count: 1, used: 1 });
    let (rescaling, sum_offset, least_sum) = match op.rescaling {
        Rescaling::Identity => (RescalingKind::Identity, 0.0, 0.0),
        Rescaling::SoftMax => (RescalingKind::SoftMax, 0.0, 0.0),
        Rescaling::Sum { offset, least } => (RescalingKind::Sum, offset, least),
    };
    RouteArgs {
        logits: (&op.logits).into(),
        bias: address(op.bias),
        order: (&op.order).into(),
        weights: (&op.weights).into(),
        shape: TeamShape::of(&op.logits, 1, plan.lanes),
        gating: match op.gating {
            Gating::Identity => GatingKind::Identity,
            Gating::SoftMax => GatingKind::SoftMax,
            Gating::Sigmoid => GatingKind::Sigmoid,
            Gating::RootSoftplus => GatingKind::RootSoftplus,
        },
        groups: groups.count as u32,
        used_groups: groups.used as u32,
        group: Extent::new(op.logits.shape[0] / groups.count),
        used: op.weights.shape[0] as u32,
        rescaling,
        sum_offset,
        least_sum,
        factor: op.factor,
        padding: 0,
    }
}

/// The arguments of `pick_in_warp`, if one warp can route a token.
pub(crate) fn pick_args(op: &Route, caps: &Caps) -> Option<RouteArgs> {
    plan::route(op, caps).ok()?;
    Some(route(op, &plan::pick(op, caps)?))
}

pub(crate) fn weighted_sum_args(op: &WeightedSum, plan: &ItemPlan) -> WeightedSumArgs {
    WeightedSumArgs {
        rows: (&op.rows).into(),
        weights: (&op.weights).into(),
        addend: Elements::optional(op.addend.as_ref()),
        output: (&op.output).into(),
        shape: ItemShape::of(&op.output, plan.width),
        slots: op.rows.shape[1] as u32,
        padding: 0,
    }
}
