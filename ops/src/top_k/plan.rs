//! The policy for TOP_K.
//!
//! | Rows | Kernels |
//! |---|---|
//! | No longer than a warp | [`Short`]: several rows to a warp |
//! | With a tiny k, unless they are long and few | A [`Block`] scans each row, on SYCL devices |
//! | Up to one block's registers, or with k near their length | A [`Block`] selects from each row |
//! | Longer | [`Sift`] reads the row once, and a block selects from what it kept |

use std::fmt;

use ggml_rs_core::{Architecture, Caps, Evidence, Format, Geometry, Kernel, Refusal};

use super::{Block, Sift};
use crate::top_k::TopK;

pub(crate) const HEADER: &str = "top_k/kernels.h";

/// Values in a 32-byte sector. Kernels read a row in such groups, from the one in which it starts.
pub(crate) const GROUP: u32 = 8;

/// The most rows in a launch, which keeps the index of a thread in the grid within 32 bits.
pub(crate) const MAX_BATCH_ROWS: u64 = 1 << 21;

/// The values that each thread of `top_k_scan` keeps.
pub(crate) const SCAN_RANKS: u32 = 2;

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

/// How the rows are given to blocks.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Method {
    Short(Short),
    Scan(Block),
    Select(Block),
    Sift(Sift),
}

/// Ranks each value of a row against all the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Short {
    /// Lanes given to a row, a power of two.
    pub lanes: u32,
    /// Threads in a block.
    pub threads: u32,
}

/// The sizes that decide a plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Problem {
    pub columns: u32,
    /// The columns, and the most values by which a row may start after a [`GROUP`] boundary.
    pub places: u32,
    pub rows: u64,
    pub k: u32,
}

impl Problem {
    pub fn of(TopK { input, output }: &TopK) -> Result<Self, Refusal> {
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

    /// Whether the rows alone give every SM more than one block.
    pub fn fills(&self, caps: &Caps) -> bool {
        self.rows > u64::from(caps.sms)
    }
}

/// The default plan.
///
/// # Errors
/// If no kernel computes the op rightly on such a card.
pub fn plan(op: &TopK, caps: &Caps) -> Result<TopKPlan, Refusal> {
    let problem = Problem::of(op)?;
    let mut batch_rows = problem.rows.min(MAX_BATCH_ROWS);
    let sift = Sift::plan(&problem, caps);
    let is_split = sift.as_ref().is_some_and(|sift| sift.slices > 1);
    let method = if problem.columns <= caps.warp_size {
        Method::Short(Short::new(&problem, caps))
    } else if scans(caps.architecture) && problem.k <= SCAN_RANKS && !is_split {
        Method::Scan(Block::for_scan(&problem, caps))
    } else if let Some(sift) = sift {
        batch_rows = sift.batch_rows(batch_rows);
        Method::Sift(sift)
    } else {
        Method::Select(Block::for_row(&problem, caps))
    };
    let evidence = if caps.is_measured() { Evidence::Measured } else { Evidence::Guessed };
    Ok(TopKPlan { method, batch_rows, evidence })
}

pub(crate) fn kernels(architecture: Architecture) -> Vec<Kernel> {
    let selects = [Block::SHORT_CHUNK, Block::LONG_CHUNK].map(|items| select_kernel(items, false));
    let scan = scans(architecture).then(scan_kernel);
    [Short::kernel()].into_iter().chain(selects).chain(Sift::kernels()).chain(scan).collect()
}

/// On an Arc Pro B60 a scan was reported to beat a radix select at k of 1 and 2 (llama.cpp pull
/// request 28670). Nobody has compared them on other cards.
pub(crate) fn scans(architecture: Architecture) -> bool {
    matches!(architecture, Architecture::Sycl(_))
}

pub(crate) fn scan_kernel() -> Kernel {
    Block::kernel("top_k_scan", Block::SHORT_CHUNK)
}

/// The exact radix select, from a row or from its sifted candidates.
pub(crate) fn select_kernel(items: u32, sifted: bool) -> Kernel {
    Block::kernel("top_k_select", items).with(sifted)
}

impl TopKPlan {
    /// Bytes of device memory that the kernels need while they run.
    pub fn scratch_bytes(&self) -> u64 {
        match &self.method {
            Method::Sift(sift) => self.batch_rows * sift.row_bytes(),
            Method::Short(_) | Method::Scan(_) | Method::Select(_) => 0,
        }
    }

    /// The launches for a batch of `rows`, in order.
    pub fn launches(&self, rows: u64) -> Vec<(Kernel, Geometry)> {
        match &self.method {
            Method::Short(short) => vec![(Short::kernel(), short.geometry(rows))],
            Method::Scan(block) => vec![(scan_kernel(), block.geometry(rows))],
            Method::Select(block) => {
                vec![(select_kernel(block.items, false), block.geometry(rows))]
            }
            Method::Sift(sift) => sift.launches(rows),
        }
    }
}

impl Short {
    const THREADS: u32 = 256;

    fn new(problem: &Problem, caps: &Caps) -> Self {
        let threads = Self::THREADS.min(caps.max_threads / caps.warp_size * caps.warp_size);
        Self { lanes: problem.columns.next_power_of_two(), threads }
    }

    fn kernel() -> Kernel {
        Kernel::new(HEADER, "top_k_short", Self::THREADS)
    }

    fn geometry(&self, rows: u64) -> Geometry {
        let blocks = (rows as u32 * self.lanes).div_ceil(self.threads);
        Geometry { blocks, threads: self.threads, shared_bytes: 0 }
    }
}

impl fmt::Display for TopKPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kernel, geometry) in self.launches(self.batch_rows) {
            write!(f, "{kernel} ({geometry}), ")?;
        }
        self.evidence.fmt(f)
    }
}
