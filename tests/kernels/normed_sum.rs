//! The kernels of `normed_sum`.

use ggml_rs_core::Format::F32;
use ggml_rs_ops::common::Weight;
use ggml_rs_ops::fused::normed_sum::NormedSum;
use ggml_rs_ops::norm::{Norm, NormKind};
use ggml_rs_ops::routing::WeightedSum;

use crate::gpu::Gpu;
use crate::values::assert_close;

fn a_weighted_sum_and_its_norm_are_both_written() {
    // Several tokens in a block, and several items for a thread.
    for (length, slots, tokens) in [(24, 9, 5), (2052, 2, 2)] {
        let mut gpu = Gpu::new();
        let mut filled = |shape: [u64; 4], value: &dyn Fn(u64) -> u64| {
            let values: Vec<f32> = (0..shape.iter().product()).map(|i| value(i) as f32).collect();
            gpu.tensor(F32, shape, &values)
        };
        let rows = filled([length, slots, tokens, 1], &|i| i % length % 7);
        let weights = filled([1, slots, tokens, 1], &|i| i / slots + 1);
        let output = filled([length, tokens, 1, 1], &|_| 1);
        let weight =
            Some(Weight { tensor: filled([length, 1, 1, 1], &|i| i % 3), is_constant: true });
        let (kind, normed) = (NormKind::Rms, gpu.empty(F32, output.shape));
        let norm = Norm {
            kind,
            epsilon: 0.0,
            input: output,
            weight,
            addend: None,
            factor: None,
            output: normed,
        };
        gpu.run(&NormedSum {
            sum: WeightedSum { rows, weights, addend: Some(output), output },
            norm,
        });

        let sum = |token: u64, i: u64| (1 + i % 7 * slots * (token + 1)) as f64;
        let rms = |token| {
            ((0..length).map(|i| sum(token, i).powi(2)).sum::<f64>() / length as f64).sqrt()
        };
        let rms: Vec<_> = (0..tokens).map(rms).collect();
        let places = (0..tokens * length).map(|i| (i / length, i % length));
        assert_close(&gpu.read(&output), places.clone().map(|(t, i)| sum(t, i)), "the sum");
        let expected = places.map(|(t, i)| sum(t, i) / rms[t as usize] * (i % 3) as f64);
        assert_close(&gpu.read(&normed), expected, "the norm");
    }
}

crate::on_cards!(
    ggml_rs_tests::Card::has_new_warp =>
    a_weighted_sum_and_its_norm_are_both_written,
);
