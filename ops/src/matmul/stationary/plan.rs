//! From the parameters of `matvec_stationary` to a launch.

use ggml_rs_core::{Caps, Format, Geometry, Kernel, Refusal};

use super::{MAX_THREADS, SPAN_BYTES, Stationary, TEAM, format_sets, kernel, slot_bytes, windows};
use crate::common::Precision;
use crate::common::checks::require;
use crate::matmul::part::{self, MOST_PARTS, Member};
use crate::matmul::{Shape, count};

/// The most shared memory for a block's sums, if a sixteenth of its limit is less.
const LEAST_SUMS_LIMIT: u32 = 4096;

/// A launch of `matvec_stationary`.
#[derive(Clone, Debug, PartialEq)]
pub struct StationaryPlan {
    /// The kernel.
    pub kernel: Kernel,
    /// The size of the launch.
    pub geometry: Geometry,
    pub(super) formats: &'static [Format],
    /// Each matmul, with its blocks.
    pub(super) parts: Vec<(Shape, u32)>,
    pub(super) crews: u32,
    pub(super) stages: u32,
    pub(super) sums_offset: u32,
    pub(super) rings_offset: u32,
}

impl Stationary {
    /// `members` have one input.
    pub(crate) fn plan(
        &self,
        members: &[Member<'_>],
        caps: &Caps,
    ) -> Result<StationaryPlan, Refusal> {
        for (op, _) in members {
            require(op.precision == Precision::Any, "activations that may not be quantized")?;
            part::check(op)?;
        }
        let plan = self.lay_out(&Vec::from_iter(members.iter().map(|member| *member.1)), caps)?;
        for ((op, _), (_, blocks)) in members.iter().zip(&plan.parts) {
            count(2 * op.weights.strides[1] * u64::from(plan.crews) * u64::from(*blocks))?;
        }
        Ok(plan)
    }

    pub(crate) fn lay_out(&self, shapes: &[Shape], caps: &Caps) -> Result<StationaryPlan, Refusal> {
        self.check(shapes, caps)?;
        let formats = format_sets(caps.architecture)
            .find(|set| shapes.iter().all(|shape| set.contains(&shape.format)))
            .ok_or(Refusal::Unsupported("formats that no kernel joins"))?;
        let kernel = kernel(formats);
        require(!caps.spills(&kernel), "a kernel that spills")?;
        let (threads, depth) = (self.warps * caps.warp_size, shapes[0].depth);
        let (teams, windows) = (threads / TEAM, windows(depth));
        require(windows <= teams, "rows too long for so few warps")?;

        // A thread finishes one pair, whose sums wait in shared memory until then.
        let limit = (caps.shared_share(self.resident) / 16).max(LEAST_SUMS_LIMIT);
        let parts = deal(shapes, threads.min(limit / (8 * windows)), caps.sms * self.resident);
        let pairs =
            parts.iter().map(|(shape, blocks)| shape.pairs.div_ceil(*blocks)).fold(0, u32::max);
        // The norm takes a word for each 16 activations of each lane of a warp.
        let squares_bytes = 4 * depth.div_ceil(16 * caps.warp_size);
        let sums_offset = (depth / 64 * SPAN_BYTES + squares_bytes).next_multiple_of(8);
        let rings_offset = (sums_offset + 8 * windows * pairs).next_multiple_of(128);
        let slot_bytes = shapes.iter().map(|shape| slot_bytes(shape.format)).fold(0, u32::max);
        let shared_bytes = rings_offset + teams * self.stages * 2 * slot_bytes;
        require(shared_bytes <= caps.shared_share(self.resident), "stages beyond shared memory")?;

        // A launch that starts beside its predecessor would put two blocks on each SM that is free
        // early, and none on others.
        let claimed = if caps.uses_pdl() && self.resident == 1 { caps.unshared_bytes() } else { 0 };
        let blocks = count(parts.iter().map(|part| u64::from(part.1)).sum())?;
        Ok(StationaryPlan {
            kernel,
            geometry: Geometry { blocks, threads, shared_bytes: shared_bytes.max(claimed) },
            formats,
            parts,
            crews: teams / windows,
            stages: self.stages,
            sums_offset,
            rings_offset,
        })
    }

    fn check(&self, shapes: &[Shape], caps: &Caps) -> Result<(), Refusal> {
        let first = &shapes[0];
        require(shapes.len() <= MOST_PARTS, "too many matmuls for one launch")?;
        require(
            shapes.iter().all(|it| it.tokens == 1 && it.planes == 1 && it.experts.is_none()),
            "more than one token",
        )?;
        require(first.depth > 0 && shapes.iter().all(|it| it.pairs > 0), "an empty operand")?;
        require(
            first.depth.is_multiple_of(64) && shapes.iter().all(|it| it.has_whole_pairs),
            "half a span, or half a pair of rows",
        )?;
        require(
            (1..=MAX_THREADS.min(caps.max_threads) / caps.warp_size).contains(&self.warps)
                && (1..=4).contains(&self.stages)
                && (1..=32).contains(&self.resident),
            "parameters out of range",
        )
    }
}

/// The blocks of each matmul: enough that none has over `most_pairs`, and then, up to a whole number
/// of waves, in proportion to its weights.
fn deal(shapes: &[Shape], most_pairs: u32, wave: u32) -> Vec<(Shape, u32)> {
    let mut parts = Vec::from_iter(shapes.iter().map(|&it| (it, it.pairs.div_ceil(most_pairs))));
    let needed: u64 = parts.iter().map(|part| u64::from(part.1)).sum();
    let load = |(shape, blocks): &(Shape, u32)| {
        u64::from(shape.pairs) * u64::from(shape.chunk_bytes()) / u64::from(*blocks)
    };
    for _ in needed..needed.next_multiple_of(wave.into()) {
        let divisible = parts.iter_mut().filter(|(shape, blocks)| *blocks < shape.pairs);
        let Some(busiest) = divisible.max_by_key(|part| load(part)) else { break };
        busiest.1 += 1;
    }
    parts
}
