//! Tells `ggml-rs check` which kernels could compute a graph.

use std::collections::BTreeSet;

use ggml_rs_dispatch::Policy;
use ggml_rs_ffi::Graph;
use ggml_rs_tuning::query::Round;

use super::partition::Planner;
use super::unit::Unit;
use crate::error::Error;

/// The usual way to run `graph`, and then each alternative that launches a further kernel.
pub fn rounds(graph: &Graph<'_>, policy: &Policy) -> Result<Vec<Round>, Error> {
    let units = |alternative| {
        let policy = Policy { alternative, ..policy.clone() };
        Planner::new(&policy, &|_| false).partition(graph, &mut |_, _| {})
    };
    let usual = units(None)?;
    let counts =
        usual.iter().flat_map(Unit::works).map(|work| policy.alternatives(&*work.op).count());
    let (mut rounds, mut seen) = (Vec::new(), BTreeSet::new());
    for alternative in [None].into_iter().chain((0..counts.max().unwrap_or(0)).map(Some)) {
        let units = units(alternative)?;
        let kernels = units.iter().flat_map(Unit::works).flat_map(|work| work.plan.kernels());
        let kernels: BTreeSet<_> = kernels.map(|kernel| kernel.to_string()).collect();
        if !kernels.is_subset(&seen) {
            seen.extend(kernels.clone());
            rounds.push(Round { alternative, kernels });
        }
    }
    Ok(rounds)
}
