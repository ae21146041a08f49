//! Joins ops that have been planned, where their addresses allow it.

use ggml_rs_dispatch::Memo;
use ggml_rs_ffi::Graph;
use ggml_rs_ops::fusion::{Work, hazard};
use ggml_rs_ops::{Family, Op, families};

pub fn join(graph: &Graph<'_>, run: &mut Vec<Work>, policy: &Memo<'_>) {
    for family in families() {
        // Replaced works gather in a gap, since closing it at each join would take quadratic time:
        //
        //     | 0..kept: done | kept..first: the gap | first..: to be offered |
        let (mut kept, mut first) = (0, 0);
        while first < run.len() {
            let joined = offer(family, graph, &run[first..])
                .and_then(|(taken, op)| Some((policy.decide(&*op).ok()?.plan, taken, op)));
            let Some((plan, taken, op)) = joined else {
                if kept < first {
                    run.swap(kept, first);
                }
                (kept, first) = (kept + 1, first + 1);
                continue;
            };
            tracing::debug!("{}: joined {} ops: {plan}", family.name, taken.len());
            let rest = &mut run[first..];
            let mut members: Vec<_> =
                taken.iter().flat_map(|&at| &rest[at].members).copied().collect();
            members.sort_unstable();
            let (&last, others) = taken.split_last().expect("a join takes the first work");
            rest[last] = Work { op, plan, members };
            for (rank, &at) in others.iter().enumerate() {
                rest[rank..=at].rotate_right(1);
            }
            first += others.len();
        }
        run.truncate(kept);
    }
    for Work { plan, members, .. } in run {
        tracing::trace!("runs \"{}\": {plan}", graph.node(members[members.len() - 1]).name());
    }
}

/// The positions of the first work and others, and an op that may safely stand for them.
fn offer(family: &Family, graph: &Graph<'_>, run: &[Work]) -> Option<(Vec<usize>, Box<dyn Op>)> {
    let joined = (family.join)(graph, run).filter(|it| hazard::is_safe_to_join(graph, run, it));
    joined.map(|joined| (joined.taken, joined.op)).or_else(|| {
        let deferred =
            (family.defer)(graph, run[0].members[0]).or_else(|| (family.absorb)(graph, run))?;
        Some((hazard::works_replaced(graph, run, &deferred)?, deferred.op))
    })
}
