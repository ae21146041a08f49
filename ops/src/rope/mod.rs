//! Rotary position embedding.

pub mod args;
pub(crate) mod cases;
mod launch;
mod op;
mod plan;
#[cfg(test)]
mod tests;

use ggml_rs_core::{Caps, Refusal};

use crate::{Family, Op, Plan};

pub(crate) use self::launch::rotation_of;
pub use self::op::*;
pub use self::plan::{RopeParameters, Sections};

pub(crate) const FAMILY: Family = Family {
    read: |fields| Ok(Box::new(op::read(fields)?)),
    kernels: |_| vec![plan::kernel()],
    ..Family::named("rope")
};

impl Op for Rope {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::rope(self)?.launch(caps, |plan| launch::rope(self, plan.width)))
    }
}
