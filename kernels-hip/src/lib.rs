//! The HIP runtime binding and the AMD kernels.
//!
//! The user's runtime is loaded at run time, and the kernels are embedded as code objects. The
//! stock ROCm backend uses the same runtime, so the two share addresses and events.

mod api;
mod context;
mod device;
mod edges;
#[cfg(test)]
mod headers;
mod resources;
mod runtime;
mod stream;

use ggml_rs_kernels_common::{Target, Vendor, include_targets};

/// A static, since each crate that uses a constant would get its own copy of the code.
static TARGETS: &[Target] = include_targets!();

/// AMD GPUs, through the HIP runtime of ROCm 6 or 7.
pub const VENDOR: Vendor = Vendor {
    name: "RS-HIP",
    stock_name: Some("ROCm"),
    targets: TARGETS,
    enumerate: device::enumerate,
};
