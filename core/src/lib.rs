//! The vocabulary that all crates share: formats, tensors, architectures and kernels' names.

#![forbid(unsafe_code)]

mod architecture;
mod caps;
mod format;
mod kernel;
mod offload;
mod tensor;
pub mod text;
mod verdict;

pub use architecture::{
    Architecture, Feature, MatrixUnit, SharedMemory, Spec, Support, UnknownArchitecture,
    UnsupportedArchitecture, lacks_tensor_cores,
};
pub use caps::Caps;
pub use format::{FLOATS, Format, QUANTIZED};
pub use kernel::{Geometry, Kernel};
pub use offload::OFFLOAD_TOKENS;
pub use tensor::Tensor;
pub use verdict::{COUNTER_BYTES, Evidence, Reason, Refusal, SCRATCH_LIMIT, Standing};
