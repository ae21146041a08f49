//! Joins neighbouring products of one input, and the norm that makes it.
//!
//! ```text
//! norm, Q, V, K      becomes one op, which leaves the norm's result unwritten
//! norm, gate and up  likewise
//! ```
//!
//! This comes after `merge`, which clears the queries' other ops from between the products.

use std::collections::HashMap;

use ggml_rs_dispatch::policy::Policy;
use ggml_rs_dispatch::{InputNorm, MulMat, Norm, NormKind, Op, Projections};
use ggml_rs_ffi::Graph;

use super::footprint::Footprint;
use super::partition::Unit;

/// How many nodes after a norm are searched for its readers. Those of attention lie within 20.
const REACH: usize = 32;
/// ggml checks fusions of fewer than 32 nodes.
const MOST_READERS: usize = 8;

/// How many products take the result of the nodes at `members` as their input, if nothing else
/// needs it.
pub fn sole_readers(graph: &Graph<'_>, members: &[usize]) -> Option<usize> {
    let last = *members.last()?;
    let result = Some(graph.node(last));
    let readers: Vec<_> = (last + 1..graph.len().min(last + REACH))
        .filter(|&index| {
            let node = graph.node(index);
            node.op() == "MUL_MAT" && node.source(1) == result && node.source(0) != result
        })
        .take(MOST_READERS)
        .collect();
    graph.can_fuse(&[members, &readers].concat(), &readers).then_some(readers.len())
}

/// `readers` has the [`sole_readers`] of norms, by their index among the units.
pub fn join(units: Vec<Unit>, readers: &HashMap<usize, usize>, policy: &Policy) -> Vec<Unit> {
    let mut joined = Vec::with_capacity(units.len());
    let mut rest = units.into_iter();
    let mut index = 0;
    while let Some(first) = rest.as_slice().first() {
        let found = match first {
            Unit::Ours(Op::Norm(norm), _) => {
                readers.get(&index).and_then(|&count| with_norm(norm, count, &rest.as_slice()[1..]))
            }
            _ => Some(Projections { norm: None, products: neighbours(rest.as_slice()) })
                .filter(|op| op.products.len() > 1),
        };
        let planned = found.and_then(|op| {
            let replaced = op.products.len() + usize::from(op.norm.is_some());
            let op = Op::Projections(op);
            let plan = policy.decide(&op).ok()?.plan;
            tracing::debug!("joined {replaced} ops: {plan}");
            Some((replaced, Unit::Ours(op, plan)))
        });
        let taken = planned.as_ref().map_or(1, |&(replaced, _)| replaced);
        let last = rest.nth(taken - 1);
        joined.extend(planned.map(|(_, unit)| unit).or(last));
        index += taken;
    }
    joined
}

/// The products at the start of `units` that share an input, and could run in any order.
fn neighbours(units: &[Unit]) -> Vec<MulMat> {
    let mut products: Vec<MulMat> = Vec::new();
    for op in units.iter().map_while(Unit::product).take(MOST_READERS) {
        let fits = |other: &MulMat| {
            other.input == op.input
                && !Footprint::of_product(other).conflicts_with(&Footprint::of_product(op))
        };
        if op.routes.is_some() || !products.iter().all(fits) {
            break;
        }
        products.push(op.clone());
    }
    products
}

/// `norm` with the products at the start of `units`, if those are all of its `readers`.
fn with_norm(norm: &Norm, readers: usize, units: &[Unit]) -> Option<Projections> {
    let Norm { kind: NormKind::Rms, epsilon, input, weight: Some(weight), addend: None, output } =
        *norm
    else {
        return None;
    };
    let mut products = neighbours(units);
    let lanes: usize = products.iter().map(|op| 1 + usize::from(op.gate_product().is_some())).sum();
    // The allocator takes the norm's operands to be dead by now.
    let fits = |op: &MulMat| {
        op.input == output && !op.output.overlaps(&input) && !op.output.overlaps(&weight.tensor)
    };
    if lanes != readers || !products.iter().all(fits) {
        return None;
    }
    for op in &mut products {
        (op.input, op.overwrites_input) = (input, false);
    }
    Some(Projections { norm: Some(InputNorm { weight, epsilon }), products })
}
