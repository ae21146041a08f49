//! Quantized matmuls of one token, with the activations in registers. Several of one input can share
//! a launch.
//!
//! `windows.h` draws how the work is divided.

pub mod args;
mod launch;
mod plan;

use std::slice;

use ggml_rs_core::{Architecture, Feature, Format, Kernel, QUANTIZED};

use super::is_common;

pub(crate) use self::launch::command;
pub use self::plan::StationaryPlan;

/// The lanes that share a window.
pub(crate) const TEAM: u32 = 16;

/// The weights of a row that a team multiplies.
const WINDOW: u32 = 64 * TEAM;

/// The most threads in a block.
pub(crate) const MAX_THREADS: u32 = 512;

/// The size of `ActivationSpan` in `activation_span.h`, which holds 64 activations.
pub(crate) const SPAN_BYTES: u32 = 80;

/// The formats that llama.cpp's usual mixes give to a layer's queries and keys, and to its values.
static MIXES: [[Format; 2]; 4] = [
    [Format::Q4_K, Format::Q6_K],
    [Format::Q5_K, Format::Q6_K],
    [Format::Q4_K, Format::Q5_K],
    [Format::IQ4_XS, Format::Q5_K],
];

/// Parameters of `matvec_stationary`. None changes a bit of the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stationary {
    /// Warps in a block. They must have a team for each window.
    pub warps: u32,
    /// Pairs that each team has in flight or in shared memory, from 1 to 4.
    pub stages: u32,
    /// Blocks for each SM.
    pub resident: u32,
}

/// The windows in a row of `depth` weights.
pub(crate) fn windows(depth: u32) -> u32 {
    depth.div_ceil(WINDOW)
}

/// Shared memory for one window of one row: `WindowSlot` in `windows.h`.
pub(crate) fn slot_bytes(format: Format) -> u32 {
    let skew = if format.alignment() == 16 { 0 } else { 31 };
    (format.row_bytes(WINDOW.into()) as u32 + skew).next_multiple_of(32)
}

/// The formats of each kernel. The last has them all, and so takes the registers of the greediest,
/// which only NVIDIA's later cards can spare.
fn format_sets(architecture: Architecture) -> impl Iterator<Item = &'static [Format]> {
    let common = QUANTIZED.iter().filter(|&&format| is_common(format)).map(slice::from_ref);
    let all = architecture.has(Feature::AsyncCopy).then_some(QUANTIZED);
    common.chain(MIXES.iter().map(|mix| &mix[..])).chain(all)
}

fn kernel(formats: &[Format]) -> Kernel {
    let kernel = Kernel::new("matmul/stationary/matvec.h", "matvec_stationary", MAX_THREADS);
    formats.iter().fold(kernel, |kernel, format| kernel.with(format.decoder()))
}

pub(crate) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    format_sets(architecture).map(kernel).collect()
}
