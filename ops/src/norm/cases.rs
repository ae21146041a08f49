//! Norms, softmax and sums. Other families' cases are built on these too.

use ggml_rs_core::Format::{F16, F32};

use crate::case::{Call, Case, SINGLE, Scene, Value};
use crate::elementwise::cases::{add, mul};

const EPSILON: f32 = 1e-5;

pub(crate) fn all() -> Vec<Case> {
    // Rows for part of a warp, for several warps, and for more than a block can hold.
    let rows = [3, 128, 1001, 4096, 9000]
        .map(|length| Case::new(format!("rows of {length}"), move |scene| rows(scene, length)));
    let groups = [(32, 8), (10, 4), (3, 32)].map(|(channels, groups)| {
        Case::new(format!("{channels} channels in {groups} groups"), move |scene| {
            group_norm(scene, channels, groups)
        })
    });
    rows.into_iter().chain(groups).collect()
}

fn normed(row: &[f64], is_centred: bool) -> Vec<f64> {
    let mean = f64::from(is_centred) * row.iter().sum::<f64>() / row.len() as f64;
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
    row.iter().map(|x| (x - mean) / (variance + f64::from(EPSILON)).sqrt()).collect()
}

pub(crate) fn soft_max_of(scores: &[f64]) -> Vec<f64> {
    let peak = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
    scores.iter().map(|score| (score - peak).exp() / total).collect()
}

pub(crate) fn norm(scene: &mut Scene<'_>, op: &'static str, x: Value) -> Value {
    let call = Call::new(op, &[x]).floats([EPSILON]);
    scene.compute_rows(call, F32, x.shape(), move |m, at| normed(&m.row(x, at), op == "NORM"))
}

/// An RMS norm with weights of its own.
pub(crate) fn rms_norm(scene: &mut Scene<'_>, x: Value) -> Value {
    let weights = scene.weights(F32, [x.shape()[0], 1, 1, 1]);
    let normed = norm(scene, "RMS_NORM", x);
    mul(scene, normed, weights)
}

pub(crate) fn soft_max(scene: &mut Scene<'_>, x: Value, mask: Option<Value>) -> Value {
    let call = Call::new("SOFT_MAX", &[x]).optional(&[mask]).floats([1.0]);
    scene.compute_rows(call, F32, x.shape(), move |m, at| {
        let bias = |i| mask.map_or(0.0, |mask| m.repeated(mask, [i, at[1], at[2], at[3]]));
        soft_max_of(&Vec::from_iter((0..).zip(m.row(x, at)).map(|(i, x)| x + bias(i))))
    })
}

pub(crate) fn sum_rows(scene: &mut Scene<'_>, x: Value) -> Value {
    scene.compute(Call::new("SUM_ROWS", &[x]), x.rows(), move |m, at| m.row(x, at).iter().sum())
}

fn rows(scene: &mut Scene<'_>, length: u64) {
    let (x, bias) = (scene.uniform([length, 3, 2, 1], 0.0..4.0), scene.random([length, 1, 1, 1]));
    let mask =
        scene.given(
            F16,
            [length, 3, 1, 1],
            |[i, ..], _| if i % 3 == 2 { f64::NEG_INFINITY } else { 0.0 },
        );
    let centred = norm(scene, "NORM", x);
    let results = [
        add(scene, centred, bias),
        rms_norm(scene, x),
        soft_max(scene, x, Some(mask)),
        sum_rows(scene, x),
        scaled_residual(scene, x),
    ];
    results.into_iter().for_each(|result| scene.expect(result, SINGLE));
}

/// The end of a layer of Gemma 4.
fn scaled_residual(scene: &mut Scene<'_>, x: Value) -> Value {
    let (residual, factor) = (scene.random(x.shape()), scene.weights(F32, [1; 4]));
    let normed = rms_norm(scene, x);
    let sum = add(scene, normed, residual);
    mul(scene, sum, factor)
}

fn group_norm(scene: &mut Scene<'_>, channels: u64, groups: u64) {
    let x = scene.uniform([9, 7, channels, 2], 0.0..4.0);
    let call = Call::new("GROUP_NORM", &[x]).integers([groups]).floats([EPSILON]);
    let result = scene.compute_whole(call, F32, x.shape(), move |m, output| {
        let all = m.all(x);
        let runs = all
            .chunks(all.len() / 2)
            .flat_map(|image| image.chunks(63 * channels.div_ceil(groups) as usize));
        m.fill(output, runs.flat_map(|run| normed(run, true)).collect());
    });
    scene.expect(result, SINGLE);
}
