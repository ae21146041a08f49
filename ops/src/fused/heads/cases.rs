//! Queries, keys and values on their way to attention.

use ggml_rs_core::Format::{self, F16, F32, I64, Q8_0};

use crate::case::{BYTE, Call, Case, HALF, Scene, Value};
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
    let mut cases = Vec::from([(128, 1), (64, 7), (512, 2)].map(case));
    for (format, size, tokens) in [(Q8_0, 128, 1), (Q8_0, 512, 3), (F16, 192, 2)] {
        let name = format!("transformed heads of {size} in {format}");
        cases.push(Case::new(name, move |scene| transformed(scene, format, size, tokens)));
    }
    for (format, tokens) in [(F16, 1), (Q8_0, 3)] {
        let name = format!("latent heads of {tokens} tokens in {format}");
        cases.push(Case::new(name, move |scene| latent(scene, format, tokens)));
    }
    cases
}

/// Writes each token's `heads` to a cell of a new cache.
fn store(scene: &mut Scene<'_>, format: Format, heads: Value) {
    let [size, count, tokens, _] = heads.shape();
    let cells = scene.given(I64, [tokens, 1, 1, 1], |[token, ..], _| (15 - 2 * token) as f64);
    let rows = scene.reshape(heads, [size * count, tokens, 1, 1]);
    let cache = scene.encoded(format, [size * count, 16, 1, 1]);
    let cache = set_rows(scene, cache, rows, cells);
    scene.expect(cache, if format == F16 { HALF } else { BYTE });
}

pub(crate) fn hadamard(scene: &mut Scene<'_>, heads: Value, size: u64) -> Value {
    let entry =
        move |i: u64, j: u64| (-1f64).powi((i & j).count_ones() as i32) / (size as f64).sqrt();
    let matrix = scene.given(F32, [size, size, 1, 1], move |[i, j, ..], _| entry(i, j));
    let shape = [size, heads.shape().iter().product::<u64>() / size, 1, 1];
    let runs = scene.reshape(heads, shape);
    let call = Call::new("MUL_MAT", &[matrix, runs]).integers([0, 1]);
    let result = scene.compute(call, shape, move |m, at @ [i, ..]| {
        (0..).zip(m.row(runs, at)).map(|(j, value)| entry(i, j) * value).sum()
    });
    scene.reshape(result, heads.shape())
}

/// As llama.cpp prepares them for a quantized cache.
fn transformed(scene: &mut Scene<'_>, format: Format, size: u64, tokens: u64) {
    let [queries, keys, values] = [3, 2, 2].map(|heads| scene.random([size, heads, tokens, 1]));
    let turned = |scene: &mut Scene<'_>, heads| {
        let normed = rms_norm(scene, heads);
        let turned = rope(scene, normed, size / 2, true);
        hadamard(scene, turned, 1 << size.trailing_zeros())
    };
    let queries = turned(scene, queries);
    let values = hadamard(scene, values, 64);
    let keys = turned(scene, keys);
    store(scene, format, keys);
    store(scene, format, values);
    scene.expect(queries, TURNED);
}

fn latent(scene: &mut Scene<'_>, format: Format, tokens: u64) {
    let joined = |scene: &mut Scene<'_>, front: Value, whole: Value| {
        let [size, heads, ..] = whole.shape();
        let end = scene.slice(whole, [size - 64, 0, 0, 0], [64, heads, tokens, 1]);
        let end = rope(scene, end, 64, false);
        let call = Call::new("CONCAT", &[front, end]).integers([0]);
        scene.compute_rows(call, F32, [576, heads, tokens, 1], move |m, at| {
            [m.row(front, at), m.row(end, at)].concat()
        })
    };
    let [absorbed, queries, keys] =
        [[512, tokens, 5, 1], [256, 5, tokens, 1], [576, 1, tokens, 1]].map(|it| scene.random(it));
    let absorbed = scene.permute(absorbed, [0, 2, 1, 3]);
    let queries = joined(scene, absorbed, queries);
    let front = scene.view(keys, 0, [512, tokens, 1, 1], [576, 576 * tokens, 576 * tokens]);
    let normed = rms_norm(scene, front);
    let normed = scene.reshape(normed, [512, 1, tokens, 1]);
    let keys = joined(scene, normed, keys);
    store(scene, format, keys);
    scene.expect(queries, TURNED);
}
