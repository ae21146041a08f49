//! The kernels of `copy`.

use ggml_rs_core::Format::{F16, F32, I32, I64, Q8_0};
use ggml_rs_ops::copy::{Convert, GetRows, SetRows};
use half::f16;

use crate::gpu::Gpu;
use crate::values::counting;

fn one_element_rows_are_scattered_and_bad_indices_move_nothing() {
    let mut gpu = Gpu::new();
    let rows = counting(&mut gpu, [1, 6, 1, 1]);
    let indices = gpu.tensor(I64, [6, 1, 1, 1], &[-1i64, 3, 4, 0, 1 << 32 | 1, 2]);
    let output = gpu.tensor(F16, [1, 4, 1, 1], &[f16::from_f32(9.0).to_bits(); 4]);
    gpu.run(&SetRows { rows, indices, output });
    let cache = gpu.read::<u16>(&output).into_iter().map(|bits| f16::from_bits(bits).to_f32());
    assert_eq!(cache.collect::<Vec<_>>(), [3.0, 9.0, 5.0, 1.0]);
}

fn a_row_outside_the_table_is_zero() {
    for format in [F32, F16, Q8_0] {
        let mut gpu = Gpu::new();
        let plain = gpu.tensor(F32, [64, 2, 1, 1], &[127f32; 128]);
        let table = gpu.empty(format, plain.shape);
        gpu.run(&Convert { input: plain, output: table });
        let indices = gpu.tensor(I32, [4, 1, 1, 1], &[-1, 1, 2, i32::MAX]);
        let output = gpu.tensor(F32, [64, 4, 1, 1], &[5f32; 256]);
        gpu.run(&GetRows { table, indices, output });
        assert_eq!(gpu.read::<f32>(&output), [0.0, 127.0, 0.0, 0.0].map(|x| [x; 64]).concat());
    }
}

fn a_quantized_cache_takes_heads_that_straddle_its_blocks() {
    let mut gpu = Gpu::new();
    // Each block has a peak of 127, so its values are stored exactly.
    let values: Vec<f32> =
        (0..192).map(|i| if i % 32 == 0 { 127 } else { i - 96 } as f32).collect();
    let heads = gpu.tensor(F32, [48, 2, 2, 1], &values);
    let table = gpu.empty(Q8_0, [96, 2, 1, 1]);
    gpu.run(&Convert { input: heads, output: table });
    let (indices, output) = (gpu.tensor(I32, [1; 4], &[1]), gpu.empty(F32, [96, 1, 1, 1]));
    gpu.run(&GetRows { table, indices, output });
    assert_eq!(gpu.read::<f32>(&output), values[96..]);
}

crate::on_cards!(
    ggml_rs_tests::Card::has_new_warp =>
    one_element_rows_are_scattered_and_bad_indices_move_nothing,
    a_row_outside_the_table_is_zero,
    a_quantized_cache_takes_heads_that_straddle_its_blocks,
);
