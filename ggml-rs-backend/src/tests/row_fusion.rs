//! The launches that a layer's small ops come to, and the cases in which they must stay apart.

use ggml_rs_core::{Architecture, Caps, Format};
use ggml_rs_dispatch::Policy;
use ggml_rs_ffi::raw;
use ggml_rs_ops::Op;
use ggml_rs_ops::fused::heads::Heads;
use ggml_rs_ops::routing::{Gating, Rescaling, Route};

use super::builder::{Builder, EXPERTS, Tensor, WIDTH};
use super::fusion::requests;
use super::partition::{full_stock, no_stock, outline, works};
use crate::graph::partition::Planner;

const HEAD: i64 = 128;

fn launches(b: &Builder, outputs: &[Tensor]) -> Vec<String> {
    outline(&no_stock(), b.graph(outputs))
}

fn first_op<T: Op + Clone>(b: &Builder, outputs: &[Tensor]) -> T {
    works(&no_stock(), b.graph(outputs))[0].op.downcast().cloned().unwrap()
}

fn row(b: &Builder, length: i64) -> Tensor {
    b.tensor(Format::F32, [length, 1, 1])
}

fn pair(kept: Tensor, until: Tensor) -> [*mut raw::Tensor; 2] {
    [kept, until].map(|tensor| tensor.node().as_ptr())
}

#[test]
fn a_norm_takes_its_weight_and_an_addend_unless_they_are_read_elsewhere() {
    let b = Builder::new();
    let normed = b.norm(b.tokens(3));
    let weighted = b.mul(normed, row(&b, WIDTH));
    let sum = b.add(b.tokens(3), weighted);
    assert_eq!(launches(&b, &[sum]), ["Norm"]);
    assert_eq!(launches(&b, &[sum, b.cont(weighted)]), ["Norm", "Binary", "Convert"]);
    assert_eq!(launches(&b, &[b.add(weighted, normed)]), ["Norm", "Binary", "Binary"]);
    assert_eq!(launches(&b, &[b.mul(normed, b.view(normed))]), ["Norm", "Binary"]);
}

#[test]
fn a_norm_may_write_over_its_input_but_not_over_a_part_of_it() {
    let b = Builder::new();
    let input = b.tokens(3);
    let weighted = b.mul(b.norm(input), row(&b, WIDTH));
    assert_eq!(launches(&b, &[weighted.place_on(input, 0)]), ["Norm"]);
    assert_eq!(launches(&b, &[weighted.place_on(input, 256)]), ["Norm", "Binary"]);
}

#[test]
fn a_rule_that_makes_everything_ours_fuses_beside_stock_as_it_would_alone() {
    let untuned = Policy::new(Caps::typical(Architecture::Cuda(89)));
    for (rules, tokens) in [("all: ours", 1), ("all: default", 512)] {
        let policy = &Policy { model_rules: rules.parse().unwrap(), ..untuned.clone() };
        let b = Builder::new();
        let outputs = attention(&b, tokens, Format::F16).outputs;
        let [alone, beside] = [no_stock(), full_stock()]
            .map(|it| outline(&Planner { policy, ..it }, b.graph(&outputs)));
        assert!(alone.iter().any(|launch| launch.contains("heads")), "{alone:?}");
        assert_eq!(beside, alone);
    }
}

#[test]
fn no_fusion_escapes_a_rule_or_an_untuned_card_that_gives_everything_to_stock() {
    let ruled = Policy { rules: "all: stock".parse().unwrap(), ..Policy::new(Caps::H100) };
    let untuned = Policy::new(Caps::typical(Architecture::Cuda(89)));
    for (policy, tokens) in [&ruled, &untuned].into_iter().flat_map(|it| [(it, 1), (it, 512)]) {
        let b = Builder::new();
        let graph = b.graph(&attention(&b, tokens, Format::F16).outputs);
        let whole = format!("stock 0..{}", graph.len());
        assert_eq!(outline(&Planner { policy, ..full_stock() }, graph), [whole]);
    }
}

/// What Qwen 3 does before attention.
struct Attention {
    raw_queries: Tensor,
    values: Tensor,
    keys: Tensor,
    /// In llama.cpp's order.
    outputs: [Tensor; 5],
}

fn attention(b: &Builder, tokens: i64, cache: Format) -> Attention {
    let (input, positions) = (b.tokens(tokens), b.tensor(Format::I32, [tokens, 1, 1]));
    let heads = || b.reshape(b.project(input), [HEAD, WIDTH / HEAD, tokens]);
    let embed = |heads| b.rope(b.mul(b.norm(heads), row(b, HEAD)), positions);
    let store = |heads| {
        let (cache, slots) =
            (b.tensor(cache, [WIDTH, 1024, 1]), b.tensor(Format::I64, [tokens, 1, 1]));
        b.set_rows(cache, b.reshape(heads, [WIDTH, tokens, 1]), slots)
    };
    let (raw_queries, values, keys) = (heads(), heads(), embed(heads()));
    let outputs = [embed(raw_queries), values, keys, store(keys), store(values)];
    Attention { raw_queries, values, keys, outputs }
}

#[test]
fn queries_keys_and_values_share_one_launch_after_their_matmuls() {
    for tokens in [1, 512] {
        let b = Builder::new();
        let graph = b.graph(&attention(&b, tokens, Format::F16).outputs);
        for planner in [no_stock(), full_stock()] {
            assert_eq!(outline(&planner, graph), ["matmuls 3", "heads 3"]);
        }
    }
}

#[test]
fn queries_are_not_put_off_past_a_matmul_that_reuses_their_memory() {
    let b = Builder::new();
    let Attention { raw_queries, values, outputs, .. } = attention(&b, 2, Format::F16);
    values.source(0).place_on(raw_queries, 0);
    assert_eq!(launches(&b, &outputs), ["matmul", "heads 1", "matmuls 2", "heads 2"]);
}

#[test]
fn keys_that_are_read_again_are_kept_and_a_cache_may_have_blocks() {
    let b = Builder::new();
    let Attention { keys, outputs, .. } = attention(&b, 2, Format::F16);
    let outputs = [&outputs[..], &[b.cont(keys)]].concat();
    assert_eq!(launches(&b, &outputs), ["matmuls 3", "heads 3", "Convert"]);
    let works = works(&no_stock(), b.graph(&outputs));
    let kept = works[1].op.downcast::<Heads>().unwrap().parts.iter().filter_map(|part| part.kept);
    assert_eq!(Vec::from_iter(kept.map(|tensor| tensor.address)), [keys.node().address()]);
    let outputs = attention(&b, 2, Format::Q8_0).outputs;
    assert_eq!(launches(&b, &outputs), ["matmuls 3", "heads 3"]);
}

/// Two experts for each token, as Qwen3-MoE picks them.
struct Router {
    logits: Tensor,
    odds: Tensor,
    picks: Tensor,
    weights: Tensor,
}

fn router(b: &Builder, tokens: i64) -> Router {
    let logits = b.tensor(Format::F32, [EXPERTS, tokens, 1]);
    let odds = b.soft_max(logits);
    let picks = b.argsort_top_k(odds, 2);
    let picked = b.reshape(b.pick(odds, picks), [2, tokens, 1]);
    let weights = b.div(picked, b.clamp(b.sum_rows(picked), 0.25, f32::INFINITY));
    Router { logits, odds, picks, weights }
}

#[test]
fn routing_is_one_launch_unless_its_odds_are_wanted() {
    let b = Builder::new();
    let Router { odds, weights, .. } = router(&b, 5);
    let op: Route = first_op(&b, &[weights]);
    assert_eq!(op.gating, Gating::SoftMax);
    assert_eq!(op.rescaling, Rescaling::Sum { offset: 0.0, least: 0.25 });
    assert_eq!(launches(&b, &[weights]), ["Route"]);
    assert_eq!(launches(&b, &[weights, b.cont(odds)]), ["SoftMax", "Route", "Convert"]);
}

#[test]
fn a_bias_is_fused_unless_it_overwrites_the_odds() {
    let b = Builder::new();
    let (odds, bias) = (router(&b, 5).odds, row(&b, EXPERTS));
    let routed = |merits| launches(&b, &[b.pick(odds, b.argsort_top_k(merits, 2))]);
    assert_eq!(routed(b.add(odds, bias)), ["Route"]);
    assert_eq!(routed(b.add_in_place(odds, bias)), ["SoftMax", "Binary", "Sort", "GetRows"]);
}

#[test]
fn weights_may_lie_on_the_logits_of_one_token_only() {
    for (tokens, expected) in [(1, &["Route"][..]), (5, &["SoftMax", "Route"])] {
        let b = Builder::new();
        let Router { logits, weights, .. } = router(&b, tokens);
        assert_eq!(launches(&b, &[weights.place_on(logits, 0)]), expected);
    }
}

/// The weights, and the sum of these of three experts' results and a residual.
fn weighted_sum(b: &Builder, tokens: i64, slots: &[usize]) -> (Tensor, Tensor) {
    let weights = b.tensor(Format::F32, [1, 3, tokens]);
    let matmul = b.mul(b.tensor(Format::F32, [WIDTH, 3, tokens]), weights);
    let sum = slots.iter().map(|&slot| b.slot(matmul, slot)).reduce(|sum, term| b.add(sum, term));
    (weights, b.add(sum.unwrap(), b.tokens(tokens)))
}

#[test]
fn a_weighted_sum_needs_each_expert_once_and_its_weights_intact() {
    let b = Builder::new();
    let (weights, sum) = weighted_sum(&b, 4, &[0, 1, 2]);
    assert_eq!(launches(&b, &[sum]), ["WeightedSum"]);
    assert_eq!(launches(&b, &[sum.place_on(weights, 0)]), ["WeightedSum", "Binary"]);
    for slots in [&[0, 1][..], &[0, 1, 1]] {
        assert_eq!(launches(&b, &[weighted_sum(&b, 4, slots).1]), vec!["Binary"; slots.len() + 1]);
    }
}

#[test]
fn a_norm_joins_a_weighted_sum_unless_it_overwrites_other_tokens_weights() {
    for (tokens, overlapping) in [(1, &["NormedSum"][..]), (4, &["WeightedSum", "Norm"])] {
        let b = Builder::new();
        let (weights, sum) = weighted_sum(&b, tokens, &[0, 1, 2]);
        // Room for the norm, which would otherwise reach the sum.
        let room = b.tokens(tokens);
        let normed = b.mul(b.norm(sum), row(&b, WIDTH));
        assert_eq!(launches(&b, &[normed]), ["NormedSum"]);
        weights.place_on(room, 0);
        assert_eq!(launches(&b, &[normed.place_on(room, 0)]), overlapping);
    }
}

/// The routed experts' weights, the shared expert's result, and the end of their layer.
fn with_shared_expert(b: &Builder, tokens: i64) -> [Tensor; 3] {
    let (weights, input) = (b.tensor(Format::F32, [1, 2, tokens]), b.tokens(tokens));
    let weighted = b.mul(b.tensor(Format::F32, [WIDTH, 2, tokens]), weights);
    let routed = b.add(b.slot(weighted, 0), b.slot(weighted, 1));
    let shared = b.project(input);
    let gated = b.mul(shared, b.sigmoid(b.mul_mat(row(b, WIDTH), input)));
    [weights, shared, b.add(b.add(routed, gated), b.tokens(tokens))]
}

#[test]
fn a_weighted_sum_waits_for_the_shared_expert_unless_that_overwrites_its_weights() {
    let b = Builder::new();
    // On its own, the product with the gate of so many tokens is stock's.
    let [weights, shared, end] = with_shared_expert(&b, 512);
    for planner in [no_stock(), full_stock()] {
        assert_eq!(outline(&planner, b.graph(&[end])), ["matmul", "SharedSum"]);
    }
    assert!(requests(b.graph(&[end])).contains(&pair(weights, end)));
    weights.place_on(shared, 0);
    assert_eq!(launches(&b, &[end])[0], "WeightedSum");
}

/// The logits, the weights and the end of one token's layer of experts.
fn layer_of_experts(b: &Builder) -> [Tensor; 3] {
    let (Router { logits, picks, weights, .. }, input) = (router(b, 1), b.tokens(1));
    let [gate, up] = [(); 2].map(|()| b.experts(Format::Q4_K, input, picks));
    let results = b.experts(Format::Q6_K, b.swiglu(gate, up), picks);
    let weights = b.reshape(weights, [1, 2, 1]);
    let weighted = b.mul(results, weights);
    [logits, weights, b.add(b.add(b.slot(weighted, 0), b.slot(weighted, 1)), b.tokens(1))]
}

#[test]
fn a_tokens_experts_are_one_op_unless_a_kernel_is_forced_or_the_logits_are_overwritten() {
    let b = Builder::new();
    let [logits, weights, end] = layer_of_experts(&b);
    let under = |rules: &str| {
        let policy = Policy { rules: rules.parse().unwrap(), ..Policy::new(Caps::H100) };
        outline(&Planner { policy: &policy, ..full_stock() }, b.graph(&[weights, end]))
    };
    let apart = ["Route", "matmul gate", "matmul", "WeightedSum"];
    assert_eq!([under(""), under("all: ours")], [["Experts"]; 2]);
    assert_eq!(under("matvec warps=3"), apart);
    assert!(requests(b.graph(&[weights, end])).contains(&pair(logits, end)));
    logits.place_on(end, 0);
    assert_eq!(under(""), apart);
}

#[test]
fn a_matmul_reads_the_source_of_a_copy_that_changes_nothing() {
    let b = Builder::new();
    let source = b.tokens(1);
    let copy = b.cont(source);
    let product = b.project(copy);
    assert_eq!(launches(&b, &[product]), ["matmul"]);
    assert_eq!(launches(&b, &[product, b.norm(copy)]), ["Convert", "matmul", "Norm"]);
    assert_eq!(launches(&b, &[product.place_on(source, 0)]), ["Convert", "matmul"]);
}

#[test]
fn queries_logits_and_weights_are_kept_at_every_batch_size() {
    for tokens in [0, 1, 512] {
        let b = Builder::new();
        let Router { logits, weights, .. } = router(&b, tokens);
        assert_eq!(requests(b.graph(&[weights])), [pair(logits, weights)]);
        let (weights, sum) = weighted_sum(&b, tokens, &[0, 1, 2]);
        assert_eq!(requests(b.graph(&[sum])), [pair(weights, sum)]);
        let Attention { raw_queries, keys, outputs, .. } = attention(&b, tokens, Format::F16);
        assert_eq!(requests(b.graph(&outputs)), [pair(raw_queries.source(0), keys)]);
    }
}
