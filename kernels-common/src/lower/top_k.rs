//! Launches for TOP_K.

use ggml_rs_dispatch::TopK;
use ggml_rs_dispatch::top_k::{Method, Sift, TopKPlan};

use crate::Command;
use crate::args::{TopKLists, TopKRows, TopKSelectArgs, TopKShortArgs, TopKSiftArgs};

pub(super) fn lower(op: &TopK, plan: &TopKPlan, scratch: u64, commands: &mut Vec<Command>) {
    for rows in batches(op, plan.batch_rows) {
        match &plan.method {
            Method::Short(short) => {
                let args = TopKShortArgs { rows, lane_bits: short.lanes.ilog2().into() };
                commands.push(Command::launch(&short.kernel(), short.geometry(rows.count), &args));
            }
            Method::Select(select) => {
                let mut lists = TopKLists::default();
                if let Some(sift) = &select.sift {
                    let args = sift_args(sift, rows, scratch);
                    lists = args.lists;
                    let geometry = sift.geometry(rows.count);
                    commands.push(Command::launch(&sift.kernel(), geometry, &args));
                }
                let (geometry, args) =
                    (select.geometry(rows.count), TopKSelectArgs { rows, lists });
                commands.push(Command::launch(&select.kernel(), geometry, &args));
            }
        }
    }
}

fn batches(op: &TopK, batch_rows: u64) -> impl Iterator<Item = TopKRows> {
    let TopK { input, output } = op;
    let narrow = |length| u32::try_from(length).expect("the plan has checked the row's length");
    (0..input.rows().div_ceil(batch_rows)).map(move |batch| TopKRows {
        input: input.into(),
        output: output.address,
        height: input.shape[1],
        depth: input.shape[2],
        first: batch * batch_rows,
        count: batch_rows.min(input.rows() - batch * batch_rows),
        columns: narrow(input.shape[0]),
        k: narrow(output.shape[0]),
    })
}

fn sift_args(sift: &Sift, rows: TopKRows, scratch: u64) -> TopKSiftArgs {
    let array_bytes = rows.count * sift.array_bytes();
    TopKSiftArgs {
        rows,
        lists: TopKLists {
            keys: scratch,
            columns: scratch + array_bytes,
            counts: scratch + 2 * array_bytes,
            slices: sift.slices,
            capacity: sift.capacity,
        },
        slice_places: sift.slice_tiles * sift.block.tile(),
        prefetch_places: sift.prefetch_tiles * sift.block.tile(),
        sample_stretch: u32::MAX / sift.sample_groups(),
        sample_rank: sift.sample_rank,
        sample_slack: sift.sample_slack,
        unused: 0,
    }
}
