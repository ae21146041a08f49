//! What a fusion offers. It says what it reads, writes and skips, and [`hazard`] alone says whether
//! that is safe.

mod chain;
pub mod hazard;
mod order;
mod web;

use ggml_rs_core::Tensor;
use ggml_rs_ffi::Node;

use crate::{Op, Plan};

pub(crate) use self::chain::{Chain, other_side, reads, single};
pub use self::order::fusing_order;
pub(crate) use self::web::{Web, op_of};

/// Ops that leave the same values as some neighbouring nodes in all memory that is read later.
pub struct Fused<'a> {
    /// The indices of the nodes, in order. Only views and empty nodes lie between them.
    pub members: Vec<usize>,
    /// Those whose results are written. The others' are skipped.
    pub written: Vec<usize>,
    /// A part of the first member's result that is skipped, although the rest is written.
    pub skipped_part: Option<Tensor>,
    /// The tensors that are read.
    pub operands: Vec<Node<'a>>,
    /// What is run, in order.
    pub ops: Vec<Box<dyn Op>>,
    /// Whether profiles and rules speak of the members as one. If they give it to stock, the
    /// members must not escape that one by one.
    pub is_decided_whole: bool,
}

/// An op with its plan, and the indices of the nodes that it computes.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Work {
    pub op: Box<dyn Op>,
    pub plan: Plan,
    pub members: Vec<usize>,
}

/// One op for several of a run of [`Work`]s. It takes the place of the last of them.
pub struct Joined {
    /// Their positions in the run, in order, from 0.
    pub taken: Vec<usize>,
    /// How many of those it finishes before it starts the rest, which then run side by side.
    pub leading: usize,
    /// If the first one's result is not written: the indices of the nodes that get it all the same.
    pub readers: Option<Vec<usize>>,
    /// What is run.
    pub op: Box<dyn Op>,
}

/// One op for nodes that have others between them. It runs in the place of the last.
pub struct Deferred<'a> {
    /// The indices of the nodes, in order.
    pub members: Vec<usize>,
    /// Those whose results are written. The others' are skipped.
    pub written: Vec<usize>,
    /// The tensors that are read.
    pub operands: Vec<Node<'a>>,
    /// What is run.
    pub op: Box<dyn Op>,
}
