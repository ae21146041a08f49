//! The kernels of `norm`.

use ggml_rs_core::Format::{F16, F32};
use ggml_rs_ops::common::Weight;
use ggml_rs_ops::norm::{Norm, NormKind, SoftMax};
use half::f16;

use crate::gpu::Gpu;
use crate::values::assert_close;

fn a_norm_in_place_is_right_for_rows_of_any_length_far_from_zero() {
    // Teams within a warp, of several warps, and too small to hold their rows; with and without vectors.
    for length in [2, 14, 128, 1000, 1002, 2054, 8200] {
        let mut gpu = Gpu::new();
        let value = |row: usize, i: usize| (4096 * row + i % 2 * (row + 1)) as f32;
        let values: Vec<f32> = (0..3 * length).map(|i| value(i / length, i)).collect();
        let input = gpu.tensor(F32, [length as u64, 3, 1, 1], &values);
        let weights: Vec<f32> = (1..=length).map(|i| i as f32).collect();
        let tensor = gpu.tensor(F32, [length as u64, 1, 1, 1], &weights);
        let weight = Some(Weight { tensor, is_constant: false });
        let kind = NormKind::Layer;
        gpu.run(&Norm {
            kind,
            epsilon: 0.0,
            input,
            weight,
            addend: None,
            factor: None,
            output: input,
        });
        for (i, found) in gpu.read::<f32>(&input).into_iter().enumerate() {
            // The mean is known to a few units in its last place, which is 1e-3 of the spread.
            let expected = weights[i % length] * if i % 2 == 0 { -1.0 } else { 1.0 };
            assert!((found / expected - 1.0).abs() < 0.01, "{length}: [{i}] is {found}");
        }
    }
}

fn a_softmax_survives_huge_scores_and_a_sink_takes_a_masked_row() {
    let mut gpu = Gpu::new();
    let scores = [[3e38f32, 3e38, -3e38, 0.0], [1.0; 4], [0.0; 4], [1.0; 4]];
    let input = gpu.tensor(F32, [4, 2, 2, 1], &scores);
    let (open, shut) = (0, f16::NEG_INFINITY.to_bits());
    let mask = Some(gpu.tensor(F16, [4, 2, 1, 1], &[[open, open, open, shut], [shut; 4]]));
    let sinks = Some(gpu.tensor(F32, [2, 1, 1, 1], &[5f32, 0.0]));
    gpu.run(&SoftMax { input, mask, sinks, output: input, scale: 1.0, max_bias: 0.0 });
    let expected = [[0.5, 0.5, 0.0, 0.0], [0.0; 4], [0.25, 0.25, 0.25, 0.0], [0.0; 4]];
    assert_close(&gpu.read(&input), expected.into_iter().flatten(), "the softmax");
}

crate::on_cards!(
    ggml_rs_tests::Card::has_new_warp =>
    a_norm_in_place_is_right_for_rows_of_any_length_far_from_zero,
    a_softmax_survives_huge_scores_and_a_sink_takes_a_masked_row,
);
