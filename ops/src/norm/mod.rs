//! Norms, softmax and sums along rows.

pub mod args;
pub(crate) mod cases;
mod fusion;
mod group;
mod launch;
mod op;
mod plan;
#[cfg(test)]
mod tests;

use ggml_rs_core::{Caps, Refusal};

use crate::fusion::hazard::{Footprint, Reading};
use crate::{Family, Op, Plan};

pub use self::group::GroupNorm;
pub use self::op::*;
pub(crate) use self::plan::has_plain_rows;

pub(crate) const FAMILY: Family = Family {
    read: op::read,
    kernels: |_| plan::kernels().collect(),
    fuse: |graph, first| fusion::fuse(graph, first).unwrap_or_default(),
    ..Family::named("norm")
};

impl Op for Norm {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::norm(self, caps)?.launch(caps, |plan| launch::norm(self, plan)))
    }

    fn footprint(&self) -> Option<Footprint> {
        let operands = [Some(self.input), self.weight.map(|weight| weight.tensor), self.addend];
        Some(
            Footprint::default()
                .writing(self.output)
                .reading(Reading::Throughout, self.factor)
                .reading(Reading::InPlace, operands.into_iter().flatten()),
        )
    }
}

impl Op for SoftMax {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::soft_max(self, caps)?.launch(caps, |plan| launch::soft_max(self, plan)))
    }
}

impl Op for SumRows {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::sum_rows(self, caps)?.launch(caps, |plan| launch::sum_rows(self, plan)))
    }
}
