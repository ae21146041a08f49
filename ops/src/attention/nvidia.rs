//! The kernels for NVIDIA's tensor cores.

use ggml_rs_core::{
    Architecture, Caps, Evidence, Feature, Format, Geometry, Kernel, MatrixUnit, Standing,
};

use super::{Attention, Shape, Tiling, WEIGHT_BYTES};

const MMA_HEADER: &str = "attention/mma.h";
const WGMMA_HEADER: &str = "attention/wgmma.h";
pub(super) const HEADERS: [&str; 2] = [MMA_HEADER, WGMMA_HEADER];

/// The head sizes that kernels are built for. Others are padded to the next.
const SIZES: [u32; 3] = [64, 128, 256];
const WARP: u32 = 32;
const WARP_ROWS: u32 = 16;
const DECODE_WARPS: u32 = 8;
const DECODE_KEYS: u32 = 16;
/// The decode kernel reads the keys again for each tile of rows. Up to this many readings of a key
/// in all, that costs less than the mask scan and the late start of a wider kernel.
const MAX_REREAD_KEYS: u64 = 4096;
/// Up to this many keys, a split saves less than the 1.4 us that merging takes on an H100.
const MAX_UNSPLIT_KEYS: u32 = 256;
/// From this many rows, dequantizing a cache once is faster than in each of their tiles.
const MIN_DEQUANTIZED_ROWS: u32 = 256;
const MASK_SCAN_WARPS: u32 = 4;
const DEQUANTIZE_THREADS: u32 = 256;
/// The size of the kernels' `RowFacts`.
const FACTS_BYTES: u32 = 16;

/// What a kernel is built for.
#[derive(Clone, Copy)]
struct Variant {
    architecture: Architecture,
    size: u32,
    /// Whether it multiplies in BF16, and not in FP16.
    is_bf16: bool,
}

pub(super) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    let wide = |variant: Variant| variant.wgmma().into_iter().chain([variant.prefill()]);
    let mut kernels: Vec<_> = Variant::all(architecture)
        .flat_map(|variant| {
            wide(variant).map(|tiling| tiling.kernel).chain([variant.decode_kernel()])
        })
        .collect();
    if !kernels.is_empty() {
        kernels.extend([mask_scan(1).0, dequantize(1).0]);
    }
    kernels
}

/// Those that can compute `op`, the best first.
pub(super) fn tilings(op: &Attention, shape: &Shape, caps: &Caps) -> Vec<Tiling> {
    let bf16_caches = [op.keys, op.values].map(|cache| cache.format == Format::BF16);
    let suits = |variant: &Variant| {
        variant.size >= shape.key_size.max(shape.value_size) && bf16_caches == [variant.is_bf16; 2]
    };
    let variant = Variant::all(caps.architecture).find(suits);
    let Some(variant) = variant.filter(|_| op.suits_tensor_cores(shape)) else { return Vec::new() };

    // Only the mma.sync kernels have the registers to dequantize blocks.
    let wgmma = variant.wgmma().filter(|_| op.quantized().count() == 0);
    let scans_mask = op.mask.is_some_and(|mask| mask.shape[2] == 1);
    let wide = wgmma.into_iter().chain([variant.prefill()]);
    let mut tilings: Vec<_> = wide.map(|tiling| Tiling { scans_mask, ..tiling }).collect();
    let place = if suits_decode(shape, caps) { 0 } else { tilings.len() };
    tilings.insert(place, variant.decode(op, shape, caps));
    tilings
}

fn decode_blocks(shape: &Shape) -> u32 {
    shape.sequences * shape.cache_heads * shape.rows().div_ceil(WARP_ROWS)
}

fn suits_decode(shape: &Shape, caps: &Caps) -> bool {
    let readings = u64::from(shape.rows().div_ceil(WARP_ROWS)) * u64::from(shape.length);
    shape.rows() <= WARP_ROWS || readings <= MAX_REREAD_KEYS && decode_blocks(shape) <= caps.sms
}

/// The best for `op` once its cache is dequantized, if it can be. A list may name few of its rows.
pub(super) fn dequantized_tiling(op: &Attention, shape: &Shape, caps: &Caps) -> Option<Tiling> {
    let can_dequantize = op.quantized().count() > 0 && op.key_rows.is_none() && shape.length > 0;
    can_dequantize.then(|| tilings(&op.dequantized(0).0, shape, caps).into_iter().next())?
}

pub(super) fn repays_dequantizing(shape: &Shape) -> bool {
    shape.rows() >= MIN_DEQUANTIZED_ROWS
}

/// Whether to take `op` from the stock backend, and on what grounds. docs/performance.md has
/// the timings.
pub(super) fn verdict(
    op: &Attention,
    shape: &Shape,
    tiling: &Tiling,
    caps: &Caps,
) -> (Standing, Evidence) {
    // Stock gathers the keys that a sparse mask shows too, and was not timed against that.
    let is_usual = op.most_visible.is_none() && op.mask.is_none_or(|mask| mask.shape[2] == 1);
    if !caps.is_measured() || !is_usual {
        return (Standing::Fallback, Evidence::Guessed);
    }
    let is_faster = match tiling.kernel.function {
        "attention_decode" | "attention_wgmma" => true,
        // On this card it has only the quantized caches that were not dequantized.
        "attention_prefill" => !repays_dequantizing(shape),
        _ => false,
    };
    (if is_faster { Standing::Preferred } else { Standing::Fallback }, Evidence::Measured)
}

/// The launch that scans so many tiles of the mask.
pub(super) fn mask_scan(tiles: u32) -> (Kernel, Geometry) {
    let (blocks, threads) = (tiles.div_ceil(MASK_SCAN_WARPS), MASK_SCAN_WARPS * WARP);
    let kernel = Kernel::new("attention/mask_scan.h", "scan_mask", threads);
    (kernel, Geometry { blocks, threads, shared_bytes: 0 })
}

/// The launch that dequantizes so many elements.
pub(super) fn dequantize(elements: u64) -> (Kernel, Geometry) {
    let blocks = ((elements / Format::Q8_0.block_elements()) as u32).div_ceil(DEQUANTIZE_THREADS);
    let kernel = Kernel::new("attention/dequantize.h", "attention_dequantize", DEQUANTIZE_THREADS);
    (kernel, Geometry { blocks, threads: DEQUANTIZE_THREADS, shared_bytes: 0 })
}

impl Variant {
    /// In rising order of size. Turing has no BF16, and no registers for the longest heads.
    fn all(architecture: Architecture) -> impl Iterator<Item = Self> {
        let (bf16_caches, sizes): (&[bool], &[u32]) = match architecture.spec().matrix {
            MatrixUnit::MmaAmpere => (&[false, true], &SIZES),
            MatrixUnit::MmaTuring => (&[false], &SIZES[..2]),
            _ => (&[], &[]),
        };
        let of_kind =
            move |&is_bf16| sizes.iter().map(move |&size| Self { architecture, size, is_bf16 });
        bf16_caches.iter().flat_map(of_kind)
    }

    fn kernel(self, header: &'static str, function: &'static str, warps: u32) -> Kernel {
        Kernel::new(header, function, warps * WARP).with(self.size).with(self.is_bf16)
    }

    /// A tile of K and one of V.
    fn stage_bytes(self, keys: u32) -> u32 {
        4 * keys * self.size
    }

    /// A second stage gains nothing where copies pass through registers.
    fn decode_stages(self) -> u32 {
        if self.architecture.has(Feature::AsyncCopy) && self.size < 256 { 2 } else { 1 }
    }

    fn decode_kernel(self) -> Kernel {
        self.kernel(MMA_HEADER, "attention_decode", DECODE_WARPS).with(self.decode_stages())
    }

    fn decode(self, op: &Attention, shape: &Shape, caps: &Caps) -> Tiling {
        let warp_bytes = self.decode_stages() * self.stage_bytes(DECODE_KEYS)
            + (FACTS_BYTES + WEIGHT_BYTES) * WARP_ROWS;
        // With many sequences, smaller blocks hide each other's start and end.
        let is_crowded = decode_blocks(shape) > caps.sms;
        let sm_blocks = caps.resident_blocks(warp_bytes, if is_crowded { 2 } else { 1 });
        // Twice as much overflows an H100's device-wide cache.
        let early_tiles = if is_crowded { 1 } else { 512 / self.size.max(128) };
        let room = caps.shared_share(sm_blocks) / warp_bytes;
        let warps = room.clamp(1, DECODE_WARPS / sm_blocks);
        Tiling {
            kernel: self.decode_kernel(),
            threads: warps * WARP,
            shared_bytes: warps * warp_bytes,
            rows: WARP_ROWS,
            keys: DECODE_KEYS,
            split_tiles: if shape.length > MAX_UNSPLIT_KEYS { warps } else { u32::MAX },
            sm_blocks,
            scans_mask: false,
            early_tiles: if op.key_rows.is_some() { 0 } else { early_tiles },
        }
    }

    fn prefill(self) -> Tiling {
        const STAGES: u32 = 2;
        const WARPS: u32 = 4;
        // Beside the sums of the longest heads, there are registers for few scores.
        let most_keys = if self.size < 256 { 64 } else { 16 };
        let room =
            Caps::typical(self.architecture).shared_share(2) - FACTS_BYTES * WARPS * WARP_ROWS;
        let keys = 1 << (room / (STAGES * self.stage_bytes(1))).min(most_keys).ilog2();
        let kernel = self.kernel(MMA_HEADER, "attention_prefill", WARPS).with(keys).with(STAGES);
        self.wide(kernel, keys, STAGES)
    }

    fn wgmma(self) -> Option<Tiling> {
        let keys = if self.size < 256 { 128 } else { 32 };
        let kernel = self.kernel(WGMMA_HEADER, "attention_wgmma", 8).with(keys);
        self.architecture.has(Feature::Wgmma).then(|| self.wide(kernel, keys, 3))
    }

    /// A block whose warps each have their own rows. A SM has registers for eight such warps.
    fn wide(self, kernel: Kernel, keys: u32, stages: u32) -> Tiling {
        let (threads, warps) = (kernel.max_threads, kernel.max_threads / WARP);
        Tiling {
            kernel: kernel.with(warps),
            threads,
            shared_bytes: stages * self.stage_bytes(keys) + FACTS_BYTES * warps * WARP_ROWS,
            rows: warps * WARP_ROWS,
            keys,
            split_tiles: 128 / keys,
            sm_blocks: 8 / warps,
            scans_mask: false,
            early_tiles: 0,
        }
    }
}
