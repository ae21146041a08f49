//! Copies, conversions, lookups and the tensors that are pieced together.

pub mod args;
mod assemble;
pub(crate) mod cases;
mod fusion;
mod insert;
mod launch;
mod op;
mod plan;
pub mod scatter;
pub mod scatter_args;
#[cfg(test)]
mod tests;

use ggml_rs_core::{Caps, Refusal, Tensor};

use crate::fusion::hazard::{Footprint, Reading};
use crate::{Family, Op, Plan};

pub use self::args::Border;
pub use self::insert::Insert;
pub use self::op::*;
pub use self::plan::CACHE_BLOCK_FORMATS;

pub(crate) const FAMILY: Family = Family {
    read: op::read,
    kernels: |it| plan::kernels().chain(assemble::kernels()).chain(scatter::kernels(it)).collect(),
    fuse: |graph, first| Vec::from_iter(fusion::move_rows(graph, first)),
    keep: fusion::keep,
    join: fusion::join,
    absorb: fusion::absorb,
    ..Family::named("copy")
};

fn plan_transfer(transfer: &plan::Transfer, caps: &Caps) -> Result<Plan, Refusal> {
    Ok(transfer.plan()?.launch(caps, |plan| launch::transfer(transfer, plan.width)))
}

fn moving<const N: usize>(operands: [Tensor; N], output: Tensor) -> Option<Footprint> {
    Some(Footprint::default().writing(output).reading(Reading::Throughout, operands))
}

impl Op for Convert {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        plan_transfer(&self.into(), caps)
    }

    fn footprint(&self) -> Option<Footprint> {
        moving([self.input], self.output)
    }
}

impl Op for GetRows {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        plan_transfer(&self.into(), caps)
    }

    fn footprint(&self) -> Option<Footprint> {
        moving([self.table, self.indices], self.output)
    }
}

impl Op for SetRows {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        plan_transfer(&self.into(), caps)
    }
}

impl Op for MoveRows {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        plan_transfer(&self.into(), caps)
    }

    fn footprint(&self) -> Option<Footprint> {
        moving([self.get.table, self.get.indices, self.set.indices], self.set.output)
    }
}

impl Op for AddRows {
    fn plan(&self, _: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::add_rows(self)?.launch_on_any_card(|plan| launch::add_rows(self, plan.width)))
    }
}

impl Op for Repeat {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::repeat(self)?.launch(caps, |plan| launch::transfer(&self.into(), plan.width)))
    }
}

impl Op for Concat {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(assemble::concat(self)?.launch(caps, |plan| launch::concat(self, plan.width)))
    }

    fn footprint(&self) -> Option<Footprint> {
        moving([self.first, self.second], self.output)
    }
}

impl Op for Pad {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(assemble::pad(self)?.launch(caps, |_| launch::pad(self)))
    }
}
