//! NVIDIA's kernel for few rows: `attention/decode.h`.

use ggml_rs_core::{Caps, Feature, Kernel, Tensor};

use super::nvidia::{FACTS_BYTES, Variant, WARP};
use super::{Attention, Shape, Tiling, WEIGHT_BYTES};

pub(super) const HEADER: &str = "attention/decode.h";

const KEYS: u32 = 16;
/// A tile has one or two sides of this many rows.
const SIDE_ROWS: u32 = 8;
/// The warps of a block, unless each SM has tiles for more.
const USUAL_WARPS: u32 = 8;
/// The kernel reads the keys again for each tile of rows. Up to this many readings of a key in all,
/// that costs less than the mask scan and the late start of a wider kernel.
const MAX_REREAD_KEYS: u64 = 4096;
/// Up to this many keys, a split saves less than the 1.4 us that merging takes on an H100.
const MAX_UNSPLIT_KEYS: u32 = 256;

pub(super) fn kernels(variant: Variant) -> Vec<Kernel> {
    let all = [(2, false), (1, false), (2, true), (1, true)];
    let built = &all[..if variant.is_bf16 { 1 } else { all.len() }];
    built.iter().map(|&(sides, has_blocks)| kernel(variant, sides, has_blocks)).collect()
}

/// Whether it is faster than the kernels for many rows.
pub(super) fn is_default(shape: &Shape, caps: &Caps) -> bool {
    suits(shape, 2, caps)
}

pub(super) fn tiling(
    variant: Variant,
    op: &Attention,
    shape: &Shape,
    caps: &Caps,
) -> Option<Tiling> {
    // A quantized row must start equally far past a multiple of 16 bytes in every tile.
    let is_regular = op.key_rows.is_none() || op.quantized().all(|it| it.strides[1] % 16 == 0);
    if !is_regular || !op.queries.rows_aligned_to(16) {
        return None;
    }
    let with_sides = |sides| kernel(variant, sides, op.quantized().count() > 0);
    // Before Hopper, two sides of the longest heads leave too few registers to dequantize.
    let is_narrow = suits(shape, 1, caps) || caps.spills(&with_sides(2));
    let sides = if is_narrow && !variant.is_bf16 { 1 } else { 2 };
    let (kernel, rows, blocks) = (with_sides(sides), sides * SIDE_ROWS, blocks(shape, sides));
    let staged_bytes = [op.keys, op.values].map(|cache| staged_bytes(&cache, variant.size));
    let tile_bytes = KEYS * (staged_bytes[0] + staged_bytes[1]);
    let warp_bytes = tile_bytes.max(4 * rows * variant.size) + WEIGHT_BYTES * rows;
    let table_bytes = FACTS_BYTES * rows;
    // With many sequences, smaller blocks hide each other's start and end.
    let is_crowded = blocks > caps.sms;
    let sm_blocks = caps.resident_blocks(table_bytes + warp_bytes, if is_crowded { 2 } else { 1 });
    let sm_tiles = u64::from(blocks) * u64::from(shape.length / KEYS) / u64::from(caps.sms);
    let most = kernel.max_threads / WARP;
    let wanted = if sm_tiles >= most.into() { most } else { USUAL_WARPS };
    let warps =
        ((caps.shared_share(sm_blocks) - table_bytes) / warp_bytes).clamp(1, wanted / sm_blocks);
    let prefetches = caps.architecture.has(Feature::Pdl) && op.key_rows.is_none();
    Some(Tiling {
        kernel,
        threads: warps * WARP,
        shared_bytes: table_bytes + warps * warp_bytes,
        rows,
        keys: KEYS,
        split_tiles: if shape.length > MAX_UNSPLIT_KEYS { warps } else { u32::MAX },
        sm_blocks,
        scans_mask: false,
        early_tiles: prefetches.into(),
        staged_bytes,
    })
}

/// With few enough sums, an SM has the registers for 16 warps.
fn kernel(Variant { size, is_bf16, .. }: Variant, sides: u32, has_blocks: bool) -> Kernel {
    let warps = if sides * size <= 128 { 16 } else { 8 };
    let kernel = Kernel::new(HEADER, "attention_decode", warps * WARP);
    kernel.with(size).with(is_bf16).with(sides).with(has_blocks)
}

fn blocks(shape: &Shape, sides: u32) -> u32 {
    shape.sequences * shape.cache_heads * shape.rows().div_ceil(sides * SIDE_ROWS)
}

fn suits(shape: &Shape, sides: u32, caps: &Caps) -> bool {
    let tiles = shape.rows().div_ceil(sides * SIDE_ROWS);
    let readings = u64::from(tiles) * u64::from(shape.length);
    tiles <= 1 || readings <= MAX_REREAD_KEYS && blocks(shape, sides) <= caps.sms
}

/// The `pitch` of a `StagedTile`. With an odd number of pieces, the rows start in different banks.
fn staged_bytes(cache: &Tensor, size: u32) -> u32 {
    let alignment = [16, 8, 4].into_iter().find(|&bytes| cache.rows_aligned_to(bytes)).unwrap_or(2);
    let bytes = match cache.format.is_quantized() {
        true => (cache.format.row_bytes(cache.shape[0]) + 16 - alignment) as u32,
        false => 2 * size,
    };
    16 * (bytes.div_ceil(16) | 1)
}
