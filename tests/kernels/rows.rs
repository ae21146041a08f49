//! What upstream's `test-backend-ops` leaves out of the small ops: in-place use, bad indices,
//! extreme values and the bytes around a view.

use crate::gpu::Gpu;
use ggml_rs_dispatch::Format::{F16, F32, I32, I64, Q8_0};
use ggml_rs_dispatch::{
    Activation, Binary, Convert, Fill, Function, GetRows, Glu, Op, Operator, Rope, Rotation,
    SetRows, Tensor, Unary,
};
use half::f16;

fn counting(gpu: &mut Gpu, shape: [u64; 4]) -> Tensor {
    let values: Vec<f32> = (0..shape.iter().product::<u64>()).map(|i| i as f32).collect();
    gpu.tensor(F32, shape, &values)
}

fn swiglu_in_place_survives_extreme_gates() {
    let gates = [-1e30f32, -200.0, -88.0, -1.0, 0.0, 2.0, 200.0, 1e30, f32::NAN];
    // Whole vectors, and single elements.
    for length in [8, 9] {
        let mut gpu = Gpu::new();
        let gate = gpu.tensor(F32, [length as u64, 1, 1, 1], &gates[..length]);
        let up = gpu.tensor(F32, gate.shape, &vec![3f32; length]);
        gpu.run(&Op::Glu(Glu { gate, up, output: gate, activation: Activation::SwiGlu }));
        for (result, gate) in gpu.read::<f32>(&gate).into_iter().zip(gates.map(f64::from)) {
            let expected = 3.0 * gate / (1.0 + (-gate).exp());
            let close = (f64::from(result) - expected).abs() <= 1e-6 * expected.abs() + 1e-30;
            assert!(close || gate.is_nan() && result.is_nan(), "{gate} gave {result}");
        }
    }
}

fn the_right_side_repeats_along_every_dimension() {
    for columns in [3, 4] {
        let mut gpu = Gpu::new();
        let left = counting(&mut gpu, [2 * columns, 7, 6, 5]);
        let right = counting(&mut gpu, [columns, 1, 3, 5]);
        gpu.run(&Op::Binary(Binary { operator: Operator::Mul, left, right, output: left }));
        let expected: Vec<f32> = (0..left.elements())
            .map(|i| {
                let plane = i / (14 * columns);
                (i * (i % columns + columns * (plane % 3 + plane / 6 * 3))) as f32
            })
            .collect();
        assert_eq!(gpu.read::<f32>(&left), expected);
    }
}

fn fill_and_scale_touch_only_their_view() {
    let mut gpu = Gpu::new();
    let state = gpu.tensor(F32, [3, 2, 1, 1], &[1.0, f32::NAN, 3.0, 4.0, f32::INFINITY, 6.0]);
    let column = |i: u64| Tensor { shape: [1, 2, 1, 1], address: state.address + 4 * i, ..state };
    gpu.run(&Op::Fill(Fill { output: column(1), value: 0.0 }));
    let function = Function::Linear { factor: 2.0, bias: 1.0 };
    gpu.run(&Op::Unary(Unary { function, input: column(2), factor: None, output: column(2) }));
    assert_eq!(gpu.read::<f32>(&state), [1.0, 0.0, 7.0, 4.0, 0.0, 13.0]);
}

fn one_element_rows_are_scattered_and_bad_indices_move_nothing() {
    let mut gpu = Gpu::new();
    let rows = counting(&mut gpu, [1, 6, 1, 1]);
    let indices = gpu.tensor(I64, [6, 1, 1, 1], &[-1i64, 3, 4, 0, 1 << 32 | 1, 2]);
    let output = gpu.tensor(F16, [1, 4, 1, 1], &[f16::from_f32(9.0).to_bits(); 4]);
    gpu.run(&Op::SetRows(SetRows { rows, indices, output }));
    let cache = gpu.read::<u16>(&output).into_iter().map(|bits| f16::from_bits(bits).to_f32());
    assert_eq!(cache.collect::<Vec<_>>(), [3.0, 9.0, 5.0, 1.0]);
}

fn a_row_outside_the_table_is_zero() {
    for format in [F32, F16, Q8_0] {
        let mut gpu = Gpu::new();
        let plain = gpu.tensor(F32, [64, 2, 1, 1], &[127f32; 128]);
        let table = gpu.empty(format, plain.shape);
        gpu.run(&Op::Convert(Convert { input: plain, output: table }));
        let indices = gpu.tensor(I32, [4, 1, 1, 1], &[-1, 1, 2, i32::MAX]);
        let output = gpu.tensor(F32, [64, 4, 1, 1], &[5f32; 256]);
        gpu.run(&Op::GetRows(GetRows { table, indices, output }));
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
    gpu.run(&Op::Convert(Convert { input: heads, output: table }));
    let (indices, output) = (gpu.tensor(I32, [1; 4], &[1]), gpu.empty(F32, [96, 1, 1, 1]));
    gpu.run(&Op::GetRows(GetRows { table, indices, output }));
    assert_eq!(gpu.read::<f32>(&output), values[96..]);
}

fn rope_in_place_stays_accurate_for_long_shifts_in_both_directions() {
    let shifts = [0, 1, -2, 3, -4, 5, 70_000, -131_071, 1_000_003];
    let mut parameters = [0; 16];
    parameters[1] = 2;
    for (index, value) in [(5, 10_000f32), (6, 1.0), (8, 1.0)] {
        parameters[index] = value.to_bits().cast_signed();
    }
    let mut gpu = Gpu::new();
    let keys = gpu.tensor(F32, [4, 1, 9, 1], &[[1f32, 0.0, 7.0, 8.0]; 9]);
    let positions = gpu.tensor(I32, [9, 1, 1, 1], &shifts);
    let rotation = Rotation { positions, frequency_factors: None, parameters, is_inverse: false };
    gpu.run(&Op::Rope(Rope { input: keys, rotation, output: keys }));
    for (row, shift) in gpu.read::<[f32; 4]>(&keys).into_iter().zip(shifts) {
        let (sine, cosine) = f64::from(shift).sin_cos();
        let error = (f64::from(row[0]) - cosine).hypot(f64::from(row[1]) - sine);
        assert!(error < 1e-6 && row[2..] == [7.0, 8.0], "shift {shift} gave {row:?}");
    }
}

crate::on_cards!(
    ggml_rs_tests::Card::has_new_warp =>
    swiglu_in_place_survives_extreme_gates,
    the_right_side_repeats_along_every_dimension,
    fill_and_scale_touch_only_their_view,
    one_element_rows_are_scattered_and_bad_indices_move_nothing,
    a_row_outside_the_table_is_zero,
    a_quantized_cache_takes_heads_that_straddle_its_blocks,
    rope_in_place_stays_accurate_for_long_shifts_in_both_directions,
);
