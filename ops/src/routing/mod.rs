//! ARGSORT, and the fusions round a mixture of experts.

pub mod args;
pub(crate) mod cases;
mod launch;
mod op;
mod plan;
mod router;
#[cfg(test)]
mod tests;
mod weighting;

use ggml_rs_core::{Caps, Refusal};
use ggml_rs_ffi::{AllocationDeps, Graph};

use crate::fusion::Fused;
use crate::fusion::hazard::{Footprint, Reading};
use crate::{Family, Op, Plan};

pub(crate) use self::launch::{pick_args, weighted_sum_args};
pub use self::op::*;
pub(crate) use self::plan::weighted_sum;
pub(crate) use self::router::Routing;
pub(crate) use self::weighting::Weighting;

pub(crate) const FAMILY: Family = Family {
    read: op::read,
    kernels: |_| plan::kernels().collect(),
    fuse,
    keep,
    ..Family::named("routing")
};

fn fuse<'a>(graph: &Graph<'a>, first: usize) -> Vec<Fused<'a>> {
    let routing = Routing::at(graph, first).and_then(|routing| routing.fuse(graph));
    routing
        .into_iter()
        .chain(Weighting::at(graph, first).iter().filter_map(Weighting::fuse))
        .collect()
}

fn keep(graph: &Graph<'_>, first: usize, deps: &AllocationDeps) -> Option<usize> {
    let routing = Routing::at(graph, first).map(|found| (found.logits, found.chain));
    // The experts' results need no such care. The MUL overwrites them, and so keeps them.
    let weighting =
        || Weighting::at(graph, first).into_iter().next().map(|it| (it.weights, it.chain));
    let (operand, chain) = routing.or_else(weighting)?;
    deps.keep(operand, chain.tip());
    Some(chain.end())
}

impl Op for Sort {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let (op, plan) = (self.clone(), plan::sort(self, caps)?);
        let (launches, scratch_bytes, standing) =
            (plan.launches(), plan.scratch_bytes, plan.runs.standing);
        let lower = move |scratch, commands: &mut _| launch::sort(&op, &plan, scratch, commands);
        Ok(Plan { scratch_bytes, standing, ..Plan::new(launches, lower) })
    }
}

impl Op for Route {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::route(self, caps)?.launch(caps, |plan| launch::route(self, plan)))
    }

    fn footprint(&self) -> Option<Footprint> {
        // One block reads all of a token before it writes any.
        let how = if self.logits.shape[1] == 1 { Reading::Upfront } else { Reading::Throughout };
        let operands = [self.logits].into_iter().chain(self.bias);
        Some(Footprint::default().writing(self.order).writing(self.weights).reading(how, operands))
    }
}

impl Op for WeightedSum {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        Ok(plan::weighted_sum(self)?.launch(caps, |plan| launch::weighted_sum_args(self, plan)))
    }

    fn footprint(&self) -> Option<Footprint> {
        let footprint =
            Footprint::default().writing(self.output).reading(Reading::InPlace, self.addend);
        Some(footprint.reading(Reading::Throughout, [self.rows, self.weights]))
    }
}
