//! The dispatch policy that all vendors share.
//!
//! [`plan`] is a pure function from an [`Op`] and a device's [`Caps`] to a printable [`Plan`] or a
//! [`Refusal`]. `supports_op` and graph compute both call it, through a [`policy::Policy`] that adds
//! the card's profile and the user's overrides, so they cannot disagree. Every tile size, warp count
//! and threshold lives in this crate; kernels receive them as parameters.

#![forbid(unsafe_code)]

mod architecture;
pub mod attention;
mod caps;
mod coverage;
mod format;
mod kernel;
pub mod mul_mat;
mod offload;
mod op;
mod plan;
pub mod policy;
pub mod rows;
mod tensor;
pub mod text;
pub mod top_k;

pub use architecture::{
    Architecture, Feature, MatrixUnit, SharedMemory, Spec, Support, UnknownArchitecture,
    UnsupportedArchitecture,
};
pub use caps::Caps;
pub use coverage::uncovered;
pub use format::Format;
pub use kernel::{Geometry, Kernel, catalogue};
pub use offload::OFFLOAD_TOKENS;
pub use op::*;
pub use plan::{Evidence, Plan, Refusal, SCRATCH_LIMIT, Standing, plan};
pub use rows::ops::*;
pub use tensor::Tensor;
