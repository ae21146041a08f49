//! The CUDA driver binding and the NVIDIA kernels.
//!
//! The driver is loaded at run time, and the kernels are embedded as machine code and PTX. All work happens
//! in each card's primary context, which the stock CUDA backend uses too, so the two share
//! addresses and events.

mod context;
mod device;
mod driver;
mod images;
mod parameter;
mod recording;
mod resources;
mod stream;

use ggml_rs_kernels_common::Vendor;

/// NVIDIA GPUs, through the CUDA driver.
pub const VENDOR: Vendor = Vendor {
    name: "RS-CUDA",
    stock_name: Some("CUDA"),
    targets: images::TARGETS,
    enumerate: device::enumerate,
};
