//! A batch's two matmuls of experts, which sort their routes once.

pub(crate) mod cases;

use ggml_rs_core::{Caps, Refusal, SCRATCH_LIMIT};
use ggml_rs_ffi::Graph;

use crate::common::checks::require;
use crate::fusion::hazard::Footprint;
use crate::fusion::{Joined, Work};
use crate::matmul::{Choice, Matmul, MatmulPlan, Method, plan_choice};
use crate::{Family, Op, Plan};

pub(crate) const FAMILY: Family = Family { join, ..Family::named("sorted_routes") };

/// Two matmuls with the same routes, one after the other.
#[derive(Clone, Debug, PartialEq)]
pub struct SortedRoutes {
    /// Each keeps the choice that was made for it alone.
    pub matmuls: [(Matmul, Choice); 2],
}

fn join(_: &Graph<'_>, run: &[Work]) -> Option<Joined> {
    let tiled = |work: &Work| {
        let matmul = work.op.downcast::<Matmul>().filter(|it| it.routes.is_some())?;
        let choice = work.plan.choice.filter(|it| matches!(it, Choice::TensorCore(_)))?;
        Some((matmul.clone(), choice))
    };
    let op = Box::new(SortedRoutes { matmuls: [tiled(&run[0])?, tiled(run.get(1)?)?] });
    Some(Joined { taken: vec![0, 1], leading: 1, readers: None, op })
}

impl Op for SortedRoutes {
    fn plan(&self, caps: &Caps) -> Result<Plan, Refusal> {
        let [(up, up_choice), (down, down_choice)] = &self.matmuls;
        let mut plans =
            [plan_choice(up, caps, *up_choice)?, plan_choice(down, caps, *down_choice)?];
        let [
            MatmulPlan { method: Method::TensorCore(first), stash_bytes: 0, .. },
            MatmulPlan { method: Method::TensorCore(second), stash_bytes: 0, .. },
        ] = &mut plans
        else {
            return Err(Refusal::Unsupported("matmuls that do not both sort their routes"));
        };
        let experts = |op: &Matmul| (op.routes, op.weights.shape[2]);
        require(
            experts(up) == experts(down) && first.choice.tokens == second.choice.tokens,
            "routes that are sorted differently",
        )?;
        second.take_routes_from(first);
        require(first.scratch.total <= SCRATCH_LIMIT, "too much for the scratch memory")?;

        let [first, second] = plans;
        let (first, second) = (first.bind(up), second.bind(down));
        let (scratch_bytes, launches) =
            (first.scratch_bytes, [&first.launches[..], &second.launches].concat());
        let lower = move |scratch, commands: &mut _| {
            first.lower(scratch, commands);
            second.lower(scratch, commands);
        };
        Ok(Plan { scratch_bytes, ..Plan::new(launches, lower) })
    }

    fn footprint(&self) -> Option<Footprint> {
        let [(up, _), (down, _)] = &self.matmuls;
        Some(up.footprint()?.then(down.footprint()?))
    }
}
