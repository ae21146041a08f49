//! Which matmuls join one another and the norm before them.

use ggml_rs_core::{Caps, Format};
use ggml_rs_dispatch::Policy;

use super::builder::{Builder, Tensor, WIDTH};
use super::partition::{full_stock, no_stock, outline, works};
use crate::graph::partition::Planner;

fn normed(b: &Builder, input: Tensor) -> Tensor {
    b.mul(b.norm(input), b.tensor(Format::F32, [WIDTH, 1, 1]))
}

fn ops(b: &Builder, outputs: &[Tensor]) -> Vec<String> {
    outline(&no_stock(), b.graph(outputs))
}

/// The kernels for a norm and three matmuls of these formats.
fn kernels(rules: &str, tokens: i64, formats: [Format; 3]) -> Vec<String> {
    let b = Builder::new();
    let input = normed(&b, b.tokens(tokens));
    let graph = b.graph(&formats.map(|format| b.mul_mat(b.weights(format), input)));
    let policy = Policy { rules: rules.parse().unwrap(), ..Policy::new(Caps::H100) };
    let works = works(&Planner { policy: &policy, ..no_stock() }, graph);
    works.iter().flat_map(|work| work.plan.kernels()).map(|kernel| kernel.function.into()).collect()
}

const MIX: [Format; 3] = [Format::Q4_K, Format::Q6_K, Format::Q4_K];

#[test]
fn one_token_takes_one_launch_and_a_batch_one_conversion() {
    assert_eq!(kernels("", 1, MIX), ["matvec_stationary"]);
    assert_eq!(
        kernels("", 2048, MIX),
        ["convert_normed", "matmul_wgmma", "matmul_wgmma", "matmul_wgmma"]
    );
    assert_eq!(kernels("", 2, MIX), ["matmul_skinny"]);
    assert_eq!(kernels("", 1, [Format::Q2_K, Format::IQ3_S, Format::Q4_K]), ["matvec_stationary"]);
}

#[test]
fn a_rule_that_names_no_kernel_leaves_a_shared_launch_as_it_is() {
    for (rules, tokens) in [("ours", 4), ("all: ours", 16), ("all: default", 32)] {
        assert_eq!(kernels(rules, tokens, MIX), kernels("", tokens, MIX), "{rules}");
    }
}

#[test]
fn a_few_tokens_are_turned_and_cached_by_the_launch_of_their_matmuls() {
    let launches = |tokens| {
        let b = Builder::new();
        let (input, positions) = (b.tokens(tokens), b.tensor(Format::I32, [tokens, 1, 1]));
        let heads = || b.reshape(b.project(input), [128, WIDTH / 128, tokens]);
        let store = |heads| {
            let cache = b.tensor(Format::F16, [WIDTH, 1024, 1]);
            let cells = b.tensor(Format::I64, [tokens, 1, 1]);
            b.set_rows(cache, b.reshape(heads, [WIDTH, tokens, 1]), cells)
        };
        let (queries, values) = (b.rope(heads(), positions), heads());
        let keys = b.rope(heads(), positions);
        ops(&b, &[queries, values, keys, store(keys), store(values)])
    };
    for tokens in [1, 2, 8, 9, 16] {
        assert_eq!(launches(tokens), ["matmuls 3"]);
    }
    for tokens in [64, 512] {
        assert_eq!(launches(tokens), ["matmuls 3", "heads 3"]);
    }
}

#[test]
fn experts_sort_once_if_they_have_the_same_routes() {
    let b = Builder::new();
    let ((input, routes), (_, others)) = (b.routed_tokens(64), b.routed_tokens(64));
    let sorts = |routes_of_down| {
        let down = b.experts(Format::Q4_K, b.experts(Format::Q4_K, input, routes), routes_of_down);
        let works = works(&no_stock(), b.graph(&[down]));
        let kernels = works.iter().flat_map(|work| work.plan.kernels());
        kernels.filter(|kernel| kernel.function == "sort_routes").count()
    };
    assert_eq!([routes, others].map(sorts), [1, 2]);
}

#[test]
fn forced_kernels_and_parameters_hold() {
    assert_eq!(
        kernels("tiled", 1, MIX),
        ["norm_plain", "matmul_tiled", "matmul_tiled", "matmul_tiled"]
    );
    assert_eq!(kernels("q4_K: warps=4; q6_K: warps=8", 1, MIX), ["matvec_stationary"; 2]);
    let widths = kernels("q4_K: wgmma tokens=128; q6_K: wgmma tokens=64", 2048, MIX);
    assert_eq!(widths, ["convert_normed", "matmul_wgmma"].repeat(3));
}

#[test]
fn a_norm_joins_gate_and_up() {
    for tokens in [1, 512] {
        let b = Builder::new();
        let input = normed(&b, b.tokens(tokens));
        let graph = b.graph(&[b.swiglu(b.project(input), b.project(input))]);
        for planner in [no_stock(), full_stock()] {
            assert_eq!(outline(&planner, graph), ["norm, matmuls 1"]);
        }
    }
}

#[test]
fn a_norm_is_written_if_anything_else_needs_it() {
    let b = Builder::new();
    let input = normed(&b, b.tokens(1));
    let [first, second] = [b.project(input), b.project(input)];
    assert_eq!(ops(&b, &[first, second]), ["norm, matmuls 2"]);
    assert_eq!(ops(&b, &[first, second, b.cont(input)]), ["Norm", "matmuls 2", "Convert"]);
    assert_eq!(ops(&b, &[first, b.sigmoid(first), second]), ["Norm", "matmul", "Unary", "matmul"]);
    assert_eq!(ops(&b, &[first, b.project(b.view(input))]), ["Norm", "matmuls 2"]);
    assert_eq!(ops(&b, &[b.add(first, input)]), ["Norm", "matmul add"]);
    const FLAG_OUTPUT: i32 = 2;
    input.edit(|tensor| tensor.flags |= FLAG_OUTPUT);
    assert_eq!(ops(&b, &[first, second]), ["Norm", "matmuls 2"]);
}

#[test]
fn nothing_joins_what_it_would_overwrite() {
    let b = Builder::new();
    let raw_input = b.tokens(1);
    let input = normed(&b, raw_input);
    let [first, second] = [b.project(input), b.project(input)];
    second.place_on(raw_input, 0);
    assert_eq!(ops(&b, &[first, second]), ["Norm", "matmuls 2"]);
    second.place_on(input, 0);
    assert_eq!(ops(&b, &[first, second]), ["Norm", "matmul", "matmul"]);
    let dependent = b.add(b.project(input), first);
    assert_eq!(ops(&b, &[first, dependent]), ["Norm", "matmul", "matmul add"]);
}

#[test]
fn what_a_callback_may_read_is_written() {
    let b = Builder::new();
    let outline = |output| outline(&no_stock(), b.graph_before_callback(&[output]));
    let matmul = || b.project(normed(&b, b.tokens(1)));
    assert_eq!(ops(&b, &[matmul()]), ["norm, matmuls 1"]);
    assert_eq!(outline(matmul()), ["Norm", "matmul"]);
    assert_eq!(outline(b.cont(matmul())), ["norm, matmuls 1", "Convert"]);
    assert_eq!(outline(b.add(b.project(b.tokens(1)), b.tokens(1))), ["matmul", "Binary"]);
    assert_eq!(outline(normed(&b, b.tokens(1))), ["Norm", "Binary"]);
}

#[test]
fn a_norm_is_written_for_a_gate_and_up_that_are_two_ops() {
    let b = Builder::new();
    let input = normed(&b, b.tokens(1));
    let [gate, up] = [Format::Q4_K, Format::Q6_K].map(|format| b.mul_mat(b.weights(format), input));
    assert_eq!(ops(&b, &[b.swiglu(gate, up)]), ["Norm", "matmul", "matmul gate"]);
}
