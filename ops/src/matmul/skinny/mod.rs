//! Quantized matmuls of 2 to 32 tokens in one launch, which several of one input can share. A
//! second adds up its splits where one SM would take too long over them.
//!
//! `kernels-cuda/device/matmul/skinny/block.h` draws how the work is divided.

pub mod args;
mod launch;
mod plan;

use ggml_rs_core::{Architecture, Feature, Format, Kernel, QUANTIZED};

use super::is_common;

pub(crate) use self::launch::lower;
pub use self::plan::{Layout, SkinnyPlan};

/// Parameters of `matmul_skinny`. All but `stages` change the order of summation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skinny {
    /// The most tokens; one of [`widths`].
    pub tokens: u32,
    /// Warps in a block.
    pub warps: u32,
    /// The most blocks between which rows are cut, so that each converts fewer activations.
    pub splits: u32,
    /// Chunks that each warp has in flight or in shared memory, from 1 to 4.
    pub stages: u32,
    /// Blocks for each SM.
    pub resident: u32,
    /// 1 if the last of a row's splits to finish adds them up, and 2 if another launch does.
    pub launches: u32,
}

/// Few enough to fit on an SM beside a block of the next matmul.
const SUM_THREADS: u32 = 128;

/// Whether the kernel of a tile can finish heads. The epilogue of a wider one takes several rounds,
/// which that code slows by more than a launch costs.
fn takes_heads(tokens: u32) -> bool {
    tokens <= 8
}

/// The tile widths, in tokens, that are built for a format, in rising order.
pub fn widths(format: Format, architecture: Architecture) -> &'static [u32] {
    match format {
        _ if !format.is_quantized() || !architecture.has(Feature::AsyncCopy) => &[],
        _ if !is_common(format) => &[16],
        // Elsewhere integer tiles take over sooner.
        _ if architecture.has(Feature::Wgmma) => &[8, 16, 32],
        _ => &[8, 16],
    }
}

/// The most warps in a block, which sets the registers of each.
pub(crate) fn most_warps(tokens: u32) -> u32 {
    if tokens > 16 { 12 } else { 16 }
}

/// Whether a chunk is summed in FP16, which a GeForce does twice as fast.
fn has_short_sums(architecture: Architecture) -> bool {
    !architecture.has(Feature::Wgmma)
}

/// Whether one kernel has both, so that their matmuls can share a launch.
fn are_siblings(first: Format, second: Format) -> bool {
    is_common(first) == is_common(second)
}

/// The formats of such a kernel, in the order of its template's arguments.
fn siblings(format: Format) -> impl Iterator<Item = Format> {
    QUANTIZED.iter().copied().filter(move |&other| are_siblings(other, format))
}

/// The place of a format among its siblings.
fn sibling_index(format: Format) -> u32 {
    siblings(format).take_while(|&other| other != format).count() as u32
}

/// The counts of splits that cut a row differently, up to a bound that leaves room for any tokens.
pub(crate) fn distinct_splits(chunks: u32) -> impl Iterator<Item = u32> {
    (1..=chunks.min(32)).filter(move |&splits| chunks.div_ceil(chunks.div_ceil(splits)) == splits)
}

fn kernel(format: Format, tokens: u32, architecture: Architecture) -> Kernel {
    let threads = most_warps(tokens) * architecture.warp_size();
    let kernel = Kernel::new("matmul/skinny/matmul.h", "matmul_skinny", threads)
        .with(tokens)
        .with(takes_heads(tokens))
        .with(architecture.has(Feature::Wgmma))
        .with(has_short_sums(architecture));
    siblings(format).fold(kernel, |kernel, format| kernel.with(format.decoder()))
}

fn sum_kernel() -> Kernel {
    Kernel::new("matmul/skinny/sum_slices.h", "sum_slices", SUM_THREADS)
}

pub(crate) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    let firsts = QUANTIZED.iter().filter(|&&format| sibling_index(format) == 0);
    let instances = |&format| {
        widths(format, architecture).iter().map(move |&t| kernel(format, t, architecture))
    };
    let sum = architecture.has(Feature::AsyncCopy).then(sum_kernel);
    firsts.flat_map(instances).chain(sum).collect()
}
