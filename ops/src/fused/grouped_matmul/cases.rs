//! A norm and the three matmuls that read it, and what surrounds them in an attention layer.

use ggml_rs_core::Format::{self, BF16, F16, I64, Q4_K, Q6_K, Q8_0};

use crate::case::{BYTE, Case, Scene, Value};
use crate::copy::cases::set_rows;
use crate::elementwise::cases::{add, mul};
use crate::fused::heads::cases::hadamard;
use crate::matmul::cases::mul_mat;
use crate::norm::cases::norm;
use crate::rope::cases::rope;

const MIX: [Format; 3] = [Q4_K, Q4_K, Q6_K];
const HEAD: u64 = 64;

pub(crate) fn all() -> Vec<Case> {
    let plain = |(formats, tokens): ([_; 3], u64)| {
        Case::new(format!("{formats:?} for {tokens} tokens"), move |scene| {
            for result in projections(scene, formats, [512, tokens]) {
                scene.expect(result, BYTE);
            }
        })
    };
    let cached = |(format, turned, tokens)| {
        let name =
            format!("{tokens} tokens' heads that turn {turned} columns, for a cache of {format}");
        Case::new(name, move |scene| with_heads(scene, format, turned, tokens))
    };
    let transformed = |size| {
        Case::new(format!("after a transform of {size}"), move |scene| {
            let heads = scene.random([256, 5, 1, 1]);
            let heads = hadamard(scene, heads, size);
            let input = scene.reshape(heads, [1280, 1, 1, 1]);
            let weights = scene.weights(Q4_K, [1280, 64, 1, 1]);
            let (product, residual) =
                (mul_mat(scene, weights, input, None), scene.random([64, 1, 1, 1]));
            let sum = add(scene, product, residual);
            scene.expect(sum, BYTE);
        })
    };
    let mut cases = Vec::from([(MIX, 1), ([Q8_0; 3], 1), (MIX, 7), (MIX, 40)].map(plain));
    cases.extend(
        [(F16, HEAD, 1), (BF16, HEAD / 4, 1), (F16, HEAD, 5), (BF16, HEAD / 4, 8), (F16, HEAD, 15)]
            .map(cached),
    );
    cases.extend([64, 256].map(transformed));
    cases
}

fn projections(
    scene: &mut Scene<'_>,
    formats: [Format; 3],
    [depth, tokens]: [u64; 2],
) -> [Value; 3] {
    let input = scene.random([depth, tokens, 1, 1]);
    // Normal weights give tails so long that rounding to 8 bits alone errs by 2%.
    let gains = scene.uniform([depth, 1, 1, 1], 0.5..1.5);
    scene.nodes[gains.node].is_weight = true;
    let normed = norm(scene, "RMS_NORM", input);
    let normed = mul(scene, normed, gains);
    [0, 1, 2].map(|at| {
        let weights = scene.weights(formats[at], [depth, if at == 0 { 3 } else { 2 } * HEAD, 1, 1]);
        mul_mat(scene, weights, normed, None)
    })
}

fn with_heads(scene: &mut Scene<'_>, format: Format, turned: u64, tokens: u64) {
    // Over 8 tokens' heads are finished by `sum_slices`, which only long rows have.
    let depth = if tokens > 8 { 4096 } else { 512 };
    let [queries, keys, values] = projections(scene, MIX, [depth, tokens]);
    let [queries, keys] = [queries, keys].map(|row| {
        let heads = scene.reshape(row, [HEAD, row.shape()[0] / HEAD, tokens, 1]);
        rope(scene, heads, turned, false)
    });
    scene.expect(queries, BYTE);
    let cells =
        scene.given(I64, [tokens, 1, 1, 1], |[token, ..], _| ((11 + 3 * token) % 16) as f64);
    for heads in [keys, values] {
        let rows = scene.reshape(heads, [2 * HEAD, tokens, 1, 1]);
        let cache = scene.encoded(format, [2 * HEAD, 16, 1, 1]);
        let cache = set_rows(scene, cache, rows, cells);
        scene.expect(cache, BYTE);
    }
}
