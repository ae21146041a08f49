//! Queries, keys and values on their way to attention.

use ggml_rs_core::Format::{F16, I64};

use crate::case::{Case, HALF};
use crate::copy::cases::set_rows;
use crate::norm::cases::rms_norm;
use crate::rope::cases::{TURNED, rope};

pub(crate) fn all() -> Vec<Case> {
    let case = |(size, tokens)| {
        Case::new(format!("heads of {size} for {tokens} tokens"), move |scene| {
            let cells =
                scene.given(I64, [tokens, 1, 1, 1], |[token, ..], _| (15 - 2 * token) as f64);
            let [queries, keys, values] =
                [6, 2, 2].map(|heads| scene.random([size, heads, tokens, 1]));
            let [queries, keys] = [queries, keys].map(|heads| {
                let normed = rms_norm(scene, heads);
                rope(scene, normed, size, true)
            });
            scene.expect(queries, TURNED);
            for heads in [keys, values] {
                let rows = scene.view(
                    heads,
                    0,
                    [2 * size, tokens, 1, 1],
                    [2 * size, 2 * size * tokens, 2 * size * tokens],
                );
                let cache = scene.encoded(F16, [2 * size, 16, 1, 1]);
                let cache = set_rows(scene, cache, rows, cells);
                scene.expect(cache, HALF);
            }
        })
    };
    [(128, 1), (64, 7)].map(case).into()
}
