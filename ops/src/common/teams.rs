//! Ops that need all of a row give each row a *team* of threads.

use ggml_rs_core::{Caps, Geometry, Refusal};

use crate::common::checks::require;
use crate::common::items::{MAX_ITEMS, THREADS};

/// With more, a norm's values would not fit a thread's registers.
pub(crate) const MOST_LANES: u32 = 512;

/// `HELD_ITEMS` in `team.h`: what a thread keeps in registers.
pub(crate) const HELD_ITEMS: u64 = 4;

/// What reductions use: `2 * MOST_WARPS` words in `team.h`.
pub(crate) const EXCHANGE_BYTES: u32 = 256;

/// How rows are dealt to threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Teams {
    /// One for each row.
    pub count: u64,
    /// The threads of each: a power of two.
    pub lanes: u32,
}

impl Teams {
    /// The launch, with `arrays` words of shared memory for each thread.
    pub(crate) fn geometry(self, arrays: u32, caps: &Caps) -> Result<Geometry, Refusal> {
        require(self.count <= MAX_ITEMS, "more than 2^31 rows")?;
        require(self.lanes <= most_lanes(caps), "rows that are too long")?;
        let needed = (self.count * u64::from(self.lanes)).next_power_of_two();
        let threads = (needed.min(THREADS.into()) as u32).max(self.lanes).max(caps.warp_size);
        let blocks = (self.count as u32).div_ceil(threads / self.lanes);
        Ok(Geometry { blocks, threads, shared_bytes: EXCHANGE_BYTES + 4 * arrays * threads })
    }
}

pub(crate) fn most_lanes(caps: &Caps) -> u32 {
    1 << MOST_LANES.min(caps.max_threads).ilog2()
}
