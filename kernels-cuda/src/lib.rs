//! The CUDA driver binding and the NVIDIA kernels.

use ggml_rs_kernels_common::{Error, Vendor};

/// NVIDIA GPUs, through the CUDA driver.
pub const VENDOR: Vendor = Vendor {
    name: "RS-CUDA",
    stock_name: "CUDA",
    enumerate: || Err(Error::Unavailable(String::new())),
};
