//! A test-only GPU driver that runs the kernel source on the CPU. See `docs/testing.md`.
//!
//! [`engine`] and [`memory`] know no vendor. `cuda` exports the CUDA driver's functions on top of
//! them, and `hip` the HIP runtime's on top of that.

#[macro_use]
mod cuda;
pub mod engine;
mod hip;
pub mod memory;
