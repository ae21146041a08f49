//! The kernels of `rope`.

use ggml_rs_core::Format::{F32, I32};
use ggml_rs_ops::rope::{Rope, Rotation};

use crate::gpu::Gpu;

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
    gpu.run(&Rope { input: keys, rotation, output: keys });
    for (row, shift) in gpu.read::<[f32; 4]>(&keys).into_iter().zip(shifts) {
        let (sine, cosine) = f64::from(shift).sin_cos();
        let error = (f64::from(row[0]) - cosine).hypot(f64::from(row[1]) - sine);
        assert!(error < 1e-6 && row[2..] == [7.0, 8.0], "shift {shift} gave {row:?}");
    }
}

crate::on_cards!(
    ggml_rs_tests::Card::has_new_warp =>
    rope_in_place_stays_accurate_for_long_shifts_in_both_directions,
);
