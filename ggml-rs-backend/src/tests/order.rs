//! Which nodes move up before a graph is allocated.

use ggml_rs_core::Format;
use ggml_rs_ops::fusion::fusing_order;

use super::builder::{Builder, Tensor, WIDTH};
use super::partition::{no_stock, outline};

/// The ops for `outputs` and then one more node, in the new order.
fn reordered(b: &Builder, outputs: &[Tensor]) -> Vec<String> {
    let graph = b.graph(&[outputs, &[b.sum_rows(b.tokens(1))]].concat());
    // SAFETY: the graph is the test's own.
    unsafe { graph.reorder(&fusing_order(&graph)) };
    let mut ops = outline(&no_stock(), graph);
    assert_eq!(ops.pop().unwrap(), "SumRows");
    ops
}

#[test]
fn matmuls_of_one_input_come_together_with_their_biases() {
    let b = Builder::new();
    let input = b.tokens(1);
    let projections = [(); 3].map(|()| b.sigmoid(b.add(b.project(input), b.tokens(1))));
    assert_eq!(reordered(&b, &projections), ["matmuls 3", "Unary", "Unary", "Unary"]);
}

#[test]
fn a_matmul_stays_behind_what_it_needs() {
    let b = Builder::new();
    let input = b.tokens(1);
    let first = b.sigmoid(b.project(input));
    let after_its_addend = [first, b.add(b.project(input), first)];
    assert_eq!(reordered(&b, &after_its_addend), ["matmul", "Unary", "matmul add"]);
    let after_a_write = [b.project(input), b.add_in_place(input, b.tokens(1)), b.project(input)];
    assert_eq!(reordered(&b, &after_a_write), ["matmul", "Binary", "matmul"]);
}

#[test]
fn a_router_keeps_its_routing_and_the_last_node_its_place() {
    let b = Builder::new();
    let input = b.tokens(1);
    let scores = b.sigmoid(b.mul_mat(b.weights(Format::F32), input));
    assert_eq!(reordered(&b, &[scores, b.project(input)]), ["matmul", "Unary", "matmul"]);
    let graph = b.graph(&[b.sigmoid(b.project(input)), b.project(input)]);
    assert_eq!(fusing_order(&graph), [0, 1, 2]);
}

#[test]
fn rows_are_stored_as_they_are_made_unless_the_cache_is_read_first() {
    let b = Builder::new();
    let cache = b.tensor(Format::F32, [WIDTH, 8, 1]);
    let rows = b.norm(b.tensor(Format::F32, [128, WIDTH / 128, 1]));
    let row = b.reshape(rows, [WIDTH, 1, 1]);
    let store = b.set_rows(b.view(cache), row, b.tensor(Format::I64, [1, 1, 1]));
    assert_eq!(reordered(&b, &[rows, b.sigmoid(b.tokens(1)), store]), ["heads 1", "Unary"]);
    assert_eq!(reordered(&b, &[rows, b.sigmoid(cache), store]), ["heads 1", "Unary", "heads 1"]);
}
