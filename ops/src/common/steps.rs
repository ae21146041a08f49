//! Plans for ops that are a series of other ops.

use ggml_rs_core::{Caps, Refusal, SCRATCH_LIMIT, Standing};

use crate::common::checks::require;
use crate::{Op, Plan};

/// Scratch memory is aligned to this, which is all that a plan may know of its address.
const ALIGNMENT: u64 = 256;

/// Ops that run in order.
pub(crate) type Steps = Vec<Box<dyn Op>>;

/// Runs the ops that `steps` gives for the address of `shared_bytes` of scratch memory, through which
/// they pass results on.
pub(crate) fn plan_steps(
    caps: &Caps,
    shared_bytes: u64,
    steps: impl Fn(u64) -> Steps + 'static,
) -> Result<Plan, Refusal> {
    let (caps, shared_bytes) = (caps.clone(), shared_bytes.next_multiple_of(ALIGNMENT));
    let plans_at = move |scratch| -> Result<Vec<Plan>, Refusal> {
        steps(scratch).iter().map(|op| op.plan(&caps)).collect()
    };
    let plans = plans_at(ALIGNMENT)?;
    let scratch_bytes = shared_bytes + plans.iter().map(|it| it.scratch_bytes).max().unwrap_or(0);
    require(scratch_bytes <= SCRATCH_LIMIT, "too much for the scratch memory")?;
    let is_preferred = plans.iter().all(|plan| plan.standing == Standing::Preferred);
    let launches = plans.into_iter().flat_map(|plan| plan.launches).collect();
    let plan = Plan::new(launches, move |scratch, commands| {
        for plan in plans_at(scratch).expect("only the address differs") {
            plan.lower(scratch + shared_bytes, commands);
        }
    });
    let standing = if is_preferred { Standing::Preferred } else { Standing::Fallback };
    Ok(Plan { scratch_bytes, standing, ..plan })
}
