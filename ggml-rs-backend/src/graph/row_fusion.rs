//! Fuses the small ops that work on one row at a time.
//!
//! ```text
//! heads    = [RMS_NORM [MUL]] [ROPE] [SCALE] [SET_ROWS]     with a ROPE or a SET_ROWS
//! norm     = (RMS_NORM | NORM | L2_NORM) [MUL] [ADD]
//! function = (UNARY | SQR | CLAMP | ...) MUL
//! ```
//!
//! The results that are skipped are F32, since a narrower one would have been rounded.

use ggml_rs_dispatch::{Format, Function, Heads, HeadsPart, Norm, Op, Tensor, Unary, Weight};
use ggml_rs_ffi::{Graph, Node};

use super::chain::{Chain, Fused, is_same_or_apart};
use super::translate::{function, norm, rotation, set_rows};

/// The fusions that start at node `first`, the longest first.
pub fn fusions(graph: &Graph<'_>, first: usize) -> Vec<Fused> {
    let mut found = Vec::new();
    for find in [functions, norms, heads] {
        find(Chain::before(graph, first), &mut found);
    }
    found.reverse();
    found
}

fn single(node: Node<'_>) -> Option<Tensor> {
    node.describe().ok().filter(|tensor| tensor.format == Format::F32)
}

fn weight(node: Node<'_>) -> Option<Weight> {
    Some(Weight { tensor: node.describe().ok()?, is_constant: node.is_constant() })
}

fn functions(mut chain: Chain<'_>, found: &mut Vec<Fused>) -> Option<()> {
    let function = chain.take(|node| single(node).and(function(node)))?;
    let operands = [chain.tip().source(0)?, chain.take_term("MUL")?];
    let [input, factor, output] = [operands[0], operands[1], chain.tip()].map(single);
    let (input, factor, output) = (input?, factor?, output?);
    if is_same_or_apart(&input, &output) && is_same_or_apart(&factor, &output) {
        let op = Op::Unary(Unary { function, input, factor: Some(factor), output });
        found.extend(chain.fuse(op, &operands, None));
    }
    Some(())
}

fn norms(mut chain: Chain<'_>, found: &mut Vec<Fused>) -> Option<()> {
    let mut op = chain.take(|node| single(node).and(norm(node).ok()))?;
    let mut operands = vec![chain.tip().source(0)?];
    for kind in ["MUL", "ADD"] {
        let Some(term) = chain.take_term(kind) else { continue };
        operands.push(term);
        op.output = single(chain.tip())?;
        match kind {
            "MUL" => op.weight = Some(weight(term)?),
            _ => op.addend = Some(term.describe().ok()?),
        }
        let Norm { input, weight, addend, output, .. } = op;
        let mut read = [Some(input), weight.map(|w| w.tensor), addend].into_iter().flatten();
        if read.all(|tensor| is_same_or_apart(&tensor, &output)) {
            found.extend(chain.fuse(Op::Norm(op.clone()), &operands, None));
        }
    }
    Some(())
}

fn heads(mut chain: Chain<'_>, found: &mut Vec<Fused>) -> Option<()> {
    let mut offer = |chain: &Chain<'_>, part: &HeadsPart, operands: &[Node<'_>]| {
        let is_in_place = part.input == part.output && part.indices.is_none();
        if !part.operands().skip(is_in_place.into()).any(|tensor| tensor.overlaps(&part.output)) {
            let op = Op::Heads(Heads { parts: vec![part.clone()] });
            found.extend(chain.fuse(op, operands, None));
        }
    };
    if let Some(part) = chain.take(|node| HeadsPart::of_rows(&set_rows(node).ok()?)) {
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
            (part.weight, part.output) = (Some(weight(term)?), single(chain.tip())?);
            operands.push(term);
        }
        let tip = chain.tip();
        rope = chain.take(|n| (n.op() == "ROPE" && n.source(0)? == tip).then_some(n));
    }
    if let Some(rope) = rope {
        (part.rotation, part.output) = (Some(rotation(rope).ok()?), single(rope)?);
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
        part.followed_by(&set_rows(node).ok().filter(|_| is_wired)?)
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
pub fn queries_and_keys<'a>(graph: &Graph<'a>, index: usize) -> Option<(Node<'a>, Node<'a>)> {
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
