//! What is done to a graph before it is allocated is remembered by its wiring.

use ggml_rs_core::Format;
use ggml_rs_ffi::{AllocationDeps, Graph, raw};

use super::builder::{Builder, Tensor};
use crate::graph::preparation::{MOST_NODES, Preparations};

type Change<'a> = &'a dyn Fn(&mut raw::Tensor);

fn requests(known: &mut Preparations, graph: Graph<'_>) -> Vec<[*mut raw::Tensor; 2]> {
    let wiring = known.wiring(&graph);
    AllocationDeps::gather(|deps| known.protect_operands(wiring, &graph, deps))
}

fn gated(b: &Builder, weights: Tensor, input: Tensor) -> Tensor {
    b.swiglu(b.mul_mat(weights, input), b.mul_mat(weights, input))
}

#[test]
fn another_batch_size_in_other_memory_gets_the_same_requests_for_its_own_nodes() {
    let (b, known) = (Builder::new(), &mut Preparations::default());
    let (weights, input) = (b.weights(Format::Q4_K), b.tokens(1));
    for tokens in [1, 4, 512] {
        input.edit(|tensor| tensor.ne[1] = tokens);
        let normed = b.norm(input);
        let glu = gated(&b, weights, normed);
        let pairs =
            [weights, normed, weights, normed].map(|it| [it, glu].map(|t| t.node().as_ptr()));
        assert_eq!(requests(known, b.graph(&[glu])), pairs);
    }
    assert_eq!(known.count(), 1);
}

#[test]
fn all_that_an_order_or_a_fusion_looks_at_is_part_of_the_wiring() {
    let (b, known) = (Builder::new(), &mut Preparations::default());
    let (weights, input, other) = (b.weights(Format::Q4_K), b.tokens(1), b.tokens(1));
    let glu = gated(&b, weights, input);
    let (graph, gate) = (b.graph(&[glu]), glu.source(0));
    let changes: [(Tensor, Change<'_>); 8] = [
        (gate, &|tensor| tensor.src[1] = other.node().as_ptr()),
        (gate, &|tensor| tensor.op_params[1] = raw::HINT_SRC0_IS_HADAMARD),
        (gate, &|tensor| tensor.flags |= raw::FLAG_OUTPUT),
        (gate, &|tensor| tensor.ne[1] = 0),
        (glu, &|tensor| tensor.view_src = gate.node().as_ptr()),
        (input, &|tensor| tensor.view_src = other.node().as_ptr()),
        (weights, &|tensor| tensor.r#type = Format::F32 as u32),
        (weights, &|tensor| tensor.ne[1] /= 2),
    ];
    let mut seen = vec![known.wiring(&graph)];
    for (tensor, change) in changes {
        tensor.edit(change);
        let wiring = known.wiring(&graph);
        assert!(!seen.contains(&wiring), "change {}", seen.len());
        seen.push(wiring);
    }
}

#[test]
fn ever_new_wirings_take_bounded_memory() {
    let (b, known) = (Builder::new(), &mut Preparations::default());
    let last = (1..64).fold(b.tokens(1), |input, _| b.view(input));
    let (norm, most) = (b.norm(last), MOST_NODES / 64);
    let graph = b.graph(&[norm]);
    for epsilon in 0..most + 2 {
        norm.edit(|tensor| tensor.op_params[0] = epsilon as i32);
        requests(known, graph);
    }
    assert_eq!(known.count(), 1);
}
