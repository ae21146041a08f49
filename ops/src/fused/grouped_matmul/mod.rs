//! Matmuls that share their input, and the norm that makes it.
//!
//! A launch of several matmuls takes the default parameters for all their rows, and one that is forced
//! to other values than the rest runs apart. From sm_80 on, one token's launch has any formats.
//! Elsewhere it has one common format, any two of Q4_K to Q6_K, or IQ4_XS with Q5_K. That of a few
//! tokens has any of the common formats, or any of the rare ones.

pub mod args;
pub(crate) mod cases;
mod few;
mod fusion;
mod heads;
mod launch;
mod op;
mod plan;
mod side_by_side;
mod skinny;
mod stationary;
#[cfg(test)]
mod tests;

use ggml_rs_core::{Caps, Refusal};

use crate::fusion::hazard::{Footprint, Reading};
use crate::matmul::{Matmul, MatmulPlan};
use crate::{Family, Op, Plan};

pub use self::op::*;
pub use self::plan::*;

pub(crate) const FAMILY: Family =
    Family { join: fusion::join, keep: heads::keep, ..Family::named("grouped_matmul") };

impl Op for GroupedMatmul {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        self.plan_each(caps, |op| crate::matmul::plan(op, caps))
    }

    fn footprint(&self) -> Option<Footprint> {
        let weight = self.norm.map(|norm| norm.weight.tensor);
        let mut all = Footprint::default().reading(Reading::Throughout, weight);
        for op in &self.matmuls {
            all = all.and(op.footprint()?);
        }
        // Heads in the place of their matmul's results are those results.
        for part in &self.heads {
            all = all.reading(Reading::Throughout, part.operands().skip(1).copied());
            if part.output != part.input {
                all = all.writing(part.output);
            }
        }
        Some(all)
    }
}

impl GroupedMatmul {
    /// The plan, with each matmul as `choose` would have it alone.
    ///
    /// # Errors
    /// If `choose` fails, or the plans have nothing to share.
    pub fn plan_each(
        &self,
        caps: &Caps,
        choose: impl FnMut(&Matmul) -> Result<MatmulPlan, Refusal>,
    ) -> Result<Plan, Refusal> {
        Ok(plan(self, self.matmuls.iter().map(choose).collect::<Result<_, _>>()?, caps)?.bind(self))
    }
}

impl GroupedPlan {
    /// The plan in the shape that all families share. It was made for `op`.
    pub fn bind(self, op: &GroupedMatmul) -> Plan {
        let op = op.clone();
        Plan {
            scratch_bytes: self.scratch_bytes(),
            hides_launches: self.matmuls[0].shape.tokens >= 256,
            ..Plan::new(self.launches(), move |scratch, commands| {
                launch::lower(&op, &self, scratch, commands);
            })
        }
    }
}
