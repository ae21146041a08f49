//! Few rows of F32 weights times many tokens, in one launch.
//!
//! `kernels-cuda/device/matmul/thin.h` says how the work is divided.

pub mod args;

use ggml_rs_core::{Architecture, COUNTER_BYTES, Caps, Feature, Format, Geometry, Kernel, Refusal};
use ggml_rs_kernels_common::Command;

use self::args::ThinArgs;
use super::args::MatmulArgs;
use super::{Matmul, Shape, count};
use crate::common::Precision;
use crate::common::args::Extent;
use crate::common::checks::require;
use crate::common::items::float_width;

/// The rows and the tokens of a warp, and the values of k in one of its steps.
pub(crate) const SIDE: u32 = 32;

/// The most warps in a block.
pub(crate) const MOST_WARPS: u32 = 16;

/// Parameters of `matmul_thin`. Only `parts` and `splits` change the order of summation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thin {
    /// Tokens in a tile, a multiple of 32.
    pub tokens: u32,
    /// Warps of a block that take different rows.
    pub row_warps: u32,
    /// Warps that have the same rows and tokens, and take steps in turn.
    pub parts: u32,
    /// The most blocks between which rows are cut.
    pub splits: u32,
}

/// A launch of `matmul_thin`.
#[derive(Clone, Debug, PartialEq)]
pub struct ThinPlan {
    /// The kernel.
    pub kernel: Kernel,
    /// The size of the launch.
    pub geometry: Geometry,
    /// Bytes of scratch memory that it needs.
    pub scratch_bytes: u64,
    choice: Thin,
    split_depth: u32,
}

/// Whether the kernel takes such a matmul on such a card, if its operands allow.
pub(crate) fn takes(shape: &Shape, architecture: Architecture) -> bool {
    let is_plain = shape.planes == 1 && shape.experts.is_none();
    is_built(architecture) && shape.format == Format::F32 && is_plain && shape.wide_weights
}

impl Thin {
    pub(crate) fn warps(&self) -> u32 {
        (self.tokens / SIDE).saturating_mul(self.row_warps).saturating_mul(self.parts)
    }

    pub(crate) fn tiles(&self, shape: &Shape) -> u64 {
        u64::from(self.row_tiles(shape)) * u64::from(shape.tokens.div_ceil(self.tokens))
    }

    /// The F32 sums of a tile.
    pub(crate) fn tile_bytes(&self) -> u32 {
        4 * SIDE * self.row_warps * self.tokens
    }

    pub(crate) fn split_depth(&self, shape: &Shape) -> u32 {
        shape.depth.div_ceil(self.splits).next_multiple_of(SIDE)
    }

    fn row_tiles(&self, shape: &Shape) -> u32 {
        shape.pairs.div_ceil(SIDE / 2 * self.row_warps)
    }

    pub(crate) fn plan(
        &self,
        op: &Matmul,
        shape: &Shape,
        caps: &Caps,
    ) -> Result<ThinPlan, Refusal> {
        require(takes(shape, caps.architecture), "not one matrix of aligned F32 weights")?;
        require(op.precision <= Precision::BF16, "activations that may not be converted")?;
        require(float_width(&[&op.input]) > 1, "activations that are not F32 vectors")?;
        require(shape.depth > 0 && shape.tokens > 0 && shape.pairs > 0, "an empty operand")?;
        let is_in_range = self.tokens.is_multiple_of(SIDE)
            && (1..=MOST_WARPS).contains(&self.warps())
            && self.splits > 0;
        require(is_in_range, "parameters out of range")?;
        let (tiles, split_depth) = (self.tiles(shape), self.split_depth(shape));
        let splits = shape.depth.div_ceil(split_depth);
        require(splits == 1 || 4 * tiles <= COUNTER_BYTES, "too many tiles to split")?;
        let blocks = count(tiles * u64::from(splits))?;
        let (threads, shared_bytes) =
            (self.warps() * caps.warp_size, self.parts * self.tile_bytes());
        let records = if splits > 1 { blocks.into() } else { 0 };
        Ok(ThinPlan {
            kernel: kernel(),
            geometry: Geometry { blocks, threads, shared_bytes },
            scratch_bytes: records * u64::from(self.tile_bytes()),
            choice: Self { splits, ..*self },
            split_depth,
        })
    }
}

impl ThinPlan {
    /// Its records lie `offset` bytes into the scratch memory.
    pub(super) fn command(
        &self,
        matmul: MatmulArgs,
        shape: &Shape,
        (scratch, offset): (u64, u64),
    ) -> Command {
        let extent = |length: u32| Extent::new(length.into());
        let args = ThinArgs {
            matmul,
            records: scratch + offset,
            counters: scratch.wrapping_sub(COUNTER_BYTES),
            width: extent(SIDE / 2 * self.choice.row_warps),
            row_tiles: extent(self.choice.row_tiles(shape)),
            parts: extent(self.choice.parts),
            splits: extent(self.choice.splits),
            tile_tokens: self.choice.tokens,
            split_depth: self.split_depth,
        };
        Command::launch(&self.kernel, self.geometry, &args)
    }
}

/// TF32 came with background copies.
fn is_built(architecture: Architecture) -> bool {
    architecture.has(Feature::AsyncCopy)
}

fn kernel() -> Kernel {
    Kernel::new("matmul/thin.h", "matmul_thin", 32 * MOST_WARPS)
}

pub(crate) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    Vec::from_iter(is_built(architecture).then(kernel))
}
