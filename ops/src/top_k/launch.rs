//! Launches for TOP_K.

use ggml_rs_kernels_common::Command;

use super::{Method, Sift};
use crate::top_k::args::{TopKArgs, TopKLists, TopKRows, TopKSieve};
use crate::top_k::{TopK, TopKPlan};

pub(crate) fn lower(op: &TopK, plan: &TopKPlan, scratch: u64, commands: &mut Vec<Command>) {
    let (lists, sieve) = match &plan.method {
        Method::Sift(sift) => (lists(sift, plan.batch_rows, scratch), sieve(sift)),
        Method::Short(_) | Method::Scan(_) | Method::Select(_) => Default::default(),
    };
    for rows in batches(op, plan) {
        for (kernel, geometry) in plan.launches(rows.count.into()) {
            commands.push(Command::launch(&kernel, geometry, &TopKArgs { rows, lists, sieve }));
        }
    }
}

fn batches(op: &TopK, plan: &TopKPlan) -> impl Iterator<Item = TopKRows> {
    let TopK { input, output } = op;
    let convert = |size| u32::try_from(size).expect("the plan has bounded the sizes");
    let lane_bits = if let Method::Short(short) = &plan.method { short.lanes.ilog2() } else { 0 };
    (0..input.rows()).step_by(plan.batch_rows as usize).map(move |first| TopKRows {
        input: input.into(),
        output: output.address,
        height: input.shape[1],
        depth: input.shape[2],
        first,
        count: convert(plan.batch_rows.min(input.rows() - first)),
        lane_bits,
        columns: convert(input.shape[0]),
        k: convert(output.shape[0]),
    })
}

fn lists(sift: &Sift, batch_rows: u64, scratch: u64) -> TopKLists {
    let array_bytes = batch_rows * sift.array_bytes();
    TopKLists {
        keys: scratch,
        columns: scratch + array_bytes,
        counts: scratch + 2 * array_bytes,
        slices: sift.slices,
        capacity: sift.capacity,
    }
}

fn sieve(sift: &Sift) -> TopKSieve {
    TopKSieve {
        slice_places: sift.slice_tiles * sift.block.tile(),
        sample_stretch: u32::MAX / sift.sample_runs(),
        sample_rank: sift.sample_rank,
        sample_slack: sift.sample_slack,
    }
}
