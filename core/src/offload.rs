//! When a matmul should run on the device although its weights are in host memory.

/// The fewest tokens for which a matmul repays the upload of its weights, as ggml reckons it.
pub const OFFLOAD_TOKENS: u64 = 32;
