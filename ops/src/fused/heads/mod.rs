//! All that lies between the matmuls of queries, keys and values and attention.

pub mod args;
pub(crate) mod cases;
mod fusion;
mod launch;
mod op;
mod plan;

use ggml_rs_core::{Caps, Refusal};

use crate::fusion::hazard::{Footprint, Reading};
use crate::{Family, Op, Plan};

pub use self::op::*;

pub(crate) const FAMILY: Family = Family {
    kernels: |_| vec![plan::kernel()],
    fuse: fusion::fuse,
    keep: fusion::keep,
    join: fusion::join,
    ..Family::named("heads")
};

impl Op for Heads {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::heads(self, caps)?.launch(caps, |plan| launch::heads(self, plan)))
    }

    fn footprint(&self) -> Option<Footprint> {
        Some(self.parts.iter().fold(Footprint::default(), |footprint, part| {
            let input = if part.indices.is_none() { Reading::InPlace } else { Reading::Throughout };
            let others = part.operands().skip(1).copied();
            footprint
                .writing(part.output)
                .reading(input, [part.input])
                .reading(Reading::Throughout, others)
        }))
    }
}
