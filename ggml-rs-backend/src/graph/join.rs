//! Joins ops that have been planned, where their addresses allow it.

use ggml_rs_dispatch::Policy;
use ggml_rs_ffi::Graph;
use ggml_rs_ops::families;
use ggml_rs_ops::fusion::{Joined, Work, hazard};

pub fn join(graph: &Graph<'_>, run: &mut Vec<Work>, policy: &Policy) {
    for family in families() {
        let mut first = 0;
        while first < run.len() {
            let joined = (family.join)(graph, &run[first..])
                .filter(|joined| hazard::is_safe_to_join(graph, &run[first..], joined))
                .and_then(|joined| Some((policy.decide(&*joined.op).ok()?.plan, joined)));
            let Some((plan, Joined { taken, op, .. })) = joined else {
                first += 1;
                continue;
            };
            tracing::debug!("{}: joined {} ops: {plan}", family.name, taken.len());
            let mut members: Vec<_> =
                taken.iter().rev().flat_map(|at| run.remove(first + at).members).collect();
            members.sort_unstable();
            run.insert(
                first + taken[taken.len() - 1] + 1 - taken.len(),
                Work { op, plan, members },
            );
        }
    }
}
