use std::ffi::c_void;

use ggml_rs_dispatch::{Format, MulMat, Precision};
use ggml_rs_ffi::{AllocationDeps, Graph, raw};

use super::builder::{Builder, HOST, Tensor};
use crate::graph::fusion::{patterns, protect_operands};

/// The nodes and the op of the longest fusion at the start of `graph`.
fn fused(graph: Graph<'_>) -> Option<(Vec<usize>, MulMat)> {
    patterns(&graph, 0).find_map(|pattern| Some((pattern.members(), pattern.fuse(&graph)?)))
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
        assert_eq!(op.gate.unwrap().weights.address, f.gate_weights.node().address());
        assert_eq!(op.output.address, f.glu.node().address());
        assert!(op.constant_weights && !op.overwrites_input && op.addend.is_none());
    }
}

#[test]
fn the_stricter_precision_wins() {
    let b = Builder::new();
    let f = ffn(&b, 4);
    f.gate.edit(|tensor| tensor.op_params[3] = raw::PREC_F32);
    assert_eq!(fused(b.graph(&[f.glu])).unwrap().1.precision, Precision::F32);
}

#[test]
fn products_of_different_inputs_do_not_fuse() {
    let b = Builder::new();
    let glu = b.swiglu(b.project(b.tokens(4)), b.project(b.tokens(4)));
    assert_eq!(members(b.graph(&[glu])), []);
}

#[test]
fn a_product_that_is_read_elsewhere_does_not_fuse() {
    const FLAG_OUTPUT: i32 = 2;
    let b = Builder::new();
    let f = ffn(&b, 4);
    assert_eq!(members(b.graph(&[f.glu, b.norm(f.up)])), []);
    f.gate.edit(|tensor| tensor.flags |= FLAG_OUTPUT);
    assert_eq!(members(b.graph(&[f.glu])), []);
}

#[test]
fn an_output_on_the_input_is_flagged_and_one_on_the_weights_is_not_fused() {
    let b = Builder::new();
    let f = ffn(&b, 4);
    assert!(fused(b.graph(&[f.glu.place_on(f.input, 0)])).unwrap().1.overwrites_input);
    for weights in [f.gate_weights, f.up_weights] {
        assert_eq!(members(b.graph(&[f.glu.place_on(weights, 256)])), []);
    }
}

#[test]
fn an_add_fuses_from_either_side_and_may_broadcast() {
    let b = Builder::new();
    let (product, residual, bias) = (b.project(b.tokens(4)), b.tokens(4), b.tokens(1));
    for (sum, addend) in [
        (b.add(product, residual), residual),
        (b.add(residual, product), residual),
        (b.add(product, bias), bias),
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
    let product = b.project(b.tokens(4));
    for sum in [
        b.add(product, product),
        b.add(product, b.view(product)),
        b.add(product, b.tokens(2)),
        b.add(b.tokens(8), product),
        b.add(product, b.tensor(Format::F16, [1, 1, 1])),
    ] {
        assert_eq!(members(b.graph(&[sum])), []);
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

/// The pairs that `protect_operands` hands to the allocator.
fn requests(graph: Graph<'_>) -> Vec<[*mut raw::Tensor; 2]> {
    unsafe extern "C" fn note(pairs: *mut c_void, kept: *mut raw::Tensor, until: *mut raw::Tensor) {
        // SAFETY: `pairs` is the vector below.
        unsafe { (*pairs.cast::<Vec<[*mut raw::Tensor; 2]>>()).push([kept, until]) }
    }
    let mut pairs = Vec::new();
    let params = raw::OptimizeParams { add_alloc_dep: note, user_data: (&raw mut pairs).cast() };
    // SAFETY: `pairs` outlives the call.
    protect_operands(&graph, &unsafe { AllocationDeps::new(&HOST, &params) });
    pairs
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
