use std::ffi::c_void;

use ggml_rs_core::Format;
use ggml_rs_ffi::{AllocationDeps, Graph, raw};
use ggml_rs_ops::common::Precision;
use ggml_rs_ops::matmul::{Affine, Matmul};

use super::builder::{Builder, EXPERTS, Tensor, WIDTH};
use super::partition::no_stock;
use crate::graph::preparation::Preparations;

/// The nodes and the ops of the best fusion at the start of `graph`.
fn best(graph: Graph<'_>) -> Option<(Vec<usize>, Vec<Matmul>)> {
    let (_, best) = no_stock().fusions(&graph, 0).next()?;
    Some((best.members, best.ops.iter().map(|op| op.downcast().cloned()).collect::<Option<_>>()?))
}

/// Those nodes, and the last op.
fn fused(graph: Graph<'_>) -> Option<(Vec<usize>, Matmul)> {
    best(graph).and_then(|(members, mut ops)| Some((members, ops.pop()?)))
}

fn address(tensor: Tensor) -> u64 {
    tensor.node().address()
}

/// Those of the scale and the bias.
fn addresses(affine: &Affine) -> [Option<u64>; 2] {
    [affine.scale, affine.bias].map(|term| term.map(|tensor| tensor.address))
}

fn members(graph: Graph<'_>) -> Vec<usize> {
    fused(graph).map_or(Vec::new(), |(members, _)| members)
}

struct Ffn {
    input: Tensor,
    gate_weights: Tensor,
    up_weights: Tensor,
    gate: Tensor,
    up: Tensor,
    glu: Tensor,
}

fn ffn(b: &Builder, tokens: i64) -> Ffn {
    let input = b.tokens(tokens);
    let (gate_weights, up_weights) = (b.weights(Format::Q4_K), b.weights(Format::Q4_K));
    let (gate, up) = (b.mul_mat(gate_weights, input), b.mul_mat(up_weights, input));
    Ffn { input, gate_weights, up_weights, gate, up, glu: b.swiglu(gate, up) }
}

#[test]
fn gate_and_up_fuse_in_either_order() {
    let b = Builder::new();
    let f = ffn(&b, 4);
    for first in [f.gate, f.up] {
        let (members, op) = fused(b.graph(&[first, f.glu])).unwrap();
        assert_eq!(members, [0, 1, 2]);
        assert_eq!(op.weights.address, f.up_weights.node().address());
        assert_eq!(op.gate_matmul().unwrap().0.address, f.gate_weights.node().address());
        assert_eq!(op.output.address, f.glu.node().address());
        assert!(op.constant_weights && !op.overwrites_input && op.addend.is_none());
    }
}

#[test]
fn the_stricter_precision_wins() {
    let b = Builder::new();
    let f = ffn(&b, 4);
    f.gate.edit(|tensor| tensor.op_params[3] = raw::PREC_F32);
    f.gate.edit(|tensor| tensor.op_params[0] = raw::PREC_F32);
    let op = fused(b.graph(&[f.glu])).unwrap().1;
    assert_eq!((op.precision, op.sums_in_f32), (Precision::F32, true));
}

#[test]
fn matmuls_of_different_inputs_do_not_fuse() {
    let b = Builder::new();
    let glu = b.swiglu(b.project(b.tokens(4)), b.project(b.tokens(4)));
    assert_eq!(members(b.graph(&[glu])), [0; 0]);
}

#[test]
fn a_matmul_that_is_read_elsewhere_does_not_fuse() {
    const FLAG_OUTPUT: i32 = 2;
    let b = Builder::new();
    let f = ffn(&b, 4);
    assert_eq!(members(b.graph(&[f.glu, b.norm(f.up)])), [0; 0]);
    f.gate.edit(|tensor| tensor.flags |= FLAG_OUTPUT);
    assert_eq!(members(b.graph(&[f.glu])), [0; 0]);
}

#[test]
fn an_output_on_the_input_is_flagged_and_one_on_the_weights_is_not_fused() {
    let b = Builder::new();
    let f = ffn(&b, 4);
    assert!(fused(b.graph(&[f.glu.place_on(f.input, 0)])).unwrap().1.overwrites_input);
    assert_eq!(members(b.graph(&[f.glu.place_on(f.up_weights, 256)])), [0; 0]);
    // A gate that runs apart is done with its weights by then.
    assert_eq!(best(b.graph(&[f.glu.place_on(f.gate_weights, 256)])).unwrap().1.len(), 2);
}

#[test]
fn an_add_fuses_from_either_side_and_may_broadcast() {
    let b = Builder::new();
    let (matmul, residual, bias) = (b.project(b.tokens(4)), b.tokens(4), b.tokens(1));
    for (sum, addend) in [
        (b.add(matmul, residual), residual),
        (b.add(residual, matmul), residual),
        (b.add(matmul, bias), bias),
    ] {
        let (members, op) = fused(b.graph(&[sum])).unwrap();
        assert_eq!(members, [0, 1]);
        assert_eq!(op.addend.unwrap().address, addend.node().address());
        assert_eq!(op.output.address, sum.node().address());
    }
}

#[test]
fn other_adds_do_not_fuse() {
    let b = Builder::new();
    let matmul = b.project(b.tokens(4));
    for sum in [
        b.add(matmul, matmul),
        b.add(matmul, b.view(matmul)),
        b.add(matmul, b.tokens(2)),
        b.add(b.tokens(8), matmul),
        b.add(matmul, b.tensor(Format::F16, [1, 1, 1])),
    ] {
        assert_eq!(members(b.graph(&[sum])), [0; 0]);
    }
}

#[test]
fn an_addend_may_be_the_output_but_not_overlap_it_otherwise() {
    let b = Builder::new();
    let (f, residual) = (ffn(&b, 4), b.tokens(4));
    let sum = b.add(f.glu, residual);
    assert_eq!(members(b.graph(&[sum.place_on(residual, 0)])), [0, 1, 2, 3]);
    assert_eq!(members(b.graph(&[sum.place_on(residual, 256)])), [0, 1, 2]);
}

/// A matmul with a scale and a bias.
struct Linear {
    matmul: Tensor,
    scale: Tensor,
    bias: Tensor,
    result: Tensor,
}

impl Linear {
    fn dense(b: &Builder, format: Format, input: Tensor) -> Self {
        let matmul = b.mul_mat(b.weights(format), input);
        let (scale, bias) = (b.tensor(Format::F32, [1, 1, 1]), b.tokens(1));
        Self { matmul, scale, bias, result: b.add(b.mul(matmul, scale), bias) }
    }

    fn routed(b: &Builder, format: Format, (input, routes): (Tensor, Tensor)) -> Self {
        let matmul = b.experts(format, input, routes);
        let (scale, bias) = (b.tensor(Format::F32, [1, EXPERTS, 1]), b.tokens(EXPERTS));
        let result = b.add_id(b.scale_experts(matmul, scale, routes), bias, routes);
        Self { matmul, scale, bias, result }
    }

    fn addresses(&self) -> [Option<u64>; 2] {
        [self.scale, self.bias].map(|tensor| Some(address(tensor)))
    }
}

#[test]
fn a_lone_add_is_an_addend_and_the_first_of_two_is_a_bias() {
    let b = Builder::new();
    let (linear, residual) = (Linear::dense(&b, Format::Q4_K, b.tokens(4)), b.tokens(4));
    let (members, op) = fused(b.graph(&[linear.result])).unwrap();
    assert_eq!((members.len(), addresses(&op.affine)), (3, [Some(address(linear.scale)), None]));
    assert_eq!(op.addend.unwrap().address, address(linear.bias));

    let (members, op) = fused(b.graph(&[b.add(linear.result, residual)])).unwrap();
    assert_eq!((members.len(), addresses(&op.affine)), (4, linear.addresses()));
    assert_eq!(op.addend.unwrap().address, address(residual));
}

#[test]
fn what_varies_by_token_is_no_scale_or_bias() {
    let b = Builder::new();
    let matmul = b.project(b.tokens(4));
    assert_eq!(members(b.graph(&[b.mul(matmul, b.tokens(4))])), [0; 0]);
    assert_eq!(members(b.graph(&[b.add(b.add(matmul, b.tokens(4)), b.tokens(1))])), [0, 1]);
}

#[test]
fn each_linear_under_a_glu_keeps_its_own_scale_and_bias() {
    let b = Builder::new();
    let (input, routed) = (b.tokens(4), b.routed_tokens(4));
    let dense = || Linear::dense(&b, Format::Q4_K, input);
    let experts = || Linear::routed(&b, Format::Q4_K, routed);
    for (gate, up, count) in [(dense(), dense(), 7), (experts(), experts(), 11)] {
        for first in [gate.result, up.result] {
            let (members, op) = fused(b.graph(&[first, b.swiglu(gate.result, up.result)])).unwrap();
            assert_eq!((members.len(), addresses(&op.affine)), (count, up.addresses()));
            assert_eq!(addresses(op.gate_matmul().unwrap().1), gate.addresses());
        }
    }
}

#[test]
fn the_tables_of_experts_have_a_plane_for_each() {
    let b = Builder::new();
    let linear = Linear::routed(&b, Format::Q4_K, b.routed_tokens(3));
    let Affine { scale, bias } = fused(b.graph(&[linear.result])).unwrap().1.affine;
    for (table, width) in [(scale.unwrap(), 1), (bias.unwrap(), WIDTH as u64)] {
        assert_eq!((table.shape, table.strides[2]), ([width, 1, EXPERTS as u64, 1], 4 * width));
    }
}

#[test]
fn experts_fuse_only_with_what_follows_their_routes() {
    let b = Builder::new();
    let ((input, routes), other) = (b.routed_tokens(3), b.routed_tokens(3).1);
    let matmul = b.experts(Format::Q4_K, input, routes);
    for output in [
        b.scale_experts(matmul, b.tensor(Format::F32, [1, EXPERTS, 1]), other),
        b.add_id(matmul, b.tokens(EXPERTS), other),
        b.add_id(matmul, b.tokens(1), routes),
        b.swiglu(matmul, b.experts(Format::Q4_K, input, other)),
        b.mul(matmul, b.tensor(Format::F32, [1, 2, 3])),
        b.add(matmul, b.tokens(1)),
    ] {
        assert_eq!(members(b.graph(&[output])), [0; 0]);
    }
}

#[test]
fn an_output_on_the_routes_a_scale_or_a_bias_ends_the_fusion_earlier() {
    let b = Builder::new();
    let routed = b.routed_tokens(4);
    let [gate, up] = [(); 2].map(|()| Linear::routed(&b, Format::Q4_K, routed));
    let glu = b.swiglu(gate.result, up.result);
    let nodes_and_ops = || best(b.graph(&[glu])).map(|(members, ops)| (members.len(), ops.len()));
    assert_eq!(nodes_and_ops(), Some((11, 1)));
    // The gate's own operands are no obstacle once it runs apart.
    for (operand, expected) in [
        (routed.1, (5, 1)),
        (up.scale, (5, 1)),
        (up.bias, (5, 1)),
        (gate.scale, (11, 2)),
        (gate.bias, (11, 2)),
    ] {
        let home = address(operand);
        operand.place_on(glu, 0);
        assert_eq!(nodes_and_ops(), Some(expected));
        operand.edit(|tensor| tensor.data = home as *mut c_void);
    }
}

#[test]
fn a_gate_in_another_format_is_computed_first_and_apart() {
    let b = Builder::new();
    let input = b.tokens(4);
    let [gate, up] = [Format::Q6_K, Format::Q4_K].map(|format| Linear::dense(&b, format, input));
    let glu = b.swiglu(gate.result, up.result);
    for first in [gate.result, up.result] {
        let (members, ops) = best(b.graph(&[first, b.add(glu, b.tokens(4))])).unwrap();
        let [gate_op, up_op] = &ops[..] else { panic!("{ops:?}") };
        assert_eq!((members.len(), up_op.output.address, up_op.addend), (7, address(glu), None));
        assert_eq!(addresses(&gate_op.affine), gate.addresses());
        assert_eq!(addresses(&up_op.affine), up.addresses());
        assert_eq!(gate_op.output.address, address(gate.result));
        assert_eq!(up_op.gate_values(), Some(&gate_op.output));
    }
}

#[test]
fn a_gate_does_not_overtake_an_up_linear_whose_operands_it_overwrites() {
    let b = Builder::new();
    let input = b.tokens(4);
    let [gate, up] = [Format::Q6_K, Format::Q4_K].map(|format| Linear::dense(&b, format, input));
    let glu = b.swiglu(gate.result, up.result);
    for operand in [input, up.matmul.source(0), up.scale, up.bias] {
        gate.result.place_on(operand, 0);
        assert_eq!(members(b.graph(&[up.result, glu])), [0, 1, 2]);
    }
}

/// The pairs that `protect_operands` hands to the allocator.
pub fn requests(graph: Graph<'_>) -> Vec<[*mut raw::Tensor; 2]> {
    let mut preparations = Preparations::default();
    let wiring = preparations.wiring(&graph);
    AllocationDeps::gather(|deps| preparations.protect_operands(wiring, &graph, deps))
}

#[test]
fn operands_are_kept_until_the_last_node_at_every_batch_size() {
    let b = Builder::new();
    for tokens in [0, 1, 512] {
        let f = ffn(&b, tokens);
        let sum = b.add(f.glu, b.tokens(tokens));
        let kept = [f.gate_weights, f.input, f.up_weights, f.input];
        let expected = kept.map(|tensor| [tensor.node().as_ptr(), sum.node().as_ptr()]);
        assert_eq!(requests(b.graph(&[sum])), expected);
    }
}

#[test]
fn routes_scales_and_biases_are_kept_at_every_batch_size() {
    let b = Builder::new();
    for tokens in [0, 1, 512] {
        let (input, routes) = b.routed_tokens(tokens);
        let linears = [Format::Q6_K, Format::Q4_K].map(|f| Linear::routed(&b, f, (input, routes)));
        let glu = b.swiglu(linears[0].result, linears[1].result);
        let kept =
            linears.iter().flat_map(|l| [l.matmul.source(0), input, routes, l.scale, l.bias]);
        let expected: Vec<_> = kept.map(|kept| [kept, glu].map(|t| t.node().as_ptr())).collect();
        assert_eq!(requests(b.graph(&[glu])), expected);
    }
}
