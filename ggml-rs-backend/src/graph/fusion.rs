//! Runs of nodes that one matrix kernel computes: a product, or two under a GLU, and then an ADD.

use ggml_rs_dispatch::{Format, Gate, MulMat, Tensor};
use ggml_rs_ffi::{AllocationDeps, Graph, Node, OpKind};

use super::translate::{activation, product};

/// Nodes that are wired as a fusion needs. Whether they may be fused is still open.
#[derive(Clone, Copy)]
pub struct Pattern {
    /// The first product.
    first: usize,
    /// The second product and the GLU.
    gated: Option<(usize, usize)>,
    add: Option<usize>,
}

/// The patterns that start at node `first`, longest first. They depend on the graph's wiring alone,
/// never on its shapes or flags, and so are the same at every batch size.
pub fn patterns(graph: &Graph<'_>, first: usize) -> impl Iterator<Item = Pattern> + use<> {
    let mut found = [None; 2];
    if graph.node(first).kind() == OpKind::MulMat {
        let gated = gate_after(graph, first);
        let add = add_after(graph, gated.map_or(first, |(_, glu)| glu));
        found = [
            add.map(|_| Pattern { first, gated, add }),
            gated.map(|_| Pattern { first, gated, add: None }),
        ];
    }
    found.into_iter().flatten()
}

/// The next node after `index` that is not a view, if it is a `kind`.
fn next(graph: &Graph<'_>, index: usize, kind: OpKind) -> Option<usize> {
    (index + 1..graph.len())
        .find(|&next| !graph.node(next).is_passive())
        .filter(|&next| graph.node(next).kind() == kind)
}

fn gate_after(graph: &Graph<'_>, first: usize) -> Option<(usize, usize)> {
    let second = next(graph, first, OpKind::MulMat)?;
    let glu = next(graph, second, OpKind::Glu)?;
    let (a, b) = (graph.node(first), graph.node(second));
    let operands = (graph.node(glu).source(0)?, graph.node(glu).source(1)?);
    let wired = a != b && a.source(1) == b.source(1) && (operands == (a, b) || operands == (b, a));
    wired.then_some((second, glu))
}

fn add_after(graph: &Graph<'_>, result: usize) -> Option<usize> {
    let add = next(graph, result, OpKind::Add)?;
    other_side(graph.node(add), graph.node(result)).map(|_| add)
}

/// What `add` adds to `result`.
fn other_side<'a>(add: Node<'a>, result: Node<'a>) -> Option<Node<'a>> {
    match (add.source(0)?, add.source(1)?) {
        (left, right) if left == result && right != result => Some(right),
        (left, right) if right == result && left != result => Some(left),
        _ => None,
    }
}

impl Pattern {
    /// The indices of the nodes, in order.
    pub fn members(&self) -> Vec<usize> {
        let gated = self.gated.into_iter().flat_map(<[usize; 2]>::from);
        [self.first].into_iter().chain(gated).chain(self.add).collect()
    }

    /// The nodes as one op, if that leaves the same values in all memory that is read later.
    pub fn fuse(&self, graph: &Graph<'_>) -> Option<MulMat> {
        let members = self.members();
        if !graph.can_fuse(&members) {
            return None;
        }
        let mut result = graph.node(self.first);
        let mut op = match self.gated {
            Some((_, glu)) => {
                result = graph.node(glu);
                gated_product(result)?
            }
            None => product(result).ok()?,
        };
        if let Some(add) = self.add.map(|add| graph.node(add)) {
            let addend = other_side(add, result)?;
            if members.iter().any(|&member| graph.node(member) == addend.root()) {
                return None;
            }
            op.output = replacement(&op.output, add)?;
            op.addend = Some(addend.describe().ok().filter(|addend| can_add(addend, &op.output))?);
        }

        // The allocator takes the products' operands to be dead by the time the output is written.
        let mut weights = [op.weights].into_iter().chain(op.gate.as_ref().map(|gate| gate.weights));
        if op.hadamard || weights.any(|weights| weights.overlaps(&op.output)) {
            return None;
        }
        op.overwrites_input = op.input.overlaps(&op.output);
        Some(op)
    }
}

fn gated_product(glu: Node<'_>) -> Option<MulMat> {
    let (gate, up) = (product(glu.source(0)?).ok()?, product(glu.source(1)?).ok()?);
    if gate.weights.shape != up.weights.shape {
        return None;
    }
    Some(MulMat {
        output: replacement(&up.output, glu)?,
        gate: Some(Gate { weights: gate.weights, activation: activation(glu).ok()? }),
        precision: up.precision.max(gate.precision),
        constant_weights: up.constant_weights && gate.constant_weights,
        hadamard: up.hadamard || gate.hadamard,
        ..up
    })
}

/// The memory of `node`, if a kernel can write it in place of a product's `output`.
fn replacement(output: &Tensor, node: Node<'_>) -> Option<Tensor> {
    let like = |t: &Tensor| t.format == output.format && t.shape == output.shape && t.is_packed();
    node.describe().ok().filter(like)
}

fn can_add(addend: &Tensor, output: &Tensor) -> bool {
    addend.format == Format::F32
        && (0..4).all(|d| addend.shape[d] == output.shape[d] || addend.shape[d] == 1)
        && (addend == output || !addend.overlaps(output))
}

/// Keeps the allocator from putting a fused output on the operands of its products.
pub fn protect_operands(graph: &Graph<'_>, deps: &AllocationDeps) {
    let mut index = 0;
    while index < graph.len() {
        if let Some(members) = patterns(graph, index).next().map(|pattern| pattern.members()) {
            index = members[members.len() - 1];
            let nodes = members.iter().map(|&member| graph.node(member));
            for operand in nodes.filter(|n| n.kind() == OpKind::MulMat).flat_map(Node::sources) {
                deps.keep(operand, graph.node(index));
            }
        }
        index += 1;
    }
}
