//! ```text
//! norm = (RMS_NORM | NORM | L2_NORM) [MUL] [ADD [MUL]]
//! ```

use ggml_rs_ffi::{Fields, Graph};

use crate::common::Weight;
use crate::fusion::{Chain, Fused, single};
use crate::norm::Norm;

pub(super) fn fuse<'a>(graph: &Graph<'a>, first: usize) -> Option<Vec<Fused<'a>>> {
    let mut chain = Chain::before(graph, first);
    let norm = |node| Fields::read(node, super::op::read).ok()?.downcast::<Norm>().cloned();
    let mut op = chain.take(|node| single(node).and_then(|_| norm(node)))?;
    let (mut operands, mut found) = (vec![chain.tip().source(0)?], Vec::new());
    for step in ["MUL", "ADD"] {
        let Some(term) = chain.take_term(step) else { continue };
        let (Some(output), Some(weight)) = (single(chain.tip()), Weight::of(term)) else { break };
        operands.push(term);
        op.output = output;
        match step {
            "MUL" => op.weight = Some(weight),
            _ => op.addend = Some(weight.tensor),
        }
        found.push(chain.fuse(op.clone(), &operands, None));
    }
    // Gemma 4 scales the result of each layer by one number.
    if op.addend.is_some()
        && let Some(term) = chain.take_term("MUL")
        && let (Some(factor), Some(output)) = (single(term), single(chain.tip()))
        && factor.elements() == 1
    {
        operands.push(term);
        found.push(chain.fuse(Norm { factor: Some(factor), output, ..op }, &operands, None));
    }
    Some(found)
}
