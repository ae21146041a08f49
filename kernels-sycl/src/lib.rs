//! The SYCL runtime binding and the Intel kernels.
//!
//! The kernels are embedded as SPIR-V, which the driver compiles on first use. The C++ runtime sits
//! behind a small C library, the shim, which is embedded too. It is loaded only once the runtime has
//! been found, so that the plugin itself loads anywhere and can say what is missing.

mod context;
mod contract;
mod device;
mod resources;
mod runtime;
mod selection;
mod settings;
mod spirv;
mod stream;

/// The bindings of `shim.h`.
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, nonstandard_style, unused)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/shim.rs"));
}

use ggml_rs_kernels_common::{Target, Vendor, include_targets};

static TARGETS: &[Target] = include_targets!();

/// Intel GPUs, and the CPU on request, through DPC++'s SYCL runtime.
pub const VENDOR: Vendor = Vendor {
    name: "RS-SYCL",
    // ggml's SYCL backend keeps its memory in another context, and rearranges weights in place.
    stock_name: None,
    targets: TARGETS,
    enumerate: device::enumerate,
};
