//! When a product should run on the device although its weights are in host memory.

use crate::MulMat;

/// The fewest tokens for which a product repays the upload of its weights, as ggml reckons it.
const OFFLOAD_TOKENS: u64 = 32;

/// Whether `op` is faster with its weights uploaded for this one use than on the host's CPU.
pub fn repays_upload(op: &MulMat) -> bool {
    let tokens = if op.routes.is_some() { op.output.shape[2] } else { op.output.shape[1] };
    tokens >= OFFLOAD_TOKENS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Format, Tensor};

    #[test]
    fn tokens_count_and_slots_do_not() {
        let repays = |[i1, i2]: [u64; 2], routed: bool| {
            let tensor = Tensor::packed(Format::F32, [64, i1, i2, 1], 0);
            let routes = routed.then(|| Tensor::packed(Format::I32, [i1, i2, 1, 1], 0));
            repays_upload(&MulMat { routes, ..MulMat::new(tensor, tensor, tensor) })
        };
        assert!(repays([32, 1], false) && !repays([31, 32], false));
        assert!(repays([1, 32], true) && !repays([32, 31], true));
    }
}
