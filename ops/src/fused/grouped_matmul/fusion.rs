//! Joins neighbouring matmuls of one input, and the norm that makes it.
//!
//! ```text
//! norm, Q, V, K      becomes one op, which leaves the norm's result unwritten
//! norm, gate and up  likewise
//! ```
//!
//! This comes after `heads`, which clears the queries' other ops from between the matmuls.

use ggml_rs_ffi::Graph;

use super::heads;
use crate::fused::grouped_matmul::{GroupedMatmul, InputNorm};
use crate::fusion::hazard::are_independent;
use crate::fusion::{Joined, Work};
use crate::matmul::Matmul;
use crate::norm::{Norm, NormKind};

/// More than any model has on one input.
const MOST_MATMULS: usize = 8;

pub(super) fn join(graph: &Graph<'_>, run: &[Work]) -> Option<Joined> {
    if let Some(group) = run[0].op.downcast() {
        return heads::join_after(group, run);
    }
    if let Some(transform) = run[0].op.downcast() {
        return heads::join_before(graph, transform, run);
    }
    let Some(norm) = run[0].op.downcast::<Norm>() else {
        let matmuls = Some(neighbours(run)).filter(|matmuls| matmuls.len() > 1)?;
        let taken = (0..matmuls.len()).collect();
        let op = Box::new(GroupedMatmul::of(matmuls));
        return Some(Joined { taken, leading: 0, readers: None, op });
    };
    let Norm {
        kind: NormKind::Rms,
        epsilon,
        input,
        weight: Some(weight),
        addend: None,
        factor: None,
        output,
    } = *norm
    else {
        return None;
    };
    let mut matmuls =
        Some(neighbours(&run[1..])).filter(|it| it.first().is_some_and(|op| op.input == output))?;
    for op in &mut matmuls {
        (op.input, op.overwrites_input) = (input, false);
    }
    let result = run[0].members.last().map(|&last| graph.node(last));
    let is_reader = |&index: &usize| {
        let node = graph.node(index);
        node.op() == "MUL_MAT" && node.source(1) == result && node.source(0) != result
    };
    let members = run[1..=matmuls.len()].iter().flat_map(|work| work.members.iter().copied());
    let readers: Vec<_> = members.filter(is_reader).collect();
    // A gate that is an op of its own shares its members with an op that is not taken.
    let linears: usize = matmuls.iter().map(|op| 1 + usize::from(op.gate_matmul().is_some())).sum();
    let readers = Some(Some(readers).filter(|readers| readers.len() == linears)?);
    let (taken, norm) = ((0..=matmuls.len()).collect(), Some(InputNorm { weight, epsilon }));
    let op = Box::new(GroupedMatmul { norm, ..GroupedMatmul::of(matmuls) });
    Some(Joined { taken, leading: 1, readers, op })
}

/// The matmuls at the start of `run` that share an input, and could run in any order.
fn neighbours(run: &[Work]) -> Vec<Matmul> {
    let mut matmuls: Vec<Matmul> = Vec::new();
    for op in run.iter().map_while(|work| work.op.downcast::<Matmul>()).take(MOST_MATMULS) {
        let fits = |other: &Matmul| other.input == op.input && are_independent(other, op);
        if op.routes.is_some() || !matmuls.iter().all(fits) {
            break;
        }
        matmuls.push(op.clone());
    }
    matmuls
}
