//! Products on tensor cores: narrow the activations, multiply, and add up the splits if any.

use std::ops::Range;

use super::{QUANTIZED, Shape, count, require};
use crate::{Caps, Format, Geometry, Kernel, MulMat, Precision, Refusal, Requirement};

const WARPGROUP_THREADS: u32 = 128;
const MAX_WARPGROUPS: u32 = 2;
const NARROW_THREADS: u32 = 1024;
const SUM_THREADS: u32 = 256;

/// Bytes of one token's 64 narrowed activations.
const GROUP_LINE_BYTES: u32 = 128;

/// The narrowed activations that blocks running together should share. It is a sixth of an H100's
/// cache, which leaves room for the weights and the output that stream through.
const BAND_BYTES: u64 = 8 << 20;

/// Parameters of a tensor-core product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorCore {
    /// Tokens in a tile; one of [`tile_tokens`].
    pub tokens: u32,
    /// Groups of four warps in a block, each of which takes 64 weight rows.
    pub warpgroups: u32,
    /// The most parts into which rows are cut, so that few tiles still fill the device. This is
    /// the only parameter that changes the order of summation.
    pub splits: u32,
    /// Chunks of weights in flight or in shared memory, from 1 to 4.
    pub weight_stages: u32,
    /// Stages of activations in flight or in shared memory, at least 3.
    pub activation_stages: u32,
    /// Blocks for each processor.
    pub resident: u32,
}

/// Where a pass keeps its data, as offsets into scratch. The narrowed activations come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScratchLayout {
    /// The factor of each token.
    pub token_scales: u64,
    /// The sums of each split.
    pub partial_sums: u64,
    /// The size of it all.
    pub total: u64,
}

/// The launches of a tensor-core product. It runs in passes over as many token tiles as fit in
/// scratch.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorCorePlan {
    /// The parameters, with the number of splits that the rows really have.
    pub choice: TensorCore,
    /// Converts the activations.
    pub narrow: Kernel,
    /// Multiplies.
    pub multiply: Kernel,
    /// Adds up the splits, if there are several.
    pub sum_splits: Option<Kernel>,
    /// The use of scratch.
    pub scratch: ScratchLayout,
    /// Token tiles in a plane.
    pub plane_tiles: u32,
    /// Token tiles that sweep the weights together.
    pub band_tiles: u32,
    /// Tiles along the weight rows.
    pub row_tiles: u32,
    /// Chunks in a row.
    pub chunks: u32,
    /// Chunks in each split but the last.
    pub split_chunks: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
    token_tiles: u32,
    pass_tiles: u32,
    pair_blocks: u32,
    narrow_threads: u32,
    max_blocks: u32,
    shared_bytes: u32,
}

/// One pass of a [`TensorCorePlan`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Pass {
    pub token_tiles: Range<u32>,
    pub narrow: Geometry,
    pub multiply: Geometry,
    pub sum_splits: Geometry,
}

/// The tile widths that are built for a format. Each takes seconds to compile, so only the formats
/// of most published models get them all.
pub fn tile_tokens(format: Format) -> &'static [u32] {
    use Format::{BF16, F16, IQ4_XS, Q4_0, Q4_K, Q5_K, Q6_K, Q8_0};
    match format {
        Q4_0 | Q8_0 | Q4_K | Q5_K | Q6_K | IQ4_XS | F16 => &[16, 32, 64, 128, 256],
        BF16 => &[32, 128, 256],
        _ if QUANTIZED.contains(&format) => &[32, 128],
        _ => &[],
    }
}

/// Groups of 64 values of k in a chunk.
fn chunk_groups(format: Format) -> u32 {
    if format.is_quantized() { 4 } else { 2 }
}

/// Groups in a stage of activations: enough work to repay its barriers, in at most 32 KiB.
fn stage_groups(format: Format, tokens: u32) -> u32 {
    (128 / tokens).clamp(1, chunk_groups(format))
}

/// Narrow tiles are bound by decoding, which needs more warps than one block has.
fn resident_blocks(format: Format, tokens: u32) -> u32 {
    if tokens <= 32 && (format, tokens) != (Format::Q5_K, 32) { 2 } else { 1 }
}

impl TensorCore {
    /// Shared memory of one block.
    pub(super) fn shared_bytes(&self, shape: &Shape) -> u32 {
        let stage = stage_groups(shape.format, self.tokens) * self.tokens * GROUP_LINE_BYTES;
        let barriers = 16;
        self.activation_stages * (stage + barriers)
            + self.weight_stages * self.warpgroups * 64 * shape.row_slot_bytes()
    }

    pub(super) fn row_tiles(&self, shape: &Shape) -> u32 {
        shape.pairs.div_ceil(32 * self.warpgroups)
    }

    /// The tiles of the whole output.
    pub(super) fn tiles(&self, shape: &Shape) -> u64 {
        let token_tiles = u64::from(shape.tokens.div_ceil(self.tokens)) * u64::from(shape.planes);
        token_tiles.saturating_mul(self.row_tiles(shape).into())
    }

    /// The blocks that one processor has registers for.
    pub(super) fn most_resident(&self, shape: &Shape) -> u32 {
        resident_blocks(shape.format, self.tokens) * MAX_WARPGROUPS / self.warpgroups
    }

    /// With as many stages of activations as fit and help, unless too few fit.
    pub(super) fn fill_shared_memory(self, shape: &Shape, caps: &Caps) -> Option<Self> {
        (3..=6)
            .rev()
            .map(|activation_stages| Self { activation_stages, ..self })
            .find(|choice| choice.shared_bytes(shape) <= caps.shared_share(self.resident))
    }

    fn check(&self, op: &MulMat, shape: &Shape, caps: &Caps) -> Result<(), Refusal> {
        require(Requirement::Wgmma.is_met_by(caps.architecture), "a device without wgmma")?;
        require(shape.depth > 0, "empty rows")?;
        require(shape.format.is_quantized() || shape.wide_weights, "unaligned rows")?;
        for tensor in op.addend.iter().chain([&op.output]) {
            count(tensor.strides[1])?;
        }
        let kept = if shape.format == Format::BF16 { Precision::BF16 } else { Precision::F16 };
        require(op.precision <= kept, "activations that may not be narrowed")?;
        require(
            tile_tokens(shape.format).contains(&self.tokens)
                && (1..=MAX_WARPGROUPS).contains(&self.warpgroups)
                && (1..=4).contains(&self.weight_stages)
                && (3..=16).contains(&self.activation_stages)
                && self.splits > 0
                && self.resident > 0,
            "parameters out of range",
        )?;
        require(self.shared_bytes(shape) <= caps.shared_bytes, "stages beyond shared memory")
    }

    pub(super) fn plan(
        &self,
        op: &MulMat,
        shape: &Shape,
        caps: &Caps,
        scratch_limit: u64,
    ) -> Result<TensorCorePlan, Refusal> {
        self.check(op, shape, caps)?;
        let chunks = shape.chunks();
        let split_chunks = chunks.div_ceil(self.splits);
        let splits = chunks.div_ceil(split_chunks);
        let plane_tiles = shape.tokens.div_ceil(self.tokens);
        let token_tiles = count(u64::from(plane_tiles) * u64::from(shape.planes))?;
        let row_tiles = self.row_tiles(shape);

        // Scratch for one token tile.
        let tokens = u64::from(self.tokens);
        let padded_depth = chunks * shape.chunk_elements();
        let narrowed = tokens * 2 * u64::from(padded_depth);
        let scales = tokens * 4;
        let stored_splits = if splits > 1 { splits } else { 0 };
        let sums = tokens * 8 * u64::from(stored_splits) * u64::from(shape.pairs);
        let pass_tiles = (scratch_limit / (narrowed + scales + sums)).min(token_tiles.into());
        require(pass_tiles > 0, "a tile that does not fit in scratch")?;
        count(pass_tiles * u64::from(row_tiles) * u64::from(splits))?;

        Ok(TensorCorePlan {
            choice: Self { splits, ..*self },
            narrow: narrow_kernel(shape.format),
            multiply: multiply_kernel(shape.format, self.tokens),
            sum_splits: (splits > 1).then(sum_kernel),
            scratch: ScratchLayout {
                token_scales: pass_tiles * narrowed,
                partial_sums: pass_tiles * (narrowed + scales),
                total: pass_tiles * (narrowed + scales + sums),
            },
            plane_tiles,
            band_tiles: count((BAND_BYTES / narrowed).clamp(1, pass_tiles))?,
            row_tiles,
            chunks,
            split_chunks,
            slot_bytes: shape.row_slot_bytes(),
            token_tiles,
            pass_tiles: count(pass_tiles)?,
            pair_blocks: if splits > 1 { shape.pairs.div_ceil(SUM_THREADS) } else { 0 },
            // A thread takes 16 activations at a time. With many tokens, smaller blocks overlap
            // one token's stores with another's loads.
            narrow_threads: (padded_depth / 16).next_multiple_of(caps.warp_size).min(
                if shape.tokens > 2 * caps.processors { NARROW_THREADS / 2 } else { NARROW_THREADS },
            ),
            max_blocks: caps.processors * self.resident,
            shared_bytes: self.shared_bytes(shape),
        })
    }
}

impl TensorCorePlan {
    /// Whether all of the input is read before any output is written.
    pub(super) fn is_one_pass(&self) -> bool {
        self.pass_tiles == self.token_tiles
    }

    /// The passes, in order.
    pub fn passes(&self) -> impl Iterator<Item = Pass> {
        (0..self.token_tiles).step_by(self.pass_tiles as usize).map(|first| {
            let tiles = self.pass_tiles.min(self.token_tiles - first);
            let tokens = tiles * self.choice.tokens;
            Pass {
                token_tiles: first..first + tiles,
                // Shared memory holds one word for each warp.
                narrow: Geometry { blocks: tokens, threads: self.narrow_threads, shared_bytes: 128 },
                multiply: Geometry {
                    blocks: self.max_blocks.min(tiles * self.row_tiles * self.choice.splits),
                    threads: self.choice.warpgroups * WARPGROUP_THREADS,
                    shared_bytes: self.shared_bytes,
                },
                sum_splits: Geometry {
                    blocks: tokens * self.pair_blocks,
                    threads: SUM_THREADS,
                    shared_bytes: 0,
                },
            }
        })
    }
}

fn on_hopper(kernel: Kernel) -> Kernel {
    Kernel { requirement: Requirement::Wgmma, ..kernel }
}

fn narrow_kernel(format: Format) -> Kernel {
    let interleaved_groups = if format.is_quantized() { chunk_groups(format) } else { 1 };
    on_hopper(Kernel::new("ops/narrow.h", "narrow_activations", NARROW_THREADS))
        .with(interleaved_groups)
        .with(chunk_groups(format))
        .with(format == Format::BF16)
}

fn multiply_kernel(format: Format, tokens: u32) -> Kernel {
    let kernel = Kernel::new("matmul_sm90.h", "matmul_wgmma", MAX_WARPGROUPS * WARPGROUP_THREADS);
    on_hopper(Kernel { resident_blocks: resident_blocks(format, tokens), ..kernel })
        .with(format.decoder())
        .with(tokens)
        .with(stage_groups(format, tokens))
}

fn sum_kernel() -> Kernel {
    on_hopper(Kernel::new("ops/narrow.h", "sum_splits", SUM_THREADS))
}

pub(super) fn kernels() -> Vec<Kernel> {
    let products = Format::ALL.iter().flat_map(|&format| {
        tile_tokens(format).iter().map(move |&tokens| multiply_kernel(format, tokens))
    });
    let narrowing = [Format::Q4_0, Format::F16, Format::BF16].map(narrow_kernel);
    products.chain(narrowing).chain([sum_kernel()]).collect()
}
