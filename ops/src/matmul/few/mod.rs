//! Quantized matmuls of a few tokens on RDNA, in one launch that several of one input can share.
//!
//! `kernels-hip/device/matmul/few/block.h` draws how the work is divided.

pub mod args;
mod launch;
mod plan;

use ggml_rs_core::{Architecture, Format, Kernel, MatrixUnit, QUANTIZED};

use super::is_common;

pub(crate) use self::launch::command;
pub use self::plan::FewPlan;

/// The most tokens that share one pass over the weights: `FEW_TOKENS` in `block.h`.
pub const MOST_TOKENS: u32 = 16;

/// The most warps in a block, and those that any SM has the registers for. With 32, a lane of the
/// smaller cards would have 128 registers, which 16 tokens all but fill.
pub const MOST_WARPS: u32 = 24;

/// Pairs of rows that a warp takes: `TILE_PAIRS` in `block.h`.
pub(crate) const TILE_PAIRS: u32 = 8;

/// The matmuls that one launch can take.
const MOST_PARTS: usize = 4;

/// Parameters of `matmul_few`. Only `parts` changes the order of summation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Few {
    /// The most tokens that share one pass over the weights, up to [`MOST_TOKENS`].
    pub tokens: u32,
    /// Warps of a block that take different rows.
    pub row_warps: u32,
    /// Warps that share rows, and take their chunks in turn.
    pub parts: u32,
}

/// Whether an architecture has a kernel for a format.
pub fn is_built(format: Format, architecture: Architecture) -> bool {
    format.is_quantized() && tile(architecture).is_some()
}

/// The header and the function of an architecture's kernels.
fn tile(architecture: Architecture) -> Option<(&'static str, &'static str)> {
    match (architecture, architecture.spec().matrix) {
        (_, MatrixUnit::WmmaRdna4) => Some(("matmul/few/wmma.h", "matmul_few_wmma")),
        (Architecture::Hip(_), _) if architecture.warp_size() == 32 => {
            Some(("matmul/few/dot4.h", "matmul_few_dot4"))
        }
        _ => None,
    }
}

/// The formats of the kernel that has `format`, in the order of its template's arguments. The common
/// ones have their own, which a spill in a rare one's code cannot take away.
fn siblings(format: Format) -> impl Iterator<Item = Format> {
    QUANTIZED.iter().copied().filter(move |&other| is_common(other) == is_common(format))
}

fn kernel(format: Format, architecture: Architecture) -> Option<Kernel> {
    let (header, function) = tile(architecture)?;
    let kernel = Kernel::new(header, function, MOST_WARPS * architecture.warp_size());
    Some(siblings(format).fold(kernel, |kernel, format| kernel.with(format.decoder())))
}

pub(crate) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    let firsts =
        QUANTIZED.iter().copied().filter(|&format| siblings(format).next() == Some(format));
    firsts.filter_map(|format| kernel(format, architecture)).collect()
}
