//! Matmuls with a few tokens, which memory bandwidth bounds.

use ggml_rs_core::{
    Architecture, Caps, FLOATS, Feature, Format, Geometry, Kernel, QUANTIZED, Refusal,
};

use super::stationary::SPAN_BYTES;
use super::{Shape, count, few, is_common};
use crate::common::Precision;
use crate::common::checks::require;
use crate::matmul::Matmul;

/// The most threads in a block of `matvec`.
pub const MAX_THREADS: u32 = 512;

/// The most registers that a lane of it takes, on any architecture.
pub const REGISTERS: u32 = 128;
/// The threads in a block of `matvec_float`.
pub const FLOAT_THREADS: u32 = 256;

/// A launch that starts beside its predecessor puts two blocks on each SM that is free early,
/// and none on others. For blocks that read this much, that costs more than the early start gains: a
/// third of the time of an 8B model's gate and up. So they claim over half of the shared memory.
const LONG_BLOCK_BYTES: u64 = 384 << 10;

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
    /// Blocks for each SM.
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
pub fn built_tokens(format: Format, architecture: Architecture) -> &'static [u32] {
    match format {
        _ if !format.is_quantized() => &[1, 4],
        _ if is_common(format) => &[1, 2, 4],
        // `matmul_skinny` or `matmul_few` takes their few tokens.
        _ if architecture.has(Feature::AsyncCopy) || few::is_built(format, architecture) => &[1],
        _ => &[1, 4],
    }
}

/// Those of [`built_tokens`] whose kernel does not spill.
pub(crate) fn usable_tokens(format: Format, caps: &Caps) -> Vec<u32> {
    built_tokens(format, caps.architecture)
        .iter()
        .copied()
        .filter(|&t| !caps.spills(&kernel(format, t)))
        .collect()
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
    pub(crate) fn shared_bytes(&self, shape: &Shape, caps: &Caps) -> u64 {
        let rings = self.warps * self.stages * 2 * caps.warp_size / 4 * shape.slot_bytes();
        let spans = u64::from(self.tokens) * u64::from(shape.depth.div_ceil(64));
        u64::from(rings) + spans * u64::from(SPAN_BYTES)
    }

    pub(crate) fn plan(
        &self,
        op: &Matmul,
        shape: &Shape,
        caps: &Caps,
    ) -> Result<MatVecPlan, Refusal> {
        require(shape.format.is_quantized() && shape.depth > 0, "no quantized weights")?;
        require(op.precision == Precision::Any, "activations that may not be quantized")?;
        require(
            built_tokens(shape.format, caps.architecture).contains(&self.tokens)
                && (1..=MAX_THREADS / caps.warp_size).contains(&self.warps)
                && is_team(self.team, caps.warp_size)
                && (1..=4).contains(&self.stages)
                && self.resident > 0,
            "parameters out of range",
        )?;
        let shared_bytes = self.shared_bytes(shape, caps);
        require(shared_bytes <= caps.shared_bytes.into(), "rows too long for shared memory")?;

        let groups = groups(shape, self.tokens);
        // Blocks interleave their warps' rows.
        let most_blocks = shape.pairs.div_ceil(caps.warp_size / self.team);
        let share = u64::from(caps.sms * self.resident) / groups;
        let blocks_per_group = count(share)?.clamp(1, most_blocks);
        let block_bytes = 2
            * u64::from(shape.pairs / blocks_per_group)
            * shape.format.row_bytes(shape.depth.into());
        let blocks = count(groups * u64::from(blocks_per_group))?;
        let needs_processor =
            blocks <= caps.sms && caps.uses_pdl() && block_bytes >= LONG_BLOCK_BYTES;
        let claimed = if needs_processor { caps.unshared_bytes() } else { 0 };
        Ok(MatVecPlan {
            kernel: routed_kernel(shape.format, caps.architecture)
                .filter(|it| shape.experts.is_some() && self.tokens == 1 && !caps.spills(it))
                .unwrap_or_else(|| kernel(shape.format, self.tokens)),
            geometry: Geometry {
                blocks,
                threads: self.warps * caps.warp_size,
                shared_bytes: count(shared_bytes)?.max(claimed),
            },
            blocks_per_group,
            team: self.team,
            stages: self.stages,
            slot_bytes: shape.slot_bytes(),
        })
    }
}

impl FloatMatVec {
    pub(crate) fn plan(&self, shape: &Shape, caps: &Caps) -> Result<MatVecPlan, Refusal> {
        require(!shape.format.is_quantized(), "no floating-point weights")?;
        require(
            built_tokens(shape.format, caps.architecture).contains(&self.tokens)
                && is_team(self.team, FLOAT_THREADS),
            "parameters out of range",
        )?;
        let blocks_per_group = shape.pairs.div_ceil(FLOAT_THREADS / self.team);
        // Only the blocks of a first wave have a wait to fill.
        let prefetches = blocks_per_group <= 2 * caps.sms;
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
            stages: prefetches.into(),
            slot_bytes: 0,
        })
    }
}

fn kernel(format: Format, tokens: u32) -> Kernel {
    let kernel = if format.is_quantized() {
        Kernel::new("matmul/matvec.h", "matvec", MAX_THREADS)
    } else {
        let kernel = Kernel::new("matmul/matvec_float.h", "matvec_float", FLOAT_THREADS);
        let resident_blocks = match (tokens, format) {
            (1, Format::F32) => 3,
            (1, _) => 4,
            _ => 2,
        };
        Kernel { resident_blocks, ..kernel }
    };
    kernel.with(format.decoder()).with(tokens)
}

/// The form of one token's kernel for experts. Without background copies there is nothing to reorder.
fn routed_kernel(format: Format, architecture: Architecture) -> Option<Kernel> {
    let is_built =
        format.is_quantized() && is_common(format) && architecture.has(Feature::AsyncCopy);
    let kernel = || Kernel::new("matmul/matvec_routed.h", "matvec_routed", MAX_THREADS);
    is_built.then(|| kernel().with(format.decoder()))
}

pub(crate) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    let instances =
        |&format| built_tokens(format, architecture).iter().map(move |&t| kernel(format, t));
    let routed = QUANTIZED.iter().filter_map(|&format| routed_kernel(format, architecture));
    QUANTIZED.iter().chain(FLOATS).flat_map(instances).chain(routed).collect()
}
