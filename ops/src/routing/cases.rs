//! Sorting, and the routing and weighting of experts as llama.cpp wires them.

use ggml_rs_core::Format::{F32, I32};

use crate::case::{Call, Case, EXACT, SINGLE, Scene, Value};
use crate::copy::cases::get_rows;
use crate::elementwise::cases::{add, div, mul, unary};
use crate::norm::cases::{soft_max, sum_rows};

pub(crate) fn all() -> Vec<Case> {
    let sorts = [5, 300, 3000].map(|length| {
        Case::new(format!("sorting {length}"), move |scene| {
            let values = scene.random([length, 3, 1, 1]);
            let order = sort(scene, values);
            scene.expect(order, EXACT);
        })
    });
    let layers = [(32, 4, 1, false), (128, 8, 5, false), (64, 6, 3, true)].map(
        |(experts, used, tokens, wants_order)| {
            Case::new(format!("{used} of {experts} experts for {tokens} tokens"), move |scene| {
                let weights = route(scene, experts, used, tokens, wants_order);
                let sum = weighted_sum(scene, weights);
                scene.expect(sum, SINGLE);
            })
        },
    );
    sorts.into_iter().chain(layers).collect()
}

/// The columns from the largest value down, and equal ones in order.
pub(crate) fn descending(row: &[f64]) -> Vec<f64> {
    let mut columns: Vec<_> = (0..row.len()).collect();
    columns.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
    columns.into_iter().map(|column| column as f64).collect()
}

fn sort(scene: &mut Scene<'_>, values: Value) -> Value {
    let call = Call::new("ARGSORT", &[values]).integers([1]);
    scene.compute_rows(call, I32, values.shape(), move |m, at| descending(&m.row(values, at)))
}

fn route(scene: &mut Scene<'_>, experts: u64, used: u64, tokens: u64, wants_order: bool) -> Value {
    let logits = spread_logits(scene, experts, tokens);
    route_by(scene, logits, used, wants_order)
}

/// Well apart, so that rounding cannot change their order.
pub(crate) fn spread_logits(scene: &mut Scene<'_>, experts: u64, tokens: u64) -> Value {
    let logit =
        |[expert, token, ..]: [u64; 4], _: &mut _| ((expert * 37 + token) % experts) as f64 / 16.0;
    scene.given(F32, [experts, tokens, 1, 1], logit)
}

/// Gives the weights. The experts that are picked are expected.
pub(crate) fn route_by(
    scene: &mut Scene<'_>,
    logits: Value,
    used: u64,
    wants_order: bool,
) -> Value {
    let ([experts, tokens, ..], (order, picks, weights)) =
        (logits.shape(), pick_by(scene, logits, used));
    // Expecting the order itself would have all of it written.
    let numbers = scene.given(F32, [1, experts, tokens, 1], |[_, expert, ..], _| expert as f64);
    let picked = if wants_order { order } else { get_rows(scene, numbers, picks) };
    scene.expect(picked, EXACT);
    weights
}

/// Gives the order of all experts, those that are used, and their weights.
pub(crate) fn pick_by(scene: &mut Scene<'_>, logits: Value, used: u64) -> (Value, Value, Value) {
    let [experts, tokens, ..] = logits.shape();
    let scores = soft_max(scene, logits, None);
    let table = scene.reshape(scores, [1, experts, tokens, 1]);
    let order = sort(scene, scores);
    let picks = scene.slice(order, [0; 4], [used, tokens, 1, 1]);
    let weights = get_rows(scene, table, picks);
    let weights = scene.reshape(weights, [used, tokens, 1, 1]);
    let total = sum_rows(scene, weights);
    let total =
        unary(scene, Call::new("CLAMP", &[total]).floats([1e-4, f32::INFINITY]), |x| x.max(1e-4));
    let weights = div(scene, weights, total);
    (order, picks, scene.reshape(weights, [1, used, tokens, 1]))
}

/// The sum of random results of each token's experts, which have these weights.
pub(crate) fn weighted_sum(scene: &mut Scene<'_>, weights: Value) -> Value {
    let [_, used, tokens, _] = weights.shape();
    let results = scene.random([260, used, tokens, 1]);
    sum_of(scene, results, weights)
}

/// The same of given `results`.
pub(crate) fn sum_of(scene: &mut Scene<'_>, results: Value, weights: Value) -> Value {
    let [columns, used, tokens, _] = results.shape();
    let weighted = mul(scene, results, weights);
    let slot = |slot| {
        scene.view(weighted, slot * columns, [columns, tokens, 1, 1], [columns * used, 0, 0])
    };
    let slots: Vec<_> = (0..used).map(slot).collect();
    slots.into_iter().reduce(|sum, slot| add(scene, sum, slot)).expect("an expert")
}
