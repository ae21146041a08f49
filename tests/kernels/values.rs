//! Inputs and comparisons that the small ops' tests share.

use ggml_rs_core::Format::F32;
use ggml_rs_core::Tensor;

use crate::gpu::Gpu;

pub fn counting(gpu: &mut Gpu, shape: [u64; 4]) -> Tensor {
    let values: Vec<f32> = (0..shape.iter().product::<u64>()).map(|i| i as f32).collect();
    gpu.tensor(F32, shape, &values)
}

pub fn assert_close(found: &[f32], expected: impl IntoIterator<Item = f64>, what: &str) {
    let expected: Vec<_> = expected.into_iter().collect();
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (&found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = (f64::from(found) - expected).abs() <= 2e-5 * expected.abs() + 1e-30;
        let is_same = found == expected as f32 || found.is_nan() && expected.is_nan();
        assert!(
            is_close && expected.is_finite() || is_same,
            "{what}[{index}] is {found}, not {expected}"
        );
    }
}
