//! Walks along small ops that follow one another, to fuse them.

use ggml_rs_dispatch::{Op, Tensor};
use ggml_rs_ffi::{Graph, Node};

/// Nodes with only views between them.
#[derive(Clone)]
pub struct Chain<'a> {
    graph: Graph<'a>,
    /// The index of the first node that is not a member, view or not.
    next: usize,
    members: Vec<usize>,
}

/// One op that leaves the same values as the nodes at `members` in all memory that is read later.
pub struct Fused {
    pub members: Vec<usize>,
    pub op: Op,
}

impl<'a> Chain<'a> {
    /// An empty chain, whose first member can be the node at `index`.
    pub fn before(graph: &Graph<'a>, index: usize) -> Self {
        Self { graph: *graph, next: index, members: Vec::new() }
    }

    /// The last member. There must be one.
    pub fn tip(&self) -> Node<'a> {
        self.graph.node(self.next - 1)
    }

    /// The index of the node after it.
    pub fn end(&self) -> usize {
        self.next
    }

    /// Adds the next node, if `read` makes something of it.
    pub fn take<T>(&mut self, read: impl FnOnce(Node<'a>) -> Option<T>) -> Option<T> {
        let index = (self.next..self.graph.len()).find(|&at| !self.graph.node(at).is_passive())?;
        let value = read(self.graph.node(index))?;
        self.members.push(index);
        self.next = index + 1;
        Some(value)
    }

    /// Adds the next node, if it is an `op` whose first operand is `input` in any shape.
    pub fn take_on(&mut self, op: &str, input: Node<'a>) -> Option<Node<'a>> {
        self.take(|node| (node.op() == op && reads(node, 0, input)).then_some(node))
    }

    /// Adds the next node, if it is an `op` that combines the tip with something else; and gives that.
    pub fn take_term(&mut self, op: &str) -> Option<Node<'a>> {
        let tip = self.tip();
        self.take(|node| other_side(node, tip).filter(|_| node.op() == op))
    }

    /// Adds all the nodes that `steps` takes, or none if it fails.
    pub fn attempt<T>(&mut self, steps: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (next, members) = (self.next, self.members.len());
        let value = steps(self);
        if value.is_none() {
            self.next = next;
            self.members.truncate(members);
        }
        value
    }

    /// The members as `op`, which reads `operands` and writes the tip and `also_written`; unless
    /// anything else needs the result of another member.
    pub fn fuse(
        &self,
        op: Op,
        operands: &[Node<'a>],
        also_written: Option<Node<'a>>,
    ) -> Option<Fused> {
        let node = |&index: &usize| self.graph.node(index);
        let is_written =
            |index: &usize| [Some(self.tip()), also_written].contains(&Some(node(index)));
        let (outputs, skipped): (Vec<_>, Vec<_>) =
            self.members.iter().copied().partition(is_written);
        let is_among = |indices: &[usize], tensor: Node<'_>| {
            indices.iter().any(|index| [tensor, tensor.root()].contains(&node(index)))
        };
        // Views of the skipped results vanish with them.
        let inside: Vec<_> = (self.members[0]..self.next)
            .filter(|index| self.members.contains(index) || is_among(&skipped, node(index)))
            .collect();
        let is_closed = !operands.iter().any(|&operand| is_among(&self.members, operand))
            && (skipped.is_empty() || self.graph.can_fuse(&inside, &outputs));
        is_closed.then(|| Fused { members: self.members.clone(), op })
    }
}

/// Whether operand `index` of `node` is `tensor`, perhaps reshaped.
pub fn reads(node: Node<'_>, index: usize, tensor: Node<'_>) -> bool {
    let mut source = node.source(index);
    while let Some(reshaped) = source.filter(|&s| s != tensor && s.op() == "RESHAPE") {
        source = reshaped.source(0);
    }
    source.is_some_and(|source| source == tensor)
}

/// What `binary` combines with `known`, on either side.
pub fn other_side<'a>(binary: Node<'a>, known: Node<'a>) -> Option<Node<'a>> {
    match (binary.source(0)?, binary.source(1)?) {
        (left, right) if left == known && right != known => Some(right),
        (left, right) if right == known && left != known => Some(left),
        _ => None,
    }
}

/// Whether a thread may write an element of `output` once it has read that of `operand`.
pub fn is_same_or_apart(operand: &Tensor, output: &Tensor) -> bool {
    operand == output || !operand.overlaps(output)
}
