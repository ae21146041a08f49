//! Several small uploads in one launch, which reads pinned memory over the bus. NVIDIA only.

use ggml_rs_core::{Architecture, Geometry, Kernel};
use ggml_rs_kernels_common::Command;

use super::scatter_args::{ScatterArgs, ScatterPiece};

/// The pieces that one launch can take.
pub const MOST_PIECES: usize = 16;

/// Both ends of each piece are aligned to this.
pub const ALIGNMENT: u32 = 16;

const THREADS: u32 = 256;

/// Whether `architecture` has the kernel.
pub fn is_built(architecture: Architecture) -> bool {
    matches!(architecture, Architecture::Cuda(_))
}

/// Copies at least one piece from the pinned memory at `source`. The first starts there, and the
/// others follow it in order.
pub fn command(source: u64, pieces: &[ScatterPiece]) -> Command {
    let unused = ScatterPiece { destination: 0, offset: u32::MAX, bytes: 0 };
    let mut args = ScatterArgs { source, pieces: [unused; MOST_PIECES] };
    args.pieces[..pieces.len()].copy_from_slice(pieces);
    let end = pieces.last().map_or(0, |last| last.offset + last.bytes);
    let blocks = end.div_ceil(ALIGNMENT * THREADS);
    Command::launch(&kernel(), Geometry { blocks, threads: THREADS, shared_bytes: 0 }, &args)
}

fn kernel() -> Kernel {
    Kernel::new("copy/scatter.h", "scatter_pieces", THREADS)
}

pub(super) fn kernels(architecture: Architecture) -> Option<Kernel> {
    is_built(architecture).then(kernel)
}
