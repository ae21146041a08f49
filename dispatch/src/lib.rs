//! The dispatch policy that all vendors share.
//!
//! [`plan`] is a pure function from an [`Op`] and a device's [`Caps`] to a printable [`Plan`] or a
//! [`Refusal`]. `supports_op` and graph compute both call it, so they cannot disagree. Every tile
//! size, warp count and threshold lives in this crate; kernels receive them as parameters.

#![forbid(unsafe_code)]

mod architecture;
mod caps;
mod format;
mod kernel;
pub mod mul_mat;
mod offload;
mod op;
mod plan;
pub mod rows;
mod tensor;
pub mod top_k;

pub use architecture::{AmdFamily, Architecture, UnknownArchitecture};
pub use caps::Caps;
pub use format::Format;
pub use kernel::{Geometry, Kernel, Requirement, catalogue};
pub use offload::OFFLOAD_TOKENS;
pub use op::*;
pub use plan::{Evidence, Plan, Refusal, SCRATCH_LIMIT, Standing, plan};
pub use tensor::Tensor;
