//! ```text
//! heads = [RMS_NORM [MUL]] [ROPE] [SCALE] [SET_ROWS]     with a ROPE or a SET_ROWS
//! ```
//!
//! llama.cpp embeds the queries' positions before it computes the keys and values. That op is put
//! off until theirs:
//!
//! ```text
//! Q, heads(Q), V, K, heads(K), heads(V)   becomes   Q, V, K, heads(Q, K, V)
//! ```

use ggml_rs_ffi::{AllocationDeps, Fields, Graph, Node};

use crate::common::Weight;
use crate::copy::set_rows;
use crate::elementwise::{Function, function};
use crate::fused::heads::{Heads, HeadsPart};
use crate::fusion::{Chain, Fused, Joined, Work, single};
use crate::matmul::Matmul;

pub(super) fn fuse<'a>(graph: &Graph<'a>, first: usize) -> Vec<Fused<'a>> {
    let mut found = Vec::new();
    offer_each(Chain::before(graph, first), &mut found);
    found
}

pub(super) fn keep(graph: &Graph<'_>, index: usize, deps: &AllocationDeps) -> Option<usize> {
    let (queries, keys) = queries_and_keys(graph, index)?;
    deps.keep(queries, keys);
    Some(index + 1)
}

pub(super) fn join(_: &Graph<'_>, run: &[Work]) -> Option<Joined> {
    let earlier: &Heads = run[0].op.downcast()?;
    let next = (1..run.len()).find(|&at| run[at].op.downcast::<Matmul>().is_none())?;
    let later: &Heads = run[next].op.downcast()?;
    let op = Box::new(Heads { parts: [&earlier.parts[..], &later.parts].concat() });
    Some(Joined { taken: vec![0, next], leading: 0, readers: None, op })
}

fn offer_each<'a>(mut chain: Chain<'a>, found: &mut Vec<Fused<'a>>) -> Option<()> {
    let mut offer = |chain: &Chain<'a>, part: &HeadsPart, operands: &[Node<'a>]| {
        found.push(chain.fuse(Heads { parts: vec![part.clone()] }, operands, None));
    };
    if let Some(part) = chain.take(|node| HeadsPart::of_rows(&set_rows(node)?)) {
        offer(&chain, &part, &[]);
        return Some(());
    }
    let starts = |node: Node<'_>| matches!(node.op(), "RMS_NORM" | "ROPE");
    let first = chain.take(|node| starts(node).then_some(node))?;
    let mut operands: Vec<_> = first.sources().collect();
    let mut part = HeadsPart::new(single(first.source(0)?)?, single(first)?);

    let mut rope = Some(first);
    if first.op() == "RMS_NORM" {
        part.epsilon = Some(first.float_parameter(0));
        if let Some(term) = chain.take_term("MUL") {
            (part.weight, part.output) = (Some(Weight::of(term)?), single(chain.tip())?);
            operands.push(term);
        }
        let tip = chain.tip();
        rope = chain.take(|n| (n.op() == "ROPE" && n.source(0)? == tip).then_some(n));
    }
    if let Some(rope) = rope {
        (part.rotation, part.output) =
            (Some(Fields::read(rope, crate::rope::read).ok()?.rotation), single(rope)?);
        operands.extend(rope.sources().skip(1));
        offer(&chain, &part, &operands);
        if let Some(factor) = chain.take(|node| plain_scale(node, rope)) {
            (part.factor, part.output) = (factor, single(chain.tip())?);
            offer(&chain, &part, &operands);
        }
    }

    let tip = chain.tip();
    let cached = chain.take(|node| {
        let is_wired =
            node.source(0)?.root() == tip.root() && part.input.shape == part.output.shape;
        part.followed_by(&set_rows(node).filter(|_| is_wired)?)
    })?;
    operands.extend(chain.tip().sources().skip(1));
    offer(&chain, &cached, &operands);
    Some(())
}

/// The factor, if `node` only multiplies `input` by one.
fn plain_scale(node: Node<'_>, input: Node<'_>) -> Option<f32> {
    match function(node)? {
        Function::Linear { factor, bias: 0.0 } if node.source(0)? == input => Some(factor),
        _ => None,
    }
}

/// If node `index` is a ROPE and another follows before attention: what the first one's fusion
/// reads, and the second. The two share a launch only if the former lasts until the latter.
fn queries_and_keys<'a>(graph: &Graph<'a>, index: usize) -> Option<(Node<'a>, Node<'a>)> {
    let mut queries = Some(graph.node(index)).filter(|node| node.op() == "ROPE")?.source(0)?;
    for step in ["MUL", "RMS_NORM"] {
        if queries.op() == step {
            queries = queries.source(0)?;
        }
    }
    let ends = ["ROPE", "SET_ROWS", "CPY", "FLASH_ATTN_EXT", "SOFT_MAX"];
    let next =
        (index + 1..graph.len()).map(|at| graph.node(at)).find(|node| ends.contains(&node.op()))?;
    (next.op() == "ROPE").then_some((queries.root(), next))
}
