//! A test-only GPU driver that runs the kernel source on the CPU. See `docs/contributing.md`.
//!
//! [`engine`] and [`memory`] know no vendor. `driver` builds on them what the CUDA driver and the
//! HIP runtime have in common, and `cuda` and `hip` export the rest of each.

#![allow(non_snake_case, reason = "the exported names are the vendors'")]

#[macro_use]
mod driver;
mod cuda;
pub mod engine;
mod hip;
pub mod memory;
mod names;
