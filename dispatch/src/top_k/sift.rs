//! When and how long rows are cut down to a few candidates.

use super::block::RESIDENT_THREADS;
use super::{Block, GROUP, Problem};
use crate::{Caps, Geometry, Kernel};

/// The scratch of one batch. More rows than it holds take several.
const SCRATCH_BYTES: u64 = 128 << 20;

/// One pass over each row that keeps the values above a bar. The bar is a value of a sample, which
/// is one tile of the block.
#[derive(Clone, Debug, PartialEq)]
pub struct Sift {
    /// The block's shape.
    pub block: Block,
    /// Blocks that share a row.
    pub slices: u32,
    /// Tiles that each of them reads.
    pub slice_tiles: u32,
    /// How far ahead of its loads a block prefetches.
    pub prefetch_tiles: u32,
    /// How many of the sample's values must pass the bar.
    pub sample_rank: u32,
    /// How many more may, if that saves a pass over the sample.
    pub sample_slack: u32,
    /// The candidates that a slice's list holds.
    pub capacity: u32,
    /// A number of candidates that few rows exceed.
    pub likely_candidates: u32,
}

impl Sift {
    /// `None` if selecting from the rows themselves is as fast.
    pub(super) fn plan(problem: &Problem, caps: &Caps) -> Option<Self> {
        let [short, long] = Block::ITEMS;
        if problem.places <= Block::most_threads(short, caps) * short {
            return None;
        }
        let block = if problem.fills(caps) {
            Block::new(256, long, caps)
        } else {
            let threads = problem.places.div_ceil(caps.warp_size * short).max(512);
            Block::new(threads, short, caps)
        };

        let tiles = problem.places.div_ceil(block.tile());
        let resident = u64::from(caps.processors * (RESIDENT_THREADS / block.threads));
        let most_slices = (resident / problem.rows).clamp(1, caps.warp_size.into()) as u32;
        let slice_tiles = tiles.div_ceil(most_slices);
        let slices = tiles.div_ceil(slice_tiles);

        let columns_per_sample = f64::from(problem.columns) / f64::from(block.tile());
        let sample_rank = safe_rank(f64::from(problem.k) / columns_per_sample);
        let sample_slack = sample_rank / 16;
        let passing = f64::from(sample_rank + sample_slack);
        let candidates = |samples: f64| (samples * columns_per_sample) as u32;
        let likely_candidates = candidates(passing + 3.0 * passing.sqrt());
        if likely_candidates > problem.columns / 2 {
            return None;
        }
        // In a sorted row, one slice has all the candidates.
        let capacity = candidates(2.0 * passing + f64::from(8 * GROUP));

        let sift = Self {
            block,
            slices,
            slice_tiles,
            prefetch_tiles: 2,
            sample_rank,
            sample_slack,
            capacity: capacity.min(slice_tiles * block.tile()).next_multiple_of(long),
            likely_candidates: likely_candidates + slices * short,
        };
        (sift.row_bytes() <= SCRATCH_BYTES).then_some(sift)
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

    /// The groups of neighbours that make up the sample.
    pub fn sample_groups(&self) -> u32 {
        self.block.tile() / GROUP
    }

    pub(super) fn instance(items: u32) -> Kernel {
        Block::instance("top_k_sift", items)
    }

    /// The kernel to launch.
    pub fn kernel(&self) -> Kernel {
        Self::instance(self.block.items)
    }

    /// The launch for a batch of `rows`.
    pub fn geometry(&self, rows: u64) -> Geometry {
        self.block.geometry(rows * u64::from(self.slices))
    }
}

/// A rank in the sample that is very likely below the row's k-th value, when `expected` of the
/// row's best k fall in the sample on average.
///
/// The margin is three standard deviations if the values of a group rise and fall together, as
/// scores shared by a run of tokens do, and over eight if they are independent.
fn safe_rank(expected: f64) -> u32 {
    let group = f64::from(GROUP);
    (expected + 3.0 * (group * expected).sqrt() + 2.0 * group).ceil() as u32
}
