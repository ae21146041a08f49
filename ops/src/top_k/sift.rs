//! When and how long rows are cut down to a few candidates.

use ggml_rs_core::{Caps, Geometry, Kernel};

use super::block::RESIDENT_THREADS;
use super::{Block, GROUP, Problem, select_kernel};

/// The scratch of one batch. More rows than it holds take several.
const SCRATCH_BYTES: u64 = 128 << 20;

/// One pass over each row that keeps the values above a bar. The bar comes from a sample, which is
/// one tile of the block.
#[derive(Clone, Debug, PartialEq)]
pub struct Sift {
    /// The block's shape.
    pub block: Block,
    /// Blocks that share a row.
    pub slices: u32,
    /// Tiles that each of them reads.
    pub slice_tiles: u32,
    /// How many of the sample's values must pass the bar.
    pub sample_rank: u32,
    /// How many more may, if that saves a pass over the sample.
    pub sample_slack: u32,
    /// The candidates that a slice's list holds.
    pub capacity: u32,
    /// A number of candidates that few rows exceed.
    pub likely_candidates: u32,
    /// The block of the second launch, which selects among a row's candidates. With none, a row is
    /// one slice and the block that sifted it selects.
    pub select: Option<Block>,
}

impl Sift {
    /// `None` if selecting from the rows themselves is as fast.
    pub(super) fn plan(problem: &Problem, caps: &Caps) -> Option<Self> {
        if problem.places <= Block::holding(problem.places, Block::LONG_CHUNK, caps).tile() {
            return None;
        }
        // A larger block draws a larger sample, which takes longer but leaves fewer candidates.
        let mut sifts = blocks(problem, caps).into_iter().map(|b| Self::by(b, problem, caps));
        let largest = sifts.next_back()?;
        let sift = sifts.find(Self::selects_from_one_tile).unwrap_or(largest);
        let is_worthwhile = sift.likely_candidates <= problem.columns / 2;
        (is_worthwhile && sift.row_bytes() <= SCRATCH_BYTES).then_some(sift)
    }

    fn by(block: Block, problem: &Problem, caps: &Caps) -> Self {
        let is_shared = !problem.fills(caps);
        let resident = u64::from(caps.sms * (RESIDENT_THREADS / block.threads));
        // A warp looks up a row's slices, a lane for each.
        let most_slices = if is_shared { caps.warp_size } else { 1 };
        let wanted_slices = (resident / problem.rows).clamp(1, most_slices.into()) as u32;
        let tiles = problem.places.div_ceil(block.tile());
        let slice_tiles = tiles.div_ceil(wanted_slices);
        let slices = tiles.div_ceil(slice_tiles);

        let columns_per_sample = f64::from(problem.columns) / f64::from(block.tile());
        let sample_rank = safe_rank(f64::from(problem.k) / columns_per_sample);
        let sample_slack = sample_rank / 16;
        let passing = f64::from(sample_rank + sample_slack);
        let candidates = |samples: f64| ((samples * columns_per_sample) as u32).min(problem.places);
        let likely_candidates = candidates(passing + 3.0 * passing.sqrt());
        // Each list has room for all, as one slice of a sorted row has all the candidates.
        let room = candidates(2.0 * passing + f64::from(8 * GROUP));
        let capacity = room.min(slice_tiles * block.tile()).next_multiple_of(Block::SHORT_CHUNK);

        // Every slice's last chunk may be nearly empty.
        let slots = likely_candidates + slices * Block::SHORT_CHUNK;
        let select = is_shared.then(|| Block::holding(slots, Block::SHORT_CHUNK, caps));
        Self {
            block,
            slices,
            slice_tiles,
            sample_rank,
            sample_slack,
            capacity,
            likely_candidates,
            select,
        }
    }

    fn selects_from_one_tile(&self) -> bool {
        self.likely_candidates <= self.select.unwrap_or(self.block).tile()
    }

    /// The size of the fewest equal batches whose scratch fits.
    pub(super) fn batch_rows(&self, rows: u64) -> u64 {
        rows.div_ceil(rows.div_ceil(SCRATCH_BYTES / self.row_bytes()))
    }

    /// The bytes of one row's candidate keys, and again of their columns.
    pub fn array_bytes(&self) -> u64 {
        4 * u64::from(self.slices) * u64::from(self.capacity)
    }

    /// The scratch of one row: keys, columns and counts.
    pub(super) fn row_bytes(&self) -> u64 {
        2 * self.array_bytes() + 4 * u64::from(self.slices)
    }

    /// The runs of neighbours that make up the sample.
    pub fn sample_runs(&self) -> u32 {
        self.block.tile() / sample_run(self.select.is_none())
    }

    pub(super) fn kernels() -> [Kernel; 3] {
        [kernel(true), kernel(false), select_kernel(Block::SHORT_CHUNK, true)]
    }

    pub(super) fn launches(&self, rows: u64) -> Vec<(Kernel, Geometry)> {
        let geometry = self.block.geometry(rows * u64::from(self.slices));
        let sift = (kernel(self.select.is_none()), geometry);
        let select = |block: Block| (select_kernel(block.items, true), block.geometry(rows));
        [sift].into_iter().chain(self.select.map(select)).collect()
    }
}

/// The blocks worth trying, smallest first.
fn blocks(problem: &Problem, caps: &Caps) -> Vec<Block> {
    let of_threads = |threads| Block::new(threads, Block::SHORT_CHUNK, caps);
    if problem.fills(caps) {
        let fills = |threads: &u32| {
            problem.rows * u64::from(*threads) >= u64::from(caps.sms * RESIDENT_THREADS)
        };
        return [128, 256].into_iter().filter(fills).chain([512]).map(of_threads).collect();
    }
    // While SMs are idle, a slice should be one tile, as each tile waits for memory.
    let is_sparse = problem.rows * u64::from(caps.warp_size) <= caps.sms.into();
    let one_tile_each = problem.places.div_ceil(caps.warp_size * Block::SHORT_CHUNK);
    [if is_sparse { one_tile_each.max(512) } else { 512 }, 1024].map(of_threads).into()
}

fn kernel(selects: bool) -> Kernel {
    Block::kernel("top_k_sift", Block::SHORT_CHUNK).with(sample_run(selects)).with(selects)
}

/// The neighbours that are sampled together. Single sectors say the most about a row, but when
/// rows are many the cost of fetching them shows, and memory delivers them in pairs.
fn sample_run(selects: bool) -> u32 {
    if selects { 2 * GROUP } else { GROUP }
}

/// A rank in the sample that is very likely below the row's k-th value, when `expected` of the
/// row's best k fall in the sample on average.
///
/// The margin is over six standard deviations for independent values, and over three for scores
/// that four neighbouring tokens share. The constant outweighs any one run.
fn safe_rank(expected: f64) -> u32 {
    (expected + 6.2 * expected.sqrt()).ceil() as u32 + 2 * GROUP
}
