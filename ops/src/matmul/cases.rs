//! Matmuls in every format at the batch sizes that pick different kernels.

use ggml_rs_core::Format::{self, BF16, F16, F32, I32, MXFP4, Q1_0, Q2_0, Q4_K, Q5_0, Q6_K, Q8_0};
use ggml_rs_core::QUANTIZED;

use crate::case::{BYTE, Call, Case, HALF, Scene, Value};
use crate::elementwise::cases::{add, swiglu, unary};

const DEPTH: u64 = 512;
const ROWS: u64 = 72;

pub(crate) fn all() -> Vec<Case> {
    // Older hosts cannot decode the newest formats, and do not say so.
    let formats = QUANTIZED.iter().filter(|format| ![Q1_0, Q2_0].contains(format));
    let mut cases = vec![Case::new("an outer product", outer_product)];
    for &format in formats.chain(&[F32, F16, BF16]) {
        cases.push(Case::new(format.name(), move |scene| {
            let weights = scene.weights(format, [DEPTH, ROWS, 1, 1]);
            for tokens in [1, 3, 21] {
                let input = scene.random([DEPTH, tokens, 1, 1]);
                let result = mul_mat(scene, weights, input, None);
                scene.expect(result, BYTE);
            }
        }));
    }
    for (format, tokens) in [Q4_K, Q6_K, Q8_0, MXFP4, F16].into_iter().zip([1, 8, 70, 2, 33]) {
        for has_experts in [false, true] {
            let name = format!("gated {format}, {tokens} tokens, experts: {has_experts}");
            cases.push(Case::new(name, move |scene| gated(scene, format, tokens, has_experts)));
        }
    }
    for (tokens, has_experts) in [(1, false), (1, true), (6, false), (40, true)] {
        let name = format!("a squared RELU, {tokens} tokens, experts: {has_experts}");
        cases.push(Case::new(name, move |scene| squared_relu(scene, tokens, has_experts)));
    }
    cases
}

/// MUL_MAT; or with routes, MUL_MAT_ID.
pub(crate) fn mul_mat(
    scene: &mut Scene<'_>,
    weights: Value,
    input: Value,
    routes: Option<Value>,
) -> Value {
    let call =
        Call::new(if routes.is_some() { "MUL_MAT_ID" } else { "MUL_MAT" }, &[weights, input]);
    let [_, lines, tokens, _] = input.shape();
    let shape = [weights.shape()[1], routes.map_or(lines, |routes| routes.shape()[0]), tokens, 1];
    scene.compute_rows(call.optional(&[routes]), F32, shape, move |m, [_, line, token, _]| {
        let expert = routes
            .map_or(token % weights.shape()[2], |routes| m.get(routes, [line, token, 0, 0]) as u64);
        let input = m.row(input, [0, line % lines, token, 0]);
        let dot =
            |row| m.row(weights, [0, row, expert, 0]).iter().zip(&input).map(|(w, x)| w * x).sum();
        (0..shape[0]).map(dot).collect()
    })
}

/// The number of matrices, the input, and the routes.
fn layer(scene: &mut Scene<'_>, tokens: u64, has_experts: bool) -> (u64, Value, Option<Value>) {
    let (experts, shape) =
        if has_experts { (4, [DEPTH, 1, tokens, 1]) } else { (1, [DEPTH, tokens, 1, 1]) };
    let input = scene.uniform(shape, -0.1..0.1);
    let routes = has_experts.then(|| {
        scene.given(I32, [2, tokens, 1, 1], |[slot, token, ..], _| ((slot + token) % 4) as f64)
    });
    (experts, input, routes)
}

fn squared_relu(scene: &mut Scene<'_>, tokens: u64, has_experts: bool) {
    let (experts, input, routes) = layer(scene, tokens, has_experts);
    let weights = scene.weights(Q5_0, [DEPTH, ROWS, experts, 1]);
    let up = mul_mat(scene, weights, input, routes);
    let relu = unary(scene, Call::new("UNARY", &[up]).variant("RELU"), |x| x.max(0.0));
    let result = unary(scene, Call::new("SQR", &[relu]), |x| x * x);
    scene.expect(result, BYTE);
}

fn gated(scene: &mut Scene<'_>, format: Format, tokens: u64, has_experts: bool) {
    let (experts, input, routes) = layer(scene, tokens, has_experts);
    let [gate, up] = [(); 2].map(|()| scene.weights(format, [DEPTH, ROWS, experts, 1]));
    let [gate, up] = [gate, up].map(|weights| mul_mat(scene, weights, input, routes));
    let result = swiglu(scene, gate, up);
    let residual = scene.random(result.shape());
    let result = add(scene, result, residual);
    scene.expect(result, BYTE);
}

fn outer_product(scene: &mut Scene<'_>) {
    let (a, b) = (scene.random([70, 19, 1, 2]), scene.random([33, 19, 3, 2]));
    let result =
        scene.compute(Call::new("OUT_PROD", &[a, b]), [70, 33, 3, 2], move |m, [i, j, p, q]| {
            (0..19).map(|k| m.get(a, [i, k, 0, q]) * m.get(b, [j, k, p, q])).sum()
        });
    scene.expect(result, HALF);
}
