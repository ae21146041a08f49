//! The parts into which a graph is cut.

use std::ops::Range;

use ggml_rs_ffi::Node;
use ggml_rs_ops::fusion::Work;

/// Work for one of the two streams, or for the CPU.
#[derive(Debug)]
pub enum Unit {
    /// Ops of ours, in order: each a node, or several fused.
    Ours(Vec<Work>),
    /// A slice of the graph for stock. It includes the views among and after its nodes, which are
    /// part of some of stock's fusions.
    Stock(Range<usize>),
    /// The node at this index, whose memory is ours although no kernel here can compute it.
    Cpu(usize),
}

impl Unit {
    pub fn works(&self) -> &[Work] {
        if let Self::Ours(works) = self { works } else { &[] }
    }
}

/// Whether computing `node` would change any memory.
pub fn has_work(node: Node<'_>) -> bool {
    !node.is_passive() && node.is_wanted() && !writes_nothing(node)
}

/// Whether `node` writes no element. The result of SET_ROWS is the whole table that it writes to.
pub fn writes_nothing(node: Node<'_>) -> bool {
    node.is_empty() || node.op() == "SET_ROWS" && node.source(0).is_some_and(Node::is_empty)
}
