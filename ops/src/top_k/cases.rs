//! Rows for each kernel, with many ties.

use ggml_rs_core::Format::{F32, I32};

use crate::case::{Call, Case, EXACT};
use crate::routing::cases::descending;

pub(crate) fn all() -> Vec<Case> {
    let case = |(columns, rows, k): (u64, u64, u64)| {
        Case::new(format!("{k} of {columns} in {rows} rows"), move |scene| {
            let input =
                scene.given(F32, [columns, rows, 1, 1], |_, rng| rng.u64(..=columns / 3) as f64);
            let best = scene.compute_rows(
                Call::new("TOP_K", &[input]),
                I32,
                [k, rows, 1, 1],
                move |m, at| {
                    let mut columns = descending(&m.row(input, at))[..k as usize].to_vec();
                    columns.sort_by(f64::total_cmp);
                    columns
                },
            );
            let first = scene.compute_as(
                Call::new("ARGMAX", &[input]),
                I32,
                [rows, 1, 1, 1],
                move |m, [row, ..]| descending(&m.row(input, [0, row, 0, 0]))[0],
            );
            scene.expect(best, EXACT);
            scene.expect(first, EXACT);
        })
    };
    [(13, 9, 4), (1000, 3, 40), (20_000, 6, 2048), (151_936, 1, 40)].map(case).into()
}
