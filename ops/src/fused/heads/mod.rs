//! All that lies between the matmuls of queries, keys and values and attention.

pub mod args;
pub(crate) mod cases;
mod fusion;
mod join;
mod launch;
mod op;
mod plan;

use ggml_rs_core::{Caps, Refusal};

use crate::common::steps::plan_steps;
use crate::fusion::hazard::{Footprint, Reading};
use crate::{Family, Op, Plan};

pub(crate) use self::fusion::is_hadamard;
pub use self::op::*;

pub(crate) const FAMILY: Family = Family {
    kernels: |_| [false, true].map(plan::kernel).into(),
    fuse: fusion::fuse,
    keep: join::keep,
    join: join::join,
    ..Family::named("heads")
};

impl Op for Heads {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        if let Some(halves) = self.better_apart(caps) {
            let steps = move |_| halves.iter().map(|half| Box::new(half.clone()) as _).collect();
            return plan_steps(caps, 0, steps);
        }
        let (plan, transforms) = (plan::heads(self, caps)?, self.transforms(caps));
        Ok(match transforms {
            false => plan.launch(caps, |_| launch::heads(self)),
            true => plan.launch(caps, |_| launch::transform(self)),
        })
    }

    fn footprint(&self) -> Option<Footprint> {
        Some(self.parts.iter().fold(Footprint::default(), |footprint, part| {
            let is_scattered = part.indices.is_some() && part.kept != Some(part.input);
            let input = if is_scattered { Reading::Throughout } else { Reading::InPlace };
            let others = part.operands().skip(1).copied();
            part.kept
                .into_iter()
                .fold(footprint, Footprint::writing)
                .writing(part.output)
                .reading(input, [part.input])
                .reading(Reading::Throughout, others)
        }))
    }
}
