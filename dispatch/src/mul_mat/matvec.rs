//! Products with a few tokens, which memory bandwidth bounds.

use super::{FLOATS, QUANTIZED, Shape, count, is_common, require};
use crate::{Caps, Format, Geometry, Kernel, MulMat, Precision, Refusal};

/// The most threads in a block of `matvec`.
pub const MAX_THREADS: u32 = 512;
/// The threads in a block of `matvec_float`.
pub const FLOAT_THREADS: u32 = 256;

/// The size of `ActivationSpan` in `matvec.h`, which holds 64 activations.
const SPAN_BYTES: u64 = 80;

/// Parameters of `matvec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MatVec {
    /// Tokens that share one pass over the weights; one of [`built_tokens`].
    pub tokens: u32,
    /// Warps in a block.
    pub warps: u32,
    /// Lanes that share a pair of rows: a power of two from 4 to a warp.
    pub team: u32,
    /// Steps whose weights are in flight or in shared memory, from 1 to 4.
    pub stages: u32,
    /// Blocks for each processor.
    pub resident: u32,
}

/// Parameters of `matvec_float`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatMatVec {
    /// Tokens that share one pass over the weights; one of [`built_tokens`].
    pub tokens: u32,
    /// Threads that share a pair of rows: a power of two from 4 to [`FLOAT_THREADS`].
    pub team: u32,
}

/// The launch of either kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct MatVecPlan {
    /// The kernel.
    pub kernel: Kernel,
    /// The size of the launch.
    pub geometry: Geometry,
    /// The blocks that share one group of tokens of one plane.
    pub blocks_per_group: u32,
    /// Threads that share a pair of rows.
    pub team: u32,
    /// The depth of each warp's ring of weights, if it has one.
    pub stages: u32,
    /// Shared memory for one chunk of one row.
    pub slot_bytes: u32,
}

/// The token counts that a format's kernel is built for.
pub fn built_tokens(format: Format) -> &'static [u32] {
    if format.is_quantized() && is_common(format) { &[1, 2, 4] } else { &[1, 4] }
}

/// Those of [`built_tokens`] whose kernel does not spill.
pub(super) fn usable_tokens(format: Format, caps: &Caps) -> Vec<u32> {
    built_tokens(format).iter().copied().filter(|&t| !caps.spills(&kernel(format, t))).collect()
}

/// The runs of `tokens` tokens in all planes.
fn groups(shape: &Shape, tokens: u32) -> u64 {
    u64::from(shape.tokens.div_ceil(tokens)) * u64::from(shape.planes)
}

fn is_team(team: u32, most: u32) -> bool {
    team.is_power_of_two() && (4..=most).contains(&team)
}

impl MatVec {
    /// Shared memory of one block.
    pub(super) fn shared_bytes(&self, shape: &Shape, caps: &Caps) -> u64 {
        let stage = 2 * caps.warp_size / 4 * shape.slot_bytes();
        let activations = u64::from(shape.depth.div_ceil(64)) * SPAN_BYTES;
        u64::from(self.warps * self.stages * stage) + u64::from(self.tokens) * activations
    }

    pub(super) fn plan(
        &self,
        op: &MulMat,
        shape: &Shape,
        caps: &Caps,
    ) -> Result<MatVecPlan, Refusal> {
        require(shape.format.is_quantized() && shape.depth > 0, "no quantized weights")?;
        require(op.precision == Precision::Any, "activations that may not be quantized")?;
        require(
            built_tokens(shape.format).contains(&self.tokens)
                && (1..=MAX_THREADS / caps.warp_size).contains(&self.warps)
                && is_team(self.team, caps.warp_size)
                && (1..=4).contains(&self.stages)
                && self.resident > 0,
            "parameters out of range",
        )?;
        let shared_bytes = self.shared_bytes(shape, caps);
        require(shared_bytes <= caps.shared_bytes.into(), "rows too long for shared memory")?;

        let groups = groups(shape, self.tokens);
        let warp_loads = shape.pairs.div_ceil(caps.warp_size / self.team);
        let share = u64::from(caps.processors * self.resident) / groups;
        let blocks_per_group = count(share)?.clamp(1, warp_loads);
        Ok(MatVecPlan {
            kernel: kernel(shape.format, self.tokens),
            geometry: Geometry {
                blocks: count(groups * u64::from(blocks_per_group))?,
                threads: self.warps * caps.warp_size,
                shared_bytes: count(shared_bytes)?,
            },
            blocks_per_group,
            team: self.team,
            stages: self.stages,
            slot_bytes: shape.slot_bytes(),
        })
    }
}

impl FloatMatVec {
    pub(super) fn plan(&self, shape: &Shape, caps: &Caps) -> Result<MatVecPlan, Refusal> {
        require(!shape.format.is_quantized(), "no floating-point weights")?;
        require(
            built_tokens(shape.format).contains(&self.tokens) && is_team(self.team, FLOAT_THREADS),
            "parameters out of range",
        )?;
        let blocks_per_group = shape.pairs.div_ceil(FLOAT_THREADS / self.team);
        Ok(MatVecPlan {
            kernel: kernel(shape.format, self.tokens),
            geometry: Geometry {
                blocks: count(groups(shape, self.tokens).saturating_mul(blocks_per_group.into()))?,
                threads: FLOAT_THREADS,
                // Two sums for each warp and token.
                shared_bytes: FLOAT_THREADS / caps.warp_size * self.tokens * 8,
            },
            blocks_per_group,
            team: self.team,
            stages: 0,
            slot_bytes: 0,
        })
    }
}

fn kernel(format: Format, tokens: u32) -> Kernel {
    let kernel = if format.is_quantized() {
        Kernel::new("ops/matvec.h", "matvec", MAX_THREADS)
    } else {
        let kernel = Kernel::new("ops/matvec_float.h", "matvec_float", FLOAT_THREADS);
        Kernel { resident_blocks: if tokens == 1 { 3 } else { 2 }, ..kernel }
    };
    kernel.with(format.decoder()).with(tokens)
}

pub(super) fn kernels() -> Vec<Kernel> {
    let instances = |&format| built_tokens(format).iter().map(move |&t| kernel(format, t));
    QUANTIZED.iter().chain(FLOATS).flat_map(instances).collect()
}
