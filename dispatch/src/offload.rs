//! When a product should run on the device although its weights are in host memory.

/// The fewest tokens for which a product repays the upload of its weights, as ggml reckons it.
pub const OFFLOAD_TOKENS: u64 = 32;
