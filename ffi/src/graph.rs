//! The host's graphs.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{mem, ptr};

use crate::{Host, Node, raw};

/// A list of nodes in the order of their computation.
#[derive(Clone, Copy)]
pub struct Graph<'a> {
    host: &'a Host,
    pub(crate) raw: raw::Graph,
    pub(crate) batch_size: c_int,
}

impl<'a> Graph<'a> {
    /// Wraps `graph`.
    ///
    /// # Safety
    /// It is a graph of `host` that stays live during `'a`, with nodes as [`Node::new`] asks.
    pub unsafe fn new(host: &'a Host, graph: *const raw::Graph) -> Self {
        // SAFETY: the caller's promise. The host's graph is a prefix of ours, and zero is a valid
        // value of the rest.
        unsafe {
            let mut raw: raw::Graph = mem::zeroed();
            graph.cast::<u8>().copy_to((&raw mut raw).cast(), host.layout().graph_bytes);
            Self { host, raw, batch_size: raw::UNKNOWN_BATCH_SIZE }
        }
    }

    /// The same with the hint that Ollama gives its backends, for the stock backend's sake.
    pub fn with_batch_size(self, batch_size: c_int) -> Self {
        Self { batch_size, ..self }
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.raw.n_nodes as usize
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The node at `index`.
    ///
    /// # Panics
    /// If there is none.
    pub fn node(&self, index: usize) -> Node<'a> {
        assert!(index < self.len());
        // SAFETY: the index is in range, and the promise made to `new` covers the nodes.
        unsafe { Node::new(self.host, *self.raw.nodes.add(index)) }
    }

    /// All the nodes, in order.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'a>> + Clone {
        (0..self.len()).map(|index| self.node(index))
    }

    /// Lists the nodes in another order: the one at `order[i]` comes `i`th.
    ///
    /// # Safety
    /// The host has passed the graph to `graph_optimize`, which may do this.
    ///
    /// # Panics
    /// If there is not an index for each node.
    pub unsafe fn reorder(&self, order: &[usize]) {
        assert_eq!(order.len(), self.len());
        let nodes = Vec::from_iter(order.iter().map(|&index| self.node(index).as_ptr()));
        for (place, node) in nodes.into_iter().enumerate() {
            // SAFETY: the place is in range, and the caller may write the list.
            unsafe { self.raw.nodes.add(place).write(node) };
        }
    }

    /// A number that the scheduler changes whenever it changes the graph, if it gave one.
    pub fn uid(&self) -> Option<u64> {
        Some(self.raw.uid).filter(|&uid| uid != 0)
    }

    /// Whether the nodes at `indices` may be computed as one that writes only those of them at
    /// `outputs`. This ignores where their memory lies.
    pub fn can_fuse(&self, indices: &[usize], outputs: &[usize]) -> bool {
        let mut skipped = indices.iter().filter(|index| !outputs.contains(index));
        let is_watched = skipped.any(|&index| self.is_watched(self.node(index)));
        if outputs.is_empty() || !self.counts_uses() || is_watched {
            return false;
        }
        let ops: Vec<u32> = indices.iter().map(|&index| self.node(index).op_number()).collect();
        assert!(outputs.iter().all(|output| indices.contains(output)));
        let [indices, outputs] =
            [indices, outputs].map(|list| list.iter().map(|&at| at as c_int).collect::<Vec<_>>());
        let [count, written] = [indices.len(), outputs.len()].map(|length| length as c_int);
        let check = self.host.api.can_fuse_subgraph_ext;
        // SAFETY: the lists have those lengths, and the indices are in range.
        unsafe {
            check(&self.raw, indices.as_ptr(), count, ops.as_ptr(), outputs.as_ptr(), written)
        }
    }

    /// Whether the scheduler may have ended the graph here to call the program back. It gives no uid
    /// to such a part; older hosts give none to any.
    fn may_end_in_callback(&self) -> bool {
        self.raw.size == 0 && self.uid().is_none() && !self.is_empty()
    }

    /// Whether a callback may read `node`. It gets the last node, and `llama-imatrix` and others go
    /// on to read that node's sources.
    fn is_watched(&self, node: Node<'_>) -> bool {
        self.may_end_in_callback()
            && self.node(self.len() - 1).sources().any(|source| source.root() == node.root())
    }

    /// Whether [`uses`](Self::uses) counts all that reads `node`, as the program itself never does.
    pub fn is_private(&self, node: Node<'_>) -> bool {
        self.counts_uses() && node.flags() & raw::FLAG_OUTPUT == 0 && !self.is_watched(node)
    }

    fn counts_uses(&self) -> bool {
        !self.raw.use_counts.is_null() && self.raw.visited_hash_set.size > 0
    }

    /// How many operands in the whole graph, of which this may be a part, are `node`.
    pub fn uses(&self, node: Node<'_>) -> i32 {
        if !self.counts_uses() {
            return 0;
        }
        // ggml's set is open-addressed, and hashes an address by dropping its low four bits.
        let set = self.raw.visited_hash_set;
        let home = (node.as_ptr().addr() >> 4) % set.size;
        // SAFETY: each array has `set.size` entries, and a key is read only if its bit is set.
        unsafe {
            (home..set.size)
                .chain(0..home)
                .take_while(|slot| *set.used.add(slot / 32) >> (slot % 32) & 1 == 1)
                .find(|&slot| *set.keys.add(slot) == node.as_ptr())
                .map_or(0, |slot| *self.raw.use_counts.add(slot))
        }
    }

    /// A number that this part of a model keeps from one token to the next. It must have a node.
    ///
    /// llama.cpp builds each graph in the same memory. Ollama's engine takes new memory every time,
    /// but ggml names the nodes by their places.
    pub fn key(&self) -> u64 {
        if !self.host.layout().is_ollama {
            return self.node(0).as_ptr() as u64;
        }
        let ends = [0, self.len() - 1].map(|index| self.node(index).name());
        BuildHasherDefault::<DefaultHasher>::default().hash_one((ends, self.len()))
    }

    /// Writes, piece by piece, words that only graphs that do the same work share.
    pub fn sign(&self, mut write: impl FnMut(&[u64])) {
        write(&[self.may_end_in_callback().into()]);
        let signature = &mut Vec::new();
        let identity = self.identity();
        for node in self.nodes() {
            // Uses outside this part of the graph decide what may be fused.
            signature.push(self.uses(node) as u64);
            node.sign(signature, &identity);
            write(signature);
            signature.clear();
        }
    }

    /// Makes `signature` words that only graphs that are wired alike share. Before allocation, those
    /// of a model's batches are the same whatever their sizes.
    pub fn sign_wiring(&self, signature: &mut Vec<u64>) {
        let identity = self.identity();
        signature.clear();
        self.nodes().for_each(|node| node.sign_wiring(signature, &identity));
    }

    /// A number for each tensor. The graph's own count by their offsets, and so may move together. A
    /// tensor is aligned, so the odd numbers are free for that.
    fn identity(&self) -> impl Fn(*mut raw::Tensor) -> u64 {
        let addresses = self.nodes().map(|node| node.as_ptr() as u64);
        let own = addresses.clone().min().unwrap_or(0)..=addresses.max().unwrap_or(0);
        move |tensor| match tensor as u64 {
            address if own.contains(&address) => address - own.start() + 1,
            address => address,
        }
    }
}

/// Asks the host's allocator to keep tensors longer than the graph needs them.
pub struct AllocationDeps(pub(crate) raw::OptimizeParams);

impl AllocationDeps {
    /// Wraps the third argument of `graph_optimize`. On a host that passes none, requests are
    /// ignored.
    ///
    /// # Safety
    /// `params` is that argument, and the result is dropped before the call returns.
    pub unsafe fn new(host: &Host, params: *const raw::OptimizeParams) -> Self {
        extern "C" fn ignore(_: *mut c_void, _: *mut raw::Tensor, _: *mut raw::Tensor) {}
        if host.layout().optimize_params && !params.is_null() {
            // SAFETY: this host passes the argument.
            Self(unsafe { *params })
        } else {
            Self(raw::OptimizeParams { add_alloc_dep: ignore, user_data: ptr::null_mut() })
        }
    }

    /// The requests that `ask` makes, as the arguments of [`keep`](Self::keep). No allocator gets them.
    pub fn gather(ask: impl FnOnce(&Self)) -> Vec<[*mut raw::Tensor; 2]> {
        type Requests = Vec<[*mut raw::Tensor; 2]>;
        unsafe extern "C" fn note(
            list: *mut c_void,
            kept: *mut raw::Tensor,
            until: *mut raw::Tensor,
        ) {
            // SAFETY: it is the list below, which outlives `ask` and is not borrowed meanwhile.
            unsafe { &mut *list.cast::<Requests>() }.push([kept, until]);
        }
        let mut requests = Requests::new();
        let user_data = (&raw mut requests).cast();
        ask(&Self(raw::OptimizeParams { add_alloc_dep: note, user_data }));
        requests
    }

    /// Keeps the memory of `tensor` from being reused until `until` has been computed.
    pub fn keep(&self, tensor: Node<'_>, until: Node<'_>) {
        // SAFETY: the callback is valid during `graph_optimize`, and only notes the pair.
        unsafe { (self.0.add_alloc_dep)(self.0.user_data, tensor.as_ptr(), until.as_ptr()) }
    }
}
