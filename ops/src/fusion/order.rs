//! Puts a graph's nodes in an order in which more of them fuse.
//!
//! llama.cpp lists nodes depth first, so whatever is done to the queries comes between their matmul
//! and that of the keys. Before the graph is allocated, two kinds of node move up:
//!
//! | Node | Comes to follow | So that |
//! |---|---|---|
//! | A matmul with weights, and its epilogue | The first matmul of the same input | They share a launch, and the norm before them |
//! | SET_ROWS | The norm or rotation that makes its rows | That writes the cache itself |
//!
//! Only wiring and formats are looked at, which are the same at every batch size.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use ggml_rs_core::Format;
use ggml_rs_ffi::{Graph, Node};

use crate::fused::heads::is_hadamard;
use crate::matmul::last_fused;

/// More than the nodes between any layer's first projection and its last, views included.
const PROJECTION_REACH: usize = 192;
/// The same from the values' norm to their cache.
const CACHE_REACH: usize = 24;

/// The index of each node, in the new order. The first and the last stay where they are: the
/// scheduler looks at the one, and programs take the other for their result.
pub fn fusing_order(graph: &Graph<'_>) -> Vec<usize> {
    let mut order = Order { graph, next: 0, is_placed: vec![false; graph.len()], all: Vec::new() };
    while order.next < graph.len() {
        let (index, node) = (order.next, graph.node(order.next));
        if let Some(input) = projected(node).filter(|&input| graph.uses(input) > 1) {
            order.place(index..=last_fused(graph, index));
            let is_sibling = |other| projected(other) == Some(input) && are_alike(node, other);
            let mut siblings = order.find(PROJECTION_REACH, is_sibling);
            // In a batch, neighbours of one size can share the conversion of their input.
            siblings.sort_by_key(|&at| Reverse(graph.node(at).shape()[0]));
            for at in siblings {
                order.move_up(at..=last_fused(graph, at));
            }
            continue;
        }
        order.place([index]);
        if matches!(node.op(), "ROPE" | "RMS_NORM") || is_hadamard(node) {
            let stores = |other: Node<'_>| {
                other.source(0).is_some_and(|rows| rows.root() == node) && other.op() == "SET_ROWS"
            };
            for at in order.find(CACHE_REACH, stores) {
                order.move_up(at..=at);
            }
        }
    }
    order.all
}

/// What `node` multiplies by a model's weights, if it does.
fn projected(node: Node<'_>) -> Option<Node<'_>> {
    node.source(1).filter(|_| {
        node.op() == "MUL_MAT" && node.source(0).is_some_and(|weights| weights.op() == "NONE")
    })
}

/// Whether one kind of kernel takes both. F32 weights are a router's, which its routing must follow.
fn are_alike(first: Node<'_>, second: Node<'_>) -> bool {
    first.source(0).zip(second.source(0)).is_some_and(|(a, b)| {
        a.is_quantized() && b.is_quantized()
            || a.type_id() == b.type_id() && a.type_id() != Format::F32 as u32
    })
}

struct Order<'g, 'a> {
    graph: &'g Graph<'a>,
    /// The first node that has no place yet.
    next: usize,
    is_placed: Vec<bool>,
    all: Vec<usize>,
}

impl<'a> Order<'_, 'a> {
    fn place(&mut self, indices: impl IntoIterator<Item = usize>) {
        for index in indices {
            if !std::mem::replace(&mut self.is_placed[index], true) {
                self.all.push(index);
            }
        }
        self.next += self.is_placed[self.next..].iter().take_while(|&&it| it).count();
    }

    fn waiting_before(&self, end: usize) -> impl Iterator<Item = usize> {
        (self.next..end.min(self.graph.len())).filter(|&at| !self.is_placed[at])
    }

    fn find(&self, reach: usize, suits: impl Fn(Node<'a>) -> bool) -> Vec<usize> {
        self.waiting_before(self.next + reach).filter(|&at| suits(self.graph.node(at))).collect()
    }

    /// Places `run` next, with the views that it needs, unless that would change a result.
    fn move_up(&mut self, run: RangeInclusive<usize>) {
        if self.is_placed[*run.start()] || run.end() + 1 == self.graph.len() {
            return;
        }
        let graph = self.graph;
        let mut moved = Vec::from_iter(run.clone().rev());
        let passed = Vec::from_iter(self.waiting_before(*run.start()));
        for index in passed.into_iter().rev() {
            let (node, mut movers) = (graph.node(index), moved.iter().map(|&at| graph.node(at)));
            if !node.is_passive() {
                if movers.any(|mover| must_follow(mover, node)) {
                    return;
                }
            } else if movers.any(|mover| mover.sources().any(|source| source == node)) {
                moved.push(index);
            }
        }
        self.place(moved.into_iter().rev());
    }
}

/// Whether either of the two uses memory that the other writes.
fn must_follow(later: Node<'_>, earlier: Node<'_>) -> bool {
    let uses = |node: Node<'_>, writer: Node<'_>| {
        node.sources().chain([node]).any(|tensor| tensor.root() == writer.root())
    };
    uses(later, earlier) || !later.is_passive() && uses(earlier, later)
}
