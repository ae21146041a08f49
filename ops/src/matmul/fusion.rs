//! Turns a [`Pattern`] into matmuls, where its shapes allow that.

use ggml_rs_core::{Format, Tensor};
use ggml_rs_ffi::{AllocationDeps, Graph, Node};

use super::pattern::{Linear, Pattern, Term, patterns};
use crate::elementwise::activation;
use crate::fusion::Fused;
use crate::matmul::{Affine, Gate, GateSource, Matmul};

pub(crate) fn fuse<'a>(graph: &Graph<'a>, first: usize) -> Vec<Fused<'a>> {
    patterns(graph, first).iter().filter_map(|pattern| fuse_pattern(graph, pattern)).collect()
}

/// Keeps the allocator from putting a fused output on operands that other blocks still read.
pub(crate) fn keep(graph: &Graph<'_>, first: usize, deps: &AllocationDeps) -> Option<usize> {
    let longest = *patterns(graph, first).first()?;
    longest.linear_operands().for_each(|operand| deps.keep(operand, graph.node(longest.last())));
    Some(longest.last() + 1)
}

/// The index of the last node that may be fused with the matmul at `first`.
pub(crate) fn last_fused(graph: &Graph<'_>, first: usize) -> usize {
    patterns(graph, first).first().map_or(first, Pattern::last)
}

/// There is one op, or two if the gate is apart.
fn fuse_pattern<'a>(graph: &Graph<'a>, pattern: &Pattern<'a>) -> Option<Fused<'a>> {
    let mut ops = Vec::new();
    let mut op = Matmul { squares_relu: pattern.square.is_some(), ..linear(&pattern.linear)? };
    if let Some(gate) = &pattern.gate {
        let gate_op = linear(&gate.linear).filter(|gate| gate.output.shape == op.output.shape)?;
        let source = if gate.apart {
            let gate_op = writing(gate_op, graph.node(gate.linear.last()))?;
            let values = gate_op.output;
            ops.push(gate_op);
            GateSource::Values(values)
        } else {
            join(&mut op, gate_op)?
        };
        op.gate = Some(Gate { source, activation: activation(gate.glu)? });
    }
    if let Some(addend) = pattern.addend {
        op.addend = Some(addend.operand.describe().ok().filter(|t| broadcasts(t, &op.output))?);
    }
    ops.push(writing(op, graph.node(pattern.last()))?);
    Some(Fused {
        skipped_part: None,
        members: pattern.members(graph),
        written: vec![pattern.last()],
        operands: pattern
            .linear_operands()
            .chain(pattern.addend.map(|addend| addend.operand))
            .collect(),
        is_decided_whole: ops[0].gate_matmul().is_some(),
        ops: ops.into_iter().map(|op| Box::new(op) as _).collect(),
    })
}

/// The linear as an op, whose output is still that of the bare matmul.
fn linear(linear: &Linear<'_>) -> Option<Matmul> {
    let op = Matmul::of(linear.matmul).filter(|op| !op.hadamard)?;
    let fit = |term: Option<Term<'_>>| match term {
        Some(term) => affine_operand(term.operand, &op).map(Some),
        None => Some(None),
    };
    Some(Matmul { affine: Affine { scale: fit(linear.scale)?, bias: fit(linear.bias)? }, ..op })
}

/// `node` in the layout of an [`Affine`], if it can be the scale or bias of `op`.
fn affine_operand(node: Node<'_>, op: &Matmul) -> Option<Tensor> {
    let mut tensor = node.describe().ok()?;
    let mut full = op.output;
    if op.routes.is_some() {
        // The table's rows become planes.
        tensor.shape.swap(1, 2);
        tensor.strides.swap(1, 2);
        full.shape[2] = op.weights.shape[2];
        if tensor.shape[2] != full.shape[2] {
            return None;
        }
    }
    full.shape[1] = 1;
    broadcasts(&tensor, &full).then_some(tensor)
}

fn broadcasts(part: &Tensor, whole: &Tensor) -> bool {
    part.format == Format::F32 && (0..4).all(|d| [1, whole.shape[d]].contains(&part.shape[d]))
}

/// Makes `gate` a second matmul of `up`, if their weights are alike.
fn join(up: &mut Matmul, gate: Matmul) -> Option<GateSource> {
    up.precision = up.precision.max(gate.precision);
    up.sums_in_f32 |= gate.sums_in_f32;
    up.constant_weights &= gate.constant_weights;
    let alike = Tensor { address: up.weights.address, ..gate.weights } == up.weights;
    alike.then_some(GateSource::Matmul(gate.weights, gate.affine))
}

/// `op` with the memory of `node` as its output, if a kernel can write there.
fn writing(op: Matmul, node: Node<'_>) -> Option<Matmul> {
    let output = node.describe().ok()?;
    let alike = (output.format, output.shape) == (op.output.format, op.output.shape);
    let overwrites_input = op.input.overlaps(&output);
    (alike && output.is_packed()).then_some(Matmul { output, overwrites_input, ..op })
}
