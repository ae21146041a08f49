//! From the parameters of `matmul_skinny` to a launch.

use ggml_rs_core::{COUNTER_BYTES, Caps, Feature, Geometry, Kernel, Refusal};

use super::{
    SUM_THREADS, Skinny, are_siblings, has_short_sums, kernel, most_warps, sum_kernel, takes_heads,
    widths,
};
use crate::common::Precision;
use crate::common::checks::require;
use crate::matmul::part::{self, MOST_PARTS, Member};
use crate::matmul::{Matmul, Shape, count};

/// The size of `HalfChunk` in `activations.h`.
const HALF_CHUNK_BYTES: u32 = 576;

/// The barriers of a warp's `RowCopies`.
const RING_BARRIER_BYTES: u32 = 32;

/// The bytes of a record's squares; see `record.h`.
const SQUARES_BYTES: u32 = 128;

/// Where one block finishes all the tiles of a group, a larger matmul takes several waves of groups.
const MOST_GROUP_TILES: u32 = 32;

/// In a launch with this many chunks for each warp, some SMs finish well before others, and can start
/// on the next one's weights. Those loads would hold up a shorter launch, or the adding of splits.
const LONG_WARP_CHUNKS: u32 = 8;

/// A launch of `matmul_skinny`.
#[derive(Clone, Debug, PartialEq)]
pub struct SkinnyPlan {
    /// The kernel.
    pub kernel: Kernel,
    /// The launch that adds up its splits, if it does not.
    pub sum: Option<(Kernel, Geometry)>,
    /// Whether they can finish heads.
    pub takes_heads: bool,
    /// How it divides the work and its memory.
    pub layout: Layout,
}

/// All of a launch but its kernel, which takes far longer to name.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// The size of the launch.
    pub geometry: Geometry,
    /// The blocks of a group.
    pub splits: u32,
    /// The chunks of each one's slice.
    pub(crate) chunks: u32,
    pub(crate) parts: Vec<Part>,
    pub(super) early_tiles: u16,
    pub(super) sum_blocks: u32,
    pub(super) ring_bytes: u32,
    pub(super) token_bytes: u32,
    pub(super) record_bytes: u32,
    pub(super) record_offset: u32,
    pub(super) barriers_offset: u32,
}

/// One matmul's share of a launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) shape: Shape,
    pub(super) groups: u32,
    pub(super) stages: u32,
    pub(super) has_maps: bool,
}

impl Part {
    pub(crate) fn tiles(&self) -> u32 {
        self.shape.pairs.div_ceil(8)
    }

    /// The tiles of its longest group.
    pub(crate) fn group_tiles(&self) -> u32 {
        self.tiles().div_ceil(self.groups)
    }

    fn stage_bytes(&self) -> u32 {
        16 * self.shape.row_slot_bytes()
    }
}

impl SkinnyPlan {
    /// Its kernels in order, each with its launch.
    pub fn launches(&self) -> impl Iterator<Item = (&Kernel, Geometry)> {
        let sum = self.sum.iter().map(|(kernel, geometry)| (kernel, *geometry));
        [(&self.kernel, self.layout.geometry)].into_iter().chain(sum)
    }
}

impl Layout {
    /// Bytes of scratch memory that the launch needs.
    pub fn scratch_bytes(&self) -> u64 {
        let records = if self.splits > 1 { self.geometry.blocks } else { 0 };
        u64::from(records) * u64::from(self.record_bytes)
    }
}

impl Skinny {
    /// `members` have one input.
    pub(crate) fn plan(&self, members: &[Member<'_>], caps: &Caps) -> Result<SkinnyPlan, Refusal> {
        members.iter().try_for_each(|(op, _)| check_operands(op, caps))?;
        let layout = self.lay_out(&Vec::from_iter(members.iter().map(|member| *member.1)), caps)?;
        let blocks = layout.geometry.blocks / layout.splits * layout.sum_blocks;
        let sum = Geometry { blocks, threads: SUM_THREADS, shared_bytes: 0 };
        Ok(SkinnyPlan {
            kernel: kernel(members[0].1.format, self.tokens, caps.architecture),
            sum: (blocks > 0).then(|| (sum_kernel(), sum)),
            takes_heads: blocks > 0 || takes_heads(self.tokens),
            layout,
        })
    }

    pub(crate) fn lay_out(&self, shapes: &[Shape], caps: &Caps) -> Result<Layout, Refusal> {
        self.check(shapes, caps)?;
        let (tokens, row_chunks) = (shapes[0].tokens, shapes[0].chunks());
        let chunks = row_chunks.div_ceil(self.splits);
        let splits = row_chunks.div_ceil(chunks);
        let token_bytes = count(u64::from(chunks | 1) * u64::from(HALF_CHUNK_BYTES))?;
        require(token_bytes <= caps.shared_bytes / tokens, "rows too long for shared memory")?;

        let sums_later = self.launches == 2;
        require(!sums_later || splits > 1, "a second launch with nothing to add up")?;
        let most_tiles = if sums_later { 8 * MOST_GROUP_TILES } else { MOST_GROUP_TILES };
        let mut parts = deal(shapes, (caps.sms * self.resident / splits).max(1), most_tiles);
        let groups: u32 = parts.iter().map(|part| part.groups).sum();
        require(splits == 1 || 4 * u64::from(groups) <= COUNTER_BYTES, "too many rows to split")?;

        let tiles = parts.iter().map(Part::group_tiles).fold(0, u32::max);
        let record_bytes = (SQUARES_BYTES + 64 * tokens * tiles).next_multiple_of(128);
        let kept_bytes = tokens * token_bytes + if splits == 1 { record_bytes } else { 0 };

        // Each warp's sums pass through its ring at the end. Without room for all the stages of the
        // widest format, the largest matmul sizes the rings.
        let largest = parts.iter().max_by_key(|part| part.groups).expect("a launch has a matmul");
        let widest = parts.iter().map(Part::stage_bytes).fold(0, u32::max);
        let room = caps.shared_share(self.resident).saturating_sub(kept_bytes) / self.warps;
        let has_room = self.stages * widest + RING_BARRIER_BYTES <= room;
        let stage_bytes = if has_room { widest } else { largest.stage_bytes() };
        let ring_bytes = (self.stages * stage_bytes).max(widest).max(64 * self.tokens);
        for part in &mut parts {
            part.stages = (ring_bytes / part.stage_bytes()).min(self.stages);
            part.has_maps = part.shape.mappable_weights && caps.architecture.has(Feature::Wgmma);
        }
        let record_offset = self.warps * ring_bytes + tokens * token_bytes;
        let barriers_offset = self.warps * ring_bytes + kept_bytes;
        let shared_bytes = barriers_offset + RING_BARRIER_BYTES * self.warps;
        require(shared_bytes <= caps.shared_share(self.resident), "stages beyond shared memory")?;
        let long_tiles = (LONG_WARP_CHUNKS * self.warps).div_ceil(chunks) as u16;
        Ok(Layout {
            geometry: Geometry {
                blocks: groups * splits,
                threads: self.warps * caps.warp_size,
                shared_bytes,
            },
            splits,
            chunks,
            parts,
            early_tiles: if splits == 1 { long_tiles } else { u16::MAX },
            sum_blocks: if sums_later { (4 * tokens * tiles).div_ceil(SUM_THREADS) } else { 0 },
            ring_bytes,
            token_bytes,
            record_bytes,
            record_offset,
            barriers_offset,
        })
    }

    fn check(&self, shapes: &[Shape], caps: &Caps) -> Result<(), Refusal> {
        let first = &shapes[0];
        let is_built = widths(first.format, caps.architecture).contains(&self.tokens);
        require(is_built, "a tile that this device has no kernel for")?;
        require(
            shapes.len() <= MOST_PARTS
                && shapes.iter().all(|it| are_siblings(it.format, first.format)),
            "matmuls that no kernel joins",
        )?;
        require(
            first.tokens <= self.tokens && first.planes == 1 && first.experts.is_none(),
            "more tokens than one tile holds",
        )?;
        require(
            first.depth > 0 && first.tokens > 0 && shapes.iter().all(|it| it.pairs > 0),
            "an empty operand",
        )?;
        require(
            (1..=most_warps(self.tokens)).contains(&(self.warps * self.resident))
                && (1..=4).contains(&self.stages)
                && (1..=2).contains(&self.launches)
                && self.splits > 0,
            "parameters out of range",
        )
    }
}

fn check_operands(op: &Matmul, caps: &Caps) -> Result<(), Refusal> {
    let kept = if has_short_sums(caps.architecture) { Precision::Any } else { Precision::F16 };
    require(op.precision <= kept, "activations that may not be converted")?;
    require(!op.sums_in_f32 || !has_short_sums(caps.architecture), "sums that must be F32")?;
    part::check(op)
}

/// The time that a row's chunk takes, as the bytes of Q4_K that would take as long. Realigning words
/// is slow: by its bytes alone, a layer's Q6_K values ended 4 us after its Q4_K queries on an H100.
fn effort(shape: &Shape) -> u32 {
    shape.chunk_bytes() + if shape.format.alignment() < 16 { 190 } else { 0 }
}

/// Gives each matmul the fewest groups that let all finish soonest, in whole waves of `wave`.
fn deal(shapes: &[Shape], wave: u32, most_tiles: u32) -> Vec<Part> {
    let parts = shapes.iter().map(|&shape| Part { shape, groups: 1, stages: 0, has_maps: false });
    let mut parts = Vec::from_iter(parts);
    let works = Vec::from_iter(parts.iter().map(|part| (part.tiles(), effort(&part.shape))));
    let needed: u32 = works.iter().map(|work| work.0.div_ceil(most_tiles)).sum();
    // So many groups give none of them more than `load` for each chunk.
    let groups = |&(tiles, effort): &(u32, u32), load: u32| {
        tiles.div_ceil((load / effort).clamp(1, most_tiles))
    };
    let overflows = |load: u32| {
        works.iter().map(|work| groups(work, load)).sum::<u32>() > needed.next_multiple_of(wave)
    };
    let efforts = works.iter().map(|work| work.1);
    let (mut least, mut load) = (1, most_tiles * efforts.fold(0, u32::max));
    while least < load {
        let middle = least.midpoint(load);
        (least, load) = if overflows(middle) { (middle + 1, load) } else { (least, middle) };
    }
    parts.iter_mut().zip(&works).for_each(|(part, work)| part.groups = groups(work, load));
    parts
}
