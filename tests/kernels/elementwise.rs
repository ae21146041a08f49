//! The kernels of `elementwise`.

use ggml_rs_core::Format::F32;
use ggml_rs_core::Tensor;
use ggml_rs_ops::common::Activation;
use ggml_rs_ops::elementwise::{Binary, Fill, Function, Glu, Operator, Unary};

use crate::gpu::Gpu;
use crate::values::{assert_close, counting};

fn swiglu_in_place_survives_extreme_gates() {
    let gates = [-1e30f32, -200.0, -88.0, -1.0, 0.0, 2.0, 200.0, 1e30, f32::NAN];
    // Whole vectors, and single elements.
    for length in [8, 9] {
        let mut gpu = Gpu::new();
        let gate = gpu.tensor(F32, [length as u64, 1, 1, 1], &gates[..length]);
        let up = gpu.tensor(F32, gate.shape, &vec![3f32; length]);
        gpu.run(&Glu { gate, up, output: gate, activation: Activation::SwiGlu });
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
        gpu.run(&Binary { operator: Operator::Mul, left, right, output: left });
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
    gpu.run(&Fill { output: column(1), value: 0.0 });
    let function = Function::Linear { factor: 2.0, bias: 1.0 };
    gpu.run(&Unary { function, input: column(2), factor: None, output: column(2) });
    assert_eq!(gpu.read::<f32>(&state), [1.0, 0.0, 7.0, 4.0, 0.0, 13.0]);
}

fn functions_keep_their_digits_near_zero_and_their_limits_far_from_it() {
    let sizes =
        [0.0, 1e-20, 1e-6, 0.01, 0.34, 0.36, 0.499_999_97, 0.5, 2.5, 19.0, 21.0, 200.0, 1e30];
    let mut inputs: Vec<f32> = sizes.into_iter().flat_map(|size| [size, -size]).collect();
    inputs.push(f32::NAN);
    let mut gpu = Gpu::new();
    let input = gpu.tensor(F32, [inputs.len() as u64, 1, 1, 1], &inputs);
    let output = gpu.empty(F32, input.shape);
    for (function, exact) in [
        (Function::Tanh, f64::tanh as fn(f64) -> f64),
        (Function::ExpMinusOne, f64::exp_m1),
        (Function::Softplus, |x| if x > 100.0 { x } else { x.exp().ln_1p() }),
        (Function::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Function::Silu, |x| x / (1.0 + (-x).exp())),
        (Function::Clamp { least: -1.0, greatest: 2.0 }, |x| x.clamp(-1.0, 2.0)),
        (Function::Log, f64::ln),
        (Function::Sqrt, f64::sqrt),
        (Function::Round, f64::round),
        (Function::Trunc, f64::trunc),
        (Function::Ceil, f64::ceil),
    ] {
        gpu.run(&Unary { function, input, factor: None, output });
        let expected = inputs.iter().map(|&x| exact(x.into()));
        assert_close(&gpu.read(&output), expected, &format!("{function:?}"));
    }
}

crate::on_cards!(
    ggml_rs_tests::Card::has_new_warp =>
    swiglu_in_place_survives_extreme_gates,
    the_right_side_repeats_along_every_dimension,
    fill_and_scale_touch_only_their_view,
    functions_keep_their_digits_near_zero_and_their_limits_far_from_it,
);
