//! A layer's experts for a batch.

use ggml_rs_core::Format::{I32, Q4_K};

use crate::case::{BYTE, Case};
use crate::matmul::cases::mul_mat;

const EXPERTS: u64 = 4;

pub(crate) fn all() -> Vec<Case> {
    // The larger of the two inputs decides where the sorted routes lie.
    let case = |[outer, inner]: [u64; 2]| {
        Case::new(format!("from {outer} to {inner} and back"), move |scene| {
            let tokens = 40;
            let input = scene.uniform([outer, 1, tokens, 1], -0.1..0.1);
            let routes = scene.given(I32, [2, tokens, 1, 1], |[slot, token, ..], _| {
                ((slot + token % 3) % EXPERTS) as f64
            });
            // The tolerance is that of one rounding, so the second does not read the first's result.
            let hidden = scene.random([inner, 2, tokens, 1]);
            let up = scene.weights(Q4_K, [outer, inner, EXPERTS, 1]);
            let down = scene.weights(Q4_K, [inner, 128, EXPERTS, 1]);
            for (weights, input) in [(up, input), (down, hidden)] {
                let result = mul_mat(scene, weights, input, Some(routes));
                scene.expect(result, BYTE);
            }
        })
    };
    [[512, 256], [256, 512]].map(case).into()
}
