//! A layer's hyper-connections.

use ggml_rs_core::Format::F32;

use crate::case::{Call, Case, SINGLE, Scene, Value};
use crate::elementwise::cases::{add, linear, mul, sigmoid, sigmoid_of};
use crate::norm::cases::soft_max_of;

const TOKENS: u64 = 3;

pub(crate) fn all() -> Vec<Case> {
    let case = |(columns, is_squashed)| {
        let name = format!("{columns} columns, squashed: {is_squashed}");
        Case::new(name, move |scene| layer(scene, columns, is_squashed))
    };
    [(37, false), (64, false), (64, true)].map(case).into()
}

fn layer(scene: &mut Scene<'_>, columns: u64, is_squashed: bool) {
    let [streams, gates] = [(); 2].map(|()| scene.random([columns, 4, TOKENS, 1]));
    let weights = weights_of_streams(scene, is_squashed);
    let merged = [(weights, false), (gates, true)].map(|(weights, are_gates)| {
        let call = Call::new("DSV4_HC_PRE", &[streams, weights])
            .floats([0.5])
            .integers([are_gates.into()]);
        scene.compute(call, [columns, TOKENS, 1, 1], move |m, [i, t, ..]| {
            let weight = |s| match are_gates {
                true => sigmoid_of(m.get(weights, [i, s, t, 0])),
                false => m.get(weights, [s, t, 0, 0]),
            };
            (0..4).map(|s| 0.5 * m.get(streams, [i, s, t, 0]) * weight(s)).sum()
        })
    });
    let mixing = sinkhorn(scene);
    scene.expect(mixing, SINGLE);
    for (result, mixing) in merged.into_iter().zip([Some(mixing), None]) {
        let weights = weights_of_streams(scene, is_squashed);
        let call = Call::new("DSV4_HC_POST", &[result, streams, weights]).optional(&[mixing]);
        let mixed = scene.compute(call, streams.shape(), move |m, [i, d, t, _]| {
            let share = |s| mixing.map_or(f64::from(s == d), |it| m.get(it, [d, s, t, 0]));
            let kept: f64 = (0..4).map(|s| m.get(streams, [i, s, t, 0]) * share(s)).sum();
            kept + m.get(result, [i, t, 0, 0]) * m.get(weights, [d, t, 0, 0])
        });
        scene.expect(result, SINGLE);
        scene.expect(mixed, SINGLE);
    }
}

fn weights_of_streams(scene: &mut Scene<'_>, is_squashed: bool) -> Value {
    let all = scene.random([24, TOKENS, 1, 1]);
    let logits = scene.slice(all, [4, 0, 0, 0], [4, TOKENS, 1, 1]);
    if !is_squashed {
        return logits;
    }
    let [scale, bias] = [1, 4].map(|length| scene.weights(F32, [length, 1, 1, 1]));
    let scaled = mul(scene, logits, scale);
    let biased = add(scene, scaled, bias);
    let squashed = sigmoid(scene, biased);
    linear(scene, squashed, 2.0, 0.25)
}

fn sinkhorn(scene: &mut Scene<'_>) -> Value {
    const EPSILON: f32 = 1e-3;
    let logits = scene.uniform([24, TOKENS, 1, 1], -8.0..8.0);
    let (scale, bias) = (scene.random([3, 1, 1, 1]), scene.random([24, 1, 1, 1]));
    let call = Call::new("DSV4_HC_COMB", &[logits, scale, bias]).floats([EPSILON]).integers([20]);
    scene.compute_whole(call, F32, [4, 4, TOKENS, 1], move |m, output| {
        let epsilon = f64::from(EPSILON);
        let token = |t| {
            let logit = |i: u64| {
                m.get(logits, [8 + i, t, 0, 0]) * m.all(scale)[2] + m.get(bias, [8 + i, 0, 0, 0])
            };
            let logits: Vec<_> = (0..16).map(logit).collect();
            let mut matrix: Vec<_> =
                logits.chunks(4).flat_map(soft_max_of).map(|it| it + epsilon).collect();
            for turn in 0..2 * 20 - 1 {
                let line = |i: usize| if turn % 2 == 0 { i % 4 } else { i / 4 };
                let mut sums = [epsilon; 4];
                (0..16).for_each(|i| sums[line(i)] += matrix[i]);
                (0..16).for_each(|i| matrix[i] /= sums[line(i)]);
            }
            matrix
        };
        m.fill(output, (0..TOKENS).flat_map(token).collect());
    })
}
