//! ```text
//! function = (UNARY | SQR | CLAMP | ...) MUL
//! ```

use ggml_rs_ffi::Graph;

use crate::elementwise::{Unary, function};
use crate::fusion::{Chain, Fused, single};

pub(super) fn fuse<'a>(graph: &Graph<'a>, first: usize) -> Option<Fused<'a>> {
    let mut chain = Chain::before(graph, first);
    let function = chain.take(|node| single(node).and(function(node)))?;
    let operands = [chain.tip().source(0)?, chain.take_term("MUL")?];
    let [input, factor, output] = [operands[0], operands[1], chain.tip()].map(single);
    let op = Unary { function, input: input?, factor: Some(factor?), output: output? };
    Some(chain.fuse(op, &operands, None))
}
