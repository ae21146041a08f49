//! TOP_K inputs that have broken other GPU backends and engines, each named for the cause.

use anyhow::{Context, Result};
use ggml_rs_client::Backend;
use ggml_rs_client::reference::{Ties, check_top_k};

use crate::harness::{Scene, Suite};

/// Identical rows, selected from `runs` times.
#[derive(Clone, Copy)]
struct Selection {
    columns: usize,
    rows: usize,
    k: usize,
    runs: usize,
    value: fn(usize) -> f32,
}

fn case(columns: usize, rows: usize, k: usize, value: fn(usize) -> f32) -> Selection {
    Selection { columns, rows, k, runs: 1, value }
}

pub fn register(suite: &mut Suite) {
    let rising = |i| i as f32;
    let fourfold = |i| (i / 4) as f32;
    let infinities = |i: usize| [f32::NEG_INFINITY, 1.0, 2.0, 3.0, f32::INFINITY][i];
    let masked = |i| if i < 600 { i as f32 } else { f32::NEG_INFINITY };
    for (name, selection) in [
        ("cut_falls_among_equal_values", case(2048, 1, 6, fourfold)),
        (
            "tie_is_broken_alike_in_every_run",
            Selection { runs: 100, ..case(8192, 1, 2051, fourfold) },
        ),
        ("infinity_is_the_largest", case(5, 1, 2, infinities)),
        ("whole_row_with_infinities", case(5, 1, 5, infinities)),
        ("k_is_large", case(54_822, 33, 2051, rising)),
        (
            "one_coarse_bin_holds_every_value",
            case(16_385, 33, 2048, |i| 1.0 + i as f32 / 131_072.0),
        ),
        ("cut_falls_among_minus_infinity", case(2045, 256, 1024, masked)),
        ("every_value_is_nan", case(256, 4, 8, |_| f32::NAN)),
        ("short_rows_outnumber_a_grid_axis", case(3, 65_537, 2, rising)),
    ] {
        suite.on_device(name, move |backend| selection.check(backend)).on_every_card();
    }
    for (name, selection) in [
        ("long_rows_outnumber_a_grid_axis", case(1025, 65_536, 8, rising)),
        ("elements_pass_31_bits_with_bounded_scratch", case(843_776, 2600, 2048, rising)),
    ] {
        suite.on_device(name, move |backend| selection.check(backend)).large();
    }
}

impl Selection {
    /// Values uploaded at a time, so that a tensor of gigabytes needs no copy on the host.
    const UPLOAD_VALUES: usize = 1 << 22;

    fn check(self, backend: &Backend) -> Result<()> {
        let row: Vec<_> = (0..self.columns).map(self.value).collect();
        Scene::with(backend, |scene| {
            let input = scene.input(&[self.columns, self.rows])?;
            let batch = Self::UPLOAD_VALUES.div_ceil(self.columns).min(self.rows);
            let piece = row.repeat(batch);
            for first in (0..self.rows).step_by(batch) {
                input.set_at(
                    first * size_of_val(&row[..]),
                    &piece[..batch.min(self.rows - first) * self.columns],
                );
            }
            let output = scene.place(input.top_k(self.k))?;
            let graph = scene.graph(output)?;
            (0..self.runs).try_for_each(|run| {
                output.poison();
                scene.compute(&graph)?;
                self.check_rows(&row, output.get()).with_context(|| format!("run {run}"))
            })
        })
    }

    fn check_rows(self, row: &[f32], mut indices: Vec<i32>) -> Result<()> {
        let mut proven: &[i32] = &[];
        for (index, chosen) in indices.chunks_mut(self.k).enumerate() {
            chosen.sort_unstable();
            if chosen != proven {
                check_top_k(row, self.columns, chosen, self.k, Ties::LowestIndex)
                    .with_context(|| format!("copy {index} of the row"))?;
                proven = chosen;
            }
        }
        Ok(())
    }
}
