//! Compressors, as llama.cpp wires them.

use ggml_rs_core::Format::{F32, I32};

use crate::case::{Call, Case, SINGLE, Scene, Value};
use crate::copy::cases::{get_rows, packed};
use crate::elementwise::cases::mul;
use crate::norm::cases::{soft_max, sum_rows};

const SIZE: u64 = 40;
const STATE_ROWS: u64 = 8;

pub(crate) fn all() -> Vec<Case> {
    let case = |(ratio, keys, halves)| {
        let name = format!("{keys} windows of {halves} x {ratio}");
        Case::new(name, move |scene| compress(scene, ratio, keys, halves))
    };
    [(4, 1, 2), (3, 7, 2), (128, 1, 1), (5, 3, 1)].map(case).into()
}

fn compress(scene: &mut Scene<'_>, ratio: u64, keys: u64, halves: u64) {
    let tokens = ratio * keys;
    // A sequence's first window has nothing before it, and takes the filler for that.
    let indices = scene.given(I32, [halves * tokens, 1, 1, 1], |[at, ..], rng| match at {
        _ if halves == 2 && at < ratio => (STATE_ROWS + tokens) as f64,
        _ => rng.u64(..STATE_ROWS + tokens) as f64,
    });
    let transposed_windows = |scene: &mut Scene<'_>, filler: f32| {
        let [state, new] =
            [STATE_ROWS, tokens].map(|rows| scene.uniform([halves * SIZE, rows, 1, 1], -9.0..9.0));
        let table = stacked(scene, state, new);
        let windows = if halves == 1 {
            let rows = get_rows(scene, table, indices);
            scene.reshape(rows, [SIZE, ratio, keys, 1])
        } else {
            let padded = pad(scene, table, filler);
            let rows = get_rows(scene, padded, indices);
            let [earlier, later] = [0, 1].map(|half| {
                let view =
                    scene.slice(rows, [half * SIZE, half * tokens, 0, 0], [SIZE, tokens, 1, 1]);
                let copy = cont(scene, view);
                scene.reshape(copy, [SIZE, ratio, keys, 1])
            });
            stacked(scene, earlier, later)
        };
        let transposed = scene.permute(windows, [1, 0, 2, 3]);
        cont(scene, transposed)
    };
    let values = transposed_windows(scene, 0.0);
    let scores = transposed_windows(scene, f32::NEG_INFINITY);
    let weights = soft_max(scene, scores, None);
    let product = mul(scene, values, weights);
    let sums = sum_rows(scene, product);
    let sums = scene.permute(sums, [1, 0, 2, 3]);
    let output = cont(scene, sums);
    scene.expect(output, SINGLE);
}

fn cont(scene: &mut Scene<'_>, source: Value) -> Value {
    packed(scene, source, source.shape())
}

/// The rows of one, and then those of the other.
fn stacked(scene: &mut Scene<'_>, first: Value, second: Value) -> Value {
    let ([columns, rows, planes, _], call) = (first.shape(), Call::new("CONCAT", &[first, second]));
    let shape = [columns, rows + second.shape()[1], planes, 1];
    scene.compute_rows(call.integers([1]), F32, shape, move |m, at @ [_, row, plane, _]| {
        if row < rows { m.row(first, at) } else { m.row(second, [0, row - rows, plane, 0]) }
    })
}

fn pad(scene: &mut Scene<'_>, table: Value, filler: f32) -> Value {
    let shape = [table.shape()[0], 1, 1, 1];
    let row = scene.slice(table, [0; 4], shape);
    let call = Call::new("FILL", &[row]).floats([filler]);
    let row = scene.compute_as(call, F32, shape, move |_, _| filler.into());
    stacked(scene, table, row)
}
