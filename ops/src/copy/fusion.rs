//! Drops copies.
//!
//! | Nodes | Become |
//! |---|---|
//! | A matmul, and a CONT that puts its rows in another order | The matmul, which writes them so |
//! | A CONT that changes nothing, and a matmul | The matmul, which reads the original |
//! | GET_ROWS and SET_ROWS | One copy |
//!
//! llama.cpp packs the heads of attention's result with a CONT. For a single token they are in order
//! already.

use ggml_rs_core::{Format, Tensor};
use ggml_rs_ffi::{AllocationDeps, Graph};

use crate::copy::{Convert, GetRows, MoveRows, set_rows};
use crate::fusion::{Chain, Deferred, Fused, Joined, Work, op_of, single};
use crate::matmul::Matmul;

pub(super) fn keep(graph: &Graph<'_>, index: usize, deps: &AllocationDeps) -> Option<usize> {
    keep_for_writing(graph, index, deps).or_else(|| keep_for_reading(graph, index, deps))
}

fn keep_for_writing(graph: &Graph<'_>, index: usize, deps: &AllocationDeps) -> Option<usize> {
    let mut chain = Chain::before(graph, index);
    let matmul = chain.take(|node| (node.op() == "MUL_MAT").then_some(node))?;
    let copy = chain.take(|node| (node.op() == "CONT").then_some(node))?;
    let input =
        matmul.source(1).filter(|_| copy.source(0).is_some_and(|it| it.root() == matmul))?;
    deps.keep(input.root(), copy);
    Some(index + 1)
}

fn keep_for_reading(graph: &Graph<'_>, index: usize, deps: &AllocationDeps) -> Option<usize> {
    let mut chain = Chain::before(graph, index);
    let copy = chain.take(|node| (node.op() == "CONT").then_some(node))?;
    let matmul = chain.take(|node| (node.op() == "MUL_MAT").then_some(node))?;
    let source = copy.source(0).filter(|_| matmul.source(1).is_some_and(|it| it.root() == copy))?;
    deps.keep(source.root(), matmul);
    Some(index + 1)
}

pub(super) fn move_rows<'a>(graph: &Graph<'a>, first: usize) -> Option<Fused<'a>> {
    let mut chain = Chain::before(graph, first);
    let rows = chain.take(|node| single(node).filter(|_| node.op() == "GET_ROWS").map(|_| node))?;
    let set = chain.take(|node| set_rows(node).filter(|_| node.source(0) == Some(rows)))?;
    let get = op_of::<GetRows>(rows).filter(|get| get.table.format == Format::F32)?;
    let operands = Vec::from_iter(rows.sources().chain(chain.tip().sources().skip(1)));
    Some(chain.fuse(MoveRows { get, set }, &operands, None))
}

pub(super) fn absorb<'a>(graph: &Graph<'a>, run: &[Work]) -> Option<Deferred<'a>> {
    let (matmul, Convert { input, output }): (&Matmul, _) =
        (run[0].op.downcast()?, run.get(1)?.op.downcast()?);
    let (&[product], &[copy]) = (&run[0].members[..], &run[1].members[..]) else { return None };
    // This order of the dimensions is its own inverse.
    const SWAPPED: [usize; 4] = [0, 2, 1, 3];
    let is_wired = graph.node(copy).source(0)?.root() == graph.node(product)
        && *input == matmul.output.permuted(SWAPPED)
        && matmul.routes.is_none()
        && output.format == input.format
        && output.is_packed();
    let output = output.reshaped(input.shape).permuted(SWAPPED);
    is_wired.then(|| Deferred {
        members: vec![product, copy],
        written: vec![copy],
        operands: graph.node(product).sources().collect(),
        op: Box::new(Matmul { output, overwrites_input: false, ..matmul.clone() }),
    })
}

pub(super) fn join(graph: &Graph<'_>, run: &[Work]) -> Option<Joined> {
    let (Convert { input, output }, matmul) = (run[0].op.downcast()?, run.get(1)?.op.downcast()?);
    let Matmul { input: read, output: product, .. } = matmul;
    let is_idle = input.format == output.format
        && input.is_packed()
        && output.is_packed()
        && input.address.abs_diff(output.address).is_multiple_of(16);
    if !is_idle || read.extent() != output.extent() || input.overlaps(product) {
        return None;
    }
    // A gate that is an op of its own shares its members with one that would still read the copy.
    if run.get(2).is_some_and(|next| next.members == run[1].members) {
        return None;
    }
    let copy = graph.node(run[0].members[0]);
    let is_reader = |&index: &usize| {
        let sources = graph.node(index).sources().map(|source| source.root() == copy);
        graph.node(index).op() == "MUL_MAT" && sources.take(2).eq([false, true])
    };
    let readers = Some(run[1].members.iter().copied().filter(is_reader).collect());
    let input = Tensor { address: input.address, ..*read };
    let op = Box::new(Matmul { input, overwrites_input: false, ..matmul.clone() });
    Some(Joined { taken: vec![0, 1], leading: 1, readers, op })
}
