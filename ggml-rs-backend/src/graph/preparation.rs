//! What is done to a graph before it is allocated, so that more of it fuses.
//!
//! llama.cpp builds its graph anew whenever the batch changes size, as it does at most steps of
//! speculation or of a server, and the card is idle meanwhile. What we do depends on the wiring alone,
//! which stays. So it is worked out once.

use std::collections::HashMap;

use ggml_rs_ffi::{AllocationDeps, Graph, Node};
use ggml_rs_ops::families;
use ggml_rs_ops::fusion::fusing_order;
use xxhash_rust::xxh3::xxh3_128;

/// The nodes of all the graphs that are remembered, which take about 4 MB.
pub const MOST_NODES: usize = 1 << 18;

/// The digest of a graph's [wiring](Graph::sign_wiring).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wiring(u128);

/// A request to the allocator, by the indices of nodes.
#[derive(Debug, PartialEq)]
struct Lifetime {
    /// A node, and which of its [`relatives`] is kept.
    kept: (usize, usize),
    until: usize,
}

#[derive(Default)]
pub struct Preparations {
    orders: HashMap<Wiring, Vec<usize>>,
    lifetimes: HashMap<Wiring, Vec<Lifetime>>,
    nodes: usize,
    /// Kept to spare its growth at each lookup.
    signature: Vec<u64>,
}

impl Preparations {
    pub fn wiring(&mut self, graph: &Graph<'_>) -> Wiring {
        if self.nodes > MOST_NODES {
            *self = Self::default();
        }
        graph.sign_wiring(&mut self.signature);
        Wiring(xxh3_128(bytemuck::cast_slice(&self.signature)))
    }

    /// The [`fusing_order`] of `graph`, which has that `wiring`.
    pub fn order(&mut self, wiring: Wiring, graph: &Graph<'_>) -> &[usize] {
        let order = self.orders.entry(wiring).or_insert_with(|| fusing_order(graph));
        debug_assert_eq!(*order, fusing_order(graph));
        order
    }

    /// Keeps the allocator from putting a fusion's results on operands that it still reads. `graph`
    /// has that `wiring`, or had it before it was put in [order](Self::order).
    pub fn protect_operands(&mut self, wiring: Wiring, graph: &Graph<'_>, deps: &AllocationDeps) {
        let known = self.lifetimes.entry(wiring).or_insert_with(|| {
            self.nodes += graph.len();
            lifetimes(graph)
        });
        debug_assert_eq!(*known, lifetimes(graph));
        for &Lifetime { kept: (node, rank), until } in known.iter() {
            let kept = relatives(graph.node(node)).nth(rank).expect("the wiring is the same");
            deps.keep(kept, graph.node(until));
        }
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.lifetimes.len()
    }
}

fn lifetimes(graph: &Graph<'_>) -> Vec<Lifetime> {
    let requests = AllocationDeps::gather(|deps| {
        let mut next = 0;
        while let Some(index) = (next..graph.len()).find(|&at| !graph.node(at).is_passive()) {
            // A fusion that is put off may start with the nodes of another.
            let ends = families().filter_map(|family| (family.keep)(graph, index, deps));
            next = ends.max().unwrap_or(index + 1);
        }
    });
    let mut places = HashMap::new();
    for (index, node) in graph.nodes().enumerate() {
        // A node's own place, which `until` needs, stands.
        places.insert(node.as_ptr(), (index, 0));
        for (rank, tensor) in relatives(node).enumerate() {
            places.entry(tensor.as_ptr()).or_insert((index, rank));
        }
    }
    let lifetime = |[kept, until]: [_; 2]| {
        let (until, _) = places.get(&until).copied().filter(|&(_, rank)| rank == 0)?;
        Some(Lifetime { kept: *places.get(&kept)?, until })
    };
    // No fusion here reads a tensor that no node here names.
    requests.into_iter().filter_map(lifetime).collect()
}

/// The node and its sources, each before the tensor that owns its memory.
fn relatives(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    [node].into_iter().chain(node.sources()).flat_map(|tensor| [tensor, tensor.root()])
}
