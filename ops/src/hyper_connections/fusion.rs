//! ```text
//! weights = SCALE SIGMOID ADD MUL(logits)
//! ```
//!
//! The DSV4_HC_PRE or DSV4_HC_POST that reads them works them out for itself.

use ggml_rs_ffi::{AllocationDeps, Graph, Node};

use super::{MergeStreams, MixStreams, Squashing};
use crate::elementwise::{Function, function};
use crate::fusion::{Chain, Deferred, Web, op_of, single};

/// Nodes that are wired as above. Their shapes have not been looked at.
struct Wiring<'a> {
    web: Web<'a>,
    /// The logits, their scale and their bias.
    operands: [Node<'a>; 3],
    weights: Node<'a>,
    reader: Node<'a>,
}

impl<'a> Wiring<'a> {
    fn at(graph: &Graph<'a>, first: usize) -> Option<Self> {
        let mut chain = Chain::before(graph, first);
        let product = chain.take(|node| (node.op() == "MUL").then_some(node))?;
        let bias = chain.take_term("ADD")?;
        for op in ["SIGMOID", "SCALE"] {
            let tip = chain.tip();
            chain.take(|node| (node.op_name() == op && node.source(0)? == tip).then_some(()))?;
        }
        let (mut web, weights) = (Web::after(&chain), chain.tip());
        let readers = [("DSV4_HC_PRE", 1), ("DSV4_HC_POST", 2)];
        let reader = readers.into_iter().find_map(|(op, index)| {
            web.take_reader(op, weights, index).filter(|it| it.source(index) == Some(weights))
        })?;
        Some(Self {
            web,
            operands: [product.source(0)?, product.source(1)?, bias],
            weights,
            reader,
        })
    }
}

pub(super) fn keep(graph: &Graph<'_>, first: usize, deps: &AllocationDeps) -> Option<usize> {
    let Wiring { operands: [logits, ..], reader, .. } = Wiring::at(graph, first)?;
    deps.keep(logits.root(), reader);
    Some(first + 1)
}

pub(super) fn defer<'a>(graph: &Graph<'a>, first: usize) -> Option<Deferred<'a>> {
    let Wiring { web, operands, weights, reader } = Wiring::at(graph, first)?;
    let [logits, scale, bias] = operands.map(single);
    let logits =
        logits.filter(|logits| single(weights).is_some_and(|it| it.shape == logits.shape))?;
    let Function::Linear { factor, bias: offset } = function(weights)? else { return None };
    let squashing = Some(Squashing { scale: scale?, bias: bias?, factor, offset });
    let operands = reader.sources().filter(|&it| it != weights).chain(operands).collect();
    Some(match op_of::<MergeStreams>(reader) {
        Some(op) => {
            web.defer(MergeStreams { weights: logits, squashing, ..op }, operands, &[reader])
        }
        None => web.defer(
            MixStreams { shares: logits, squashing, ..op_of(reader)? },
            operands,
            &[reader],
        ),
    })
}
