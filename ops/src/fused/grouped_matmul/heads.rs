//! What the launch of one token, or of a few, can take over from the `heads` family.
//!
//! ```text
//! Q, V, K, heads(Q, V, K)   becomes one op, if RoPE turns neighbours and no head has a norm
//! HADAMARD, output matmul   likewise for one token, after attention on a quantized cache
//! ```

use ggml_rs_core::{Format, Tensor};
use ggml_rs_ffi::{AllocationDeps, Graph};

use crate::fused::grouped_matmul::GroupedMatmul;
use crate::fused::heads::{Heads, HeadsPart, is_hadamard};
use crate::fusion::{Joined, Work};
use crate::matmul::Matmul;
use crate::rope::rotation_of;

/// A transform's run must fill whole lanes of 16 values, in a warp of as few as 16 lanes.
const HADAMARD_SIZES: [u64; 5] = [16, 32, 64, 128, 256];

/// Views and a CONT at most lie between the transform and its matmul.
const MOST_NODES: usize = 4;

/// `run[0]` is `group`.
pub(super) fn join_after(group: &GroupedMatmul, run: &[Work]) -> Option<Joined> {
    let Heads { parts } = run.get(1)?.op.downcast()?;
    let finishes = |part: &HeadsPart| {
        let is_source = |op: &Matmul| {
            let has_its_tokens = part.input.shape[2..] == [op.output.rows(), 1];
            op.gate.is_none() && has_its_tokens && is_all_of(&part.input, &op.output)
        };
        is_pairwise(part) && group.matmuls.iter().any(is_source)
    };
    let rotations = Vec::from_iter(parts.iter().filter_map(|part| part.rotation.as_ref()));
    let is_distinct = |(at, part): (usize, &HeadsPart)| {
        parts[..at].iter().all(|earlier| earlier.input.address != part.input.address)
    };
    let suits = group.heads.is_empty()
        && parts.iter().all(finishes)
        && parts.iter().enumerate().all(is_distinct)
        && rotations.windows(2).all(|two| two[0] == two[1]);
    let op = suits.then(|| Box::new(GroupedMatmul { heads: parts.clone(), ..group.clone() }))?;
    Some(Joined { taken: vec![0, 1], leading: 1, readers: None, op })
}

/// `run[0]` is `heads`.
pub(super) fn join_before(graph: &Graph<'_>, heads: &Heads, run: &[Work]) -> Option<Joined> {
    let ([part], matmul) = (&heads.parts[..], run.get(1)?.op.downcast::<Matmul>()?) else {
        return None;
    };
    let hadamard = part.hadamard.filter(|size| HADAMARD_SIZES.contains(size));
    let input = Tensor { address: part.input.address, ..matmul.input };
    let suits = hadamard.is_some()
        && input.rows() == 1
        && *part == HeadsPart { hadamard, ..HeadsPart::new(part.input, part.output) }
        && is_all_of(&part.output, &matmul.input)
        && is_all_of(&part.input, &input);
    let reads = |&index: &usize| {
        let node = graph.node(index);
        node.op() == "MUL_MAT"
            && node.source(1).is_some_and(|it| it.address() == part.output.address)
    };
    let readers = Some(run[1].members.iter().copied().filter(reads).collect());
    let matmul = Matmul { input, overwrites_input: false, ..matmul.clone() };
    let op =
        suits.then(|| Box::new(GroupedMatmul { hadamard, ..GroupedMatmul::of(vec![matmul]) }))?;
    Some(Joined { taken: vec![0, 1], leading: 1, readers, op })
}

/// The matmul reads the transform's input, and so its result must lie elsewhere.
pub(super) fn keep(graph: &Graph<'_>, index: usize, deps: &AllocationDeps) -> Option<usize> {
    let transform = Some(graph.node(index)).filter(|&node| is_hadamard(node))?;
    let mut rest = (index + 1..graph.len()).take(MOST_NODES).map(|at| graph.node(at));
    let matmul = rest.find(|node| !node.is_passive()).filter(|node| node.op() == "MUL_MAT")?;
    (matmul.source(1)?.root() == transform).then_some(())?;
    deps.keep(transform.source(1)?.root(), matmul);
    Some(index + 1)
}

/// Whether `heads` are the F32 `rows`, in order.
fn is_all_of(heads: &Tensor, rows: &Tensor) -> bool {
    let is_plain = |it: &Tensor| it.format == Format::F32 && it.is_packed();
    let is_same = (heads.address, heads.elements()) == (rows.address, rows.elements());
    is_same && is_plain(heads) && is_plain(rows)
}

/// Whether each two neighbours can be finished alone, and stay in order.
fn is_pairwise(part: &HeadsPart) -> bool {
    let HeadsPart { input, output, rotation, factor, indices, .. } = part.clone();
    let turns_neighbours =
        rotation.as_ref().is_none_or(|it| rotation_of(it, &input).pairs_halves == 0);
    let ([size, heads, ..], head_bytes) = (input.shape, output.format.row_bytes(input.shape[0]));
    *part == HeadsPart { rotation, factor, indices, ..HeadsPart::new(input, output) }
        && turns_neighbours
        && indices.is_none_or(|indices| indices.is_packed())
        && !output.format.is_quantized()
        && output.rows_aligned_to(output.format.row_bytes(2))
        && output.shape[0] == size
        && (output.strides[1] == head_bytes || heads == 1)
}
