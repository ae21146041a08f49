//! The matmul of last resort, which takes any strides and converts nothing.

use ggml_rs_core::{FLOATS, Format, Geometry, Kernel, QUANTIZED, Refusal};

use super::{Shape, count};

/// Rows and tokens in a tile, as in `matmul_tiled.h`.
const TILE: u32 = 64;
const THREADS: u32 = 4 * TILE;

/// The launch of `matmul_tiled`.
#[derive(Clone, Debug, PartialEq)]
pub struct TiledPlan {
    /// The kernel.
    pub kernel: Kernel,
    /// The size of the launch.
    pub geometry: Geometry,
    /// Tiles along the weight rows.
    pub row_tiles: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
}

pub(crate) fn plan(shape: &Shape) -> Result<TiledPlan, Refusal> {
    let row_tiles = shape.pairs.div_ceil(TILE / 2);
    let token_tiles = u64::from(shape.tokens.div_ceil(TILE)) * u64::from(shape.planes);
    let slot_bytes = if shape.format.is_quantized() { shape.row_slot_bytes() } else { 0 };
    Ok(TiledPlan {
        kernel: kernel(shape.format),
        geometry: Geometry {
            blocks: count(token_tiles.saturating_mul(row_tiles.into()))?,
            threads: THREADS,
            shared_bytes: 2 * TILE * TILE * 4 + TILE * slot_bytes,
        },
        row_tiles,
        slot_bytes,
    })
}

fn kernel(format: Format) -> Kernel {
    Kernel { resident_blocks: 2, ..Kernel::new("matmul/tiled.h", "matmul_tiled", THREADS) }
        .with(format.decoder())
}

pub(crate) fn kernels() -> Vec<Kernel> {
    QUANTIZED.iter().chain(FLOATS).map(|&format| kernel(format)).collect()
}
