//! TOP_K: the indices of each row's largest values. ARGMAX is the case of k = 1.
//!
//! The widths below are for warps of 32 lanes. With 16 or 64, that is the number of columns for
//! `top_k_short` and of blocks that share a row. A block has up to 1024 threads, or the device's
//! own limit. No block waits for another.
//!
//! | Rows | Kernels | Method |
//! |---|---|---|
//! | Up to 32 columns | `top_k_short` | Each lane holds a value and counts those that beat it |
//! | k of 1 or 2 on SYCL devices, unless rows are long and few | `top_k_scan` | Each thread keeps its best two, with no histogram |
//! | Up to 8192 columns | `top_k_select` | One block selects from the row in its registers |
//! | Longer, more rows than SMs | `top_k_sift` | One block sifts the row, then selects from the candidates |
//! | Longer, fewer rows | `top_k_sift`, `top_k_select` | Up to 32 blocks sift a row, then one selects |
//!
//! **Selecting** is a radix select over keys that compare like integers. Each pass spreads the
//! range that holds the k-th key over a histogram, so values that crowd together cost no more than
//! values far apart. A last pass writes the chosen columns in order.
//!
//! **Sifting** reads a long row once. A block samples 1024 to 8192 values from all over the row,
//! and takes from them a bar that somewhat more than k of the row's values should pass. The values
//! that pass are the candidates. The bar includes a column, beyond which equal values fail, so ties
//! do not add candidates. Blocks that share a row draw the same sample, so they share no state.
//!
//! The sample decides only the speed. If fewer than k values pass, or more than the scratch holds,
//! the block selects from the whole row instead.
//!
//! The sample is drawn in runs of 8 or 16 neighbours, so it misleads more often when long stretches
//! of a row rise and fall together. Block sizes were timed on an H100 only. The bound on
//! `top_k_scan`'s k is what llama.cpp pull request 28670 reported of its own kernels on an Arc Pro
//! B60.

pub mod args;
mod block;
pub(crate) mod cases;
mod launch;
mod op;
mod plan;
mod sift;
#[cfg(test)]
mod tests;

use ggml_rs_core::{Caps, Reason, Refusal};

use crate::{Family, Op, Plan};

pub use self::op::*;
pub use self::plan::*;
pub use block::Block;
pub use sift::Sift;

pub(crate) const FAMILY: Family = Family { read: op::read, kernels, ..Family::named("top_k") };

impl Op for TopK {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan(self, caps)?.bind(self))
    }
}

impl TopKPlan {
    /// The plan in the shape that all families share. It was made for `op`.
    pub fn bind(self, op: &TopK) -> Plan {
        let (op, own) = (op.clone(), self.clone());
        let lower = move |scratch, commands: &mut _| launch::lower(&op, &own, scratch, commands);
        Plan {
            scratch_bytes: self.scratch_bytes(),
            // Stock's choice among tied values varies from run to run.
            reason: Reason::Repeatable,
            evidence: Some(self.evidence),
            ..Plan::new(self.launches(self.batch_rows), lower)
        }
    }
}
