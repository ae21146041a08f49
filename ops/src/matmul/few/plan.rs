//! From the parameters of `matmul_few` to a launch.

use ggml_rs_core::{Caps, Geometry, Kernel, Refusal};

use super::{Few, MOST_PARTS, MOST_TOKENS, MOST_WARPS, TILE_PAIRS, kernel, siblings};
use crate::common::checks::require;
use crate::matmul::{Shape, count};

/// The size of `FewRoster` in `block.h`.
const ROSTER_BYTES: u32 = 592;

/// The size of `TokenSpan` in `window.h`.
const SPAN_BYTES: u32 = 80;

/// Every block reads all routes: `MOST_ROUTES` in `block.h`.
const MOST_ROUTES: u32 = 512;

/// A launch of `matmul_few`.
#[derive(Clone, Debug, PartialEq)]
pub struct FewPlan {
    /// The kernel.
    pub kernel: Kernel,
    /// The size of the launch.
    pub geometry: Geometry,
    /// Chunks of activations that shared memory holds at a time.
    pub window_chunks: u32,
    /// With no more tokens than there are.
    pub(super) choice: Few,
    pub(super) shapes: Vec<Shape>,
    pub(super) window_offset: u32,
}

impl Few {
    /// The blocks that share a run of tokens.
    pub(crate) fn row_blocks(&self, shape: &Shape) -> u32 {
        shape.pairs.div_ceil(self.row_warps * TILE_PAIRS)
    }

    /// With routes each plane has blocks, which end at once if an earlier plane's take its token.
    pub(super) fn blocks(&self, shape: &Shape) -> u64 {
        let groups = u64::from(shape.tokens.div_ceil(self.tokens)) * u64::from(shape.planes);
        groups.saturating_mul(self.row_blocks(shape).into())
    }

    /// An odd count of tokens puts neighbouring spans in different banks.
    pub(super) fn span_bytes(&self) -> u32 {
        (self.tokens | 1) * SPAN_BYTES
    }

    /// For matmuls of one input.
    pub(crate) fn plan(
        &self,
        shapes: &[Shape],
        has_norm: bool,
        caps: &Caps,
    ) -> Result<FewPlan, Refusal> {
        self.check(shapes, caps)?;
        let (first, chunks) = (&shapes[0], shapes[0].chunks());
        let kernel = kernel(first.format, caps.architecture).filter(|kernel| !caps.spills(kernel));
        let kernel = kernel.ok_or(Refusal::Unsupported("a kernel that this device lacks"))?;
        let tokens = if first.experts.is_some() { first.planes } else { first.tokens };
        let choice = Self { tokens: self.tokens.min(tokens), ..*self };
        let blocks = shapes.iter().map(|shape| choice.blocks(shape)).fold(0, u64::saturating_add);
        let (blocks, warps) = (count(blocks)?, self.row_warps * self.parts);

        let squares = if has_norm { 4 * chunks * choice.tokens } else { 0 };
        let window_offset = ROSTER_BYTES + squares.next_multiple_of(16);
        // The last span is read in whole runs of 8 tokens.
        let (chunk_bytes, slack) = (4 * choice.span_bytes(), 7 * SPAN_BYTES);
        let resident = (MOST_WARPS / warps).min(blocks.div_ceil(caps.sms));
        let room = caps.shared_share(resident).saturating_sub(window_offset + slack) / chunk_bytes;
        // A multiple of the parts gives every warp as much to do between two barriers.
        let window_chunks = match room {
            _ if room >= chunks => chunks,
            _ if room >= self.parts => room - room % self.parts,
            _ => room.max(1),
        };
        let sums = 8 * TILE_PAIRS * warps * choice.tokens;
        let shared_bytes = window_offset + (window_chunks * chunk_bytes + slack).max(sums);
        require(shared_bytes <= caps.shared_bytes, "rows too long for shared memory")?;
        Ok(FewPlan {
            kernel,
            geometry: Geometry { blocks, threads: warps * caps.warp_size, shared_bytes },
            window_chunks,
            choice,
            shapes: shapes.into(),
            window_offset,
        })
    }

    fn check(&self, shapes: &[Shape], caps: &Caps) -> Result<(), Refusal> {
        let first = &shapes[0];
        require(
            shapes.len() <= MOST_PARTS
                && shapes.iter().all(|it| siblings(first.format).any(|f| f == it.format)),
            "matmuls that no kernel joins",
        )?;
        require(shapes.iter().all(|it| it.allows_bytes), "activations that may not be quantized")?;
        require(
            first.depth > 0
                && first.tokens > 0
                && first.planes > 0
                && shapes.iter().all(|it| it.pairs > 0),
            "an empty operand",
        )?;
        require(first.depth < 1 << 24, "rows too long for 24-bit arithmetic")?;
        require(first.experts.is_none() || first.planes <= MOST_ROUTES, "too many routes")?;
        let most_warps = MOST_WARPS.min(caps.max_threads / caps.warp_size);
        require(
            (1..=MOST_TOKENS).contains(&self.tokens)
                && (1..=most_warps).contains(&(self.row_warps * self.parts)),
            "parameters out of range",
        )
    }
}
