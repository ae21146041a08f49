use ggml_rs_core::Format::{F16, F32};
use ggml_rs_core::{SCRATCH_LIMIT, Tensor};

use crate::common::testing::{assert_fits, matrix, planned};
use crate::convolution::{Convolution, Images, Window};

fn convolution(side: u64, channels: u64, count: u64) -> Convolution {
    let first = Tensor::packed(F32, [side, side, 1, channels], 0);
    let images = Images { first, count, stride: first.extent().end };
    let window = Window { size: [3, 3, 1], stride: [1; 3], padding: [1, 1, 0], dilation: [1; 3] };
    Convolution { images, window, filters: matrix(F16, 9 * channels, channels), output: images }
}

fn rounds(op: Convolution) -> usize {
    assert_fits(&op);
    let plan = planned(op).unwrap();
    assert!(plan.scratch_bytes <= SCRATCH_LIMIT);
    plan.kernels().iter().filter(|kernel| kernel.function == "im2col").count()
}

#[test]
fn small_images_share_a_round_and_a_large_one_takes_several() {
    assert_eq!(rounds(convolution(16, 8, 100)), 1);
    assert_eq!(rounds(convolution(64, 64, 15)), 3);
    assert_eq!(rounds(convolution(512, 128, 2)), 2 * 19);
}

#[test]
fn endless_work_is_refused_at_once() {
    assert!(planned(convolution(512, 128, 1 << 20)).is_err());
}
