//! The policy for TOP_K.
//!
//! | Rows | Kernels |
//! |---|---|
//! | No longer than a warp | [`Short`]: several rows to a warp |
//! | Up to one block's registers, or with k near their length | [`Select`]: a block to a row |
//! | Longer | [`Sift`] reads the row once, then [`Select`] chooses among what it kept |

mod block;
mod sift;
#[cfg(test)]
mod tests;

use std::fmt;

pub use block::Block;
pub use sift::Sift;

use crate::{Caps, Evidence, Format, Geometry, Kernel, Refusal, TopK};

const HEADER: &str = "ops/top_k.h";

/// Values in a 32-byte sector, the least that memory delivers. Kernels read rows from such a
/// boundary, and sample them in such groups.
const GROUP: u32 = 8;

/// The most rows in a launch, which keeps the index of a thread in the grid within 32 bits.
const MAX_BATCH_ROWS: u64 = 1 << 21;

/// How a TOP_K will be computed.
#[derive(Clone, Debug, PartialEq)]
pub struct TopKPlan {
    /// The kernels.
    pub method: Method,
    /// The most rows in one round of launches. Rounds use the same scratch in turn.
    pub batch_rows: u64,
    /// Where the thresholds and block sizes come from.
    pub evidence: Evidence,
}

/// The kernel that writes the result.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Method {
    Short(Short),
    Select(Select),
}

/// Ranks each value of a row against all the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Short {
    /// Lanes given to a row, a power of two.
    pub lanes: u32,
}

/// An exact radix select by one block for each row.
#[derive(Clone, Debug, PartialEq)]
pub struct Select {
    /// The block's shape.
    pub block: Block,
    /// The kernel that runs first to shorten the rows.
    pub sift: Option<Sift>,
}

/// The sizes that decide a plan.
#[derive(Clone, Copy, Debug)]
struct Problem {
    columns: u32,
    /// The columns, and the most values by which a row may start after a [`GROUP`] boundary.
    places: u32,
    rows: u64,
    k: u32,
}

impl Problem {
    fn of(TopK { input, output }: &TopK) -> Result<Self, Refusal> {
        if input.format != Format::F32 {
            return Err(Refusal::Format("values", input.format));
        }
        if output.format != Format::I32 {
            return Err(Refusal::Format("indices", output.format));
        }
        let require = |holds: bool, fault| holds.then_some(()).ok_or(Refusal::Unsupported(fault));
        let (columns, k) = (input.shape[0], output.shape[0]);
        require(input.has_packed_rows(), "values that are not adjacent in their row")?;
        require(input.is_aligned() && output.is_aligned(), "misaligned values or indices")?;
        require(output.is_packed(), "indices with gaps between them")?;
        require(input.shape[1..] == output.shape[1..], "values and indices with unlike rows")?;
        require(k <= columns, "k beyond the length of a row")?;
        require(i32::try_from(columns).is_ok(), "rows too long for I32 indices")?;

        let (columns, k) = (columns as u32, k as u32);
        let lead = if input.rows_aligned_to(4 * u64::from(GROUP)) { 0 } else { GROUP - 1 };
        Ok(Self { columns, places: columns + lead, rows: input.rows(), k })
    }

    /// Whether the rows alone give every processor more than one block.
    fn fills(&self, caps: &Caps) -> bool {
        self.rows > u64::from(caps.processors)
    }
}

pub(crate) fn plan(op: &TopK, caps: &Caps) -> Result<TopKPlan, Refusal> {
    let problem = Problem::of(op)?;
    let mut batch_rows = problem.rows.min(MAX_BATCH_ROWS);
    let method = if problem.columns <= caps.warp_size {
        Method::Short(Short { lanes: problem.columns.next_power_of_two() })
    } else {
        let sift = Sift::plan(&problem, caps);
        if let Some(sift) = &sift {
            batch_rows = sift.batch_rows(batch_rows);
        }
        let keys = sift.as_ref().map_or(problem.places, |sift| sift.likely_candidates);
        Method::Select(Select { block: Block::holding(keys, problem.fills(caps), caps), sift })
    };
    Ok(TopKPlan { method, batch_rows, evidence: Evidence::Guessed })
}

pub(crate) fn kernels() -> Vec<Kernel> {
    let per_chunk = |items| {
        [Sift::instance(items), Select::instance(items, false), Select::instance(items, true)]
    };
    Block::ITEMS.into_iter().flat_map(per_chunk).chain([Short::instance()]).collect()
}

impl TopKPlan {
    /// Bytes of device memory that the kernels need while they run.
    pub fn scratch_bytes(&self) -> u64 {
        match &self.method {
            Method::Select(Select { sift: Some(sift), .. }) => self.batch_rows * sift.row_bytes(),
            _ => 0,
        }
    }

    /// The kernels of a full batch, in order.
    pub fn launches(&self) -> Vec<(Kernel, Geometry)> {
        let rows = self.batch_rows;
        match &self.method {
            Method::Short(short) => vec![(short.kernel(), short.geometry(rows))],
            Method::Select(select) => {
                let sift = select.sift.iter().map(|sift| (sift.kernel(), sift.geometry(rows)));
                sift.chain([(select.kernel(), select.geometry(rows))]).collect()
            }
        }
    }
}

impl Short {
    const THREADS: u32 = 256;

    fn instance() -> Kernel {
        Kernel::new(HEADER, "top_k_short", Self::THREADS)
    }

    /// The kernel to launch.
    pub fn kernel(&self) -> Kernel {
        Self::instance()
    }

    /// The launch for a batch of `rows`.
    pub fn geometry(&self, rows: u64) -> Geometry {
        let blocks = (rows as u32 * self.lanes).div_ceil(Self::THREADS);
        Geometry { blocks, threads: Self::THREADS, shared_bytes: 0 }
    }
}

impl Select {
    fn instance(items: u32, sifted: bool) -> Kernel {
        Block::instance("top_k_select", items).with(sifted)
    }

    /// The kernel to launch.
    pub fn kernel(&self) -> Kernel {
        Self::instance(self.block.items, self.sift.is_some())
    }

    /// The launch for a batch of `rows`.
    pub fn geometry(&self, rows: u64) -> Geometry {
        self.block.geometry(rows)
    }
}

impl fmt::Display for TopKPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kernel, geometry) in self.launches() {
            write!(f, "{kernel} ({geometry}), ")?;
        }
        self.evidence.fmt(f)
    }
}
